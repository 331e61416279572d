"""A prompt's own syntax: its messages, its slots and its Jinja blocks. A row's text is never read as any of these."""

import re
from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any

import jinja2
from jinja2 import meta, sandbox

from evalkit.dataset.conversation import read
from evalkit.dataset.slots import SLOT, fill
from evalkit.dataset.values import structured, text
from evalkit.errors import InputError

COMMENT = re.compile(r"(?s)\A\s*\{#.*?#\}")
JINJA = re.compile(r"(?s)\{%.*%\}|\{#.*#\}|\{\{[^{}]*\|")
SPEAKER_LINE = re.compile(r"(?im)^#* *(system|user|assistant)(?:\[.*\])?: *$")  # as in a .prompty file


class Sandbox(sandbox.ImmutableSandboxedEnvironment):
    def getattr(self, obj: Any, attribute: str) -> Any:
        """In `order.items`, a field of that name wins over the dict's method."""
        return obj[attribute] if isinstance(obj, dict) and attribute in obj else super().getattr(obj, attribute)


SANDBOX = Sandbox(undefined=jinja2.StrictUndefined, trim_blocks=True)


class Cell(str):
    """Text in a Jinja block. In a CSV file all is text, so it has to stand for false, 2 or a list of one too."""

    __hash__ = str.__hash__

    def __eq__(self, other: object) -> bool:
        return str(self) == other if isinstance(other, str) else self.strip().lower() == text(other).lower()

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __iter__(self) -> Iterator[str]:
        return iter([str(self)])

    def __bool__(self) -> bool:
        return self.strip().lower() not in ("", "false", "0")


def messages_of(prompt: str) -> list[tuple[str, str]]:
    """The speaker and the template of each message. Empty for a prompt that is one text."""
    if parts := read(prompt):
        if any(part.kind != "text" for part in parts):
            raise InputError("The prompt's messages hold more than text. Take out their tool calls and attachments.")
        return [(part.role, part.content) for part in parts]
    if re.match(r'\s*\[\s*\{\s*"role"', prompt):
        raise InputError(
            "The prompt looks like a list of messages, but is not valid JSON. Check its quotes and commas."
        )
    before, *pieces = SPEAKER_LINE.split(COMMENT.sub("", prompt))
    if pieces and (line := re.search(r"(?m)^#* *\{\{.*role *\}\}:", prompt)):
        raise InputError(f"The prompt holds {line[0]} Take out that loop: a row's earlier turns are sent anyway.")
    pairs = [] if before.strip() else zip(pieces[::2], pieces[1::2], strict=True)
    return [(speaker.lower(), template.strip()) for speaker, template in pairs]


def slots_in(prompt: str) -> list[str]:
    """The roles and columns that the prompt reads."""
    names: list[str] = []
    for _, template in messages_of(prompt) or [("", prompt)]:
        names += _compiled(template)[1] if JINJA.search(template) else SLOT.findall(template)
    return list(dict.fromkeys(name.removeprefix("item.") for name in names))


def filled(template: str, values: Mapping[str, Any], texts: Mapping[str, str]) -> str:
    """`texts` is how each of the row's `values` is written into a slot."""
    if not JINJA.search(template):
        return fill(template, {**texts, **{f"item.{name}": words for name, words in texts.items()}})
    cells = {name: Cell(value) if isinstance(value, str) else value for name, value in values.items()}
    cells |= {name: held for name, value in values.items() if isinstance(held := structured(value), dict | list)}
    cells |= {name: jinja2.Undefined() for name, value in values.items() if value is None}  # as `default` expects
    try:
        return _compiled(template)[0].render(cells, _texts=[(cells[name], texts[name]) for name in cells])
    except Exception as error:  # a template's expressions can raise anything
        raise InputError(f"The prompt cannot be filled in: {error}.") from None


@jinja2.pass_context
def _written(context: Any, value: Any) -> str:
    """A whole cell reads the same as in a prompt that has no blocks."""
    return next((words for cell, words in context["_texts"] if cell is value), "" if value is None else str(value))


@cache
def _compiled(template: str) -> tuple[jinja2.Template, list[str]]:
    try:
        names = meta.find_undeclared_variables(SANDBOX.parse(template))
        return SANDBOX.overlay(finalize=_written).from_string(template), sorted(names)
    except jinja2.TemplateSyntaxError as error:
        raise InputError(f"The prompt is not valid Jinja: {error.message}") from None
