"""What users store. A new field needs a default. Any other change needs a new `schema` and a migration."""
