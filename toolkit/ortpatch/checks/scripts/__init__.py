"""Scripts for a user's own Python. They import nothing of ours."""
