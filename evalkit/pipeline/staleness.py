"""Which of a run folder's results no longer stand, and must be scored again."""

from collections.abc import Collection, Mapping, Set

from evalkit.dataset.fields import role_of
from evalkit.dataset.inputs import GRADED, reads_as_written
from evalkit.planning.check import Check
from evalkit.store.records import Answer, Result

Key = tuple[str, str]  # row id and evaluator
Results = Mapping[Key, Result]


def unversioned(check: Check, results: Results, tried: Collection[str], with_errors: bool) -> set[Key]:
    """The scores of functions that declare no version, once the rows `tried` so far are finished.

    Such a function may read a file or a service that has changed. A run with rows still missing is resumed, and so is
    a function that has errors, unless `with_errors`.
    """
    keys = [(task.row_id, task.step.measure.name) for task in check.tasks if task.row_id in tried]
    if not all(key in results for key in keys):
        return set()
    names = {
        step.measure.name for step in check.steps if step.criterion.function and not step.criterion.function.cached
    }
    if not with_errors:
        names -= {key[1] for key in keys if results[key].outcome == "error"}
    return {key for key in keys if key[1] in names and results[key].outcome != "error"}


def by_replaced_models(results: Results, serving: Mapping[str, Set[str]]) -> set[Key]:
    """The scores of a model that no longer stands behind the judge's name."""
    return {
        key
        for key, result in results.items()
        if result.model and serving.get(result.evaluator) and result.model not in serving[result.evaluator]
    }


def answered_by_others(answers: Mapping[str, Answer], serving: Set[str]) -> set[str]:
    """The rows answered by a model that no longer stands behind the name."""
    named = {row_id: answer.spent["model"] for row_id, answer in answers.items() if "model" in answer.spent}
    return {row_id for row_id, model in named.items() if serving and model not in serving}


def graded_as_written(check: Check) -> set[Key]:
    """The results that a folder of format 1 got by grading reasoning, a list or a wrapper as text."""
    decided = {(result.row_id, result.evaluator) for result in check.decided}  # these cost nothing to redo
    return decided | {
        (task.row_id, task.step.measure.name)
        for task in check.tasks
        if not all(reads_as_written(value) for name, value in task.inputs.items() if role_of(name) in GRADED)
        or task.inputs.get("context") in ([], "[]")
    }
