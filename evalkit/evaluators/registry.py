"""From what the catalogue says of an evaluator to the object that scores it on this machine."""

import pkgutil
from collections.abc import Mapping
from typing import Any

from evalkit.chat.model import ChatJudge
from evalkit.display.wording import advised, did_you_mean, sentences
from evalkit.errors import InputError
from evalkit.evaluators.base import Evaluator
from evalkit.evaluators.catalogue import Spec, builtins
from evalkit.evaluators.rubric import Rubric


def evaluator_for(spec: Spec, parameters: Mapping[str, Any], judge: ChatJudge | None = None) -> Evaluator:
    """Raises InputError with a clause that says what to use instead."""
    if judge and "chat" in spec.local_judges:
        return Rubric(spec, parameters, judge)
    if spec.code or "embedded" in spec.local_judges:
        return pkgutil.resolve_name(f"evalkit.evaluators.{spec.code or 'embedded:Embedded'}")(spec, parameters)
    if spec.local_judges:
        advice = advised("use_chat" if spec.kind == "rubric" else "use_chat_or_foundry")
        raise InputError(sentences("is beyond the embedded judge.", advice))
    if spec.kind == "unknown":
        near = did_you_mean(spec.name.removeprefix("builtin."), builtins())
        raise InputError(sentences(f"is not in evalkit's catalogue.{near}", advised("try_foundry")))
    raise InputError(sentences("runs only on Foundry.", advised("use_foundry_or_rubric")))
