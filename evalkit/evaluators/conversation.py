"""A row's inputs as the judges read them, whether they came as text or as message lists."""

from typing import Any

from evalkit.dataset.values import is_messages, passages, structured, text, tool_results, transcript

Turns = list[dict[str, Any]]


def exchange(inputs: dict[str, Any]) -> dict[str, Any]:
    """The inputs with message lists as turns, and `messages` split into query and response at the user's last turn."""
    found = {name: transcript(value) or value for name, value in inputs.items()}
    if isinstance(turns := found.get("messages"), list) and is_messages(structured(inputs["messages"])):
        del found["messages"]
        cut = max((at + 1 for at, turn in enumerate(turns) if turn["role"] == "user"), default=0)
        found = {"query": turns[:cut], "response": turns[cut:]} | found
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
    evidence = [result for name in ("query", "response", "messages") for result in tool_results(inputs.get(name))]
    if context := passages(inputs.get("context")) or evidence:
        found["context"] = context
    return found


def _last_words(turns: Turns, role: str) -> str:
    return next((turn["text"] for turn in reversed(turns) if turn["role"] == role and "text" in turn), "")
