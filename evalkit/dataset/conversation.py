"""A row's inputs as the judges read them, whether they came as text or as message lists."""

import itertools
import re
from typing import Any

from evalkit.dataset.values import (
    answer_start,
    is_messages,
    passages,
    structured,
    text,
    tool_calls,
    tool_results,
    transcript,
)

FOLLOW_UP = re.compile(r"(?:and|or|also|(?:what|how) about)\b", re.IGNORECASE)
Turns = list[dict[str, Any]]


def exchange(inputs: dict[str, Any]) -> dict[str, Any]:
    """The inputs with message lists as turns, and `messages` split into query and response at the user's last turn."""
    found = {name: transcript(value) or value for name, value in inputs.items()}
    if is_messages(messages := structured(inputs.get("messages"))):
        del found["messages"]
        cut = answer_start(messages)
        found = {"query": transcript(messages[:cut]), "response": transcript(messages[cut:])} | found
    if "context" in inputs:
        found["context"] = passages(inputs["context"])
    return found


def said(value: Any, role: str = "assistant") -> str:
    """Text as it is; from a message list, the last thing that `role` said."""
    turns = transcript(value)
    return _last_words(turns, role) if turns else text(value)


def plain_inputs(inputs: dict[str, Any]) -> dict[str, Any]:
    """Query, response and ground truth as text, and context as passages, which an agent's tool results stand in for."""
    whole = inputs.get("messages")
    found: dict[str, Any] = {}
    for name, role in (("query", "user"), ("response", "assistant"), ("ground_truth", "assistant")):
        if name in inputs:
            found[name] = said(inputs[name], role)
        elif whole and name != "ground_truth":
            found[name] = _last_words(exchange({"messages": whole}).get(name, []), role)
    turns = transcript(inputs.get("query") or whole)
    asked = [turn["text"] for turn in turns if turn["role"] == "user" and "text" in turn]
    if len(asked) > 1 and FOLLOW_UP.match(asked[-1]):  # it has no topic without the question before
        found["query"] = " ".join(asked[-2:])
    evidence = _tool_evidence([inputs.get(name) for name in ("query", "response", "messages")])
    if context := passages(inputs.get("context")) or evidence:
        found["context"] = context
    return found


def _tool_evidence(conversations: list[Any]) -> list[str]:
    """Each tool result in words, with the call that it answers: "Cloudy" alone does not say where."""
    calls: dict[str, dict[str, Any]] = {}
    evidence = []
    for message in (message for each in map(structured, conversations) if is_messages(each) for message in each):
        lists = [message[key] for key in ("content", "tool_calls") if isinstance(message.get(key), list)]
        parts = [part for part in itertools.chain([message], *lists) if isinstance(part, dict)]
        if results := tool_results([message]):
            answered = [calls[key] for key in dict.fromkeys(map(_call_id, parts)) if key in calls]
            for at, result in enumerate(results):
                call = answered[at] if len(answered) == len(results) else {}
                source = filter(None, [str(call.get("name", "")).replace("_", " "), _in_words(call.get("arguments"))])
                evidence.append(": ".join(filter(None, [", where ".join(source), _in_words(structured(result))])))
        else:
            calls |= {_call_id(part): call for part in parts if _call_id(part) for call in tool_calls([part])[:1]}
    return [passage for passage in evidence if passage.strip()]


def _call_id(part: dict[str, Any]) -> str:
    return next((str(part[key]) for key in ("tool_call_id", "tool_use_id", "call_id", "id") if part.get(key)), "")


def _in_words(value: Any) -> str:
    """JSON as prose, which is what the models learnt from."""
    if isinstance(value, dict):
        named = {key.replace("_", " "): inner for key, inner in value.items()}
        return ", ".join(
            f"it is {'' if inner else 'not '}{key}" if isinstance(inner, bool) else f"the {key} is {_in_words(inner)}"
            for key, inner in named.items()
        )
    if isinstance(value, list):
        return (". " if any(isinstance(inner, dict) for inner in value) else ", ").join(map(_in_words, value))
    return text(value)


def _last_words(turns: Turns, role: str) -> str:
    return next((turn["text"] for turn in reversed(turns) if turn["role"] == role and "text" in turn), "")
