"""What the three notebooks use beyond the public API: checked parameters, and forms that edit them."""

import importlib
from typing import Any

from evalkit.choices import check_data, load_data, make_backend, save_definition
from evalkit.parameters.declared import Parameters, parameters
from evalkit.preflight import preflight
from evalkit.progress import in_live_notebook

__all__ = ["check_data", "form", "load_data", "make_backend", "parameters", "preflight", "save_definition"]


def form(stage: str, values: Parameters) -> Any:
    """The form for "define", "run" or "analyze". A headless run gets None, and builds no widget."""
    return importlib.import_module(f"evalkit.forms.{stage}").Form(values).box if in_live_notebook() else None
