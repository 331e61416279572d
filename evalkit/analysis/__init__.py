"""Statistics over frames and plain values: no network, no SDK, no model."""
