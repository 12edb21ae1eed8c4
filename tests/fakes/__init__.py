"""Toys for testing the plumbing. Nothing here says anything about real ORT."""
