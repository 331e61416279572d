"""Which of a run folder's results no longer stand, and must be scored again."""

from collections.abc import Mapping, Set

from evalkit.planning.check import Check
from evalkit.store.records import Result

Key = tuple[str, str]  # row id and evaluator
Results = Mapping[Key, Result]


def unversioned(check: Check, results: Results, retried: bool) -> set[Key]:
    """The scores of functions that declare no version, once their run is finished.

    Such a function may read a file or a service that has changed. A run with rows still missing is resumed, and so is
    one in which the function has errors, unless those have just been `retried` in vain.
    """
    keys = [(task.row_id, task.step.measure.name) for task in check.tasks]
    if not all(key in results for key in keys):
        return set()
    names = {
        step.measure.name for step in check.steps if step.criterion.function and not step.criterion.function.cached
    }
    failing = {key[1] for key in keys if results[key].outcome == "error"}
    stale = names & failing if retried else names - failing
    return {key for key in keys if key[1] in stale and results[key].outcome != "error"}


def by_replaced_models(results: Results, serving: Mapping[str, Set[str]]) -> set[Key]:
    """The scores of a model that no longer stands behind the judge's name."""
    return {
        key
        for key, result in results.items()
        if result.model and serving.get(result.evaluator) and result.model not in serving[result.evaluator]
    }
