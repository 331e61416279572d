"""Users' own evaluators: a plain function whose parameters are its inputs."""

import copy
import functools
import importlib
import inspect
import json
import math
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, overload

from evalkit.chat.loop import finish
from evalkit.dataset.conversation import said
from evalkit.errors import InputError, did_you_mean
from evalkit.evaluators.base import Verdict
from evalkit.evaluators.fingerprint import fingerprint
from evalkit.privacy import describe

OPTIONS = ("name", "scale", "threshold", "higher_is_better", "version")


@dataclass(frozen=True)
class FunctionEvaluator:
    function: Callable[..., Any]
    name: str
    scale: tuple[float, float]
    threshold: float
    higher_is_better: bool
    declared_version: int | str | None

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **kwargs)

    @property
    def __wrapped__(self) -> Callable[..., Any]:
        return self.function

    @property
    def reference(self) -> str:
        """`module:function`, by which a saved definition finds it again."""
        return f"{getattr(self.function, '__module__', '')}:{getattr(self.function, '__qualname__', self.name)}"

    @property
    def options(self) -> dict[str, Any]:
        """What a saved definition must keep, since these may have been given apart from the function."""
        return {"scale": list(self.scale), "threshold": self.threshold, "higher_is_better": self.higher_is_better}

    @property
    def about(self) -> str:
        return (inspect.getdoc(getattr(self.function, "func", self.function)) or "").partition("\n")[0]

    @property
    def required_inputs(self) -> list[str]:
        return [p.name for p in parameters_of(self.function) if p.default is p.empty]

    @property
    def optional_inputs(self) -> list[str]:
        return [p.name for p in parameters_of(self.function) if p.default is not p.empty]

    @property
    def version(self) -> str:
        return f"{self.declared_version or 0}-{fingerprint(self.function)}"

    @functools.cached_property
    def _wants_text(self) -> list[str]:
        return [p.name for p in parameters_of(self.function) if p.annotation in (str, "str")]

    def read(self, inputs: dict[str, Any]) -> dict[str, Any]:
        """Values as in the data, except that a parameter annotated `str` gets text."""
        return {
            name: said(value, "user" if name == "query" else "assistant")
            if name in self._wants_text and not isinstance(value, str)
            else value
            for name, value in inputs.items()
        }

    def score(self, /, **inputs: Any) -> Verdict:
        returned = self.function(**copy.deepcopy(inputs))  # other evaluators read the same lists
        return _verdict(finish(returned) if inspect.iscoroutine(returned) else returned)


@overload
def evaluator(function: Callable[..., Any], /, **options: Any) -> FunctionEvaluator: ...
@overload
def evaluator(**options: Any) -> Callable[[Callable[..., Any]], FunctionEvaluator]: ...
def evaluator(function: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """Make a function an evaluator. It returns a bool, a number on its scale, or a `Verdict`.

    Options: `name`, `scale` (0 to 1), `threshold` (the middle of the scale), `higher_is_better` (True) and `version`.
    Giving a version lets other runs reuse the scores: raise it when something outside the code changes, such as a file.
    """
    if function is None:
        return lambda function: evaluator(function, **options)
    if not callable(function):
        raise InputError(f"An evaluator must be a function; found {function!r:.80}. Give options by name.")
    if isinstance(function, FunctionEvaluator):
        if not options:
            return function
        kept = ("name", "higher_is_better") + (() if "scale" in options else ("scale", "threshold"))
        options = {key: getattr(function, key) for key in kept} | {"version": function.declared_version} | options
        function = function.function
    named = getattr(function, "func", function)
    name = options.get("name", getattr(named, "__name__", type(named).__name__).strip("<>"))
    scale, threshold = options.get("scale", (0, 1)), options.get("threshold")
    higher_is_better = options.get("higher_is_better", True)

    problems = [f"has no option {key!r}.{did_you_mean(key, OPTIONS)}" for key in options if key not in OPTIONS]
    if not isinstance(name, str) or not name:
        problems.append("needs text as its name.")
    if not isinstance(higher_is_better, bool):
        problems.append(f"has higher_is_better={higher_is_better!r}. Give True or False.")
    if not (
        isinstance(scale, tuple | list) and len(scale) == 2 and all(map(_is_number, scale)) and scale[0] < scale[1]
    ):
        problems.append(f"has the scale {scale!r}. Give the lowest and highest score, as in (1, 5).")
    elif threshold is None:
        threshold = (scale[0] + scale[1]) / 2
    elif not (_is_number(threshold) and scale[0] <= threshold <= scale[1]):
        problems.append(f"has the threshold {threshold!r}, which is not a number on its scale of {scale!r}.")
    if not parameters_of(function):
        problems.append("takes no input by name. Name its parameters after the columns it reads, such as response.")
    if problems:
        raise InputError(*(f"Evaluator {name!r} {problem}" for problem in problems))
    assert threshold is not None
    return FunctionEvaluator(function, name, tuple(scale), threshold, higher_is_better, options.get("version"))


def import_evaluator(reference: str) -> FunctionEvaluator:
    """The function at `module:function`. As with `python -m`, the current folder is searched first."""
    module, _, name = reference.partition(":")
    here = str(Path.cwd())
    sys.path.insert(0, here)
    try:
        importlib.invalidate_caches()
        found = functools.reduce(getattr, name.split("."), importlib.import_module(module.removesuffix(".py")))
    except Exception as error:  # importing runs the user's code
        raise InputError(
            f"Cannot import the evaluator {reference!r} ({describe(error)}). "
            "Write module:function, for a function at the top level of a file in the current folder or of a package."
        ) from error
    finally:
        sys.path.remove(here)
        sys.path += [] if here in sys.path else [here]  # for what the function imports when it runs
    return evaluator(found)  # type: ignore[call-overload]


def parameters_of(function: Callable[..., Any]) -> list[inspect.Parameter]:
    """Those that can be given by name."""
    try:
        found = inspect.signature(function).parameters.values()
    except ValueError:
        return []
    return [p for p in found if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)]


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and math.isfinite(value)


def _verdict(returned: Any) -> Verdict:
    if not isinstance(returned, Verdict):
        value = _unboxed(returned)
        returned = Verdict(passed=value) if isinstance(value, bool) else Verdict(score=value)
    score, passed = _unboxed(returned.score), _unboxed(returned.passed)
    if (score is None and passed is None) or not (score is None or hasattr(type(score), "__float__")):
        raise TypeError(f"the function gave {type(score).__name__}; return a bool, a number or an ek.Verdict")
    if not isinstance(passed, bool | None):
        raise TypeError(f"Verdict.passed must be True or False; found {type(passed).__name__}")
    try:
        details = json.loads(json.dumps(dict(returned.details), allow_nan=False))
    except (TypeError, ValueError) as error:
        raise TypeError(f"Verdict.details must be a dict of plain JSON values ({error})") from None
    return Verdict(None if score is None else float(score), passed, str(returned.reason or ""), details)


def _unboxed(value: Any) -> Any:
    """A numpy scalar as Python's own."""
    return value.item() if getattr(value, "shape", None) == () else value
