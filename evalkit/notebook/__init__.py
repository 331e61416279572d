"""What the three notebooks use beyond the public API: checked parameters, what they mean, and forms that edit them."""

import pkgutil
from typing import Any

from evalkit.display.progress import in_live_notebook
from evalkit.notebook.defining import check_data, save_definition
from evalkit.notebook.edits import Parameters
from evalkit.notebook.options import NEWER_COPY, AnalyzeOptions, DefineOptions, RunOptions, load_data
from evalkit.notebook.parameters import parameters


def form(stage: str, values: Parameters) -> Any:
    """The form for "define", "run" or "analyze". A headless run gets None, and never loads ipywidgets."""
    return pkgutil.resolve_name(f"evalkit.notebook.forms.{stage}:Form").opened(values) if in_live_notebook() else None


def __getattr__(name: str) -> Any:
    raise AttributeError(f"evalkit.notebook has no {name!r}. Is this notebook from an older evalkit? {NEWER_COPY}")
