"""The local backend."""

import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import cast

from evalkit.backends.local.workers import Call, Save, code_calls, run_here, run_on, save, sort_tasks
from evalkit.chat.loop import finish
from evalkit.chat.model import ChatJudge
from evalkit.chat.pacing import Limit, Pacer
from evalkit.errors import InputError, counted, listed
from evalkit.evaluators import embedded
from evalkit.evaluators.fingerprint import running
from evalkit.evaluators.registry import USE_CHAT, USE_FOUNDRY, Inputs, Method, method_of, scorer_of
from evalkit.evaluators.rubric import REPLY_TOKENS, Rubric
from evalkit.planning.criteria import Criterion
from evalkit.planning.plan import Job, Review, Scorer, Step, Task
from evalkit.store.cache import Cache
from evalkit.store.folder import SCORES


@dataclass
class Local:
    """Score on this machine: with the embedded judge, or with `judge`.

    `executor` spreads everything but chat calls over its workers. `cache=False` neither reads nor writes the cache.
    """

    judge: ChatJudge | None = None
    executor: Executor | None = None
    cache: bool = True
    name = "local"
    target = None

    def __post_init__(self) -> None:
        if not isinstance(self.judge, ChatJudge | None):
            raise InputError(f'judge must be like ek.ChatJudge("gpt-4.1-mini"); found {type(self.judge).__name__}.')
        if not isinstance(self.executor, Executor | None):
            raise InputError("executor must be a concurrent.futures.Executor. With Dask, pass client.get_executor().")

    def assign(self, criterion: Criterion) -> Scorer:
        return scorer_of(criterion, self.judge)

    def review(self, tasks: Sequence[Task]) -> Review:
        methods = self._methods(tasks)
        with closing(Cache(self.cache)) as cache:
            calls, known = sort_tasks(tasks, methods, cache)
        review = Review(notes=[cache.trouble] if cache.trouble else [])
        if reused := sum(result.reused for result in known):
            review.notes.append(f"{counted(reused, 'score')} will come from the cache, at no cost.")
        _review_embedded(_of_kind(calls, "embedded"), review)
        if self.judge and any(method.kind == "chat" for method in methods.values()):
            asked = _of_kind(calls, "chat")
            tokens = sum(cast(Rubric, call.method.score).prompt_tokens(call.inputs) for call in asked)
            review.estimate.append(self.judge.usage(len(asked), tokens, REPLY_TOKENS * len(asked)))
            try:
                if asked:
                    self.judge.key()
            except InputError as error:
                review.problems += error.problems
        return review

    def score(self, job: Job) -> None:
        methods = self._methods(job.tasks)
        functions = [step.criterion.function.function for step in job.steps if step.criterion.function]
        with closing(Cache(self.cache)) as cache, running(functions):
            calls, known = sort_tasks(job.tasks, methods, cache)
            if known:
                job.record(known)
            keep = partial(save, job, cache)
            self._run(code_calls(job.tasks, methods), keep, job, batch=500)
            self._run(_of_kind(calls, "function"), keep, job, batch=_batch_size(calls))
            if to_embed := _of_kind(calls, "embedded"):
                self._run_embedded(to_embed, keep, job)
            to_ask = _of_kind(calls, "chat")
            if self.judge and to_ask and (error := finish(_ask(self.judge, to_ask, keep, job), job.stop)):
                raise error

    def _methods(self, tasks: Sequence[Task]) -> dict[Step, Method]:
        return {step: method_of(step.criterion, self.judge) for step in {task.step for task in tasks}}

    def _run(self, calls: Iterable[Call], keep: Save, job: Job, batch: int) -> None:
        if self.executor:
            run_on(self.executor, calls, keep, job.stop, batch, ahead=256)
        else:
            run_here(calls, keep, job.stop)

    def _run_embedded(self, calls: list[Call], keep: Save, job: Job) -> None:
        if self.executor:  # each worker fetches and loads the models when it first needs them
            return self._run(calls, keep, job, _batch_size(calls))
        for evaluator, rows in _rows_by_evaluator(calls).items():
            if not job.stop.is_set():
                embedded.prepare(evaluator, rows)
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        threads = ThreadPoolExecutor(cores)
        try:
            run_on(threads, calls, keep, job.stop, size=1, ahead=2 * cores)
        finally:
            threads.shutdown(wait=False)


async def _ask(judge: ChatJudge, calls: list[Call], keep: Save, job: Job) -> BaseException | None:
    from evalkit.chat.client import Client

    by_key = {call.key: call for call in calls}

    async def ask(key: str) -> None:
        call = by_key[key]
        rubric = cast(Rubric, call.method.score)
        keep([(call, rubric.verdict(await client.complete(rubric.messages(call.inputs), rubric.reply_format)))])

    def lose(key: str, reason: str) -> None:
        keep([(by_key[key], reason)])

    proven = any(entry["judge"] == judge.name and entry["outcome"] == "pass" for entry in job.folder.read(SCORES))
    async with Client(judge, job.folder.spend) as client:
        return await Pacer(ask, lose, Limit(judge.max_concurrency), job.stop, job.status, proven).run(by_key)


def _review_embedded(calls: list[Call], review: Review) -> None:
    refused = defaultdict(list)
    for call in calls:
        if clause := embedded.unsupported(call.evaluator, call.inputs):
            for task in call.tasks:
                refused[task.step.measure.name, clause].append(task.where)
    review.problems += [
        f"The embedded judge cannot score {name!r} on {listed(places)}: the text {clause}. "
        f"Use {USE_CHAT}, or {USE_FOUNDRY}."
        for (name, clause), places in refused.items()
    ]
    wanted = {
        model: megabytes
        for evaluator, rows in _rows_by_evaluator(calls).items()
        for model, megabytes in embedded.downloads(evaluator, rows).items()
    }
    review.notes += [f"The embedded judge will download {model} ({size:,} MB), once." for model, size in wanted.items()]


def _of_kind(calls: list[Call], kind: str) -> list[Call]:
    return [call for call in calls if call.method.kind == kind]


def _rows_by_evaluator(calls: list[Call]) -> dict[str, list[Inputs]]:
    rows = defaultdict(list)
    for call in calls:
        rows[call.evaluator].append(call.inputs)
    return rows


def _batch_size(calls: list[Call]) -> int:
    """Small enough to keep many workers busy, and large enough to repay the trip."""
    return min(1 + len(calls) // 100, 50)
