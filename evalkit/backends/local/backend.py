"""The local backend."""

import contextlib
import importlib
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from typing import Any, cast

from evalkit.answers.variant import Variant
from evalkit.backends.local.review import refused_rows, review_defaults
from evalkit.backends.local.workers import Call, calls_for, run_here, run_on
from evalkit.chat.caching import Share, shares
from evalkit.chat.client import Client
from evalkit.chat.model import ChatJudge
from evalkit.chat.pacing import Malformed, Pacer
from evalkit.display.wording import Finding, advised, sentences
from evalkit.errors import InputError, ServiceError, gathered
from evalkit.evaluators.base import Evaluator, Inputs, faulty
from evalkit.evaluators.fingerprint import running
from evalkit.evaluators.registry import evaluator_for
from evalkit.evaluators.rubric import LEAD_TOKENS, REPLY_TOKENS, Rubric
from evalkit.planning.criteria import Criterion
from evalkit.planning.plan import Assignment, Review, ScoreJob, Step, Task
from evalkit.store.folder import RunFolder
from evalkit.store.records import Usage


@dataclass
class Local:
    """Score on this machine: with the embedded judge, or with `judge`.

    `executor` spreads everything but chat calls over its workers. `cache=False` neither reads nor writes the cache.
    """

    judge: ChatJudge | None = None
    executor: Executor | None = None
    cache: bool = True
    name = "local"
    variant: Variant | None = field(default=None, init=False, repr=False)

    def __post_init__(self) -> None:
        if not isinstance(self.judge, ChatJudge | None):
            raise InputError(f'judge must be like ek.ChatJudge("gpt-6-luna"); found {type(self.judge).__name__}.')
        if not isinstance(self.executor, Executor | None):
            raise InputError("executor must be a concurrent.futures.Executor. With Dask, pass client.get_executor().")

    def source(self, model: str | Mapping[str, Any]) -> ChatJudge:
        """The model of that name at the judge's server, so that rows go to no server that the user has not named."""
        if not isinstance(model, str) or model.startswith("agent:"):
            raise InputError(sentences(f"The target {model!r:.80} is in a Foundry project.", advised("use_foundry")))
        return self.judge.beside(model) if self.judge else ChatJudge(model)

    def assign(self, criterion: Criterion) -> Assignment:
        """Who scores the criterion here. Raises InputError if nothing can."""
        try:
            evaluator = criterion.function or evaluator_for(criterion.spec, criterion.parameters, self.judge)
        except InputError as error:
            raise faulty(criterion.name, error.problems) from None
        note, asked_for = evaluator.note, criterion.deployment
        if asked_for and criterion.spec.asks_a_model and asked_for != getattr(self.judge, "model", None):
            note = sentences(note, Finding("deployment_unused", deployment=asked_for))
        return Assignment(evaluator.judge, evaluator.version, note, evaluator.spec, evaluator)

    def review(self, tasks: Sequence[Task], unpaid: Sequence[Task]) -> Review:
        """Rows that an evaluator would refuse, models to download, and a chat judge's missing key."""
        calls = list(calls_for(task for task in unpaid if not _is_quick(task) or _can_refuse(task)))
        review = refused_rows(calls, tasks)
        review_defaults(review, tasks)
        downloads = {}
        for evaluator, rows in _rows_by_evaluator(calls).items():
            for model, size in evaluator.downloads(rows).items():
                downloads[model] = f"The {evaluator.judge} will download {model} ({size:,} MB), once."
        review.notes += downloads.values()
        if self.judge and any(isinstance(task.step.evaluator, Rubric) for task in tasks):
            with gathered(review.problems):
                self.judge.key()
        return review

    def estimate(self, tasks: Sequence[Task]) -> list[Usage]:
        """The chat judge's calls and tokens."""
        calls = calls_for(task for task in tasks if isinstance(task.step.evaluator, Rubric))
        shared = _shares([call for call in calls if not call.is_unanswered]).values()
        if not (self.judge and shared):
            return []
        usage = Usage(self.judge.name, len(shared), sum(share.tokens for share in shared), REPLY_TOKENS * len(shared))
        read, written = sum(share.read for share in shared), sum(share.written for share in shared)
        return [replace(usage, cached_tokens=read, cache_write_tokens=written).at(self.judge.prices)]

    def listed_models(self, steps: Sequence[Step], folder: RunFolder) -> dict[str, str]:
        """None are: only a chat judge's replies say which model stands behind its name."""
        return {}

    def score(self, job: ScoreJob) -> None:
        """Score the job's tasks: what is free first, and paid chat calls last."""
        self._run(calls_for(filter(_is_quick, job.tasks)), job, batch=500, threads=1)
        calls = list(calls_for(task for task in job.tasks if not _is_quick(task)))
        unanswered = [call.task for call in calls if call.is_unanswered]
        job.record([task.step.failed(task.row_id, Finding("no_answer")) for task in unanswered])
        calls = [call for call in calls if not call.is_unanswered]

        to_compute = [call for call in calls if not call.evaluator.remote]
        if not self.executor and not job.stop.is_set():  # a worker fetches what it needs by itself
            for evaluator, rows in _rows_by_evaluator(to_compute).items():
                evaluator.prepare(rows)
        batch = min(1 + len(calls) // 100, 50)  # small enough to keep workers busy, large enough to repay the trip
        with running([step.criterion.function.function for step in job.steps if step.criterion.function]):
            for threads in sorted({call.evaluator.concurrency for call in to_compute}):
                alike = [call for call in to_compute if call.evaluator.concurrency == threads]
                self._run(alike, job, batch, threads)

        to_ask = [call for call in calls if call.evaluator.remote]
        if self.judge and to_ask:
            _ask(self.judge, to_ask, job)

    def _run(self, calls: Iterable[Call], job: ScoreJob, batch: int, threads: int) -> None:
        if self.executor:
            return run_on(self.executor, calls, job, batch, ahead=256)
        if threads == 1:
            return run_here(calls, job)
        pool = ThreadPoolExecutor(threads)
        try:
            run_on(pool, calls, job, size=1, ahead=2 * threads)
        finally:
            pool.shutdown(wait=False)


def _ask(judge: ChatJudge, calls: list[Call], job: ScoreJob) -> None:
    by_key = {call.task.key: call for call in calls}
    shared, malformed = _shares(calls), set[str]()

    async def ask(key: str) -> None:
        task, evaluator, inputs = by_key[key]
        try:
            verdict = await evaluator.score(client, inputs, shared[key].breakpoints, is_retry=key in malformed)
        except Malformed:
            malformed.add(key)
            raise
        job.record([task.judged(verdict)])

    def lose(key: str, reason: str) -> None:
        job.record([by_key[key].task.error(reason)])

    requests = {key: call.inputs for key, call in by_key.items()}
    waits_for = {key: share.waits_for for key, share in shared.items()}
    with contextlib.closing(Client(judge, job.folder.spend)) as client, ThreadPoolExecutor(1) as meanwhile:
        meanwhile.submit(importlib.import_module, "evalkit.results.run")  # pandas loads while the first calls are out
        try:
            Pacer(requests, ask, lose, judge.limit(), job.stop, job.status, job.has_worked, waits_for).run()
        except ServiceError as error:
            raise ServiceError(f"{error} What was done is kept: once that is mended, the same call resumes.") from None


def _shares(calls: list[Call]) -> dict[str, Share]:
    return shares(((task.key, cast(Rubric, rubric).parts(inputs)) for task, rubric, inputs in calls), LEAD_TOKENS)


def _is_quick(task: Task) -> bool:
    return bool(task.step.evaluator and task.step.evaluator.quick)


def _can_refuse(task: Task) -> bool:
    """Reading every row a second time is worth it only for an evaluator that may refuse one."""
    return type(task.step.evaluator).refusal is not Evaluator.refusal  # type: ignore[union-attr]


def _rows_by_evaluator(calls: list[Call]) -> dict[Evaluator, list[Inputs]]:
    rows = defaultdict(list)
    for call in calls:
        rows[call.evaluator].append(call.inputs)
    return rows
