"""From an eval body and data to the tasks that a backend scores."""
