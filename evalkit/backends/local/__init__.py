"""Scoring on this machine, or on a cluster of the user's."""
