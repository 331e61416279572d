"""A row as the embedded judge's models read it: plain prose, tool results included."""

from typing import Any

from evalkit.dataset.conversation import questions, read, with_calls_matched
from evalkit.dataset.inputs import passages, with_messages_split, words
from evalkit.dataset.values import text


def plain_inputs(inputs: dict[str, Any]) -> dict[str, Any]:
    """Query and response as text, and context as passages, which an agent's tool results stand in for."""
    given = with_messages_split(inputs)
    found: dict[str, Any] = {role: words(given[role], role) for role in ("query", "response") if role in given}
    asked = questions(read(given.get("query"), "user"))
    if len(asked) > 1:  # a follow-up has no topic without them
        found["earlier"] = " ".join(asked[-3:-1])
    evidence = passages(given.get("context")) or _tool_evidence(given.get("query"), given.get("response"))
    return found | ({"context": evidence} if evidence or "context" in given else {})


def _tool_evidence(query: Any, response: Any) -> list[str]:
    """Each tool result in words, with the call that it answers: "Cloudy" alone does not say where."""
    evidence = []
    for part, call in with_calls_matched([*read(query, "user"), *read(response)]):
        if part.kind == "result":
            source = filter(None, [call.name.replace("_", " "), _in_words(call.content)] if call else [])
            evidence.append(": ".join(filter(None, [", where ".join(source), _in_words(part.content)])))
    return [passage for passage in dict.fromkeys(evidence) if passage.strip()]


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
