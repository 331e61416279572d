"""Tasks as calls, and the ways to make them: in this thread, or in batches on an executor."""

import itertools
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Executor, Future, as_completed, wait
from functools import partial
from typing import Any, NamedTuple

from evalkit.display.wording import Finding
from evalkit.errors import ServiceError
from evalkit.evaluators.base import Evaluator, Inputs, Verdict
from evalkit.planning.plan import ScoreJob, Task
from evalkit.privacy import describe
from evalkit.store.records import Result

Answer = Verdict | str  # text is the reason for an error
BATCH_ATTEMPTS = 3
SAVE_EVERY = 0.05  # seconds: the most work that a crash loses, beyond the call at hand


class Call(NamedTuple):
    task: Task
    evaluator: Evaluator
    inputs: Inputs  # as the evaluator takes them

    @property
    def is_unanswered(self) -> bool:
        """Whether a judge would be shown no response, as in a conversation that ends with the user."""
        return self.evaluator.spec.asks_a_model and self.inputs.get("response") in ("", [])

    def result(self, answer: Answer) -> Result:
        return self.task.error(answer) if isinstance(answer, str) else self.task.judged(answer)


def calls_for(tasks: Iterable[Task]) -> Iterator[Call]:
    """Made as they are needed, since there may be hundreds of thousands."""
    for task in tasks:
        assert task.step.evaluator
        yield Call(task, task.step.evaluator, task.step.evaluator.read(task.inputs))


def run_here(calls: Iterable[Call], job: ScoreJob) -> None:
    """One at a time in the caller's thread, so a user's function need not be thread-safe."""
    done: list[Result] = []
    due = 0.0
    try:
        for call in calls:
            if job.stop.is_set():
                break
            started = time.monotonic()
            done.append(call.result(_answer(call.evaluator.grade, call.inputs)))
            # Quick calls are saved in batches. A slow one may have been paid for, so it is saved at once.
            if (now := time.monotonic()) > due or now - started > SAVE_EVERY / 10:
                batch, done, due = done, [], now + SAVE_EVERY
                job.record(batch)
    finally:
        job.record(done)


def run_on(executor: Executor, calls: Iterable[Call], job: ScoreJob, size: int, ahead: int) -> None:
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
                answers = [Finding("batch_lost", error=type(error).__name__)] * len(batch)
            job.record([call.result(answer) for call, answer in zip(batch, answers, strict=True)])

    try:
        while not job.stop.is_set():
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
