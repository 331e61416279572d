"""Rows with their text, scores and reasons."""

import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from html import escape
from typing import Any, TypeVar

from evalkit.dataset.conversation import answer_parts, read, tool_calls
from evalkit.dataset.inputs import NOTHING_RETRIEVED, as_text, words
from evalkit.dataset.shapes import Part, split_reasoning
from evalkit.dataset.values import structured, text
from evalkit.display.blocks import Block, badge, card, replaceable, table
from evalkit.display.tables import word_diff
from evalkit.display.wording import restated, say
from evalkit.store.records import Result

REFERENCES = {
    "context": "context",
    "ground_truth": "reference answer",
    "tool_calls": "tool calls",
    "expected_tool_calls": "expected calls",
    "retrieved_ids": "retrieved",
    "relevant_ids": "relevant",
}
LABELS = {"query": "question", "response": "answer", **REFERENCES}
SHOWN_STEPS = 4  # an answer with more parts than this is folded, but for its end
Cut = Callable[..., str]  # from text, and the parts of it to mark, to HTML
T = TypeVar("T")
CELL_LIMITS = (6000, 1500, 500, 200, 80)  # characters; the first at which a table fits its size is used


@dataclass(frozen=True)
class RowView:
    row_id: str
    neutral_id: str  # for a report without row text
    texts: Mapping[str, Any]  # by role
    groups: Sequence[str]  # as in "topic: returns"
    results: Sequence[Result]
    baseline_answer: Any = None
    baseline_results: Sequence[Result] = ()
    flips: Mapping[str, str] = field(default_factory=dict)  # by evaluator: "regressed" or "improved"
    overruled: Mapping[str, str] = field(default_factory=dict)  # by evaluator: a person's verdict, against the judge's
    baseline_overruled: Mapping[str, str] = field(default_factory=dict)


def fitted(rows: Sequence[T], draw: Callable[[Sequence[T], Cut], Block], most_bytes: int, *notes: str) -> Block:
    """A card of what `draw` makes of the rows, with texts cut and then rows left out until it fits."""

    def drawn(limit: int) -> tuple[Block, int, bool]:
        lengths = [0]

        def cut(value: str, marks: Iterable[str] = ()) -> str:
            lengths.append(len(value))
            return _marked(value, marks, limit)

        block = draw(rows, cut)
        return block, len(block.html.encode()), max(lengths) > limit

    cuts = []
    for limit in CELL_LIMITS:
        block, size, was_cut = drawn(limit)
        if size <= most_bytes:
            break
    while size > most_bytes and len(rows) > 1:
        rows = rows[: max(1, int(0.95 * len(rows) * most_bytes / size))]
        block, size, was_cut = drawn(limit)
        cuts = [say("Only the first {count:,} rows fit.", count=len(rows))]
    if was_cut:
        cuts.append(say("Texts are cut at {limit:,} characters here. The run folder has them whole.", limit=limit))
    return card(parts=[block], notes=[*notes, *cuts])


def whole_row(row: RowView) -> Block:
    """Everything about one row, uncut, with the baseline's answer beside the candidate's."""
    response = words(row.texts.get("response"), verbatim=True)
    fields = [
        _field(LABELS["query"], shown_question(row.texts.get("query"), _marked)),
        _field(LABELS["response"], shown_answer(row.texts.get("response"), _marked, _unsupported(row))),
        *(_field(label, escape(reference)) for label, reference in _references(row).items()),
    ]
    style = "white-space:pre-wrap;overflow-wrap:anywhere;margin-bottom:8px"
    parts = [Block(f'<div style="{style}">{"".join(fields)}</div>', "")]
    if row.baseline_results:
        old, new = word_diff(words(row.baseline_answer, verbatim=True), response)
        parts.append(table([{"baseline answer": Block(old, old), "candidate answer": Block(new, new)}]))
    before = {result.evaluator: _verdict(result) for result in row.baseline_results}
    scores = []
    for r in row.results:
        earlier = {"baseline": before.get(r.evaluator, "")} if before else {}
        given = {"result": _verdict(r), "reason": r.reason, "judge": r.judge}
        scores.append({"evaluator": r.evaluator, **earlier, **given})
    return card(" · ".join([f"Row {row.row_id}", *row.groups]), [*parts, table(scores)])


def row_table(rows: Sequence[RowView], cut: Cut, kind: str = "") -> Block:
    is_paired = any(row.baseline_results for row in rows)
    lines = []
    for row in rows:
        question, response = (words(row.texts.get(role), role, verbatim=True) for role in ("query", "response"))
        asked = shown_question(row.texts.get("query"), cut)
        for label, reference in _references(row).items():
            asked += _folded(label, cut(reference))
        groups = "".join(_aside(_marked(value, limit=60)) for value in row.groups)
        line = {
            say("row"): Block(replaceable(row.row_id, row.neutral_id).html + groups, row.row_id),
            say("question"): Block(asked, question),
        }
        if is_paired:
            line[say("baseline answer")] = _baseline_answer(row, cut)
        answer = shown_answer(row.texts.get("response"), cut, _unsupported(row))
        line[say("answer")] = Block(answer, response, {"wide": ""})
        before = {result.evaluator: f"{_verdict(result).html} → " for result in row.baseline_results}
        for result in row.results:
            verdict = _verdict(result)
            reason = _aside(cut(restated(result.reason))) if result.reason else ""
            data = {"outcome": result.outcome, "sort": "" if result.score is None else f"{result.score:.4g}"}
            data |= {"flip": row.flips[result.evaluator]} if result.evaluator in row.flips else {}
            heading = f"{result.evaluator} " if result.evaluator in line else result.evaluator  # such as "answer"
            line[heading] = Block(
                before.get(result.evaluator, "") + verdict.html + _by_a_person(row, result) + reason, verdict.text, data
            )
        lines.append(line)
    return table(lines, private=[say("question"), say("baseline answer"), say("answer")], kind=f"ek-rows {kind}")


