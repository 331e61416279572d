"""Tables, charts, pages and exports, made from frames and plain values."""
