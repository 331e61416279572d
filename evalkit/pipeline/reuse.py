"""When a stored answer or score stands, and when it is paid for again. Three rules hold on both backends.

1. It stands if its key matches. The key is a hash of all that it is known to depend on.
2. If it names a model, that must be a model that replies today. A router's name stands for several.
3. A function with no version is trusted within one call, or if the user says `resume=True`.

Work is stored in the run's folder and in the cache, which all runs share. A folder that lacks nothing is a finished
record, so rule 2 is put to it only with `overwrite=True`.
"""

import functools
import uuid
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from threading import Event
from typing import Any, NamedTuple

from evalkit.answers.questions import Questions
from evalkit.answers.sources import Source
from evalkit.dataset.fields import role_of
from evalkit.dataset.inputs import GRADED, reads_as_written
from evalkit.dataset.strict import digest
from evalkit.display.wording import Finding, packed, unpacked
from evalkit.errors import ServiceError
from evalkit.evaluators.base import Verdict
from evalkit.planning.check import Work
from evalkit.planning.plan import Step, Task
from evalkit.store.cache import Cache
from evalkit.store.folder import Manifest
from evalkit.store.records import LOST, Result
from evalkit.store.state import Pair, RunState

CLOUD_FIELDS = ("outcome", "score", "threshold", "reason", "details", "other_metrics", "model")
MORE_PROBES = 4  # each round of asking stored items again is this many times the last


class Need(NamedTuple):
    """One answer or score that a run needs."""

    subject: Any  # the Question or the Task
    asked_of: str  # the name that a model stands behind
    stored: list[Any]  # the Answers or Results whose key matches: the folder's, then the cache's


# Rule 1: keys.


def needed_answers(questions: Questions, ids: Iterable[str], state: RunState, cache: Cache) -> dict[str, Need]:
    """By row id. A folder's answers need no keys of their own, since its fingerprint covers them all."""
    needs = {}
    for row_id in ids:
        question, held = questions.by_id[row_id], state.answers.get(row_id)
        may_fall = held is None or held.model  # rule 2 could leave the row in need of another model's answer
        cached = cache.get(question.key) if may_fall else None
        if cached:
            cached["spent"]["from_cache"] = True
        stored = [held, cached and questions.answer(row_id, cached)]
        needs[row_id] = Need(question, questions.source.stamp, list(filter(None, stored)))
    return needs


def needed_scores(tasks: Iterable[Task], state: RunState, cache: Cache) -> dict[Pair, Need]:
    """By row id and evaluator. Each task gets its key here, and those that are free are left out."""
    needs = {}
    for task in tasks:
        if is_free(task.step):
            continue
        task.key = task.key or _key_of(task)
        held = state.results.get(task.pair)
        # Formats 1 and 2 stored no keys. The folder's fingerprint and `outdated` vouch for their results.
        if not held or held.outcome in LOST or held.key not in (task.key, ""):
            twin = state.by_key.get((task.key, task.step.measure.name))
            held = twin and replace(twin, row_id=task.row_id, reused=True)
        entry = cache.get(task.key) if _is_cached(task.step) and (not held or held.model) else None
        cached = entry and result_from(entry, task, reused=True)
        needs[task.pair] = Need(task, asked_of(task.step), list(filter(None, [held, cached])))
    return needs


def is_free(step: Step) -> bool:
    """Such a score is quicker to compute than to look up. It stays in the folder until its row's answer changes."""
    return bool(step.evaluator and step.evaluator.quick)


def asked_of(step: Step) -> str:
    """A chat judge is one model for all its evaluators. In Foundry, each evaluator has a version besides."""
    return step.measure.judge if step.evaluator else f"{step.measure.judge}: {step.measure.name}"


def _key_of(task: Task) -> str:
    """These recipes must not change, or everyone's cached scores would be bought again."""
    step, measure = task.step, task.step.measure
    if step.evaluator is None:
        return digest(step.project, measure.signature, measure.judge, measure.version, task.inputs)
    stamp = _stamp(measure.signature, measure.judge, measure.version)
    return digest(f"{stamp} and model" if step.evaluator.remote else stamp, step.evaluator.read(task.inputs))


