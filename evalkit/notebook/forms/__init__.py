"""Widget forms for the three notebooks. Each edits the notebook's parameters, and acts through its options."""
