"""Users' own evaluators: a plain function whose parameters are its inputs."""

import importlib
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, overload

from evalkit.errors import InputError
from evalkit.hashing import digest


@dataclass(frozen=True)
class FunctionEvaluator:
    function: Callable[..., Any]
    name: str
    scale: tuple[float, float] = (0, 1)
    threshold: float = 0.5
    higher_is_better: bool = True
    declared_version: int | str = 1

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **kwargs)

    @property
    def reference(self) -> str:
        """`module:function`, by which a saved definition finds it again."""
        return f"{self.function.__module__}:{self.function.__qualname__}"

    @property
    def about(self) -> str:
        return (inspect.getdoc(self.function) or "").partition("\n")[0]

    @property
    def required_inputs(self) -> list[str]:
        return [name for name, p in inspect.signature(self.function).parameters.items() if p.default is p.empty]

    @property
    def optional_inputs(self) -> list[str]:
        return [name for name, p in inspect.signature(self.function).parameters.items() if p.default is not p.empty]

    @property
    def version(self) -> str:
        return f"{self.declared_version}-{digest(inspect.getsource(self.function))[:10]}"


@overload
def evaluator(function: Callable[..., Any], /) -> FunctionEvaluator: ...
@overload
def evaluator(**options: Any) -> Callable[[Callable[..., Any]], FunctionEvaluator]: ...
def evaluator(function: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """Make a function an evaluator. It returns a bool, a number on its scale, or a `Verdict`."""

    def decorate(function: Callable[..., Any]) -> FunctionEvaluator:
        if isinstance(function, FunctionEvaluator):
            return function
        settings = {"name": function.__name__, **options}
        return FunctionEvaluator(function, declared_version=settings.pop("version", 1), **settings)

    return decorate(function) if function else decorate


def import_evaluator(reference: str) -> FunctionEvaluator:
    module, _, name = reference.partition(":")
    try:
        return evaluator(getattr(importlib.import_module(module), name))
    except (ImportError, AttributeError) as error:
        raise InputError(f"Cannot import the evaluator {reference!r}: {error}.") from error
