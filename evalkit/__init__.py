"""Batch evaluation of LLM answers, on Microsoft Foundry or locally."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:  # for editors and type checkers
    from evalkit.backends.foundry import Foundry
    from evalkit.backends.local import Local
    from evalkit.calibration import calibrate, sample_to_label
    from evalkit.comparison import Comparison, compare
    from evalkit.dataset import Dataset, load
    from evalkit.definition.catalogue import catalogue
    from evalkit.display.html import show
    from evalkit.errors import EvalkitError, GateError, InputError, ServiceError
    from evalkit.eval_definition import Definition, define, load_definition
    from evalkit.evaluators.chat import ChatJudge, rubric
    from evalkit.evaluators.function import evaluator
    from evalkit.evaluators.verdict import Verdict
    from evalkit.generation import generate
    from evalkit.listing import history, latest_run, runs, trend
    from evalkit.report import Report
    from evalkit.run import Run, load_run
    from evalkit.runner import evaluate
    from evalkit.views.spreadsheet import export

# Names load on first use, so that `import evalkit` stays quick.
_HOMES = {
    "dataset": ["Dataset", "load"],
    "definition.catalogue": ["catalogue"],
    "eval_definition": ["Definition", "define", "load_definition"],
    "runner": ["evaluate"],
    "generation": ["generate"],
    "backends.local": ["Local"],
    "backends.foundry": ["Foundry"],
    "evaluators.chat": ["ChatJudge", "rubric"],
    "evaluators.function": ["evaluator"],
    "evaluators.verdict": ["Verdict"],
    "run": ["Run", "load_run"],
    "listing": ["history", "latest_run", "runs", "trend"],
    "comparison": ["Comparison", "compare"],
    "calibration": ["calibrate", "sample_to_label"],
    "report": ["Report"],
    "display.html": ["show"],
    "views.spreadsheet": ["export"],
    "errors": ["EvalkitError", "GateError", "InputError", "ServiceError"],
}
__all__ = [name for names in _HOMES.values() for name in names]


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f"evalkit.{module}"), name)
    raise AttributeError(f"module 'evalkit' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
