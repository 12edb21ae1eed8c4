"""Parses arguments, and prints. Commands import late, so that `--help` is quick."""
