"""A conversation's question, answer and tool use, and the shapes in which it is sent on."""

import re
from collections.abc import Iterable, Iterator
from itertools import dropwhile, groupby, takewhile
from typing import Any

from evalkit.dataset.shapes import Message, Part, call_of, is_question, messages_in, parts_of
from evalkit.dataset.values import is_blank, structured, text

Json = dict[str, Any]
NEEDS_A_BREAK = re.compile(r"[.!?:)。！？][^\s.,;:!?)]|[^\W\u2e80-\U0010ffff]{2}")  # between these two characters
CLOSING = re.compile(
    r"(?i)thank|thx|cheers|bye\b|appreciate|danke|merci|gracias|grazie|ありがと|助かり|わかりました|谢谢"
    r"|got it|makes sense|that's (?:all|it)"
    r"|(?:that|it) (?:solved|fixed|worked|help)|helpful|have a \w+ (?:day|one|evening|weekend)|take care"
    r"|^\s*(?:great|perfect|awesome|cool|nice|excellent|wonderful|ok(?:ay)?|good|no)\s*$"
)


def read(value: Any, role: str = "assistant") -> list[Part]:
    """The conversation that a cell holds; empty if it holds none. `role` is the speaker of bare blocks."""
    return parts_of(messages_in(value), role)


def answer_starts(messages: list[Message]) -> list[int]:
    """For each of the user's turns, where its answer begins. Messages of the user's in a row are one turn."""
    asks = list(map(is_question, messages))
    return [at + 1 for at, is_user in enumerate(asks) if is_user and not any(asks[at + 1 : at + 2])]


def answer_start(messages: list[Message]) -> int:
    """Where the answer begins: after the user's last turn."""
    return next((at + 1 for at in reversed(range(len(messages))) if is_question(messages[at])), 0)


def holds_its_question(parts: list[Part]) -> bool:
    return bool(parts) and parts[0].role in ("system", "user")


def ends_unanswered(parts: list[Part]) -> bool:
    """Whether the assistant did answer, and then the user had the last word."""
    roles = [part.role for part in parts if part.role != "system"]
    return roles[-1:] == ["user"] and "assistant" in roles[roles.index("user") :]


def asks_nothing(query: str) -> bool:
    """Whether it only thanks, agrees or says goodbye."""
    clauses = re.findall(r"[^.!,;。！、]*\w[^.!,;。！、]*", re.sub(r"\b(?:but|and)\b", ",", query))
    return all(map(CLOSING.search, clauses)) and not re.search("[?？]", query)


def only_thanks(query: str) -> bool:
    """A bare "ok" or "no" that is answered may be a decision, so it takes more than that."""
    return asks_nothing(query) and bool(re.search("(?i)thank|thx|bye|danke|merci|gracias|grazie|ありがと|谢谢", query))


def answer_parts(value: Any) -> list[Part]:
    """A response without the question and history that it may repeat."""
    messages = messages_in(value)
    opening = next((parts for message in messages if (parts := parts_of([message]))), [])
    if not holds_its_question(opening):
        return parts_of(messages)
    return list(takewhile(lambda part: part.role != "user", _backwards(messages, "assistant")))[::-1]


def last_question(value: Any) -> str | None:
    """What the user said in the last turn, or None if the cell holds no turn of the user's."""
    from_the_question = dropwhile(lambda part: part.role != "user", _backwards(messages_in(value), "user"))
    turn = list(takewhile(lambda part: part.role == "user", from_the_question))
    return spoken(reversed(turn), "user") if turn else None


def _backwards(messages: list[Message], role: str) -> Iterator[Part]:
    """The parts from last to first, so that finding the last turn does not cost a reading of all the history."""
    return (part for message in reversed(messages) for part in reversed(parts_of([message], role)))


def input_parts(name: str, value: Any) -> list[Part]:
    """What a judge is shown of the input of that name."""
    return answer_parts(value) if name == "response" else read(value, "user" if name == "query" else "assistant")


def spoken(parts: Iterable[Part], role: str = "assistant") -> str:
    """All that `role` said. A vendor may break a sentence into blocks, at a citation."""
    said = ""
    for words in (part.content for part in parts if part.role == role and part.kind == "text"):
        said += f"\n{words}" if NEEDS_A_BREAK.fullmatch(said[-1:] + words[:1]) else words
    return said


