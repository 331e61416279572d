"""What the three notebooks use beyond the public API: checked parameters, what they mean, and forms that edit them."""

import pkgutil
from typing import Any

from evalkit.display.progress import in_live_notebook
from evalkit.notebook.defining import check_data, save_definition
from evalkit.notebook.options import (
    AnalyzeOptions,
    DefineOptions,
    RunOptions,
    load_data,
    make_backend,
    preflight,
)
from evalkit.notebook.parameters import Parameters, parameters


def form(stage: str, values: Parameters) -> Any:
    """The form for "define", "run" or "analyze". A headless run gets None, and never loads ipywidgets."""
    return pkgutil.resolve_name(f"evalkit.notebook.forms.{stage}:Form").opened(values) if in_live_notebook() else None
