"""An ORT on disk: a binary, the environment that it is installed in, and making a changed copy."""
