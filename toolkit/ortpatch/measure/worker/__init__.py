"""The only code that loads ORT. It always runs in a process of its own."""
