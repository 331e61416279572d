"""Whether a difference between two runs can be the prompt's."""

from collections.abc import Mapping

from evalkit.errors import InputError, listed
from evalkit.results.result import Measure


def shared_measures(baseline: Mapping[str, Measure], candidate: Mapping[str, Measure]) -> dict[str, Measure]:
    """The evaluators of both runs. Raises InputError unless each was scored in the same way on both sides."""
    shared = {name: measure for name, measure in candidate.items() if name in baseline}
    problems = (
        []
        if shared
        else [
            f"The runs share no evaluator: the baseline has {listed(list(baseline))}, "
            f"the candidate {listed(list(candidate))}."
        ]
    )
    for name, new in shared.items():
        old = baseline[name]
        if (old.judge, old.version) != (new.judge, new.version):
            problems.append(
                f"{name} was scored by {old.judge} (version {old.version}) in the baseline and by {new.judge} (version "
                f"{new.version}) in the candidate, so a difference could be the judge's. Score both with one judge. "
                "To compare the judges themselves, use ek.calibrate."
            )
        elif old.signature != new.signature:
            problems.append(
                f"{name} has other parameters in the baseline than in the candidate. Score both with one definition."
            )
        elif old.threshold != new.threshold:
            problems.append(
                f"{name} has the threshold {old.threshold} in the baseline and {new.threshold} in the candidate. "
                f'baseline.with_thresholds({{"{name}": {new.threshold}}}) aligns them at no cost.'
            )
    if problems:
        raise InputError(*problems)
    return shared
