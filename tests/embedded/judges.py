"""The embedded judge's evaluators, as the local backend gets them."""

import functools

from evalkit.evaluators.catalogue import builtins
from evalkit.evaluators.registry import evaluator_for

EVALUATORS = [name for name, spec in builtins().items() if "embedded" in spec.local_judges]


@functools.cache
def judge(name):
    return evaluator_for(builtins()[name], {})
