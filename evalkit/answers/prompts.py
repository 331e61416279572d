"""What a model or a function is asked for each row. A prompt means the same here and on Foundry."""

import functools
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from evalkit.answers.rows import Roles
from evalkit.answers.templates import filled, messages_of, slots_in
from evalkit.dataset import Dataset
from evalkit.dataset.conversation import answer_starts, as_chat, read
from evalkit.dataset.fields import CONVERSATION_COLUMNS, CUT, JOIN, from_conversation, role_of, spelling
from evalkit.dataset.inputs import as_chat_tools, as_dict, as_list, as_text
from evalkit.dataset.shapes import messages_in
from evalkit.dataset.slots import slot
from evalkit.dataset.turns import with_history
from evalkit.dataset.values import is_blank
from evalkit.display.wording import advised, listed, sentences
from evalkit.errors import InputError
from evalkit.evaluators.base import wanted_as
from evalkit.evaluators.function import parameters_of
from evalkit.files import read_text

Request = dict[str, Any]
FRONT_MATTER = re.compile(r"(?s)\A\s*---\n.*?\n---\n")
RAW = re.compile(r"(?s)\{% raw %\}.*?\{% endraw %\}")
OTHER_SLOT = re.compile(r"\$?(?<!\{)\{(\w+)\}(?!\})|\$(\w+)|%\((\w+)\)s")  # of str.format, string.Template and %


def prompt_text(prompt: Any) -> str:
    """A prompt that is typed, or in the file at a Path."""
    if isinstance(prompt, Path):
        if not (typed := read_text(prompt).replace("\r\n", "\n")).strip():
            raise InputError(f"The prompt file {prompt} is empty.")
        if prompt.suffix in (".yaml", ".yml"):
            raise InputError(
                f"The prompt file {prompt} is YAML. Give text, a JSON list of messages or a .prompty file."
            )
        return FRONT_MATTER.sub("", typed) if prompt.suffix == ".prompty" else typed
    if not isinstance(prompt, str | None):
        raise InputError(f"A prompt is text, or the Path of a file; found {prompt!r:.80}.")
    if prompt and re.fullmatch(r"\S+\.(txt|md|prompty?|j2|jinja2?|json|ya?ml)", prompt):
        raise InputError(f"The prompt would be the words {prompt!r}. To read that file, pass Path({prompt!r}).")
    return prompt or ""


def chats(data: Dataset, roles: Roles, prompt: str) -> list[Request]:
    """For each row, the `messages` to send and any `tools`.

    A prompt that has a slot for the question takes the place of the user's last turn. Any other is the system message.
    """
    if "whole" in data.values(CUT):
        fault = "A model answers one turn, and not a whole conversation."
        raise InputError(sentences(fault, advised("use_turns", one="last", other="each")))
    names, templates = slots_in(prompt), messages_of(prompt)
    _refuse_unsent(data, roles, prompt, names)
    fields = _fields(data, roles, names)
    has_question = "query" in roles or len(data.candidates.get("query", ())) > 1 or not names
    question_fields = (
        roles.get("query"),
        *(roles["query"].split(JOIN) if "query" in roles else ()),
        *CONVERSATION_COLUMNS,
        *(() if "query" in roles else data.candidates.get("query", ())),
    )
    role_of_field = {field: role for role, field in roles.items()} | dict.fromkeys(question_fields, "query")
    is_the_question = not has_question or any(field in question_fields for field in fields.values())
    templates = templates or ([("user" if is_the_question else "system", prompt)] if prompt else [])

    asked = cells(data, roles, ["query"]) if "query" in roles or not is_the_question else None
    slots = cells(data, roles, names, may_be_blank=not is_the_question)
    requests = []
    for at, (row, values) in enumerate(zip(data.rows, slots, strict=True)):
        texts = {name: as_text(role_of_field.get(fields[name], name), values[name], verbatim=True) for name in names}
        own = [{"role": speaker, "content": filled(template, values, texts)} for speaker, template in templates]
        turns = with_history(row | {roles.get("query", "query"): asked[at]["query"]}, roles) if asked else []
        messages = _merged(own, as_chat(read(turns)), is_the_question)
        tools = as_chat_tools(data.value(at, roles["tool_definitions"])) if "tool_definitions" in roles else []
        requests.append({"messages": messages} | ({"tools": tools} if tools else {}))
    return requests


