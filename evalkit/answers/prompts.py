"""What a model or a function is asked for each row. A prompt means the same here and on Foundry."""

import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from evalkit.answers.rows import Roles
from evalkit.dataset import Dataset
from evalkit.dataset.conversation import answer_starts, as_chat, read
from evalkit.dataset.fields import CONVERSATION_COLUMNS, CUT, from_conversation
from evalkit.dataset.inputs import as_chat_tools, as_dict, as_list, as_text
from evalkit.dataset.shapes import messages_in
from evalkit.dataset.slots import SLOT, fill, slot
from evalkit.dataset.turns import with_history
from evalkit.dataset.values import is_blank
from evalkit.display.wording import advised, listed, sentences
from evalkit.errors import InputError
from evalkit.evaluators.base import wanted_as
from evalkit.evaluators.function import parameters_of
from evalkit.files import read_text

Request = dict[str, Any]


def prompt_text(prompt: Any) -> str:
    """A prompt that is typed, or in the file at a Path."""
    if isinstance(prompt, Path):
        if not (typed := read_text(prompt).replace("\r\n", "\n")).strip():
            raise InputError(f"The prompt file {prompt} is empty.")
        return typed
    if not isinstance(prompt, str | None):
        raise InputError(f"A prompt is text, or the Path of a file; found {prompt!r:.80}.")
    if prompt and re.fullmatch(r"\S+\.(txt|md|prompt|j2|jinja2?)", prompt):
        raise InputError(f"The prompt would be the words {prompt!r}. To read that file, pass Path({prompt!r}).")
    return prompt or ""


def name_of(prompt: str) -> str:
    """Its first few words."""
    return "-".join(re.findall(r"\w+", prompt.lower())[:4])[:24].strip("-")


def slots_in(prompt: str) -> list[str]:
    return list(dict.fromkeys(name.removeprefix("item.") for name in SLOT.findall(prompt)))


def chats(data: Dataset, roles: Roles, prompt: str) -> list[Request]:
    """For each row, the `messages` to send and any `tools`.

    A prompt that has a slot for the question takes the place of the user's last turn. Any other is the system message.
    """
    if "whole" in data.values(CUT):
        fault = "A model answers one turn, and not a whole conversation."
        raise InputError(sentences(fault, advised("use_turns", one="last", other="each")))
    for name in re.findall(r"(?<!\{)\{(\w+)\}(?!\})", prompt):
        # Beside real slots, single braces may be meant as they stand, unless they name the question or its context.
        if name in ("query", "context") if SLOT.search(prompt) else name in roles or data.find_field(name):
            raise InputError(f"The prompt holds {{{name}}}. A slot takes two braces: {slot(name)}.")
    names = slots_in(prompt)
    fields = _fields(data, roles, names)
    has_question = "query" in roles or len(data.candidates.get("query", ())) > 1 or not names
    question_fields = (
        roles.get("query"),
        *CONVERSATION_COLUMNS,
        *(() if "query" in roles else data.candidates.get("query", ())),
    )
    role_of_field = {field: role for role, field in roles.items()} | dict.fromkeys(question_fields, "query")
    is_the_question = not has_question or any(field in question_fields for field in fields.values())

    asked = cells(data, roles, ["query"]) if "query" in roles or not is_the_question else None
    slots = cells(data, roles, names, may_be_blank=not is_the_question)
    requests = []
    for at, (row, values) in enumerate(zip(data.rows, slots, strict=True)):
        texts = {name: as_text(role_of_field.get(fields[name], name), values[name], verbatim=True) for name in names}
        filled = fill(prompt, texts | {f"item.{name}": words for name, words in texts.items()})
        turns = with_history(row | {roles.get("query", "query"): asked[at]["query"]}, roles) if asked else []
        messages = as_chat(read(turns))
        if is_the_question:
            before = messages[: max(answer_starts(messages), default=1) - 1]
            messages = [*before, {"role": "user", "content": filled}, *messages[len(before) + 1 :]]
        elif prompt:
            messages = [{"role": "system", "content": filled}, *(turn for turn in messages if turn["role"] != "system")]
        tools = as_chat_tools(data.value(at, roles["tool_definitions"])) if "tool_definitions" in roles else []
        requests.append({"messages": messages} | ({"tools": tools} if tools else {}))
    return requests


def arguments(data: Dataset, roles: Roles, function: Callable[..., Any]) -> list[Request]:
    """For each row, the columns that the function's parameters name."""
    parameters = parameters_of(function)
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
