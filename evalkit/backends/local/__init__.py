"""Scoring on this machine, or on a cluster of the user's."""

from evalkit.backends.local.backend import Local

__all__ = ["Local"]
