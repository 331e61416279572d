"""What to evaluate: the catalogue, criteria, the schema, and the check that binds them to data."""