_stamp = functools.lru_cache(maxsize=256)(digest)


def _is_cached(step: Step) -> bool:
    return step.evaluator is None or step.evaluator.cached


def is_worth_caching(result: Result, step: Step) -> bool:
    """Not an error, nor a cloud score whose model the project would not name, since rule 2 could never be put to it."""
    return _is_cached(step) and result.outcome not in LOST and bool(step.evaluator or result.model)


def entry_of(result: Result, step: Step) -> dict[str, Any]:
    """A result as the cache holds it. Older installations share the cache, so an entry gains no field of its own."""
    if step.evaluator is None:
        entry = {name: getattr(result, name) for name in CLOUD_FIELDS} | {"asked": step.measure.threshold}
    else:
        entry = {"score": result.score, "passed": result.outcome == "pass" if result.own_verdict else None}
        entry |= {"reason": result.reason, "details": result.details, "model": result.model}
    if isinstance(result.reason, Finding):
        entry["details"] = result.details | {"reason's facts": packed(result.reason)}
    return entry


def result_from(entry: Mapping[str, Any], task: Task, reused: bool = False) -> Result | None:
    """An entry under today's threshold. None if only the service could say what that makes of its score."""
    entry = {**entry, "details": dict(entry.get("details", {}))}
    if facts := entry["details"].pop("reason's facts", None):
        entry["reason"] = unpacked(facts, english=entry["reason"])
    if task.step.evaluator:
        return task.judged(Verdict(**entry), reused)
    then = entry.pop("asked")
    return task.step.at_todays_threshold(task.step.result(task.row_id, key=task.key, reused=reused, **entry), then)


# Rule 2: models.


@dataclass
class Models:
    """What one call has seen of the models that stand behind each name."""

    checks_finished_work: bool  # as `overwrite=True` asks
    today: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))


