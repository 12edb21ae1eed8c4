"""Runs builds against workloads: selection, rounds, resuming and export."""
