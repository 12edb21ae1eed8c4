"""Changes to a provider that need no compile of ORT."""
