"""Widget forms for the three notebooks. They are thin: each edits the notebook's parameters and calls the plain API."""
