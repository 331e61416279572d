"""Ship, hold or inconclusive, and the findings that say why."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Literal, NamedTuple

from evalkit.comparison.changes import Change, Subject, worst_first
from evalkit.display.wording import Finding
from evalkit.results.gate import refuse_bad_share
from evalkit.results.summary import measure_named
from evalkit.stats.intervals import Units
from evalkit.stats.significance import ALPHA, POWER, rows_to_clear
from evalkit.store.records import Measure

MARGIN = 0.05
Margin = float | Mapping[str, float]
# The doubts that matter more than a lack of rows.
SEEN_HARM: tuple[str, ...] = ("contradicted", "changed_in_kind", "safety_fell", "wiped_out", "large_fall", "stopped")
SEEN_HARM += ("rows_dropped", "too_many_reworded", "reworded_rows_fell", "unshared_rows_fail", "too_few_pass")


class Decision(NamedTuple):
    outcome: Literal["ship", "hold", "inconclusive"]
    findings: list[Finding]  # the clauses of one sentence


def margins_of(margin: Margin, measures: Mapping[str, Measure]) -> dict[str, float]:
    """Each evaluator's margin. In a dict, "*" stands for those that it does not name."""
    given = margin if isinstance(margin, Mapping) else {"*": margin}
    for name, share in given.items():
        refuse_bad_share("margin", share)
        if name != "*":
            measure_named(name, measures)
    return {name: given.get(name, given.get("*", MARGIN)) for name in measures}


def decide(
    overall: Sequence[Change],
    slices: Sequence[Change],
    margins: Mapping[str, float],
    one_sided: Collection[str] = (),
    doubts: Iterable[Finding] = (),
    tried: int = 1,
    is_settled: Callable[[Subject], bool] = lambda subject: False,
) -> Decision:
    """Hold if a fall is proven, ship if one is ruled out and there are no `doubts`, and otherwise say what stops it.

    A fall in a slice of a `one_sided` column, which only one run has, blocks shipping but proves nothing. What
    `is_settled` by people's labels is not the judge's to decide.
    """
    changes = [change for change in (*worst_first(overall), *slices) if not is_settled(change.subject)]
    worse = [change for change in changes if change.verdict == "worse"]
    if proven := [change for change in worse if change.subject.column not in one_sided]:
        return Decision("hold", list(_why_hold(proven, overall)))
    if worse:
        return Decision("inconclusive", [_fell(worse[0]), Finding("one_sided")])
    if alone := [change for change in changes if change.at_risk and not change.incomplete]:
        return Decision("inconclusive", [_fell(alone[0]), Finding("among_variants")])
    doubts, overall = list(doubts), [change for change in changes if not change.subject.column]
    if seen := [doubt for doubt in doubts if doubt.kind in SEEN_HARM]:
        return Decision("inconclusive", seen[:1])
    if unproven := [change for change in overall if not change.limits["low"] > -margins[change.subject.evaluator]]:
        widest = min(worst_first(unproven), key=lambda change: change.limits["low"])
        name = widest.subject.evaluator
        doubt = Finding("unproven", evaluator=name, points=-widest.limits["low"] * 100, margin=margins[name])
        return Decision("inconclusive", [doubt, _what_would_settle(unproven, margins, tried)])
    at_risk = [Finding("at_risk", subject=c.subject.finding, ids=c.pairs.fallen) for c in changes if c.at_risk]
    if doubts or at_risk:
        return Decision("inconclusive", [*doubts, *at_risk][:1])

    findings = [_ruled_out(margins), Finding("slices_held" if slices else "no_slices")]
    if better := [change.subject.evaluator for change in worst_first(overall) if change.verdict == "better"]:
        findings.append(Finding("improved", evaluators=better))
    return Decision("ship", findings)


def _fell(change: Change) -> Finding:
    return Finding("fell", subject=change.subject.finding, change=change)


def _ruled_out(margins: Mapping[str, float]) -> Finding:
    if len(set(margins.values())) == 1:
        return Finding("ruled_out", margin=max(margins.values()))
    each = [Finding("margin_of", evaluator=name, margin=margin) for name, margin in margins.items()]
    return Finding("each_ruled_out", margins=each)


def _why_hold(proven: Sequence[Change], overall: Sequence[Change]) -> Iterator[Finding]:
    first, *others = proven
    yield _fell(first)
    yield Finding("more_than_chance", change=first)
    whole = next(change for change in overall if change.subject.evaluator == first.subject.evaluator)
    if whole.change > 0:
        yield Finding("rose_overall", change=whole)
    if others:
        yield Finding("also_worse", subjects=[change.subject.finding for change in others])


def _what_would_settle(unproven: Sequence[Change], margins: Mapping[str, float], tried: int) -> Finding:
    if incomplete := max(change.incomplete for change in unproven):
        return Finding("score_first", rows=incomplete)
    if not all(change.rows for change in unproven):
        return Finding("all_skipped")
    needed, power = [], POWER ** (1 / len(unproven))  # they must all clear at once
    for change in unproven:
        units = Units.of(change.pairs.least, change.pairs.clusters)
        needed.append(rows_to_clear(units, -1, -margins[change.subject.evaluator], 1 - ALPHA / tried, power))
    if None in needed:
        return Finding("probably_worse")
    kind = "more_rows" if unproven[0].pairs.clusters is None else "more_clusters"
    return Finding(kind, rows=max(filter(None, needed)))
