"""Read evaluation data as people have it, find what each column is for, and give each row an id."""

from evalkit.dataset.dataset import Dataset
from evalkit.dataset.readers.load import load

__all__ = ["Dataset", "load"]
