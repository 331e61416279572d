"""The sources that are asked from this machine: a chat model and a function. Foundry's is its `Target`."""

import asyncio
import contextlib
import copy
import inspect
import sys
import threading
import time
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import Any, Literal, NamedTuple

from evalkit.answers.prompts import Request, arguments, chats, slots_in
from evalkit.answers.rows import Roles
from evalkit.chat.client import Client
from evalkit.chat.model import ANSWER_TOKENS, ChatJudge, rough_tokens
from evalkit.chat.pacing import Busy, Failure, Limit, Pacer, Rejected, Transient, Unfinished, retry_after
from evalkit.chat.replies import tokens_in
from evalkit.dataset import Dataset
from evalkit.dataset.shapes import split_reasoning
from evalkit.dataset.strict import digest, strict_json
from evalkit.dataset.values import first, text
from evalkit.display.wording import Finding, sentences
from evalkit.evaluators.fingerprint import current_hash, fingerprint, running
from evalkit.evaluators.function import parameters_of
from evalkit.privacy import describe
from evalkit.store.folder import RunFolder
from evalkit.store.records import Usage

FUNCTION_THREADS = 16
Reply = dict[str, Any]  # the `answer`, and what was `spent` on it, which names the model that replied


class Question(NamedTuple):
    row_id: str
    key: str  # a hash of the source and the request
    request: Request


@dataclass(frozen=True)
class Job:
    """The terms on which a source is to answer, or a backend to score."""

    folder: RunFolder | None  # for a backend's state and usage; `generate` has none
    status: Callable[[str], None]  # a few words beside the progress bar
    stop: threading.Event  # once set, start nothing new and return soon
    wait: bool  # False: return as soon as a cloud run is started
    comes_back: bool  # the caller will soon wait, so the user need not be told of a run that goes on
    has_worked: bool  # the model has done some of this run's work before


@dataclass(frozen=True)
class AnswerJob(Job):
    questions: Sequence[Question]
    keep: Callable[[str, Reply], None]  # takes a question's key and its reply, and saves it at once
    fail: Callable[[str, str], None]  # takes a question's key and why it has no answer
    spend: Callable[[Usage], None]
    model: str  # as `listed_model` gave it


class Source:
    """What gives answers. As it stands here, it is a model that is sent a prompt."""

    kind: Literal["model", "agent", "function"] = "model"
    name: str  # for people
    stamp: str  # equal for sources that are known to answer alike
    is_versioned = True  # False if it may have changed while its stamp has not
    concurrency: int | None = None  # the most calls at once, if the user has said

    def reads(self, prompt: str) -> list[str]:
        """The names of the columns that it is asked with, besides the question itself."""
        return slots_in(prompt)

    def requests(self, data: Dataset, roles: Roles, prompt: str) -> list[Request]:
        """What to ask for each row. Raises InputError if some row cannot be asked."""
        return chats(data, roles, prompt)

    def estimate(self, questions: Sequence[Question]) -> Usage:
        prompt_tokens = sum(rough_tokens(text(question.request)) for question in questions)
        return Usage(self.name, len(questions), prompt_tokens, ANSWER_TOKENS * len(questions))

    def listed_model(self) -> str | None:
        """The model behind its name today, if a service lists it: empty if it will not say. None if only replies do."""
        return None

    def ask(self, job: AnswerJob) -> None:
        """Hand over replies as they arrive. A question that is neither kept nor failed counts as missing."""
        raise NotImplementedError


class ChatSource(Source):
    def __init__(self, model: ChatJudge, version: object = None, concurrency: int | None = None) -> None:
        self.model, self.name, self.concurrency = model, model.name, concurrency
        # An answer keeps its latency, so here another tier is another source.
        self.stamp = digest(model.name_with(model.parameters), str(version))

    def requests(self, data: Dataset, roles: Roles, prompt: str) -> list[Request]:
        requests = chats(data, roles, prompt)
        self.model.key()  # raises if one is needed and there is none
        return requests

    def ask(self, job: AnswerJob) -> None:
        if job.questions:
            with contextlib.closing(Client(self.model, job.spend)) as client:
                _pace(job, partial(_chat, client), self.model.limit(self.concurrency))


