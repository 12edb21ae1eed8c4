"""The store of everything that is downloaded or made."""
