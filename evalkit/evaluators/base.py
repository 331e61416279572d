"""What every evaluator is, whether built in or the user's, and what it says about one row."""

import functools
import inspect
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from evalkit.dataset.conversation import said
from evalkit.errors import InputError
from evalkit.evaluators.catalogue import Spec

Inputs = dict[str, Any]


@dataclass(frozen=True)
class Verdict:
    """Give a `score`, which the threshold turns into pass or fail, or say `passed` outright, or both."""

    score: float | None = None
    passed: bool | None = None
    reason: str = ""
    details: dict[str, Any] = field(default_factory=dict)
    model: str = ""  # the one that a chat judge's reply named


class Evaluator:
    """Scores one row at a time. A subclass gives `score`, whose parameters name the inputs that it reads.

    If the criterion's `parameters` cannot work, `__init__` raises InputError with a clause that says why.
    """

    judge = "code"  # who gives the score, as reports name it
    note = ""  # what a reader should know about that judge
    quick = True  # cheaper to compute than to look up, so identical rows are not pooled
    cached = False  # whether other runs may reuse its scores
    remote = False  # a model elsewhere gives the score, and may be replaced behind its name
    concurrency = 1  # rows to score at once, on threads

    def __init__(self, spec: Spec, parameters: Mapping[str, Any]) -> None:
        self.spec, self.parameters = spec, parameters

    @property
    def version(self) -> str:
        """Changes whenever the scores would. The cache, resuming and comparisons all go by it."""
        return "1"

    def read(self, inputs: Inputs) -> Inputs:
        """A row's values as `score` takes them: as in the data, except that a parameter annotated `str` gets text."""
        wanted, takes_any = self._signature
        return {
            name: said(value, "user" if name == "query" else "assistant") if wanted.get(name) else value
            for name, value in inputs.items()
            if name in wanted or takes_any
        }

    def score(self, *args: Any, **inputs: Any) -> Any:
        """The row's Verdict. An exception makes the row an error."""
        raise NotImplementedError

    def refusal(self, inputs: Inputs) -> str | None:
        """Why this row cannot be scored, if that can be told before the run."""
        return None

    def downloads(self, rows: Iterable[Inputs]) -> dict[str, int]:
        """The megabytes of each model that these rows need and this machine lacks. Never uses the network."""
        return {}

    def prepare(self, rows: Iterable[Inputs]) -> None:
        """Fetch what these rows need, before any is scored."""

    @functools.cached_property
    def _signature(self) -> tuple[dict[str, bool], bool]:
        """Whether each named input is wanted as text, and whether inputs of other names are taken too."""
        found = inspect.signature(self if callable(self) else self.score).parameters.values()
        return {p.name: p.annotation in (str, "str") for p in found}, any(p.kind is p.VAR_KEYWORD for p in found)

    def _one_of(self, key: str, allowed: Collection[str]) -> str:
        if self.parameters[key] not in list(allowed):
            raise InputError(f"has the {key} {self.parameters[key]!r}. Use one of {', '.join(allowed)}.")
        return self.parameters[key]


def faulty(name: str, clauses: Iterable[str]) -> InputError:
    """One error for an evaluator, from clauses such as "needs a rubric."."""
    return InputError(*(f"Evaluator {name!r} {clause}" for clause in clauses))
