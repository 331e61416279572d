"""Batch evaluation of LLM answers, on Microsoft Foundry or locally."""

import lazy_loader

# The public names are listed in __init__.pyi. Each loads on first use, so a program imports only what it needs.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