def questions(parts: list[Part]) -> list[str]:
    """What the user said in each turn."""
    turns = groupby(parts, key=lambda part: part.role == "user")
    return [spoken(turn, "user") for is_user, turn in turns if is_user]


def tool_calls(value: Any) -> list[Part]:
    """The calls in a response, or in a bare list of calls or of tools' names."""
    parsed = structured(value)
    if messages_in(parsed):
        parts = (call_of(part.content) if part.kind == "unknown" else part for part in answer_parts(parsed))
        return [part for part in parts if part and part.kind == "call"]
    if isinstance(parsed, list):
        return [call for item in parsed if (call := call_of({"name": item} if isinstance(item, str) else item))]
    return list(filter(None, [call_of(parsed)])) if isinstance(parsed, dict) else []


def has_tool_results(value: Any) -> bool:
    return any(part.kind == "result" for part in read(value))


def with_calls_matched(parts: Iterable[Part]) -> Iterator[tuple[Part, Part | None]]:
    """Each part, and for a result the call that it answers. Calls and results get an id where they have none."""
    waiting: list[Part] = []
    for number, part in enumerate(parts):
        call = None
        if part.kind == "call":
            part = part._replace(call_id=part.call_id or f"call_{number}", content=part.content or {})
            waiting.append(part)
        elif part.kind == "result":
            by_id = (call for call in waiting if call.call_id == part.call_id)
            by_name = (call for call in waiting if part.name in ("", call.name))
            if call := next(by_id, None) or next(by_name, None):
                waiting.remove(call)
            part = part._replace(call_id=call.call_id if call else part.call_id or f"call_{number}")
        yield part, call


def as_turns(parts: list[Part]) -> list[Json]:
    """For a judge to read: `role`, with `text`, `tool_calls` or `tool_result`."""
    turns: list[Json] = []
    for role, group in _by_message(parts):
        calls = [{"name": part.name, "arguments": part.content} for part in group if part.kind == "call"]
        said = {"text": spoken(group, role), "tool_calls": calls}
        turn = {"tool_result": text(group[0].content)} if role == "tool" else said
        turns.append({"role": role} | {key: held for key, held in turn.items() if not is_blank(held)})
    return turns


def as_chat(parts: list[Part]) -> list[Json]:
    """As Chat Completions takes it."""
    messages: list[Json] = []
    groups = _by_message(parts)
    answered = {group[0].call_id for role, group in groups if role == "tool"}
    for role, group in groups:
        calls = [_chat_call(part) for part in group if part.kind == "call" and part.call_id in answered]
        if role == "tool":
            messages.append({"role": role, "tool_call_id": group[0].call_id, "content": text(group[0].content)})
        elif calls:  # servers refuse a call that has no result, such as a hosted tool's
            messages.append({"role": role, "content": spoken(group) or None, "tool_calls": calls})
        elif said := spoken(group, role):
            messages.append({"role": role, "content": said})
    return messages


def as_azure(parts: list[Part]) -> list[Json]:
    """As Foundry's evaluators take it."""
    messages = []
    for role, group in _by_message(parts):
        ids = {"tool_call_id": group[0].call_id} if role == "tool" else {}
        content = spoken(group, role) if role == "system" else list(map(azure_block, group))
        if content:
            messages.append({"role": role, **ids, "content": content})
    return messages


def azure_block(part: Part) -> Json:
    """Its evaluators refuse arguments that are no object, and any picture or sound."""
    if part.kind == "call":
        arguments = part.content if isinstance(part.content, dict) else {"input": part.content}
        return {"type": "tool_call", "tool_call_id": part.call_id, "name": part.name, "arguments": arguments}
    if part.kind == "result":
        return {"type": "tool_result", "tool_result": part.content}
    return {"type": "text", "text": part.content if part.kind == "text" else "(an attachment that is not shown)"}


def _chat_call(call: Part) -> Json:
    return {"id": call.call_id, "type": "function", "function": {"name": call.name, "arguments": text(call.content)}}


def _by_message(parts: list[Part]) -> list[tuple[str, list[Part]]]:
    """What is sent on, by speaker, with each result alone. Reasoning is never sent."""
    groups: list[tuple[str, list[Part]]] = []
    for part, _ in with_calls_matched(part for part in parts if part.kind not in ("reasoning", "unknown")):
        if not groups or groups[-1][0] != part.role or part.role == "tool":
            groups.append((part.role, []))
        groups[-1][1].append(part)
    return groups
