"""HTML, charts and exports, made from frames and plain values."""
