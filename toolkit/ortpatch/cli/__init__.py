"""Arguments, progress and exit codes. Commands import what they need when they run, to start fast."""
