"""What stages hand to each other. None of it is a stored format."""
