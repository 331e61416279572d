"""What one cell holds: text, passages, or a conversation in OpenAI's or Azure's shape."""

import ast
import json
import re
import warnings
from typing import Any

from evalkit.dataset.strict import strict_json

QUOTED = re.compile(r"""(?:'(?:[^'\\]|\\.)*+'?|"(?:[^"\\]|\\.)*+"?)(\s+(?=['"]))?""")
# The scripts that are written without spaces, for a character class of the regex package.
UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}ー\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
TEXT_KEYS = ("text", "content", "page_content", "refusal")
CALL_TYPES = ("tool_call", "function_call", "tool_use")
# The Responses API lists these beside its messages, with no role.
ROLELESS_TYPES = ("function_call", "function_call_output", "reasoning")


def is_blank(value: Any) -> bool:
    return not value.strip() if isinstance(value, str) else value is None or value in ([], {})


def structured(value: Any) -> Any:
    """The list or object that a cell holds as JSON or Python text. Any other value comes back as it is."""
    cell = value.strip() if isinstance(value, str) else ""
    if cell[:1] + cell[-1:] not in ("[]", "{}"):
        return value
    for parse in (json.loads, _python_literal):
        try:
            return strict_json(parse(cell))
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            continue
    return value


def _python_literal(cell: str) -> Any:
    # numpy prints a list of texts without commas, and Python would join them into one.
    cell = QUOTED.sub(lambda match: match[0] + ("," if match[1] else ""), cell)
    with warnings.catch_warnings(action="ignore"):  # a stray backslash is the user's text, not our warning
        return ast.literal_eval(cell)


def passages(value: Any) -> list[str]:
    """The passages of a context. Text is one passage, whatever separators it holds."""
    parsed = structured(value)
    items = parsed if isinstance(parsed, list) else [value]
    if isinstance(value, str) and not all(isinstance(item, str | dict | list | None) for item in items):
        items = [value]  # "[1]" is a citation, not a list of passages
    return [passage for passage in map(_passage, items) if passage.strip()]


def _passage(item: Any) -> str:
    if isinstance(item, dict) and any(isinstance(item.get(key), str) for key in TEXT_KEYS):
        return _part_text(item)
    return "" if is_blank(item) else _part_text(item) or text(item)


def is_messages(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(map(_is_message, value))


def _is_message(item: Any) -> bool:
    if not isinstance(item, dict):
        return False
    if isinstance(item.get("role"), str):
        return any(key in item for key in ("content", "tool_calls", "function_call", "refusal"))
    return item.get("type") in ROLELESS_TYPES


def text(value: Any) -> str:
    """Text as it is, the last thing said in a message list, and anything else as JSON. None is empty."""
    if isinstance(value, str):
        return value
    if is_messages(value):
        said = [turn for turn in transcript(value) if turn["role"] in ("user", "assistant") and "text" in turn]
        return said[-1]["text"] if said else ""
    return _json_text(value)


def transcript(value: Any) -> list[dict[str, Any]]:
    """A message list as turns of `role` and, where present, `text`, `tool_calls` and `tool_result`."""
    messages = structured(value)
    return [turn for message in messages for turn in _turns(message)] if is_messages(messages) else []


def answer_start(messages: list[dict[str, Any]]) -> int:
    """Where the answer begins in a list of messages: after the user's last turn."""
    for at in reversed(range(len(messages))):
        if any(turn["role"] == "user" for turn in _turns(messages[at])):
            return at + 1
    return 0


def tool_calls(value: Any) -> list[dict[str, Any]]:
    """Every call as `name` and `arguments`, from a message list or from a bare list of calls."""
    parsed = structured(value)
    if is_messages(parsed):
        return [call for turn in transcript(parsed) for call in turn.get("tool_calls", [])]
    return _calls(parsed)


def tool_results(value: Any) -> list[str]:
    return [turn["tool_result"] for turn in transcript(value) if "tool_result" in turn]


def is_no_answer(answer: Any) -> bool:
    """Whether it is blank, or is messages that neither say anything nor call a tool."""
    said = structured(answer)
    if is_messages(said):
        return is_blank(text(said)) and not tool_calls(said)
    return is_blank(answer)


def _turns(message: dict[str, Any]) -> list[dict[str, Any]]:
    if not isinstance(message.get("role"), str):
        if message["type"] == "function_call_output":
            return [{"role": "tool", "tool_result": _json_text(message.get("output"))}]
        return [{"role": "assistant", "tool_calls": _calls(message)}] if message["type"] == "function_call" else []
    role, content = message["role"].lower(), message.get("content")
    role = {"human": "user", "ai": "assistant", "function": "tool"}.get(role, role)
    parts = content if isinstance(content, list) else [content]
    typed = [part for part in parts if isinstance(part, dict) and "type" in part]
    results = [part.get("tool_result", part.get("content")) for part in typed if part["type"] == "tool_result"]
    if role == "tool" and not results:
        results = ["\n".join(map(_part_text, parts)) if parts == typed and all(map(_part_text, parts)) else content]
    turns: list[dict[str, Any]] = [{"role": "tool", "tool_result": _json_text(result)} for result in results]
    if role == "tool":
        return turns
    spoken = [_part_text(part) if part in typed else _part_text(part) or _json_text(part) for part in parts]
    said = "\n".join(filter(None, spoken)) or _json_text(message.get("refusal"))
    calls = _calls([part for part in typed if part["type"] in CALL_TYPES])
    calls += _calls(message.get("tool_calls")) + _calls(message.get("function_call"))
    turn = {key: held for key, held in (("text", said), ("tool_calls", calls)) if not is_blank(held)}
    return [*turns, {"role": role, **turn}] if turn or not turns else turns


def _calls(value: Any) -> list[dict[str, Any]]:
    calls = []
    for call in value if isinstance(value, list) else [value]:
        for wrapper in ("tool_call", "function"):
            if isinstance(call, dict) and isinstance(call.get(wrapper), dict):
                call = call[wrapper]
        if isinstance(call, dict) and "name" in call:
            given = (call[key] for key in ("arguments", "args", "input", "input_parameters") if call.get(key))
            calls.append({"name": call["name"], "arguments": structured(next(given, {}))})
    return calls


def _part_text(part: Any) -> str:
    """The text of a typed content part or of a retrieved document."""
    if not isinstance(part, dict):
        return part if isinstance(part, str) else ""
    if part.get("type") in ("tool_result", "reasoning"):
        return ""
    held = (part.get(key) for key in TEXT_KEYS)
    unwrapped = (item.get("value") if isinstance(item, dict) else item for item in held)
    return next((item for item in unwrapped if isinstance(item, str) and item), "")


def _json_text(value: Any) -> str:
    return value if isinstance(value, str) else "" if value is None else json.dumps(value, ensure_ascii=False)
