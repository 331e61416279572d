"""Batch evaluation of LLM answers, on Microsoft Foundry or locally."""

import importlib
from typing import Any

# Names load on first use, so that `import evalkit` stays quick.
_HOMES = {
    "dataset": ["Dataset", "load"],
    "definition.catalogue": ["catalogue"],
    "eval_definition": ["Definition", "define", "load_definition"],
    "runner": ["evaluate"],
    "run": ["Run", "load_run"],
    "backends.local": ["Local"],
    "backends.foundry": ["Foundry"],
    "evaluators.chat": ["ChatJudge", "rubric"],
    "evaluators.function": ["evaluator"],
    "evaluators.verdict": ["Verdict"],
    "generation": ["generate"],
    "errors": ["EvalkitError", "GateError", "InputError", "ServiceError"],
}
__all__ = [name for names in _HOMES.values() for name in names]


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f"evalkit.{module}"), name)
    raise AttributeError(f"module 'evalkit' has no attribute {name!r}")
