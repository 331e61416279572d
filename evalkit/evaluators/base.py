"""What every evaluator is, whether built in or the user's, and what it says about one row."""

import functools
import inspect
import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from evalkit.dataset.fields import role_of
from evalkit.dataset.inputs import as_dict, as_list, as_text, references, with_spellings
from evalkit.display.wording import sentences
from evalkit.errors import InputError
from evalkit.evaluators.catalogue import Spec

Inputs = dict[str, Any]
# What an annotation asks for. It is read as text, since `from __future__ import annotations` leaves it so.
ANNOTATIONS = {
    "text": re.compile(r"str"),
    "list": re.compile(r"(?i)(list|sequence|iterable|collection|set|tuple)(\[.*\])?"),
    "dict": re.compile(r"(?i)(dict|mapping)(\[.*\])?"),
}
ANNOTATION_NOISE = re.compile(r"<class '|'>|typing\.|collections\.abc\.|^None \| | \| None$|['\"]")


class Alternatives(list[str]):
    """Acceptable answers, of which the response has to match any one."""


@dataclass(frozen=True)
class Verdict:
    """Give a `score`, which the threshold turns into pass or fail, or say `passed` outright, or both."""

    score: float | None = None
    passed: bool | None = None
    reason: str = ""
    details: dict[str, Any] = field(default_factory=dict)
    model: str = ""  # the one that a chat judge's reply named


class Evaluator:
    """Scores one row at a time. A subclass gives `score`, whose parameters name the inputs that it reads."""

    judge = "code"  # who gives the score, as reports name it
    note = ""  # what a reader should know about that judge
    quick = True  # cheaper to compute than to look up, so identical rows are not pooled
    cached = False  # whether other runs may reuse its scores
    remote = False  # a model elsewhere gives the score, and may be replaced behind its name
    verbatim = False  # an answer that is JSON text is graded as written, and not opened to find its words
    takes_text = False  # it takes every input as text, whatever `score` is annotated with
    concurrency = 1  # rows to score at once, on threads

    def __init__(self, spec: Spec, parameters: Mapping[str, Any]) -> None:
        self.spec, self.parameters = spec, parameters
        self.configure()

    def configure(self) -> None:
        """Read the criterion's `parameters`. If they cannot work, raise InputError with a clause that says why."""

    @property
    def version(self) -> str:
        """Changes whenever the scores would. The cache, resuming and comparisons all go by it."""
        return "1"

    def wants(self, name: str) -> str:
        """How it takes an input: as "text", a "list" or a "dict", or else as it is in the data."""
        return "text" if self.takes_text else self._signature[0].get(name, "")

    def read(self, inputs: Inputs) -> Inputs:
        """A row's values as `score` takes them, which is as its parameters are annotated, whatever the file's type."""
        wanted, takes_any = self._signature
        return {name: self._converted(name, value) for name, value in inputs.items() if name in wanted or takes_any}

    def grade(self, /, **inputs: Any) -> Verdict:
        """The row's Verdict: against several references, the best."""
        name = next((name for name, value in inputs.items() if type(value) is Alternatives), None)
        if name is None:
            return self.score(**inputs)
        verdicts = (self.grade(**inputs | {name: each}) for each in inputs[name])
        sign = 1 if self.spec.higher_is_better else -1
        return max(verdicts, key=lambda verdict: (verdict.passed is not False, sign * (verdict.score or 0)))

    def score(self, *args: Any, **inputs: Any) -> Any:
        """The row's Verdict. An exception makes the row an error."""
        raise NotImplementedError

    def refusal(self, inputs: Inputs) -> str | None:
        """Why this row cannot be scored and what to do, if that can be told before the run."""
        return None

    def faults_in(self, columns: Mapping[str, Iterable[Any]]) -> Iterable[str]:
        """As clauses, what makes its parameters unfit for the data as a whole. `columns` has each role's cells."""
        return ()

    def unserved(self, inputs: Inputs) -> str | None:
        """As `refusal`, for what is only likely. Such a row is an error, and the run is refused if most are."""
        return None

    def downloads(self, rows: Iterable[Inputs]) -> dict[str, int]:
        """The megabytes of each model that these rows need and this machine lacks. Never uses the network."""
        return {}

    def prepare(self, rows: Iterable[Inputs]) -> None:
        """Fetch what these rows need, before any is scored."""

    @functools.cached_property
    def _signature(self) -> tuple[dict[str, str], bool]:
        """How each named input is wanted, and whether inputs of other names are taken too."""
        found = inspect.signature(self if callable(self) else self.score).parameters.values()
        return {p.name: wanted_as(p.annotation) for p in found}, any(p.kind is p.VAR_KEYWORD for p in found)

    def _converted(self, name: str, value: Any) -> Any:
        match self.wants(name), role_of(name):
            case "text", "ground_truth":
                acceptable = references(value, self.verbatim)
                acceptable = with_spellings(acceptable) if self.quick else acceptable
                return Alternatives(acceptable) if len(acceptable) > 1 else "".join(acceptable)
            case "text", _:
                return as_text(name, value, self.verbatim)
            case "list", _:
                return [value] if (listed := as_list(value)) is None else listed
            case "dict", _:
                return as_dict(value)
        return value

    def _one_of(self, key: str, allowed: Collection[str]) -> str:
        if self.parameters[key] not in list(allowed):
            raise InputError(f"has the {key} {self.parameters[key]!r}. Use one of {', '.join(allowed)}.")
        return self.parameters[key]


def faulty(name: str, clauses: Iterable[str]) -> InputError:
    """One error for an evaluator, from clauses such as "needs a rubric."."""
    return InputError(*(sentences(f"Evaluator {name!r}", clause) for clause in clauses))


def wanted_as(annotation: Any) -> str:
    written = re.sub(r"^Optional\[(.*)\]$", r"\1", ANNOTATION_NOISE.sub("", str(annotation)))
    return next((kind for kind, pattern in ANNOTATIONS.items() if pattern.fullmatch(written)), "")
