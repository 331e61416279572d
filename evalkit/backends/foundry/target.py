"""A model deployment or an agent in the project, which answers in a cloud run of its own."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from evalkit.answers.prompts import Request, cells, chats, slots_in
from evalkit.answers.rows import Roles
from evalkit.answers.sources import AnswerJob, Question, Source
from evalkit.backends.foundry.batches import MOST_ROWS, Upload, column_name, too_large
from evalkit.backends.foundry.failures import RequestError, explained
from evalkit.backends.foundry.items import ROW_ID, failure_in, reply_in
from evalkit.backends.foundry.ledger import CloudRun
from evalkit.backends.foundry.project import Json, Project, absent_is_fine
from evalkit.backends.foundry.session import Session
from evalkit.dataset import Dataset
from evalkit.dataset.conversation import as_azure, read
from evalkit.dataset.inputs import as_text
from evalkit.dataset.slots import references_in, repointed, slot
from evalkit.dataset.strict import digest, strict_json
from evalkit.display.wording import advised, listed, sentences
from evalkit.errors import InputError
from evalkit.planning.binding import ANSWER

# A run needs a criterion, and this one costs nothing.
FREE_CRITERION = {"type": "string_check", "name": "answered", "input": slot(ANSWER), "operation": "ne", "reference": ""}
Columns = dict[str, list[Any]]


def target_of(target: str | Mapping[str, Any]) -> Json:
    """As the service takes it."""
    if isinstance(target, str) and target.startswith("agent:"):
        name, _, version = target.removeprefix("agent:").partition(":")
        target = {"type": "azure_ai_agent", "name": name} | ({"version": version} if version else {})
    elif isinstance(target, str):
        target = {"type": "azure_ai_model", "model": target}
    if not isinstance(target, Mapping) or not target.get("type") or not (target.get("name") or target.get("model")):
        raise InputError(f'A target is a deployment, "agent:NAME[:VERSION]" or a target dict; found {target!r:.80}.')
    return strict_json(target)


class Target(Source):
    def __init__(self, project: Project, target: Json, timeout: float, concurrency: int) -> None:
        self.project, self.timeout, self.concurrency = project, timeout, concurrency
        self.kind = "agent" if target["type"] == "azure_ai_agent" else "model"
        self.name = target.get("model") or target["name"]
        if self.kind == "agent" and not target.get("version"):  # or a changed agent would get the old one's answers
            with absent_is_fine(), explained("read the agent"):
                target = target | {"version": project.sdk.agents.get(self.name).versions.latest.version}
        self.stamp = digest(project.identity, target)
        self.template = target.get("input_messages")  # the user's own, in place of a prompt
        self.target = {key: value for key, value in target.items() if key != "input_messages"}

    def reads(self, prompt: str) -> list[str]:
        return [found.removeprefix("item.") for found in references_in(self.template)] or slots_in(prompt)

    def requests(self, data: Dataset, roles: Roles, prompt: str) -> list[Request]:
        if self.template and prompt:
            raise InputError("The target has its own input_messages, so it takes no prompt. Give one or the other.")
        requests = cells(data, roles, self.reads(prompt)) if self.template else chats(data, roles, prompt)
        if problems := list(self._problems({data.where(at): request for at, request in enumerate(requests)})):
            raise InputError(*problems)
        return requests

    def listed_model(self) -> str:
        """An agent is its version, and the model behind the deployment that this version names."""
        if self.kind == "model":
            return self.project.deployed_models().get(self.name, "")
        version, deployment = self.target.get("version"), ""
        if not version:
            return ""
        with contextlib.suppress(RequestError), explained("read the agent"):
            deployment = (self.project.sdk.agents.get_version(self.name, version).definition or {}).get("model", "")
        return f"{self.name} {version} {self.project.deployed_models().get(deployment, '')}".strip()

    def ask(self, job: AnswerJob) -> None:
        _Answering(self, job).run()

    def upload(self, questions: Sequence[Question], model: str) -> Upload:
        requests = [question.request for question in questions]
        messages, columns = _filled(self.template, requests) if self.template else _laid_out(requests)
        source = {
            "type": "azure_ai_target_completions",
            "input_messages": messages,
            "target": self.target,
            "item_generation_params": {"type": "target_completion", "max_concurrency": self.concurrency},
        }
        columns = {ROW_ID: [question.row_id for question in questions], **columns}
        keys = {"": [question.key for question in questions]}
        return Upload(f"Answers of {self.name}", columns, [FREE_CRITERION], source, keys, {"": model}, {})

    def _problems(self, requests: Mapping[str, Request]) -> Iterator[str]:
        yield from too_large(requests)
        if self.kind == "model" and (tooled := [place for place, request in requests.items() if "tools" in request]):
            fault = f"A model target in Foundry takes no tools, which {listed(tooled, 3)} would need."
            yield sentences(fault, advised("ask_from_here"))
        speakers = {place: {part.role for part in read(request.get("query"))} for place, request in requests.items()}
        if with_history := [place for place in requests if "assistant" in speakers[place]]:
            yield (
                "The target's input_messages take one question, and would lose the earlier turns at "
                f"{listed(with_history)}. Leave them out, and the whole history is sent."
            )


class _Answering(Session):
    generates = True
    job: AnswerJob

    def __init__(self, target: Target, job: AnswerJob) -> None:
        super().__init__(target.project, job, target.timeout)
        self.target, self.answered = target, set[str]()

    def uploads(self, under_way: Sequence[CloudRun]) -> Iterator[Upload]:
        sent = self.answered.union(*(run.keys[""] for run in under_way))
        questions = [question for question in self.job.questions if question.key not in sent]
        for start in range(0, len(questions), MOST_ROWS):
            yield self.target.upload(questions[start : start + MOST_ROWS], self.job.model)

    def take(self, run: CloudRun, items: Sequence[tuple[str, Json]]) -> None:
        keys = run.key_by_pair()
        for row_id, item in items:
            key = keys[row_id, ""]
            if failure := failure_in(item):
                self.job.fail(key, failure)
            else:
                self.answered.add(key)
                self.job.keep(key, reply_in(item, run.models[""], self.target.kind == "agent"))


def _filled(template: Json, requests: Sequence[Request]) -> tuple[Json, Columns]:
    """The user's own template, reading its columns under plain names."""
    columns: Columns = {}
    renamed = {}
    for name in requests[0]:
        column = column_name(name, taken=[ROW_ID, *columns])
        columns[column] = [as_text(name, request[name], verbatim=True) for request in requests]
        renamed[f"item.{name}"] = f"item.{column}"
    return repointed(template, renamed), columns


def _laid_out(requests: Sequence[Request]) -> tuple[Json, Columns]:
    """A template, as in Microsoft's samples, if the rows are plain questions. Otherwise a column of messages."""
    conversations = [request["messages"] for request in requests]
    shapes = {tuple(message["role"] for message in messages) for messages in conversations}
    if shapes not in ({("user",)}, {("system", "user")}):
        histories = [as_azure(read(messages)) for messages in conversations]
        return {"type": "item_reference", "item_reference": "item.history"}, {"history": histories}
    template, columns = [], {}
    for at, role in enumerate(shapes.pop()):
        texts = [messages[at]["content"] for messages in conversations]
        content = texts[0]
        if role == "user" or len(set(texts)) > 1 or "{{" in content:
            column = "query" if role == "user" else role
            columns[column], content = texts, slot(f"item.{column}")
        template.append({"type": "message", "role": role, "content": {"type": "input_text", "text": content}})
    return {"type": "template", "template": template}, columns
