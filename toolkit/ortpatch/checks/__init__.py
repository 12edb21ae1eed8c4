"""What an ORT is, whether it would run here, and the test of a compiled wheel."""
