"""Devices, counters, and the worker that runs a build."""
