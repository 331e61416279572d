"""Which variants of an experiment have lost, on the rows seen so far."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from operator import countOf
from typing import NamedTuple

from evalkit.comparison.paired_runs import PairedRuns
from evalkit.comparison.ranking import Ranking
from evalkit.comparison.standard import Standard
from evalkit.display.wording import Finding
from evalkit.results.run import Run
from evalkit.stats.significance import ALPHA


class Stop(NamedTuple):
    why: str
    leader: str | None = None  # the variant that it lost to


def losers(
    runs: Mapping[str, Run], questions: Collection[str], standard: Standard, chances: int, barred: Collection[str]
) -> dict[str, Stop]:
    """Those that can no longer pass a gate, or are worse than the leader. The first run, the baseline, is never one.

    Only these `questions` are read, so that a resumed experiment decides as it did before. `chances` is the number of
    looks times the number of rivals, among which the risk of a wrong stop is shared. The `barred` cannot lead.
    """
    _, *rivals = runs
    stops = {}
    for name in rivals:
        if rule := _out_of_reach(runs[name], standard):
            stops[name] = Stop(Finding("cannot_pass_gate", rule=rule))
    seen = {name: run.on_questions(questions).with_thresholds(standard.pass_marks) for name, run in runs.items()}
    seen = {name: run for name, run in seen.items() if run.rows and name not in stops}
    rates = {name: countOf(run.outcomes(run.measures).values(), "pass") / len(run.rows) for name, run in seen.items()}
    leader = max((name for name in seen if name not in barred), key=rates.__getitem__)
    for name in [name for name in rivals if name in seen and name != leader]:
        evaluators = seen[name].measures
        pairs = PairedRuns(seen[leader], seen[name], evaluators, standard.cluster).pass_rates(evaluators)
        if pairs.p_rose(-pairs.most) * chances < 2 * ALPHA:  # p_rose is doubled, and this test is one-sided
            stops[name] = Stop(Finding("lost_to_leader", leader=leader, questions=len(questions)), leader)
    return stops


def still_in_doubt(stops: Mapping[str, Stop], ranking: Ranking) -> set[str]:
    """The leaders that stopped others and then may not ship themselves, though no better variant beat them."""
    leaders = {stop.leader for stop in stops.values() if stop.leader}
    was_beaten = {name for name, stop in stops.items() if stop.leader}
    return leaders - was_beaten - {ranking.baseline, *ranking.may_ship}


def _out_of_reach(run: Run, standard: Standard) -> str | None:
    """A rule that would fail even if every row still to come did as well as it can."""
    lenient = replace(standard, confidence=None, max_skipped=1)
    if not standard.gates or lenient.gate(run.with_thresholds(standard.pass_marks)):  # the rows so far pass already
        return None
    gate = lenient.gate(run.with_the_rest_missing().with_thresholds(standard.pass_marks))
    assert gate is not None
    return next((rule.rule for rule in gate.rules if rule.outcome == "fail"), None)
