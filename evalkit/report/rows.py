"""Rows with their text, scores and reasons."""

import itertools
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from html import escape
from typing import Any, TypeVar

from evalkit.dataset.conversation import answer_parts, read, tool_calls
from evalkit.dataset.inputs import as_text, words
from evalkit.dataset.shapes import Part, split_reasoning
from evalkit.dataset.values import structured, text
from evalkit.display.blocks import Block, badge, card, replaceable, results, table
from evalkit.display.tables import word_diff
from evalkit.display.wording import Finding, restated, say
from evalkit.store.records import Measure, Result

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
SHOWN_WRONG_CALLS = 2  # of a folded answer
Cut = Callable[..., str]  # from text, and the parts of it to mark, to HTML
T = TypeVar("T")
CELL_LIMITS = (6000, 1500, 500, 200, 80)  # characters; the first at which a table fits its size is used


@dataclass(frozen=True)
class RowView:
    row_id: str
    neutral_id: str  # for a report without row text
    place: int  # in its run
    texts: Mapping[str, Any]  # by role
    groups: Sequence[str]  # as in "topic: returns"
    results: Sequence[Result]
    measures: Mapping[str, Measure]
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
    fields = [
        _field(LABELS["query"], shown_question(row.texts.get("query"), _marked)),
        _field(LABELS["response"], shown_answer(row.texts.get("response"), _marked, _at_fault(row))),
        *(_field(label, reference) for label, reference in _references(row, _marked).items()),
    ]
    style = "white-space:pre-wrap;overflow-wrap:anywhere;margin-bottom:8px"
    parts = [Block(f'<div style="{style}">{"".join(fields)}</div>', "")]
    if row.baseline_results:
        old, new = word_diff(_transcript(row.baseline_answer), _transcript(row.texts.get("response")))
        parts.append(table([{say("baseline answer"): Block(old, old), say("answer"): Block(new, new)}]))
    parts.append(results(_results(row, _marked)))
    return card(" · ".join([say("Row {id}", id=row.row_id), *row.groups]), parts)


def row_table(rows: Sequence[RowView], cut: Cut, kind: str = "") -> Block:
    is_paired = any(row.baseline_results for row in rows)
    lines = []
    for row in rows:
        question, response = (words(row.texts.get(role), role, verbatim=True) for role in ("query", "response"))
        asked = shown_question(row.texts.get("query"), cut)
        asked += "".join(_folded(label, reference) for label, reference in _references(row, cut).items())
        groups = "".join(_aside(_marked(value, limit=60)) for value in row.groups)
        line = {
            say("row"): Block(replaceable(row.row_id, row.neutral_id).html + groups, row.row_id, {"place": row.place}),
            say("question"): Block(asked, question),
        }
        if is_paired:
            line[say("baseline answer")] = _baseline_answer(row, cut)
        line[say("answer")] = Block(shown_answer(row.texts.get("response"), cut, _at_fault(row)), response)
        lines.append(line | {say("results"): results(_results(row, cut))})
    return table(lines, private=[say("question"), say("baseline answer"), say("answer")], kind=f"ek-rows {kind}")


def _results(row: RowView, cut: Cut) -> dict[str, Block]:
    """By evaluator: the baseline's verdict, this run's, and the reason."""
    before = {result.evaluator: result for result in row.baseline_results}
    shown = {}
    for result in row.results:
        name, measure = result.evaluator, row.measures[result.evaluator]
        earlier = f"{_verdict(before[name], measure).html} → " if name in before else ""
        verdict = _verdict(result, measure)
        reason = _aside(cut(restated(result.reason))) if result.reason else ""
        data = {"outcome": result.outcome, "sort": "" if result.score is None else f"{result.score:.4g}"}
        data |= {"flip": row.flips[name]} if name in row.flips else {}
        shown[name] = Block(earlier + verdict.html + _by_a_person(row, result) + reason, verdict.text, data)
    return shown


def _by_a_person(row: RowView, result: Result) -> str:
    marks = []
    if verdict := row.baseline_overruled.get(result.evaluator):
        marks.append(badge(verdict, say("overruled in the baseline: a person says {verdict}", verdict=say(verdict))))
    if verdict := row.overruled.get(result.evaluator):
        marks.append(badge(verdict, say("overruled: a person says {verdict}", verdict=say(verdict))))
    return "".join(f'<span class="ek-field ek-overruled">{mark.html}</span>' for mark in marks)


def _baseline_answer(row: RowView, cut: Cut) -> Block:
    if row.baseline_results and row.baseline_answer != row.texts.get("response"):
        return Block(shown_answer(row.baseline_answer, cut), words(row.baseline_answer, verbatim=True))
    instead = say("the same") if row.baseline_results else say("not asked")
    return Block(f'<i class="ek-soft">{instead}</i>', instead)


def shown_question(value: Any, cut: Cut) -> str:
    """The user's last turn, with what came before it folded away."""
    parts = read(value, "user")
    before = list(itertools.dropwhile(lambda part: part.role == "user", reversed(parts)))[::-1]
    earlier = _folded("before this", "".join(_step(part, cut) for part in before)) if before else ""
    return cut(words(value, "query", verbatim=True)) + earlier