@dataclass
class Lookup:
    """Fills a stage's needs: with what is stored where that stands, and otherwise by buying."""

    needs: Mapping[Any, Need]
    held: Mapping[Any, Any]  # what the folder holds, by the same ids; the next two change it
    save: Callable[[dict[Any, Any]], None]
    forget: Callable[[set[Any]], None]
    models: Models
    _listed: Collection[str] = ()
    _asked: set[Any] = field(default_factory=set)  # again, to see which model replies
    _replied: set[str] = field(default_factory=set)  # by name

    def open_names(self) -> set[str]:
        """Those that this call has work for, and whose stored work it therefore puts to the rule."""
        checks_all = self.models.checks_finished_work
        return {need.asked_of for key, need in self.needs.items() if checks_all or not self._in_folder(key)}

    def fill(self, listed: Mapping[str, str], buy: Callable[[list[Any]], None], stop: Event) -> None:
        """`listed` has today's model for each name that a service lists, or nothing where it will not say.

        For other names only a reply can tell. So what is new goes first. If the model of something stored has still
        not replied, one of its items is asked again, and then more and more, until it has replied or none is left.
        """
        self.models.today.update({name: {model} - {""} for name, model in listed.items()})
        self._listed, names = listed.keys(), self.open_names()
        keys = [key for key, need in self.needs.items() if need.asked_of in names]
        self._sort_out(keys)
        new = [key for key in keys if not self.needs[key].stored]
        to_buy, size = new + self._in_doubt(keys, size=0), 1  # size 0 takes only what a listed model has outdated
        while not stop.is_set():
            try:
                buy([self.needs[key].subject for key in to_buy])
            finally:
                self._sort_out(keys)  # so that the folder never holds two models' work, wherever the call ends
            to_buy = self._in_doubt(keys, size)
            if not to_buy:
                return self._refuse_unconfirmed()
            size *= MORE_PROBES

    def accepts(self, key: Any, new: Any) -> bool:
        """Take note of a reply. False if what is stored stands after all, so that one question keeps one answer."""
        need = self.needs[key]
        self._replied.add(need.asked_of)
        if new.model and need.asked_of not in self._listed:
            self.models.today[need.asked_of].add(new.model)
        if self.standing(key):
            return False
        need.stored.insert(0, new)
        self._asked.discard(key)  # it may come from an earlier call's cloud run, and so from an older model
        return True

    def standing(self, key: Any) -> Any:
        """What is in the folder stands until another model replies. What is in the cache needs its own to have."""
        need = self.needs[key]
        today = self.models.today[need.asked_of]
        if not today and self._in_folder(key):
            return self.held[key]
        return next((one for one in need.stored if not one.model or one.model in today), None)

    def _refuse_unconfirmed(self) -> None:
        """`overwrite=True` must not leave the impression that a model which gave no usable reply is the same."""
        kept = {self.needs[key].asked_of for key in self._asked if self._in_folder(key)}
        unconfirmed = [name for name in kept - self._replied - set(self._listed) if not self.models.today[name]]
        if unconfirmed and self.models.checks_finished_work:
            raise ServiceError(
                "No call gave a usable reply, so the stored work could not be checked against today's model. "
                "Run it in a new folder to see each row's error."
            )

    def _in_folder(self, key: Any) -> bool:
        return any(one is self.held.get(key) for one in self.needs[key].stored)

    def _sort_out(self, keys: Sequence[Any]) -> None:
        standing = {key: self.standing(key) for key in keys}
        self.forget({key for key, one in standing.items() if self._in_folder(key) and one is not self.held[key]})
        self.save({key: one for key, one in standing.items() if one and one is not self.held.get(key)})

    def _in_doubt(self, keys: Sequence[Any], size: int) -> list[Any]:
        """That many items of each model that has not replied. Where the model is listed, all that do not stand."""
        fallen, by_model = [], defaultdict(list)
        for key in keys:
            need, standing = self.needs[key], self.standing(key)
            if not need.stored or key in self._asked:
                continue
            if need.asked_of in self._listed:
                fallen += [] if standing else [key]
            elif not standing or (standing.model and not self.models.today[need.asked_of]):
                by_model[need.asked_of, need.stored[0].model].append(key)
        chosen = fallen + [key for group in by_model.values() for key in group[:size]]
        self._asked.update(chosen)
        return chosen


# Rule 3: functions with no version.


def unversioned(steps: Iterable[Step]) -> set[str]:
    """The names of the evaluators that may have changed where their code does not show it, as in a file."""
    return {step.measure.name for step in steps if step.criterion.function and not step.criterion.function.cached}


def outdated(results: Mapping[Pair, Result], work: Work, held: Manifest, resume: bool) -> set[Pair]:
    """The results in a folder that no longer stand as a call begins, whatever their keys."""
    versions = {step.measure.name: step.measure.version for step in work.steps}
    doubted = set() if resume else unversioned(work.steps)
    found = {
        pair
        for pair, result in results.items()
        if result.evaluator in doubted or result.version != versions[result.evaluator]
    }
    if held.graded_as_written:  # format 1 graded reasoning, lists and wrappers as text
        found |= {task.pair for task in work.tasks if not _reads_as_written(task)}
    return found


def trusts_answers(source: Source, resume: bool) -> bool:
    """Whether the answers that a folder holds from an earlier call may stay."""
    return source.is_versioned or resume


def stamp_for_one_call(source: Source, out: str, resume: bool) -> str:
    """`generate` has no folder, so it caches such a function's answers under a stamp that only `resume` finds again."""
    key = digest("attempt", source.stamp, out)
    with closing(Cache()) as cache:  # even a call that caches nothing is the last one
        stamp = (resume and cache.get(key)) or uuid.uuid4().hex
        cache.put({key: stamp})
    return stamp


def _reads_as_written(task: Task) -> bool:
    graded = [value for name, value in task.inputs.items() if role_of(name) in GRADED]
    return all(map(reads_as_written, graded)) and task.inputs.get("context") not in ([], "[]")
