"""An answer as a person is shown it: plain text, with the question, context and references that it is held against."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Protocol

from evalkit.dataset import Dataset
from evalkit.dataset.conversation import answer_parts, read, tool_calls
from evalkit.dataset.fields import Row, field_value
from evalkit.dataset.ids import comparable
from evalkit.dataset.inputs import as_text, passages, references, words
from evalkit.dataset.shapes import Part
from evalkit.dataset.slots import references_in
from evalkit.dataset.turns import with_history
from evalkit.dataset.values import is_blank, structured, text
from evalkit.store.folder import Manifest
from evalkit.store.records import Measure

ASKED = ("earlier_turns", "query", "context", "ground_truth", "expected_tool_calls", "relevant_ids")
ANSWERED = ("response", "tool_calls", "retrieved_ids")
LONGEST_CELL = 32_000  # a spreadsheet cuts a text a little after this
NUMBER = re.compile(r"[-+]?\d*\.?\d+")
Texts = dict[str, str]  # by role or, for a column that has none, by its name


class Answered(Protocol):
    """What labels need of a Run."""

    path: Path
    manifest: Manifest
    measures: dict[str, Measure]
    rows: dict[str, Row]
    data: Dataset


def fields_shown(run: Answered, evaluator: str | None) -> dict[str, str]:
    """The columns that make up an answer and its question: those with a role, and any that the evaluator reads."""
    roles = run.manifest.roles
    fields = {role: roles[role] for role in (*ASKED, *ANSWERED) if role in roles}
    for criterion in run.manifest.definition.get("testing_criteria", []):
        if evaluator in (None, criterion.get("name")):
            inputs = [
                one for name, one in (criterion.get("data_mapping") or {}).items() if name not in ("score", "reason")
            ]
            read_by_it = [run.data.find_field(found.removeprefix("item.")) for found in references_in(inputs)]
            fields |= {field: field for field in read_by_it if field and field not in roles.values()}
    return fields


def texts_of(row: Row, fields: Mapping[str, str], roles: Mapping[str, str]) -> Texts:
    """It leaves out the system prompt, which would tell a person whose answer it is."""
    texts = {name: plain(name, field_value(row, field)) for name, field in fields.items()}
    messages = with_history(row, roles) if "query" in fields else []
    turns = [part for part in read(messages) if part.role != "system"] if messages[1:] else []
    while turns and turns[-1].role == "user":
        turns.pop()
    return {"earlier_turns": _steps(turns)} | texts


def plain(name: str, value: Any) -> str:
    if is_blank(value):
        return ""
    if name.endswith("tool_calls"):
        return value if isinstance(value, str) and not tool_calls(value) else _steps(tool_calls(value))
    if name == "response" and tool_calls(value):
        return _steps(answer_parts(value))
    if name == "ground_truth":
        return "\n".join(references(value, verbatim=True))
    if name in ("query", "response"):
        return words(value, name, verbatim=True)
    texts = passages(value) if name == "context" else [as_text(name, value, verbatim=True)]
    return "\n\n".join(map(_spelt_out, texts))


def gist(shown: str) -> str:
    """A text without what a spreadsheet may do to it, such as adding a quote, cutting it or rewriting a number."""
    cell = shown.lstrip("' ")[:LONGEST_CELL]
    return f"{float(cell):.15g}" if NUMBER.fullmatch(cell) else comparable(cell)


def _steps(parts: list[Part]) -> str:
    lines = []
    for part in parts:
        if part.kind == "call":
            arguments = part.content if isinstance(part.content, dict) else {"with": part.content}
            lines.append(f"called {part.name}: {_spelt_out(arguments)}")
        elif part.kind == "result":
            lines.append(f"tool: {_spelt_out(part.content)}")
        elif part.kind != "reasoning":
            lines.append(f"{part.role}: {'(a picture or a file)' if part.kind == 'media' else text(part.content)}")
    return "\n".join(lines)


def _spelt_out(value: Any, is_inner: bool = False) -> str:
    """A record or a list without JSON's quotes and braces."""
    value = value if is_inner else structured(value)
    if isinstance(value, dict):
        items = [f"{key} = {_spelt_out(item, is_inner=True)}" for key, item in value.items()]
    elif isinstance(value, list):
        items = [_spelt_out(item, is_inner=True) for item in value]
    else:
        return text(value)
    return f"({', '.join(items)})" if is_inner or not items else ", ".join(items)
