"""The scoring stage: a result for each task, from what is stored or else from the backend."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace

from evalkit.display.progress import Progress, Watcher
from evalkit.pipeline import reuse
from evalkit.pipeline.call import Call
from evalkit.planning.check import Work
from evalkit.planning.plan import Backend, ScoreJob, Task
from evalkit.store.records import LOST, SCORED, Result
from evalkit.store.state import Pair, RunState


def score(work: Work, backend: Backend, state: RunState, call: Call) -> None:
    """Give each of the work's tasks a result in `state`."""
    state.record([result for result in work.decided if state.results.get((result.row_id, result.evaluator)) != result])
    needs = reuse.needed_scores(work.tasks, state, call.cache)
    done = {pair: result for pair, result in state.results.items() if result.outcome not in LOST}
    for_other_inputs = {pair for pair in done.keys() & needs.keys() if done[pair] not in needs[pair].stored}
    state.forget(for_other_inputs)
    free = [task for task in work.tasks if reuse.is_free(task.step) and task.pair not in done]

    progress = Progress(len(work.tasks) + len(work.decided), label=f"Scoring {call.label}".strip())
    progress.add([*work.decided, *(done[task.pair] for task in work.tasks if task.pair in done)])
    with closing(Watcher(progress, call.progress)) as watcher:
        _Scoring(work, backend, state, call, watcher, needs, free).run()


def one_for_each_key(tasks: Iterable[Task], backend: Backend) -> list[Task]:
    """Identical rows are paid for once. Without the cache Foundry is sent them all, so that its portal shows each."""
    first: dict[object, Task] = {}
    for task in tasks:
        first.setdefault(_pool(task, backend), task)
    return list(first.values())


def _pool(task: Task, backend: Backend) -> object:
    if task.step.evaluator:
        return task.key
    return (task.key, task.step.measure.name) if backend.cache else task.pair  # a verdict there is its evaluator's


@dataclass
class _Scoring:
    work: Work
    backend: Backend
    state: RunState
    call: Call
    watcher: Watcher
    needs: dict[Pair, reuse.Need]
    free: list[Task]  # these go with the first purchase

    def run(self) -> None:
        assert self.state.folder
        self.folder, self.steps = self.state.folder, {step.measure.name: step for step in self.work.steps}
        self.twins: dict[object, list[Task]] = defaultdict(list)
        for need in self.needs.values():
            self.twins[_pool(need.subject, self.backend)].append(need.subject)
        self.lookup = reuse.Lookup(self.needs, self.state.results, self._save, self._forget, self.call.models)
        names = self.lookup.open_names()
        open_steps = [step for step in self.work.steps if reuse.asked_of(step) in names]
        self.listed = self.backend.listed_models(open_steps, self.folder)
        listed = {reuse.asked_of(self.steps[name]): model for name, model in self.listed.items()}
        self.lookup.fill(listed, self._buy, self.call.stop)

    def _buy(self, wanted: list[Task]) -> None:
        call, in_flight = self.call, self.folder.in_flight()
        wanted = [task for task in wanted if (call.label, task.pair) not in call.errored]
        # Of identical rows, the one that a cloud run already has stands for the rest.
        wanted = one_for_each_key(sorted(wanted, key=lambda task: task.pair not in in_flight), self.backend)
        tasks, self.free = [*self.free, *(task for task in wanted if not self._is_left_to_another(task))], []
        how = call.job_terms(self.folder, self.watcher, any(result.model for result in self.state.results.values()))
        name, steps = self.work.definition["name"], self.work.steps
        self.backend.score(
            ScoreJob(**how, name=name, steps=steps, tasks=tasks, record=self._record, models=self.listed)
        )

    def _is_left_to_another(self, task: Task) -> bool:
        """Variants start their cloud runs together. The first to send an answer has its score cached for the others."""
        if self.call.wait or not (self.backend.cache and self.listed.get(task.step.measure.name)):
            return False
        return self.call.sent_by.setdefault(task.key, self.call.label) != self.call.label

    def _record(self, results: Sequence[Result]) -> None:
        to_save, to_cache = {}, {}
        for result in results:
            pair, step = (result.row_id, result.evaluator), self.steps[result.evaluator]
            if reuse.is_free(step):
                to_save[pair] = result
                continue
            task = self.needs[pair].subject if pair in self.needs else None
            if task is None or result.key not in (task.key, ""):
                continue  # it is from an earlier call's cloud run, on an answer that has since been replaced
            accepted = self._accepted(result, task)
            if accepted and reuse.is_worth_caching(result, step):
                to_cache[task.key] = reuse.entry_of(result, step)
            to_save |= accepted
        self.call.cache.put(to_cache)
        self._save(to_save)

    def _accepted(self, result: Result, asked: Task) -> dict[Pair, Result]:
        """The result for each row that is identical to the one asked, unless what is stored for that row stands."""
        accepted: dict[Pair, Result] = {}
        for task in self.twins[_pool(asked, self.backend)]:
            if result.outcome in LOST:
                self.call.errored.add((self.call.label, task.pair))
                accepted |= {} if self.lookup.standing(task.pair) else {task.pair: task.error(result.reason)}
                continue
            new = reuse.result_from(reuse.entry_of(result, asked.step), task)
            assert new
            if older := next((one for one in self.needs[task.pair].stored if one.outcome in SCORED), None):
                new = replace(new, details=new.details | {"replaced": {"model": older.model, "score": older.score}})
            if self.lookup.accepts(task.pair, new):
                accepted[task.pair] = new
        return accepted

    def _save(self, results: Mapping[Pair, Result]) -> None:
        self.state.record(results.values())
        self.watcher.advance(results.values())

    def _forget(self, pairs: set[Pair]) -> None:
        self.state.forget(pairs)
        self.watcher.advance(count=-len(pairs))
