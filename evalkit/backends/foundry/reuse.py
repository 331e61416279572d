"""Foundry's results in the score cache, so that only what has changed is sent."""

import contextlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from evalkit.backends.foundry.failures import RequestError
from evalkit.backends.foundry.project import Project
from evalkit.backends.foundry.wire import LATEST
from evalkit.dataset.strict import digest
from evalkit.planning.criteria import Criterion
from evalkit.planning.plan import Step, Task
from evalkit.store.cache import Cache
from evalkit.store.records import LOST, SCORED, Result

KEPT = ("outcome", "score", "threshold", "reason", "details", "other_metrics", "model")


def deployed(project: Project) -> dict[str, Any]:
    """The project's deployments by name. Empty if the user may not list them."""
    with contextlib.suppress(RequestError):
        return {found["name"]: found for found in project.deployments()}
    return {}


def model_of(deployment: Mapping[str, Any]) -> str:
    return f"{deployment.get('modelName')} {deployment.get('modelVersion')}"


def serving(
    project: Project,
    deployments: Mapping[str, Any],
    steps: Iterable[Step],
    deployment_of: Callable[[Criterion], str | None],
) -> dict[str, str]:
    """By evaluator, what would score it today: the deployment's model, and the version of Foundry's own evaluator.

    An evaluator is left out if the project does not say, and then none of its scores is reused.
    """
    models, versions = {name: model_of(found) for name, found in deployments.items()}, {}
    with contextlib.suppress(RequestError):
        versions = {name: f"version {entry.get('version')}" for name, entry in project.evaluators("builtin").items()}
    found = {}
    for step in steps:
        criterion, parts = step.criterion, []
        if step.evaluator:
            continue
        if deployment := deployment_of(criterion):
            parts.append(models.get(deployment))
        if criterion.spec.kind not in ("grader", "rubric") and step.measure.version == LATEST:
            parts.append(versions.get(criterion.body["evaluator_name"]))
        if all(parts):
            found[step.measure.name] = ", ".join(map(str, parts)) or "Foundry"
    return found


class Reuse:
    """The cache's entries for these tasks."""

    def __init__(self, cache: Cache, project: Project, tasks: Sequence[Task]) -> None:
        self._cache, self._tasks = cache, {(task.row_id, task.step.measure.name): task for task in tasks}
        self._keys = {}
        for pair, task in self._tasks.items():
            measure = task.step.measure
            self._keys[pair] = digest(project.identity, measure.signature, measure.judge, measure.version, task.inputs)
        stored = cache.get(set(self._keys.values()))
        self._held = {pair: stored[key] for pair, key in self._keys.items() if key in stored}

    def results(self, models: Mapping[str, str] | None = None) -> dict[tuple[str, str], Result]:
        """The cached results, by row id and evaluator. With `models`, only theirs."""
        found = {}
        for (row_id, name), entry in self._held.items():
            if models is None or entry["model"] == models.get(name):
                found[row_id, name] = _restored(self._tasks[row_id, name], entry)
        return {pair: result for pair, result in found.items() if result}

    def keep(self, results: Iterable[Result]) -> list[Result]:
        """Cache fresh results, and return them with the score of any model that theirs replaced."""
        entries, marked = {}, []
        for result in results:
            pair = result.row_id, result.evaluator
            if pair in self._keys and result.model and result.outcome not in LOST:
                asked = self._tasks[pair].step.measure.threshold
                entries[self._keys[pair]] = {name: getattr(result, name) for name in KEPT} | {"asked": asked}
                old = self._held.get(pair)
                if old and old["model"] != result.model and old["outcome"] in SCORED:
                    replaced = {"model": old["model"], "score": old["score"]}
                    result = replace(result, details=result.details | {"replaced": replaced})
            marked.append(result)
        self._cache.put(entries)
        return marked


def _restored(task: Task, entry: dict[str, Any]) -> Result | None:
    """The entry under today's threshold; None if only the service could say what that makes of it."""
    measure, kept = task.step.measure, {name: entry[name] for name in KEPT}
    if entry["asked"] != measure.threshold and entry["outcome"] in SCORED:
        if None in (entry["asked"], measure.threshold, measure.low):
            return None
        went_by_threshold = replace(measure, threshold=entry["asked"]).passes(entry["score"]) == (
            entry["outcome"] == "pass"
        )
        if not went_by_threshold:
            return None
        kept |= {"outcome": "pass" if measure.passes(entry["score"]) else "fail", "threshold": measure.threshold}
    return task.step.result(task.row_id, reused=True, **kept)
