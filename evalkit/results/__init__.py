"""One run, opened: its frames, totals, gates and weak spots. No network, SDK or model."""
