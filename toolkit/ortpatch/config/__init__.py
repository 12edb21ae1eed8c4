"""The matrix file, and the spellings that it shares with the command line."""
