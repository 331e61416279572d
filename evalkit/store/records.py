"""The records that a run folder stores."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

Outcome = Literal["pass", "fail", "error", "skipped", "missing"]
SCORED = ("pass", "fail")
LOST = ("error", "missing")
SAMPLED = "temperature_refused"  # in the details of a score whose judge would not take a temperature of 0
TOKENS = ("prompt_tokens", "completion_tokens", "cached_tokens", "cache_write_tokens")
CACHE_WRITE = 1.25  # times the price of a prompt token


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
    key: str = ""  # a hash of all that it depends on; empty for what costs nothing to score
    # An evaluator's further metrics, each with metric, outcome, score, threshold and reason. No total counts them.
    other_metrics: list[dict[str, Any]] = field(default_factory=list)


class Answer(NamedTuple):
    """What a model or a function gave for one row."""

    columns: dict[str, Any]  # the response, and whatever came with it
    spent: dict[str, Any]  # those that are known of latency, TOKENS, cost and model; and how it was timed

    @property
    def model(self) -> str:
        """The one that replied, if it was named."""
        return self.spent.get("model") or ""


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
    counts_words: bool = False  # it is an overlap metric, which an answer's length can sway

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
    cached_tokens: int = 0  # of the prompt tokens, those read from the provider's cache
    cache_write_tokens: int = 0  # and those written to it
    is_counted: bool = True  # False if the server did not say what it bills
    wasted_on: str = ""  # the row that it was meant to answer, if it gave no answer

    @classmethod
    def of_call(cls, model: str, tokens: Mapping[str, int]) -> "Usage":
        counts: dict[str, Any] = dict(tokens)
        return cls(model, 1, **counts, is_counted="completion_tokens" in tokens)

    @property
    def counts(self) -> dict[str, int]:
        """Its tokens, or nothing if they are not known."""
        return {kind: getattr(self, kind) for kind in TOKENS if self.is_counted}

    def at(self, prices: Sequence[float] | None) -> "Usage":
        """With its cost, if there are prices."""
        return replace(self, cost=cost_of(vars(self), prices)) if prices and self.is_counted else self


def cost_of(tokens: Any, prices: Sequence[float]) -> Any:
    """`tokens` has each of TOKENS. The prices are those of a million prompt, reply and, if given, cached tokens."""
    prompt, reply, cached = (*prices, prices[0])[:3]
    read, written = tokens["cached_tokens"], tokens["cache_write_tokens"]
    at_full_price = tokens["prompt_tokens"] - read - written
    paid = (at_full_price + CACHE_WRITE * written) * prompt + read * cached + tokens["completion_tokens"] * reply
    return paid / 1e6


def added_up(usages: Iterable[Usage]) -> list[Usage]:
    """One for each model. It has a cost only if every part has."""
    totals: dict[str, Usage] = {}
    for usage in usages:
        held = totals.get(usage.model, Usage(usage.model, cost=0))
        counts = {name: getattr(held, name) + getattr(usage, name) for name in ("calls", *TOKENS)}
        cost = None if held.cost is None or usage.cost is None else held.cost + usage.cost
        totals[usage.model] = Usage(usage.model, cost=cost, **counts)
    return list(totals.values())
