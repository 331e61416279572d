"""Tasks as the calls still to make, and the ways to make them: in this thread, or in batches on an executor."""

import itertools
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Executor, Future, as_completed, wait
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from evalkit.dataset.strict import digest
from evalkit.errors import ServiceError
from evalkit.evaluators.base import Evaluator, Inputs, Verdict
from evalkit.planning.plan import Job, Task
from evalkit.privacy import describe
from evalkit.store.cache import Cache
from evalkit.store.records import Result

Answer = Verdict | str  # text is the reason for an error


@dataclass(slots=True)
class Call:
    """One scoring, for all the tasks that have the same inputs."""

    evaluator: Evaluator
    inputs: Inputs
    tasks: list[Task]
    key: str = ""  # in the cache; empty for what is quicker to compute than to look up
    held: Verdict | None = None  # a chat judge's cached verdict, until its model is confirmed

    def results(self, answer: Answer, reused: bool = False) -> list[Result]:
        if isinstance(answer, str):
            return [task.error(answer) for task in self.tasks]
        if self.held and self.held.model and self.held.model != answer.model:
            answer = replace(answer, details={"replaced": {"model": self.held.model, "score": self.held.score}})
        return [task.judged(answer, reused) for task in self.tasks]


Save = Callable[[Sequence[tuple[Call, Answer]]], None]
BATCH_ATTEMPTS = 3
SAVE_EVERY = 0.05  # seconds: the most work that a crash loses, beyond the call at hand


def run_here(calls: Iterable[Call], save: Save, stop: threading.Event) -> None:
    """One at a time in the caller's thread, so a user's function need not be thread-safe."""
    done: list[tuple[Call, Answer]] = []
    due = 0.0
    try:
        for call in calls:
            if stop.is_set():
                break
            started = time.monotonic()
            done.append((call, _answer(call.evaluator.grade, call.inputs)))
            # Quick calls are saved in batches. A slow one may have been paid for, so it is saved at once.
            if (now := time.monotonic()) > due or now - started > SAVE_EVERY / 10:
                batch, done, due = done, [], now + SAVE_EVERY
                save(batch)
    finally:
        save(done)


def run_on(executor: Executor, calls: Iterable[Call], save: Save, stop: threading.Event, size: int, ahead: int) -> None:
    """In batches of `size`, with at most `ahead` of them handed over at a time."""
    left = iter(calls)
    pending: dict[Future[list[Answer]], tuple[list[Call], int]] = {}

    def submit(batch: list[Call], attempt: int = 1) -> None:
        # Bound, not passed as arguments: Dask would read the rows for tasks and keys of its own.
        work = partial(_answers, [(call.evaluator.grade, call.inputs) for call in batch])
        try:
            pending[executor.submit(work)] = batch, attempt
        except Exception as error:
            raise ServiceError(f"The executor takes no work ({describe(error)}).") from error

    def collect(futures: Iterable[Future[list[Answer]]], attempts: int) -> None:
        for future in futures:
            batch, attempt = pending.pop(future)
            try:
                answers = future.result()
            except ServiceError:
                raise
            except Exception as error:  # a dead worker's name is its address, so only the kind is kept
                if attempt < attempts:  # Dask does not redo a batch whose worker dies while handing it back
                    submit(batch, attempt + 1)
                    continue
                answers = [f"The executor lost this row's batch ({type(error).__name__})."] * len(batch)
            save(list(zip(batch, answers, strict=True)))

    try:
        while not stop.is_set():
            while len(pending) < ahead and (batch := list(itertools.islice(left, size))):
                submit(batch)
            if not pending:
                break
            collect(wait(pending, timeout=0.1, return_when=FIRST_COMPLETED).done, BATCH_ATTEMPTS)
    finally:
        # A call that has begun may be paid for, so it is waited for. A second interrupt ends the wait.
        for future in as_completed([future for future in pending if not future.cancel()]):
            collect([future], attempts=1)


def _answers(batch: list[tuple[Any, Inputs]]) -> list[Answer]:
    return [_answer(score, inputs) for score, inputs in batch]


def _answer(score: Any, inputs: Inputs) -> Answer:
    try:
        return score(**inputs)
    except ServiceError:  # such as a model that a worker cannot download: no row would fare better
        raise
    except (Exception, SystemExit) as error:
        return describe(error)


def pooled_calls(tasks: Sequence[Task], cache: Cache) -> tuple[list[Call], list[Result]]:
    """For the evaluators that are not quick: the calls to make, and the results that need none."""
    calls: dict[str, Call] = {}
    known = []
    measures = {task.step: task.step.measure for task in tasks}
    stamps = {step: digest(measure.signature, measure.judge, measure.version) for step, measure in measures.items()}
    # Every installation shares the cache, so entries that name a model have keys apart from those that do not.
    stamps |= {step: f"{stamps[step]} and model" for step in stamps if step.evaluator and step.evaluator.remote}
    for task in tasks:
        evaluator = task.step.evaluator
        if evaluator is None or evaluator.quick:
            continue
        inputs = evaluator.read(task.inputs)
        if evaluator.spec.asks_a_model and inputs.get("response") in ("", []):  # a conversation that ends unanswered
            known.append(task.step.no_answer(task.row_id))
            continue
        key = digest(stamps[task.step], inputs)
        calls.setdefault(key, Call(evaluator, inputs, [], key)).tasks.append(task)
    for key, stored in cache.get(key for key, call in calls.items() if call.evaluator.cached).items():
        if calls[key].evaluator.remote:
            calls[key].held = Verdict(**stored)
        else:
            known += calls.pop(key).results(Verdict(**stored), reused=True)
    return list(calls.values()), known


def quick_calls(tasks: Sequence[Task]) -> Iterator[Call]:
    """Made as they are needed, since there may be hundreds of thousands."""
    for task in tasks:
        if (evaluator := task.step.evaluator) and evaluator.quick:
            yield Call(evaluator, evaluator.read(task.inputs), [task])


def save(job: Job, cache: Cache, answers: Iterable[tuple[Call, Answer]]) -> None:
    results, worth_keeping = [], {}
    for call, answer in answers:
        results += call.results(answer)
        if call.evaluator.cached and call.tasks and results[-1].outcome != "error":
            worth_keeping[call.key] = {name: held for name, held in vars(answer).items() if held != ""}
    cache.put(worth_keeping)
    if results:
        job.record(results)
