"""OpenTelemetry spans with `gen_ai.*` attributes, as a row for each answer."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import count, takewhile
from typing import Any

from evalkit.dataset.conversation import answer_start, read, spoken
from evalkit.dataset.dataset import Dataset, refusal
from evalkit.dataset.fields import Row, names_an_exchange
from evalkit.dataset.inputs import passages
from evalkit.dataset.shapes import PATHS, SHAPES, Message, messages_in, system_message
from evalkit.dataset.values import first, is_blank, structured
from evalkit.display.wording import Finding

INPUT, OUTPUT, SYSTEM = "gen_ai.input.messages", "gen_ai.output.messages", "gen_ai.system_instructions"
TOOLS = "gen_ai.tool.definitions"
COLUMNS = SHAPES["span_columns"]


def otlp_spans(record: Any) -> list[Any]:
    """The spans of an OTLP export; empty for any other record."""
    resources = first(record, ["resourceSpans", "resource_spans"]) or []
    scopes = [scope for resource in resources for scope in first(resource, ["scopeSpans", "scope_spans"]) or []]
    return [span for scope in scopes for span in first(scope, ["spans"]) or []]


def holds_spans(data: Dataset) -> bool:
    marks = (*PATHS["span_attributes"], *COLUMNS, "gen_ai.")
    is_marked = any(column.startswith(marks) for column in data.columns)
    return is_marked and not names_an_exchange(data.columns) and any(map(_attributes, data.rows))


def _attributes(span: Row) -> Row:
    held = structured(first(span, PATHS["span_attributes"]))
    if isinstance(held, list):
        held = _otlp_value({"kvlistValue": {"values": held}})
    flat = {COLUMNS.get(key, key.removeprefix("attributes.")): value for key, value in span.items()}
    found = flat | (held if isinstance(held, dict) else {})
    return {key: value for key, value in found.items() if key.startswith("gen_ai.") and not is_blank(value)}


def from_spans(data: Dataset) -> Dataset:
    """A row for each outermost span that has messages. The spans inside it supply its tool calls and passages."""
    spans = list(map(_Span, data.rows))
    by_id = {span.key: span for span in spans if span.key[1]}
    inside, by_trace = defaultdict(list), defaultdict(list)
    for span in spans:
        by_trace[span.key[0]].append(span)
        outermost, above = span, span
        for _ in range(len(by_id)):  # bounded, since ids may loop
            if above.parent not in by_id:
                break
            above = by_id[above.parent]
            outermost = above if above.messages else outermost
        inside[outermost].append(span)
    made = {}
    for span in spans:
        if span.messages and span in inside:
            trace = by_trace[span.key[0]] if span.key[0] else []
            answers = [other for other in trace if other.messages and other in inside]
            if not any(other.continues(span) for other in answers):
                made[span] = [span.row(trace if len(answers) == 1 else inside[span])]
    if made:
        note = Finding("read_spans", spans=len(spans), rows=len(made))
        return data.expanded([made.get(span, []) for span in spans], note)
    problem = (
        "no span has messages. Set OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT to true for Azure's SDK. For "
        "OpenTelemetry's own instrumentation, set it to span_only, with "
        "OTEL_SEMCONV_STABILITY_OPT_IN=gen_ai_latest_experimental."
    )
    if pointers := [span.said[INPUT] for span in spans if INPUT in span.said]:
        problem = (
            f"its spans hold {pointers[0]!r:.80} in place of messages. Application Insights keeps the text in the "
            "AppGenAIContent table: export that."
        )
    raise refusal(data.name, [problem])


class _Span:
    def __init__(self, record: Row) -> None:
        self.said = _attributes(record)
        trace, span, parent = (first(record, PATHS[name]) for name in ("trace_id", "span_id", "parent_id"))
        self.key = str(trace or ""), str(span or "")
        self.parent = self.key[0], str(parent)
        self.asked = messages_in(self.said.get(INPUT)) or list(self._numbered("gen_ai.prompt"))
        self.answer = messages_in(self.said.get(OUTPUT)) or list(self._numbered("gen_ai.completion"))
        self.messages = [*self.asked, *self.answer]

    def continues(self, earlier: "_Span") -> bool:
        """Whether the earlier span only called a tool, and this one goes on with the result."""
        is_step = any(part.kind == "call" for part in read(earlier.answer)[-1:])
        start = answer_start(self.messages)
        return is_step and len(self.messages) > len(earlier.messages) and self.messages[:start] == earlier.asked[:start]

    def row(self, inner: list["_Span"]) -> Row:
        steps: list[Message] = []
        if not any(part.kind == "call" for part in read(self.messages[answer_start(self.messages) :])):
            steps = [block for span in inner for block in span._tool_use()]
        has_system = bool(spoken(read(self.asked), "system"))
        system = [] if has_system else system_message(self.said.get(SYSTEM))
        answer = self.answer or [{"role": "assistant", "content": ""}]
        retrieved = [span.said[key] for span in inner if (key := "gen_ai.retrieval.documents") in span.said]
        row: Row = {
            "trace_id": self.key[0],
            "span_id": self.key[1],
            "messages": [*system, *self.asked, *steps, *answer],
        }
        row |= {"context": passages(retrieved)} if retrieved else {}
        row |= {"tool_definitions": structured(self.said[TOOLS])} if TOOLS in self.said else {}
        text = (INPUT, OUTPUT, SYSTEM, TOOLS, "gen_ai.prompt.", "gen_ai.completion.")
        return row | {key: value for key, value in self.said.items() if not key.startswith(text)}

    def _tool_use(self) -> list[Message]:
        if "gen_ai.tool.name" not in self.said:
            return []
        call = {key: self.said.get(f"gen_ai.tool.call.{key}") for key in ("id", "arguments", "result")}
        call["name"] = self.said["gen_ai.tool.name"]
        return [{"role": "assistant", "parts": [{"type": "tool_call", **call}]}, {"type": "tool_result", **call}]

    def _numbered(self, prefix: str) -> Iterator[Message]:
        """The older convention has an attribute for each message's role and for its content."""
        for number in takewhile(lambda number: f"{prefix}.{number}.role" in self.said, count()):
            message = {key: self.said.get(f"{prefix}.{number}.{key}") for key in ("role", "content", "tool_call_id")}
            calls = (f"{prefix}.{number}.tool_calls.{at}" for at in count())
            listed = takewhile(lambda call: f"{call}.name" in self.said, calls)
            keys = ("id", "name", "arguments")
            yield message | {"tool_calls": [{key: self.said.get(f"{call}.{key}") for key in keys} for call in listed]}


def _otlp_value(value: Any) -> Any:
    """OTLP wraps each value in its type."""
    match value:
        case {"kvlistValue": {"values": list(pairs)}}:
            return {str(first(pair, ["key"])): _otlp_value(first(pair, ["value"])) for pair in pairs}
        case {"arrayValue": {"values": list(items)}}:
            return list(map(_otlp_value, items))
        case dict():
            return next(iter(value.values()), None)
    return value
