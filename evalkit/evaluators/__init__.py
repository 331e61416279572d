"""What scores one row."""
