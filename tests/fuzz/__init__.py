"""A seeded mutation fuzzer for the readers that we wrote. Start at `run.py`."""
