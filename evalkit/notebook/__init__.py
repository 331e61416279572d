"""What the three notebooks use beyond the public API: checked parameters, and forms that edit them."""

import importlib
from typing import Any

from evalkit.display.progress import in_live_notebook
from evalkit.notebook.options import check_data, load_data, make_backend, save_definition
from evalkit.notebook.parameters import Parameters, parameters
from evalkit.pipeline.preflight import preflight

__all__ = ["check_data", "form", "load_data", "make_backend", "parameters", "preflight", "save_definition"]


def form(stage: str, values: Parameters) -> Any:
    """The form for "define", "run" or "analyze". A headless run gets None, and builds no widget."""
    return importlib.import_module(f"evalkit.notebook.forms.{stage}").Form(values).box if in_live_notebook() else None
