"""The toolchain, and running the build of ORT."""
