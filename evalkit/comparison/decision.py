"""Ship, hold or inconclusive, and the findings that say why."""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from evalkit.comparison.changes import Change, Pairs, worst_first
from evalkit.display.wording import Finding
from evalkit.stats.intervals import Units
from evalkit.stats.significance import rows_to_clear
from evalkit.store.records import Measure


@dataclass(frozen=True)
class Decision:
    outcome: Literal["ship", "hold", "inconclusive"]
    findings: list[Finding]

    def __str__(self) -> str:
        """The sentence that follows the outcome."""
        return "".join(map(str, self.findings)) + "."


def decide(
    overall: Sequence[Change],
    slices: Sequence[Change],
    margin: float,
    one_sided: Collection[str] = (),
    hidden_falls: Sequence[Finding] = (),
    unseen: Sequence[Finding] = (),
) -> Decision:
    """Hold if a fall is proven, ship if one is ruled out, and otherwise name the first doubt.

    A fall in a slice of a `one_sided` column, which only one run has, blocks shipping but proves nothing.
    `unseen` is what was not compared, so that a ship does not sound like more than was looked at.
    """
    changes = [*worst_first(overall), *slices]
    worse = [change for change in changes if change.verdict == "worse"]
    if proven := [change for change in worse if change.subject.column not in one_sided]:
        return Decision("hold", list(_why_hold(proven, overall)))
    if worse:
        return Decision("inconclusive", [_fell(worse[0]), Finding("one_sided")])
    if unproven := [change for change in overall if not change.low > -margin]:
        widest = min(worst_first(unproven), key=lambda change: change.low)
        doubt = Finding("unproven", evaluator=widest.subject.evaluator, points=-widest.low * 100, margin=margin)
        return Decision("inconclusive", [doubt, _what_would_settle(unproven, margin)])
    if hidden_falls:
        return Decision("inconclusive", [hidden_falls[0], Finding("move_threshold")])
    if at_risk := [change for change in changes if change.at_risk]:
        return Decision("inconclusive", [Finding("at_risk", subject=at_risk[0].subject)])

    findings = [Finding("ruled_out", margin=margin), Finding("slices_held" if slices else "no_slices")]
    if better := [change.subject for change in worst_first(overall) if change.verdict == "better"]:
        findings.append(Finding("improved", evaluators=better))
    if unseen:
        findings.append(Finding("unseen", notes=unseen))
    return Decision("ship", findings)


def hidden_fall(measure: Measure, rates: Pairs, scores: Pairs, margin: float) -> Finding | None:
    """Why this evaluator's pass rate could hold steady while its answers got much worse."""
    if len(rates.ids) and rates.baseline.mean() < margin:
        return Finding("too_few_pass", evaluator=measure.name)
    if len(scores.ids) and math.isfinite(scores.width):
        falls = -scores.least if measure.higher_is_better else scores.most  # a lost row counts as the largest fall
        if Units.of(falls, scores.clusters).lower_limit(-scores.width) > margin * scores.width:
            kind = "scores_fell" if len(scores.complete().ids) == len(scores.ids) else "scores_may_have_fallen"
            return Finding(kind, evaluator=measure.name, margin=margin)
    return None


def _fell(change: Change) -> Finding:
    return Finding("fell", subject=change.subject, change=change)


def _why_hold(proven: Sequence[Change], overall: Sequence[Change]) -> Iterator[Finding]:
    first, *others = proven
    yield _fell(first)
    yield Finding("more_than_chance", change=first)
    whole = next(change for change in overall if change.subject.evaluator == first.subject.evaluator)
    if whole.change > 0:
        yield Finding("rose_overall", change=whole)
    if others:
        yield Finding("also_worse", subjects=[change.subject for change in others])


def _what_would_settle(unproven: Sequence[Change], margin: float) -> Finding:
    if incomplete := max(change.incomplete for change in unproven):
        return Finding("score_first", rows=incomplete)
    if not all(change.rows for change in unproven):
        return Finding("all_skipped")
    needed = [rows_to_clear(Units.of(c.pairs.least, c.pairs.clusters), -1, -margin) for c in unproven]
    if None in needed:
        return Finding("probably_worse")
    kind = "more_rows" if unproven[0].pairs.clusters is None else "more_clusters"
    return Finding(kind, rows=max(filter(None, needed)))