def _merged(own: list[Request], turns: list[Request], is_the_question: bool) -> list[Request]:
    """The prompt's `own` messages with the row's `turns`. Its system message takes the place of theirs."""
    system = [message for message in own[:1] if message["role"] == "system"]
    turns = [turn for turn in turns if not (system and turn["role"] == "system")]
    if not is_the_question:
        return [*own, *turns]
    question = max(answer_starts(turns), default=1) - 1
    return [*system, *turns[:question], *own[len(system) :], *turns[question + 1 :]]


def _refuse_unsent(data: Dataset, roles: Roles, prompt: str, slots: list[str]) -> None:
    """Raise InputError if the model would not be sent a column that the prompt's or the file's author meant for it."""
    for match in OTHER_SLOT.finditer(RAW.sub("", prompt)):
        name = "".join(match.groups(""))
        # Beside real slots, it may be meant as it stands, unless it names the question or its context.
        if role_of(name.removesuffix("_str")) in ("query", "context") or (
            not slots and (name in roles or data.find_field(name))
        ):
            raise InputError(f"The prompt holds {match[0]}. A slot takes two braces: {slot(name)}.")
    sent = [part for field in roles.values() for part in field.split(JOIN)]
    for field in data.candidates.get("query", ()) if "query" in roles and not slots else ():
        if spelling(field) in ("input", "入力") and field not in sent:
            both = [roles["query"], field]
            advice = advised("join_columns", role="query", columns=both, joined="+".join(both))
            raise InputError(sentences(f"The model would be sent {both[0]!r} without {field!r}.", advice))


def arguments(data: Dataset, roles: Roles, function: Callable[..., Any]) -> list[Request]:
    """For each row, the columns that the function's parameters name."""
    fixed = function.keywords if isinstance(function, functools.partial) else ()  # these are what variants differ in
    parameters = [parameter for parameter in parameters_of(function) if parameter.name not in fixed]
    wanted = [p for p in parameters if p.default is p.empty or p.name in roles or data.find_field(p.name)]
    if not wanted:
        raise InputError("The function takes no column. Name its parameters after those it reads, such as query.")
    rows = cells(data, roles, [parameter.name for parameter in wanted])
    for parameter in wanted:
        name, convert = parameter.name, {"list": as_list, "dict": as_dict}.get(wanted_as(parameter.annotation))
        for row in rows:
            if is_blank(row[name]) and parameter.default is not parameter.empty:
                del row[name]
            elif convert and not is_blank(row[name]) and (converted := convert(row[name])) is not None:
                row[name] = converted
    return rows


def _fields(data: Dataset, roles: Roles, names: Iterable[str]) -> dict[str, str]:
    return {name: data.field(roles.get(name, name), advised("map_the_slot")) for name in names}


def cells(data: Dataset, roles: Roles, names: Iterable[str], may_be_blank: bool = False) -> list[dict[str, Any]]:
    """For each row, the values of these roles or columns."""
    fields = _fields(data, roles, names)
    rows = [{name: data.value(at, found) for name, found in fields.items()} for at in range(len(data))]
    for row, source in zip(rows, data.rows, strict=True):
        derived = from_conversation(source)
        for name in [name for name in row if derived and messages_in(row[name]) == derived["messages"]]:
            row[name] = derived.get("query") or row[name]  # the old answer is no part of the question
    blank = [data.where(at) for at, row in enumerate(rows) if all(map(is_blank, row.values()))]
    if blank and not may_be_blank:
        raise InputError(f"There is nothing to answer on {listed(blank)}: {' and '.join(fields.values())} is empty.")
    return rows