class FunctionSource(Source):
    kind = "function"

    def __init__(self, function: Callable[..., Any], name: str, version: object, concurrency: int | None) -> None:
        self.function, self.name, self.concurrency = function, name, concurrency
        self.stamp, self.is_versioned = digest(fingerprint(function), str(version)), version is not None
        self._is_tried = False

    def reads(self, prompt: str) -> list[str]:
        return [parameter.name for parameter in parameters_of(self.function)]

    def requests(self, data: Dataset, roles: Roles, prompt: str) -> list[Request]:
        return arguments(data, roles, self.function)

    def estimate(self, questions: Sequence[Question]) -> Usage:
        return Usage(self.name, len(questions))

    def ask(self, job: AnswerJob) -> None:
        threads = ThreadPoolExecutor(self.concurrency or FUNCTION_THREADS)
        call = partial(_call, self.function, threads)
        try:
            with running([self.function]):
                if not (self.concurrency or self._is_tried):
                    job = self._try_alone(job, call)
                crowd = 1 if self.concurrency else min(len(job.questions), FUNCTION_THREADS)
                _pace(job, partial(call, crowd=crowd), Limit(self.concurrency or FUNCTION_THREADS))
        finally:
            threads.shutdown(wait=False)

    def _try_alone(self, job: AnswerJob, call: Callable[[Question], Awaitable[Reply]]) -> AnswerJob:
        """Ask two different questions, each alone, and return the rest of the job.

        The first call may set things up. If the second changes what the function holds, calls at once could mix up
        their rows. Its latency also shows whether later calls hold each other up.
        """
        different = (question for question in job.questions if question.request != job.questions[0].request)
        alone, states = [*job.questions[:1], *islice(different, 1)], set()
        for question in alone:
            _pace(replace(job, questions=[question]), call, Limit(1))
            states.add(current_hash(self.function))
        self._is_tried = len(alone) == 2
        if len(states) > 1:
            self.concurrency = 1
            print(
                f"{self.name} changes what it holds as it answers, so it is asked one row at a time. If it is "
                f"thread-safe, give its Variant concurrency={FUNCTION_THREADS} (generate calls that max_concurrency).",
                file=sys.stderr,
            )
        return replace(job, questions=[question for question in job.questions if question not in alone])


def _pace(job: AnswerJob, ask: Callable[[Question], Awaitable[Reply]], limit: Limit) -> None:
    questions = {question.key: question for question in job.questions}
    requests = {key: question.request for key, question in questions.items()}

    async def answer(key: str) -> None:
        job.keep(key, await ask(questions[key]))

    Pacer(requests, answer, job.fail, limit, job.stop, job.status, job.has_worked).run()


async def _chat(client: Client, question: Question) -> Reply:
    try:
        reply = await client.complete(question.request, row_id=question.row_id)
    except Unfinished as failure:
        [why] = failure.args
        raise Failure(sentences(why, Finding("raise_token_limit") if why.kind == "cut_short" else "")) from None
    reasoning, said = split_reasoning(reply.text or reply.refusal)
    calls = [{"role": "assistant", "content": said or None, "tool_calls": reply.tool_calls}]
    spent = {"latency": round(reply.seconds, 4), **reply.tokens, "model": reply.model}
    if reasoning:
        spent["reasoning"] = reasoning
    return strict_json({"answer": calls if reply.tool_calls else said, "spent": spent})


async def _call(function: Callable[..., Any], threads: ThreadPoolExecutor, question: Question, crowd: int = 1) -> Reply:
    def timed() -> tuple[Any, float]:
        own = copy.deepcopy(question.request)
        started = time.perf_counter()
        return function(**own), time.perf_counter() - started

    try:
        answer, seconds = await asyncio.wrap_future(threads.submit(timed))
        if inspect.isawaitable(answer):
            started = time.perf_counter()
            answer = await answer
            seconds += time.perf_counter() - started
    except (Exception, SystemExit) as error:
        # The errors of the usual HTTP clients and SDKs carry the response.
        response = getattr(error, "response", None)
        status = getattr(error, "status_code", None) or getattr(response, "status_code", None)
        if status in (429, 500, 502, 503, 504):
            kind = Busy if status == 429 else Transient
            raise kind(describe(error), retry_after(getattr(response, "headers", {}))) from None
        raise Rejected(describe(error)) from None
    if not isinstance(answer.get("response") if isinstance(answer, dict) else answer, str | int | float | list):
        raise Rejected(
            f'The function gave {type(answer).__name__}; return text, messages, or a dict with them as "response".'
        )
    try:
        answer = strict_json(answer)
    except ValueError as problem:
        raise Failure(f"The answer {problem}") from None
    usage = answer.get("usage") if isinstance(answer, dict) else None
    spent: dict[str, Any] = {"latency": round(seconds, 4), "crowd": crowd, **tokens_in(usage, may_be_free=True)}
    if isinstance(cost := first(usage, ["cost"]), int | float):
        spent["cost"] = cost
    return {"answer": answer, "spent": spent}
