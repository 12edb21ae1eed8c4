"""Gets a build of any kind, and proves it."""
