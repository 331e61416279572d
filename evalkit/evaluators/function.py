"""Users' own evaluators: a plain function whose parameters are its inputs."""

import copy
import functools
import importlib
import inspect
import json
import math
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any, overload

from evalkit.chat.loop import finish
from evalkit.display.wording import did_you_mean
from evalkit.errors import InputError
from evalkit.evaluators.base import Evaluator, Verdict, faulty
from evalkit.evaluators.catalogue import Spec
from evalkit.evaluators.fingerprint import fingerprint
from evalkit.privacy import describe

OPTIONS = ("name", "scale", "threshold", "higher_is_better", "version", "concurrency", "safety")
ASYNC_CONCURRENCY = 16


class FunctionEvaluator(Evaluator):
    """The user's function as an evaluator. It can still be called as the function itself."""

    judge = "function"
    quick, verbatim = False, True

    def __init__(self, function: Callable[..., Any], spec: Spec, version: int | str | None, concurrency: int) -> None:
        super().__init__(spec, {})
        self.function = self.__wrapped__ = function
        self.name, self.declared_version, self.concurrency = spec.name, version, concurrency
        # It may read a file or a service that has changed. Declaring a version is the promise to say so.
        self.cached = version is not None

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **kwargs)

    @property
    def reference(self) -> str:
        """`module:function`, by which a saved definition finds it again."""
        return f"{getattr(self.function, '__module__', '')}:{getattr(self.function, '__qualname__', self.name)}"

    @property
    def options(self) -> dict[str, Any]:
        """What a saved definition must keep, since these may have been given apart from the function."""
        spec = self.spec
        kept = {"scale": list(spec.scale or ()), "threshold": spec.threshold, "higher_is_better": spec.higher_is_better}
        return kept | ({"safety": True} if spec.safety else {})

    @property
    def defaults(self) -> dict[str, Any]:
        """Those of its optional parameters, but for what a functools.partial has set on purpose."""
        given = self.function.keywords if isinstance(self.function, functools.partial) else ()
        optional = [p for p in parameters_of(self.function) if p.default is not p.empty]
        return {p.name: p.default for p in optional if p.name not in given}

    @property
    def version(self) -> str:
        return f"{self.declared_version or 0}-{fingerprint(self.function)}"

    def score(self, /, **inputs: Any) -> Verdict:
        returned = self.function(**copy.deepcopy(inputs))  # other evaluators read the same lists
        return _verdict(finish(returned) if inspect.iscoroutine(returned) else returned)


@overload
def evaluator(function: Callable[..., Any], /, **options: Any) -> FunctionEvaluator: ...
@overload
def evaluator(**options: Any) -> Callable[[Callable[..., Any]], FunctionEvaluator]: ...
def evaluator(function: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """Make a function an evaluator. It returns a bool, a number on its scale, or a `Verdict`.

    Options: `name`, `scale` (0 to 1), `threshold` (the middle of the scale), `higher_is_better` (True), `version`,
    `concurrency` (16 rows at once if it is async, else 1) and `safety` (True: no net rise in its failures may ship).
    Giving a version lets other runs reuse the scores: raise it when something outside the code changes, such as a file.
    """
    if function is None:
        return lambda function: evaluator(function, **options)
    if not callable(function):
        raise InputError(f"An evaluator must be a function; found {function!r:.80}. Give options by name.")
    if isinstance(function, FunctionEvaluator):
        if not options:
            return function
        kept = function.options | {"name": function.name, "version": function.declared_version}
        kept["concurrency"] = function.concurrency
        if "scale" in options:  # the old threshold was a point on the old scale
            del kept["threshold"]
        function, options = function.function, kept | options
    named = getattr(function, "func", function)  # inside a functools.partial
    name = options.get("name", getattr(named, "__name__", type(named).__name__).strip("<>"))
    scale, threshold = options.get("scale", (0, 1)), options.get("threshold")
    higher_is_better = options.get("higher_is_better", True)
    is_async = inspect.iscoroutinefunction(inspect.unwrap(named)) or inspect.iscoroutinefunction(type(named).__call__)
    concurrency = options.get("concurrency", ASYNC_CONCURRENCY if is_async else 1)

    problems = [f"has no option {key!r}.{did_you_mean(key, OPTIONS)}" for key in options if key not in OPTIONS]
    if not isinstance(name, str) or not name:
        problems.append("needs text as its name.")
    if type(concurrency) is not int or concurrency < 1:
        problems.append(f"has concurrency={concurrency!r}. Give the number of rows to score at once, 1 or more.")
    if not isinstance(higher_is_better, bool):
        problems.append(f"has higher_is_better={higher_is_better!r}. Give True or False.")
    is_two_numbers = isinstance(scale, tuple | list) and len(scale) == 2 and all(map(_is_number, scale))
    if not (is_two_numbers and scale[0] < scale[1]):
        problems.append(f"has the scale {scale!r}. Give the lowest and highest score, as in (1, 5).")
    elif threshold is None:
        threshold = (scale[0] + scale[1]) / 2
    elif not (_is_number(threshold) and scale[0] <= threshold <= scale[1]):
        problems.append(f"has the threshold {threshold!r}, which is not a number on its scale of {scale!r}.")
    inputs = parameters_of(function)
    if not inputs:
        problems.append("takes no input by name. Name its parameters after the columns it reads, such as response.")
    if problems:
        raise faulty(name, problems)
    spec = Spec(
        name,
        "function",
        about=(inspect.getdoc(named) or "").partition("\n")[0],
        needs=[[p.name for p in inputs if p.default is p.empty]],
        optional=[p.name for p in inputs if p.default is not p.empty],
        scale=tuple(scale),
        higher_is_better=higher_is_better,
        threshold=threshold,
        threshold_parameter="threshold",
        on_foundry=False,
        safety=bool(options.get("safety")),
    )
    return FunctionEvaluator(function, spec, options.get("version"), concurrency)


def import_evaluator(reference: str) -> FunctionEvaluator:
    return evaluator(import_function(reference, "evaluator"))


def import_function(reference: str, purpose: str) -> Callable[..., Any]:
    """The function at `module:function`. As with `python -m`, the current folder is searched first."""
    module, _, name = reference.partition(":")
    here = str(Path.cwd())
    sys.path.insert(0, here)
    try:
        importlib.invalidate_caches()
        found: Any = functools.reduce(getattr, name.split("."), _as_saved(module.removesuffix(".py")))
    except Exception as error:  # importing runs the user's code
        raise InputError(
            f"Cannot import the {purpose} {reference!r} ({describe(error)}). "
            "Write module:function, for a function at the top level of a file in the current folder or of a package."
        ) from error
    finally:
        sys.path.remove(here)
        if here not in sys.path:
            sys.path.append(here)  # for what the function imports when it runs
    return found


def _as_saved(name: str) -> ModuleType:
    """A kernel lives long, so a module whose file has been edited since is loaded again."""
    module = importlib.import_module(name)
    if name != "__main__" and (file := getattr(module, "__file__", None)) and Path(file).is_file():
        edited = Path(file).stat().st_mtime_ns
        if vars(module).setdefault("__edited_at__", edited) != edited:
            importlib.reload(module)
            vars(module)["__edited_at__"] = edited
    return module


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
