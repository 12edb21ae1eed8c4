"""Copied beside the user's program, and run by its Python."""
