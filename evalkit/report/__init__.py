"""What is sent to someone: the report and the files that CI reads."""
