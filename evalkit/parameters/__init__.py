"""Notebook parameters: their types, and the edits that forms make to them."""
