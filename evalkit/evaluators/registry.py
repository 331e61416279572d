"""From what the catalogue says of an evaluator to the object that scores it on this machine."""

import pkgutil
from collections.abc import Mapping
from typing import Any

from evalkit.chat.model import ChatJudge
from evalkit.display.wording import did_you_mean
from evalkit.errors import InputError
from evalkit.evaluators.base import Evaluator
from evalkit.evaluators.catalogue import Spec, builtins
from evalkit.evaluators.rubric import Rubric

USE_CHAT = 'a chat judge, backend=ek.Local(judge=ek.ChatJudge("gpt-4.1-mini")) (--judge MODEL)'
USE_FOUNDRY = "backend=ek.Foundry() (--backend foundry)"


def evaluator_for(
    spec: Spec, parameters: Mapping[str, Any], judge: ChatJudge | None = None, own: Evaluator | None = None
) -> Evaluator:
    """`own` is the user's function, if it is one. Raises InputError with a clause that says what to use instead."""
    if own:
        return own
    if judge and "chat" in spec.local_judges:
        return Rubric(spec, parameters, judge)
    if spec.code or "embedded" in spec.local_judges:
        return pkgutil.resolve_name(f"evalkit.evaluators.{spec.code or 'embedded:Embedded'}")(spec, parameters)
    if spec.local_judges:
        others = "" if spec.kind == "rubric" else f", or {USE_FOUNDRY}"
        raise InputError(f"is beyond the embedded judge. Use {USE_CHAT}{others}.")
    if spec.kind == "unknown":
        near = did_you_mean(spec.name.removeprefix("builtin."), builtins())
        raise InputError(f"is not in evalkit's catalogue.{near} If your Foundry project has it, use {USE_FOUNDRY}.")
    raise InputError(f"runs only on Foundry. Use {USE_FOUNDRY}, or write your own with ek.rubric.")
