"""The records that a run folder stores."""

from dataclasses import dataclass, field
from typing import Any, Literal

Outcome = Literal["pass", "fail", "error", "skipped", "missing"]
SCORED = ("pass", "fail")
LOST = ("error", "missing")


@dataclass(frozen=True, slots=True)
class Result:
    """How one row ended for one evaluator."""

    row_id: str
    evaluator: str
    metric: str
    outcome: Outcome
    score: float | None = None
    threshold: float | None = None
    reason: str = ""
    details: dict[str, Any] = field(default_factory=dict)
    judge: str = ""
    version: str = ""
    own_verdict: bool = False  # pass or fail was stated outright, so no threshold moves it
    reused: bool = False  # taken from the cache, at no cost
    model: str = ""  # what stood behind the judge's name, where the judge said
    # An evaluator's further metrics, each with metric, outcome, score, threshold and reason. No total counts them.
    other_metrics: list[dict[str, Any]] = field(default_factory=list)


@dataclass(frozen=True)
class Measure:
    """One evaluator of a run: its scale, its pass mark and who scores it."""

    name: str
    evaluator: str  # the kind behind the name, such as groundedness
    metric: str
    low: float | None  # None where the scale is not known
    high: float | None
    higher_is_better: bool
    threshold: float | None
    judge: str
    version: str
    signature: str  # see Criterion.signature
    about: str = ""
    note: str = ""  # what a reader should know about the judge
    yes_or_no: bool = False  # the verdict is the evaluator's own, and no threshold moves it
    safety: bool = False  # any net rise in its failures stops a ship

    @property
    def worst(self) -> float | None:
        return self.low if self.higher_is_better else self.high

    @property
    def best(self) -> float | None:
        return self.high if self.higher_is_better else self.low

    def passes(self, score: float) -> bool:
        assert self.threshold is not None
        return score >= self.threshold if self.higher_is_better else score <= self.threshold


@dataclass(frozen=True)
class Usage:
    """Calls and tokens, estimated or spent."""

    model: str
    calls: int = 0
    prompt_tokens: int = 0
    completion_tokens: int = 0
    cost: float | None = None  # in the currency of the prices given
    key: str | None = None  # entries with one key count once, so reporting a cloud run again is harmless