def shown_answer(value: Any, cut: Cut, marks: Collection[str] = ()) -> str:
    """Text as it is, and an agent's work step by step."""
    parts = answer_parts(value)
    if _is_plain(parts):
        reasoning = split_reasoning(value)[0] if isinstance(value, str) else ""
        thought = _folded("reasoning", cut(reasoning)) if reasoning else ""
        return f"<span>{cut(words(value, verbatim=True), marks)}</span>{thought}"
    steps = [_step(part, cut, marks, number) for number, part in enumerate(parts, 1)]
    if len(steps) <= SHOWN_STEPS:
        return "".join(steps)
    calls = Counter(part.name for part in parts if part.kind == "call")
    tools = ", ".join(name if count == 1 else f"{name} ×{count}" for name, count in calls.items())
    ending = [part for part in parts if (part.role, part.kind) == ("assistant", "text")][-1:]
    summary = _field("called", cut(tools)) if tools else ""
    wrong = [step for part, step in zip(parts, steps, strict=True) if part.kind == "call" and _call(part) in marks]
    last = "".join(_field("last said", cut(part.content, marks)) for part in ending)
    whole = _folded(say("all {count} steps", count=len(steps)), "".join(steps))
    return summary + "".join(wrong[:SHOWN_WRONG_CALLS]) + last + whole


def _is_plain(parts: Sequence[Part]) -> bool:
    return all(part.kind == "text" for part in parts) and len({part.role for part in parts}) < 2


def _transcript(value: Any) -> str:
    """An answer as text to compare, with a line for each turn and call of an agent."""
    parts = answer_parts(value)
    if _is_plain(parts):
        return words(value, verbatim=True)
    steps = (part for part in parts if part.kind in ("text", "call"))
    return "\n".join(_call(part) if part.kind == "call" else f"{say(part.role)}: {part.content}" for part in steps)


def _step(part: Part, cut: Cut, marks: Collection[str] = (), number: int = 0) -> str:
    if part.kind == "call" and _call(part) in marks:
        return _field(say("step {number}: a wrong call", number=number), _code(part, cut, marks))
    if part.kind == "call":
        return _field("call", _code(part, cut))
    if part.kind == "text" and part.role != "system":
        return _field(part.role, cut(part.content, marks))
    label = "system prompt" if part.kind == "text" else part.kind
    return _folded(label, "" if part.kind == "media" else cut(text(part.content)))


def _code(call: Part, cut: Cut, marks: Collection[str] = ()) -> str:
    code = f"<code>{cut(_call(call))}</code>"
    return f"<mark>{code}</mark>" if _call(call) in marks else code


def _call(call: Part) -> str:
    return f"{call.name}({text(call.content or None)})"


def _folded(label: str, content: str) -> str:
    return f"<details><summary>{say(label)}</summary>{content}</details>"


def _references(row: RowView, cut: Cut) -> dict[str, str]:
    """What the answer was held against, by label, where the row has it."""
    found = {}
    for role in [role for role in REFERENCES if row.texts.get(role) is not None]:
        value = row.texts[role]
        if role.endswith("tool_calls"):
            marks = _calls_in(row, "wrong_calls" if role == "tool_calls" else "unmet_calls")
            found[role] = "\n".join(_code(call, cut, marks) for call in tool_calls(value)) or say("no call")
        elif role == "context" and structured(value) == []:
            found[role] = Finding("nothing_retrieved").words()
        else:
            found[role] = cut(as_text(role, value, verbatim=True))
    return {REFERENCES[role]: shown for role, shown in found.items() if shown}


def _aside(content: str) -> str:
    return f'<span class="ek-field ek-soft ek-text">{content}</span>'


def _verdict(result: Result, measure: Measure) -> Block:
    """A score is short, but never rounded across the threshold."""
    if result.score is None or measure.yes_or_no:
        return badge(result.outcome)
    rounded = round(result.score, 2)
    score = f"{result.score if rounded == result.threshold else rounded:.6g}"
    scale = "" if measure.high is None else f" / {measure.high:g}"
    return badge(result.outcome, f"{say(result.outcome)} {score}{scale}")


def _field(label: str, content: str) -> str:
    return f'<span class="ek-field"><span class="ek-label">{say(label)}</span><span>{content}</span></span>'


def _marked(value: str, marks: Iterable[str] = (), limit: int | None = None) -> str:
    shown = value[:limit]
    pattern = "|".join(re.escape(mark) for mark in sorted(marks, key=len, reverse=True))
    parts = re.split(f"({pattern})", shown) if pattern else [shown]
    content = "".join(f"<mark>{escape(part)}</mark>" if at % 2 else escape(part) for at, part in enumerate(parts))
    rest = len(value) - len(shown)
    return content + (f'<i class="ek-soft"> … {say("{rest:,} more characters", rest=rest)}</i>' if rest else "")


def _at_fault(row: RowView) -> list[str]:
    """The passages and the calls of the answer that an evaluator failed it for."""
    passages = [mark for mark in _details(row, "unsupported") if mark and isinstance(mark, str)]
    return [*passages, *_calls_in(row, "wrong_calls")]


def _calls_in(row: RowView, key: str) -> list[str]:
    calls = [call for call in _details(row, key) if isinstance(call, dict)]
    return [_call(call) for call in tool_calls(calls)]


def _details(row: RowView, key: str) -> list[Any]:
    listings = (result.details.get(key) for result in row.results if result.outcome == "fail")
    return [item for found in listings if isinstance(found, list) for item in found]