def _by_a_person(row: RowView, result: Result) -> str:
    marks = []
    if verdict := row.baseline_overruled.get(result.evaluator):
        marks.append(badge(verdict, say("overruled in the baseline: a person says {verdict}", verdict=say(verdict))))
    if verdict := row.overruled.get(result.evaluator):
        marks.append(badge(verdict, say("overruled: a person says {verdict}", verdict=say(verdict))))
    return "".join(f'<span class="ek-field ek-overruled">{mark.html}</span>' for mark in marks)


def _baseline_answer(row: RowView, cut: Cut) -> Block:
    if row.baseline_results and row.baseline_answer != row.texts.get("response"):
        return Block(shown_answer(row.baseline_answer, cut), words(row.baseline_answer, verbatim=True), {"wide": ""})
    instead = say("the same") if row.baseline_results else say("not asked")
    return Block(f'<i class="ek-soft">{instead}</i>', instead)


def shown_question(value: Any, cut: Cut) -> str:
    """The user's last turn, with what came before it folded away."""
    parts = read(value, "user")
    before = list(itertools.dropwhile(lambda part: part.role == "user", reversed(parts)))[::-1]
    earlier = _folded("before this", "".join(_step(part, cut) for part in before)) if before else ""
    return cut(words(value, "query", verbatim=True)) + earlier


def shown_answer(value: Any, cut: Cut, marks: Iterable[str] = ()) -> str:
    """Text as it is, and an agent's work step by step."""
    parts = answer_parts(value)
    if all(part.kind == "text" for part in parts) and len({part.role for part in parts}) < 2:
        reasoning = split_reasoning(value)[0] if isinstance(value, str) else ""
        thought = _folded("reasoning", cut(reasoning)) if reasoning else ""
        return f"<span>{cut(words(value, verbatim=True), marks)}</span>{thought}"
    steps = [_step(part, cut, marks) for part in parts]
    if len(steps) <= SHOWN_STEPS:
        return "".join(steps)
    calls = Counter(part.name for part in parts if part.kind == "call")
    tools = ", ".join(name if count == 1 else f"{name} ×{count}" for name, count in calls.items())
    ending = [part for part in parts if (part.role, part.kind) == ("assistant", "text")][-1:]
    summary = _field("called", cut(tools)) if tools else ""
    last = "".join(_field("last said", cut(part.content, marks)) for part in ending)
    return summary + last + _folded(say("all {count} steps", count=len(steps)), "".join(steps))


def _step(part: Part, cut: Cut, marks: Iterable[str] = ()) -> str:
    if part.kind == "call":
        return _field("call", f"<code>{cut(_call(part))}</code>")
    if part.kind == "text" and part.role != "system":
        return _field(part.role, cut(part.content, marks))
    label = "system prompt" if part.kind == "text" else part.kind
    return _folded(label, "" if part.kind == "media" else cut(text(part.content)))


def _call(call: Part) -> str:
    return f"{call.name}({text(call.content or None)})"


def _folded(label: str, content: str) -> str:
    return f"<details><summary>{say(label)}</summary>{content}</details>"


def _references(row: RowView) -> dict[str, str]:
    """What the answer was held against, by label, where the row has it."""
    found = {}
    for role in [role for role in REFERENCES if row.texts.get(role) is not None]:
        value = row.texts[role]
        if role.endswith("tool_calls"):
            found[role] = "\n".join(map(_call, tool_calls(value))) or "none"
        else:
            is_empty = role == "context" and structured(value) == []
            found[role] = NOTHING_RETRIEVED if is_empty else as_text(role, value, verbatim=True)
    return {REFERENCES[role]: shown for role, shown in found.items() if shown}


def _aside(content: str) -> str:
    return f'<span class="ek-field ek-soft ek-text">{content}</span>'


def _verdict(result: Result) -> Block:
    return badge(result.outcome, "" if result.score is None else f"{say(result.outcome)} {_score(result)}")


def _score(result: Result) -> str:
    """Short, but never rounded across the threshold."""
    assert result.score is not None
    rounded = round(result.score, 2)
    return f"{result.score if rounded == result.threshold else rounded:.6g}"


def _field(label: str, content: str) -> str:
    return f'<span class="ek-field"><span class="ek-label">{say(label)}</span><span>{content}</span></span>'


def _marked(value: str, marks: Iterable[str] = (), limit: int | None = None) -> str:
    shown = value[:limit]
    pattern = "|".join(re.escape(mark) for mark in sorted(marks, key=len, reverse=True))
    parts = re.split(f"({pattern})", shown) if pattern else [shown]
    content = "".join(f"<mark>{escape(part)}</mark>" if at % 2 else escape(part) for at, part in enumerate(parts))
    rest = len(value) - len(shown)
    return content + (f'<i class="ek-soft"> … {say("{rest:,} more characters", rest=rest)}</i>' if rest else "")


def _unsupported(row: RowView) -> list[str]:
    """The parts of the answer that an evaluator failed it for."""
    listings = (result.details.get("unsupported") for result in row.results if result.outcome == "fail")
    return [mark for found in listings if isinstance(found, list) for mark in found if mark and isinstance(mark, str)]
