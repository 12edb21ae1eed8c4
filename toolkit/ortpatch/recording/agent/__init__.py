"""The code that the Python of the user's program runs. It must work in Python 3.8, and without ortpatch."""
