"""A run set against something else: another run, or labels."""
