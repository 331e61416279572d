"""Rows with their text, scores and reasons."""

import difflib
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from html import escape
from typing import Any

import regex

from evalkit.dataset.values import UNSPACED, passages, text, tool_calls
from evalkit.display.blocks import Block, badge, card, replaceable, table
from evalkit.store.records import Result

LABELS = {"query": "question", "response": "answer", "context": "context", "ground_truth": "reference answer"}
CELL_LIMITS = (6000, 1500, 500, 200, 80)  # characters; the first at which a table fits its size is used
WORD = regex.compile(rf"[{UNSPACED}]|[^\W{UNSPACED}]+|\s+|.", regex.DOTALL)


@dataclass(frozen=True)
class RowView:
    row_id: str
    neutral_id: str  # for a report without row text
    texts: Mapping[str, Any]  # by role
    groups: Mapping[str, str]  # by column
    results: Sequence[Result]
    baseline_answer: Any = None
    baseline_results: Sequence[Result] = ()


def row_table(rows: Sequence[RowView], most_bytes: int, kind: str = "") -> tuple[Block, list[str]]:
    """The table, and what was left out to keep it within `most_bytes`."""
    notes = []
    for limit in CELL_LIMITS:
        block, was_cut = _table(rows, limit, kind)
        if (size := len(block.html.encode())) <= most_bytes:
            break
    while size > most_bytes and len(rows) > 1:
        rows = rows[: max(1, int(0.95 * len(rows) * most_bytes / size))]
        block, was_cut = _table(rows, limit, kind)
        notes = [f"Only the first {len(rows):,} rows fit."]
        size = len(block.html.encode())
    if was_cut:
        notes.append(f"Texts are cut at {limit:,} characters here. The run folder has them whole.")
    return block, notes


def whole_row(row: RowView) -> Block:
    """Everything about one row, uncut, with the baseline's answer beside the candidate's."""
    response = _plain(row.texts.get("response"))
    fields = [
        _field(LABELS["query"], escape(_plain(row.texts.get("query")))),
        _field(LABELS["response"], _cut(response, None, _unsupported(row))),
        *(_field(label, escape(reference)) for label, reference in _references(row).items()),
    ]
    style = "white-space:pre-wrap;overflow-wrap:anywhere;margin-bottom:8px"
    parts = [Block(f'<div style="{style}">{"".join(fields)}</div>', "")]
    if row.baseline_results:
        old, new = word_diff(_plain(row.baseline_answer), response)
        parts.append(table([{"baseline answer": Block(old, old), "candidate answer": Block(new, new)}]))
    before = {result.evaluator: _verdict(result) for result in row.baseline_results}
    scores = []
    for r in row.results:
        earlier = {"baseline": before.get(r.evaluator, "")} if before else {}
        given = {"result": _verdict(r), "reason": r.reason, "judge": r.judge}
        scores.append({"evaluator": r.evaluator, **earlier, **given})
    return card(" · ".join([f"Row {row.row_id}", *row.groups.values()]), [*parts, table(scores)])


def word_diff(old: str, new: str) -> tuple[str, str]:
    """Both texts as HTML, with the words that only one has marked. Japanese is compared by character."""
    old_words, new_words = WORD.findall(old), WORD.findall(new)
    old_page = new_page = ""
    matcher = difflib.SequenceMatcher(None, old_words, new_words, autojunk=len(new_words) > 2000)
    for change, old_start, old_end, new_start, new_end in matcher.get_opcodes():
        removed, added = escape("".join(old_words[old_start:old_end])), escape("".join(new_words[new_start:new_end]))
        old_page += f"<del>{removed}</del>" if removed and change != "equal" else removed
        new_page += f"<ins>{added}</ins>" if added and change != "equal" else added
    return old_page, new_page


def _table(rows: Sequence[RowView], limit: int, kind: str) -> tuple[Block, bool]:
    """The table, and whether any text in it was cut."""
    lines, lengths = [], [0]

    def cut(value: str, marks: Iterable[str] = ()) -> str:
        lengths.append(len(value))
        return _cut(value, limit, marks)

    for row in rows:
        question, response = _plain(row.texts.get("query")), _plain(row.texts.get("response"))
        asked = cut(question)
        for label, reference in _references(row).items():
            asked += f"<details><summary>{label}</summary>{cut(reference)}</details>"
        answer = f"<span>{cut(response, _unsupported(row))}</span>"
        if row.baseline_results:
            answer = _field("baseline", cut(_plain(row.baseline_answer))) + _field("candidate", answer)
        groups = "".join(_aside(_cut(value, 60)) for value in row.groups.values())
        line = {
            "row": Block(replaceable(row.row_id, row.neutral_id).html + groups, row.row_id),
            "question": Block(asked, question),
            "answer": Block(answer, response),
        }
        before = {result.evaluator: f"{_verdict(result).html} → " for result in row.baseline_results}
        for result in row.results:
            verdict = _verdict(result)
            reason = _aside(cut(result.reason)) if result.reason else ""
            data = {"outcome": result.outcome, "sort": "" if result.score is None else f"{result.score:.4g}"}
            heading = f"{result.evaluator} " if result.evaluator in line else result.evaluator  # such as "answer"
            line[heading] = Block(before.get(result.evaluator, "") + verdict.html + reason, verdict.text, data)
        lines.append(line)
    return table(lines, private=("question", "answer"), kind=f"ek-rows {kind}"), max(lengths) > limit


def _plain(value: Any) -> str:
    return text(value) or text(tool_calls(value) or None)


def _references(row: RowView) -> dict[str, str]:
    """The row's context and reference answer, by label, where it has them."""
    context = "\n\n".join(passages(row.texts.get("context")))
    texts = {"context": context, "ground_truth": _plain(row.texts.get("ground_truth"))}
    return {LABELS[role]: words for role, words in texts.items() if words}


def _aside(content: str) -> str:
    return f'<span class="ek-field ek-soft ek-text">{content}</span>'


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


def _unsupported(row: RowView) -> list[str]:
    """The parts of the answer that an evaluator failed it for."""
    listings = (result.details.get("unsupported") for result in row.results if result.outcome == "fail")
    return [mark for found in listings if isinstance(found, list) for mark in found if mark and isinstance(mark, str)]
