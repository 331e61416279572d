"""Score in a Microsoft Foundry project."""

from evalkit.backends.foundry.backend import Foundry

__all__ = ["Foundry"]
