"""What gives new answers, what it is asked, and how its answers take the place of old ones."""
