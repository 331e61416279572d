"""The local backend."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, cast

from evalkit.backends.local.workers import Call, Save, pooled_calls, quick_calls, run_here, run_on, save
from evalkit.chat.client import Client
from evalkit.chat.loop import finish
from evalkit.chat.model import ChatJudge
from evalkit.chat.pacing import Pacer
from evalkit.dataset.strict import characters
from evalkit.display.wording import MOST_LISTED, counted, listed
from evalkit.errors import InputError, ServiceError, gathered
from evalkit.evaluators.base import Evaluator, Inputs, faulty
from evalkit.evaluators.fingerprint import running
from evalkit.evaluators.registry import USE_FOUNDRY, evaluator_for
from evalkit.evaluators.rubric import REPLY_TOKENS, Rubric
from evalkit.planning.criteria import Criterion
from evalkit.planning.plan import Assignment, Job, Review, Task
from evalkit.store.cache import Cache
from evalkit.store.folder import SCORES
from evalkit.store.records import SCORED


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

    def answering(self, model: str | Mapping[str, Any], prompt: str) -> ChatJudge:
        """The model of that name at the judge's server, so that rows go to no server that the user has not named."""
        if not isinstance(model, str) or model.startswith("agent:"):
            raise InputError(f"The target {model!r:.80} is in a Foundry project. Use {USE_FOUNDRY}.")
        return self.judge.beside(model) if self.judge else ChatJudge(model)

    def assign(self, criterion: Criterion) -> Assignment:
        """Who scores the criterion here. Raises InputError if nothing can."""
        try:
            evaluator = evaluator_for(criterion.spec, criterion.parameters, self.judge, criterion.function)
        except InputError as error:
            raise faulty(criterion.name, error.problems) from None
        note, asked_for = evaluator.note, criterion.deployment
        if asked_for and criterion.spec.asks_a_model and asked_for != getattr(self.judge, "model", None):
            note = f"{note} The criterion's deployment_name, {asked_for!r}, was not used.".strip()
        return Assignment(evaluator.judge, evaluator.version, note, evaluator.spec, evaluator)

    def review(self, tasks: Sequence[Task]) -> Review:
        """Rows that an evaluator would refuse, models to download, and the chat judge's cost."""
        with closing(Cache(self.cache)) as cache:
            calls, known = pooled_calls(tasks, cache)
        review = _refusals([*calls, *quick_calls([task for task in tasks if _can_refuse(task)])], tasks)
        held = [call for call in calls if call.held]
        if reused := sum(result.reused for result in known) + sum(len(call.tasks) for call in held):
            review.savings.append(f"{counted(reused, 'score')} will come from the cache, at no cost.")
        downloads = {}
        for evaluator, rows in _rows_by_evaluator(calls).items():
            for model, size in evaluator.downloads(rows).items():
                downloads[model] = f"The {evaluator.judge} will download {model} ({size:,} MB), once."
        review.notes += downloads.values()
        if self.judge and any(isinstance(task.step.evaluator, Rubric) for task in tasks):
            # With nothing new to ask, one cached call is repeated to see which model answers.
            asked = [call for call in calls if call.evaluator.remote and not call.held] or held[:1]
            sizes = [cast(Rubric, call.evaluator).prompt_tokens(call.inputs) for call in asked]
            review.estimate.append(self.judge.usage(len(sizes), sum(sizes), REPLY_TOKENS * len(sizes)))
            with gathered(review.problems):
                if sizes:
                    self.judge.key()
        return review

    def score(self, job: Job) -> None:
        """Score the job's tasks: what the cache holds first, then what is free, and paid chat calls last."""
        functions = [step.criterion.function.function for step in job.steps if step.criterion.function]
        with closing(Cache(self.cache)) as cache, running(functions):
            calls, known = pooled_calls(job.tasks, cache)
            if known:
                job.record(known)
            keep = partial(save, job, cache)
            self._run(quick_calls(job.tasks), keep, job, batch=500, threads=1)
            to_compute = [call for call in calls if not call.evaluator.remote]
            if not self.executor and not job.stop.is_set():  # a worker fetches what it needs by itself
                for evaluator, rows in _rows_by_evaluator(to_compute).items():
                    evaluator.prepare(rows)
            batch = min(1 + len(calls) // 100, 50)  # small enough to keep workers busy, large enough to repay the trip
            for threads in sorted({call.evaluator.concurrency for call in to_compute}):
                alike = [call for call in to_compute if call.evaluator.concurrency == threads]
                self._run(alike, keep, job, batch, threads)
            to_ask = [call for call in calls if call.evaluator.remote]
            if not to_ask:
                witnesses = [call for call in pooled_calls(job.witnesses, cache)[0] if call.evaluator.remote]
                to_ask = [replace(call, tasks=[], held=None) for call in witnesses[:1]]  # only its model is wanted
            if self.judge and to_ask and (error := finish(_ask(self.judge, to_ask, keep, job), job.stop)):
                if isinstance(error, ServiceError):
                    raise ServiceError(f"{error} What was done is kept: once that is mended, the same call resumes.")
                raise error

    def _run(self, calls: Iterable[Call], keep: Save, job: Job, batch: int, threads: int) -> None:
        if self.executor:
            return run_on(self.executor, calls, keep, job.stop, batch, ahead=256)
        if threads == 1:
            return run_here(calls, keep, job.stop)
        pool = ThreadPoolExecutor(threads)
        try:
            run_on(pool, calls, keep, job.stop, size=1, ahead=2 * threads)
        finally:
            pool.shutdown(wait=False)


async def _ask(judge: ChatJudge, calls: list[Call], keep: Save, job: Job) -> BaseException | None:
    by_key = {call.key: call for call in calls}

    async def ask(key: str) -> None:
        call = by_key[key]
        verdict = await call.evaluator.score(**call.inputs)
        if call.held and call.held.model == verdict.model:  # runs keep one score for one answer
            reuse([key])
        elif call.tasks:
            keep([(call, verdict)])

    def reuse(keys: list[str]) -> None:
        held = [(call, call.held) for call in map(by_key.__getitem__, keys) if call.held]
        job.record([result for call, verdict in held for result in call.results(verdict, reused=True)])

    def lose(key: str, reason: str) -> None:
        keep([(by_key[key], reason)])

    def size(key: str) -> int:
        return characters(by_key[key].inputs)

    proven = any(
        entry["judge"] == judge.name and entry["outcome"] in SCORED and not entry["own_verdict"]
        for entry in job.folder.read(SCORES)
    )
    async with Client(judge, job.folder.spend) as client:
        for step in job.steps:
            if isinstance(step.evaluator, Rubric):
                step.evaluator.client = client
                job.serving[step.measure.name] = client.models
        pacer = Pacer(ask, lose, size, judge.limit(), job.stop, job.status, proven)
        held = {call.key: call.held.model for call in calls if call.held}
        return await pacer.run_reusing(list(by_key), held, client.models, reuse)


def _refusals(calls: list[Call], tasks: Sequence[Task]) -> Review:
    """What is only likely, such as a row's language, is a note unless it holds for most rows."""
    refused: dict[tuple[str, str | None], list[str]] = defaultdict(list)
    unserved: dict[tuple[str, str | None], list[str]] = defaultdict(list)
    for call in calls:
        sure = call.evaluator.refusal(call.inputs)
        why = sure or call.evaluator.unserved(call.inputs)
        for task in call.tasks if why else ():
            (refused if sure else unserved)[task.step.measure.name, why].append(task.where)
    rows = Counter(task.step.measure.name for task in tasks)
    doubted = Counter(name for (name, _), places in unserved.items() for _ in places)
    review = Review()
    for (name, why), places in [*refused.items(), *unserved.items()][:MOST_LISTED]:
        stops_the_run = (name, why) in refused or 2 * doubted[name] > rows[name]
        (review.problems if stops_the_run else review.notes).append(f"{name!r} cannot score {listed(places)}: {why}")
    return review


def _can_refuse(task: Task) -> bool:
    """Reading every row a second time is worth it only for an evaluator that may refuse one."""
    return type(task.step.evaluator).refusal is not Evaluator.refusal  # type: ignore[union-attr]


def _rows_by_evaluator(calls: list[Call]) -> dict[Evaluator, list[Inputs]]:
    rows = defaultdict(list)
    for call in calls:
        rows[call.evaluator].append(call.inputs)
    return rows
