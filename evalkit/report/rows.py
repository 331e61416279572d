"""Rows with their text, scores and reasons."""

import difflib
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from html import escape
from typing import Any

from evalkit.dataset.values import passages, text, tool_calls
from evalkit.display.blocks import Block, badge, card, table
from evalkit.store.records import Result

LABELS = {"query": "question", "response": "answer", "context": "context", "ground_truth": "reference answer"}
CELL_LIMITS = (6000, 1500, 500, 200, 80)  # characters; the first at which a table fits its size is used
WORD = re.compile(r"[\u3000-\u9fff\uff00-\uffef]|\w+|\s+|.", re.DOTALL)


@dataclass(frozen=True)
class RowView:
    row_id: str
    texts: Mapping[str, Any]  # by role
    groups: Mapping[str, str]  # by column
    results: Sequence[Result]
    baseline_answer: Any = None
    baseline_results: Sequence[Result] = ()


def row_table(rows: Sequence[RowView], most_bytes: int, kind: str = "") -> tuple[Block, list[str]]:
    """The table, and what was left out to keep it within `most_bytes`."""
    notes = []
    for limit in CELL_LIMITS:
        block = _table(rows, limit, kind)
        if (size := len(block.html.encode())) <= most_bytes:
            break
    while size > most_bytes and len(rows) > 1:
        rows = rows[: max(1, int(0.95 * len(rows) * most_bytes / size))]
        block, notes = _table(rows, limit, kind), [f"Only the first {len(rows):,} rows fit."]
        size = len(block.html.encode())
    if "ek-cut" in block.html:
        notes.append(f"Texts are cut at {limit:,} characters here. The run folder has them whole.")
    return block, notes


def whole_row(row: RowView) -> Block:
    """Everything about one row, uncut, with the baseline's answer beside the candidate's."""
    lines = [_field(LABELS["query"], escape(_plain(row.texts.get("query"))))]
    changed = []
    if row.baseline_results:
        old, new = word_diff(_plain(row.baseline_answer), _plain(row.texts.get("response")))
        changed = [table([{"baseline answer": Block(old, old), "candidate answer": Block(new, new)}])]
    references = [
        _field(LABELS[role], escape(_plain(row.texts[role], role)))
        for role in ("context", "ground_truth")
        if row.texts.get(role)
    ]
    before = {result.evaluator: _verdict(result) for result in row.baseline_results}
    scores = [
        {"evaluator": r.evaluator}
        | ({"baseline": before.get(r.evaluator, "")} if before else {})
        | {"result": _verdict(r), "reason": r.reason, "judge": r.judge}
        for r in row.results
    ]
    body = "".join([*lines, _field(LABELS["response"], _marked(row, None)), *references])
    title = " · ".join([f"Row {row.row_id}", *row.groups.values()])
    return card(
        title,
        [
            Block(f'<div style="white-space:pre-wrap;overflow-wrap:anywhere;margin-bottom:8px">{body}</div>', ""),
            *changed,
            table(scores),
        ],
    )


def word_diff(old: str, new: str) -> tuple[str, str]:
    """Both texts as HTML, with the words that only one has marked. Japanese is compared by character."""
    words = WORD.findall(old), WORD.findall(new)
    sides: tuple[list[str], list[str]] = [], []
    for change, *ends in difflib.SequenceMatcher(None, *words, autojunk=len(words[1]) > 2000).get_opcodes():
        for side, tag in enumerate(("del", "ins")):
            part = escape("".join(words[side][ends[2 * side] : ends[2 * side + 1]]))
            sides[side].append(part if change == "equal" or not part else f"<{tag}>{part}</{tag}>")
    return "".join(sides[0]), "".join(sides[1])


def _table(rows: Sequence[RowView], limit: int, kind: str) -> Block:
    lines = []
    for row in rows:
        groups = "".join(
            f'<span class="ek-field ek-soft ek-text">{_cut(value, 60)}</span>' for value in row.groups.values()
        )
        question = _plain(row.texts.get("query"))
        asked = _cut(question, limit) + "".join(
            f"<details><summary>{LABELS[role]}</summary>{_cut(_plain(row.texts[role], role), limit)}</details>"
            for role in ("context", "ground_truth")
            if row.texts.get(role)
        )
        answer = f"<span>{_marked(row, limit)}</span>"
        if row.baseline_results:
            answer = _field("baseline", _cut(_plain(row.baseline_answer), limit)) + _field("candidate", answer)
        line = {
            "row": Block(escape(row.row_id) + groups, row.row_id),
            "question": Block(asked, question),
            "answer": Block(answer, _plain(row.texts.get("response"))),
        }
        before = {result.evaluator: f"{_verdict(result).html} → " for result in row.baseline_results}
        for result in row.results:
            verdict = _verdict(result)
            reason = (
                f'<span class="ek-field ek-soft ek-text">{_cut(result.reason, limit)}</span>' if result.reason else ""
            )
            data = {"outcome": result.outcome, "sort": "" if result.score is None else f"{result.score:.4g}"}
            heading = f"{result.evaluator} " if result.evaluator in line else result.evaluator
            line[heading] = Block(before.get(result.evaluator, "") + verdict.html + reason, verdict.text, data)
        lines.append(line)
    return table(lines, private=("question", "answer"), kind=f"ek-rows {kind}")


def _plain(value: Any, role: str = "") -> str:
    if role == "context":
        return "\n\n".join(passages(value))
    return text(value) or text(tool_calls(value) or None)


def _verdict(result: Result) -> Block:
    return badge(result.outcome, result.outcome if result.score is None else f"{result.outcome} {_score(result)}")


def _score(result: Result) -> str:
    """Short, but never rounded across the threshold."""
    assert result.score is not None
    rounded = round(result.score, 2)
    return f"{result.score if rounded == result.threshold else rounded:.6g}"


def _field(label: str, content: str) -> str:
    return f'<span class="ek-field"><span class="ek-label">{label}</span><span>{content}</span></span>'


def _cut(value: str, limit: int | None, marks: Iterable[str] = ()) -> str:
    shown = value[:limit]
    pattern = "|".join(re.escape(mark) for mark in sorted(marks, key=len, reverse=True))
    parts = re.split(f"({pattern})", shown) if pattern else [shown]
    content = "".join(f"<mark>{escape(part)}</mark>" if at % 2 else escape(part) for at, part in enumerate(parts))
    rest = len(value) - len(shown)
    return content + (f'<i class="ek-soft ek-cut"> … {rest:,} more characters</i>' if rest else "")


def _marked(row: RowView, limit: int | None) -> str:
    listings = (result.details.get("unsupported") for result in row.results if result.outcome == "fail")
    marks = [mark for found in listings if isinstance(found, list) for mark in found if mark and isinstance(mark, str)]
    return _cut(_plain(row.texts.get("response")), limit, marks)
