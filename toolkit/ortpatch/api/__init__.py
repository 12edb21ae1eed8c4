"""One function for each command. Each returns the record that `--json` prints, and prints nothing."""
