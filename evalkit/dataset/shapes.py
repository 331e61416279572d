"""The one reader of messages: any vendor's shape becomes a list of Parts. `shapes.toml` holds their names."""

import re
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from evalkit.dataset.values import first, follow, is_blank, structured, text

Message = Any  # as the file has it: a message, or a bare block

SHAPES = tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))
PATHS = SHAPES["paths"]
SPEAKERS, TYPES, BLOCK_KEYS = (
    {name: meaning for meaning, names in SHAPES[table].items() for name in names}
    for table in ("speakers", "types", "block_keys")
)
MESSAGE_KEYS = {*PATHS["content"], *PATHS["calls_in_message"], *PATHS["reasoning_in_message"], "refusal"}
TEXT_BLOCK_KEYS = {"text", "thought", "thoughtSignature", "thought_signature"}

_TAG = "think|thinking|reasoning|thought|scratchpad|seed:think"
MARKS = SHAPES["reasoning_marks"]
MENTIONS_REASONING = re.compile("|".join([f"</?(?:{_TAG})>", *MARKS]), re.I)
REASONING = re.compile(
    r"```.*?```|`[^`\n]*`"  # code, in which a tag is the answer's subject
    rf"|(?P<reasoning><(?P<tag>{_TAG})>.*?</(?P=tag)>"
    rf"|^[ \t]*<(?:{_TAG})>.*|"  # cut off before it ended
    + "|".join(rf"{start}.*?(?:{end}|\Z)" for start, end in MARKS.items())
    + ")",
    re.I | re.S | re.M,
)
# Where the prompt's template opens the tag, the reply only closes it.
UNOPENED = re.compile(r"((?:(?!<think>).)*?)(?<!`)</think>(?![`'\"]| tag)", re.S)
AROUND_THE_ANSWER = re.compile(r"\A<answer>|</answer>\Z|<\|(return|(begin|end)_of_solution|(START|END)_RESPONSE)\|>")


class Part(NamedTuple):
    """One thing that happened in a conversation. Vendors group these into messages in different ways."""

    role: str  # system, user, assistant or tool
    kind: str  # text, reasoning, call, result, media, or unknown
    content: Any  # the text, a call's arguments (None if not given), a result's JSON value, or the block itself
    name: str = ""  # of the tool
    call_id: str = ""


def messages_in(value: Any) -> list[Message]:
    """The messages of a list, one message, bare blocks or a whole reply. Empty if the value is none of these."""
    value = structured(value)
    if isinstance(value, list):
        kinds = set(map(type, value))
        return value if all(issubclass(kind, dict | str) for kind in kinds) and any(map(_is_item, value)) else []
    if not isinstance(value, dict):
        return []
    if _is_item(value) and not value.keys() <= TEXT_BLOCK_KEYS:
        return [value]
    for path in PATHS["messages"]:
        if found := messages_in(follow(value, path)):
            return [*system_message(first(value, PATHS["system"])), *found]
    return [{"role": "assistant", "content": ""}] if first(value, PATHS["failure"]) else []


def is_messages(value: Any) -> bool:
    """Whether it is a list of messages, and so neither rows nor passages."""
    return isinstance(value, list) and bool(value) and all(map(_is_item, value)) and any(map(_speaker, value))


def system_message(prompt: Any) -> list[Message]:
    """A system prompt that is kept apart from the messages, as none or one of them."""
    said = [part.content for part in parts_of(messages_in(prompt) or [prompt], "system") if part.kind == "text"]
    return [{"role": "system", "content": "\n".join(said)}] if said else []


def parts_of(messages: list[Message], role: str = "assistant") -> list[Part]:
    """`role` is the speaker of what names none."""
    return [part for message in messages for part in _parts(message, role)]


def is_question(message: Message) -> bool:
    """Whether the user speaks in it. Anthropic, Gemini and Bedrock put tool results in user messages too."""
    return _speaker(message) in ("user", None) and any(part.role == "user" for part in _parts(message, "assistant"))


def call_of(block: Any) -> Part | None:
    """A call in any shape, down to a bare `name`."""
    name = first(block, PATHS["name"])
    if not isinstance(name, str):
        return None
    arguments = structured(first(block, PATHS["arguments"]))
    return Part("assistant", "call", {} if arguments == "" else arguments, name, text(first(block, PATHS["call_id"])))


def split_reasoning(reply: str) -> tuple[str, str]:
    """The reasoning that a model wrote into its reply, and the rest."""
    has_marks = "<" in reply or "[" in reply or "◁" in reply  # far quicker than the pattern, on plain text
    if not (has_marks and MENTIONS_REASONING.search(reply)):
        return "", reply
    found, rest = [], reply
    if unopened := UNOPENED.match(reply):
        found, rest = [unopened[1]], reply[unopened.end() :]
    found += [match[0] for match in REASONING.finditer(rest) if match["reasoning"]]
    if not found:
        return "", reply
    rest = REASONING.sub(lambda match: "" if match["reasoning"] else match[0], rest).strip()
    return MENTIONS_REASONING.sub("", "\n".join(found)).strip(), AROUND_THE_ANSWER.sub("", rest).strip()


def _opened(item: dict[str, Any]) -> dict[str, Any]:
    """A message without LangChain's two wrappers."""
    if "lc" in item and isinstance(item.get("kwargs"), dict) and isinstance(item.get("id"), list) and item["id"]:
        return item["kwargs"] | {"type": item["id"][-1]}
    return item["data"] | {"type": item["type"]} if "type" in item and isinstance(item.get("data"), dict) else item


def _speaker(item: Any) -> str | None:
    if not isinstance(item, dict):
        return None
    item = _opened(item)
    if MESSAGE_KEYS.isdisjoint(item) and item.keys() != {"role"}:
        return None
    name = next((item[key] for key in PATHS["speaker"] if item.get(key)), None)
    return SPEAKERS.get(name.lower().removesuffix("chunk").removesuffix("message")) if isinstance(name, str) else None


def _block(item: dict[str, Any]) -> tuple[str, Any]:
    """What a block is, and the object that holds its fields."""
    if isinstance(kind := item.get("type"), str):
        kind = kind.replace("-", "_")
        if kind.endswith(("_call_output", "_tool_result")):
            return "result", item
        is_hosted_call = kind.endswith("_call") and not item.keys().isdisjoint({"status", "call_id", "arguments"})
        return TYPES.get(kind, "call" if is_hosted_call else "unknown"), item
    given = [key for key, value in item.items() if value is not None]
    for key in given:
        if key in BLOCK_KEYS and isinstance(item[key], dict):
            return BLOCK_KEYS[key], item[key]
    if isinstance(item.get("text"), str) and TEXT_BLOCK_KEYS.issuperset(given):
        return "reasoning" if item.get("thought") else "text", item
    return "unknown", item


def _is_item(item: Any) -> bool:
    """Whether it is surely a message or a block, and not just an object that has a `type`."""
    if not isinstance(item, dict):
        return False
    if _speaker(item) or ("parts" in item and not item.get("role") and messages_in(item["parts"])):
        return True
    kind, block = _block(item)
    if kind == "call":
        is_definition = block.get("type") == "function" and first(block, ["function.arguments", "arguments"]) is None
        return not is_definition and bool(first(block, [*PATHS["name"], "status"]))
    return isinstance(first(block, PATHS["text"]), str) if kind == "text" else kind in ("reasoning", "result")


def _parts(item: Any, role: str) -> Iterator[Part]:
    if isinstance(item, list):
        yield from parts_of(item, role)
    elif not isinstance(item, dict):
        reasoning, said = split_reasoning(text(item)) if role == "assistant" else ("", text(item))
        yield from (Part(role, kind, held) for kind, held in (("reasoning", reasoning), ("text", said)) if held.strip())
    elif (speaker := _speaker(item)) or ("parts" in item and not item.get("role")):
        yield from _message_parts(_opened(item), speaker or role)
    else:
        yield from _block_parts(item, role)


def _message_parts(message: dict[str, Any], role: str) -> Iterator[Part]:
    content = first(message, PATHS["content"])
    call_id = text(first(message, PATHS["call_id"]))
    if role == "tool":
        blocks = [block for block in (content if isinstance(content, list) else [content]) if isinstance(block, dict)]
        results = parts_of([block for block in blocks if _block(block)[0] == "result"])
        results = results or [Part("tool", "result", _result(content), text(first(message, PATHS["name"])))]
        yield from (result._replace(call_id=result.call_id or call_id) for result in results)
        return
    if first(message, PATHS["speaker"]) == "function_call":  # ShareGPT
        message, content = {"tool_calls": content}, None
    if isinstance(reasoning := first(message, PATHS["reasoning_in_message"]), str) and reasoning:
        yield Part(role, "reasoning", reasoning)
    parts = parts_of([content or message.get("refusal") or content], role)
    if role == "user" and not parts:  # an empty question is still the user's turn
        parts = [Part(role, "text", "")]
    yield from parts
    known = {part.call_id or part.name for part in parts if part.kind == "call"}  # LangChain lists a call twice
    for path in PATHS["calls_in_message"]:
        if not (listed := path.partition(".")[0] in message and structured(follow(message, path))):
            continue
        calls = [
            call_of(each) or Part(role, "unknown", each) for each in (listed if type(listed) is list else [listed])
        ]
        yield from (call for call in calls if (call.call_id or call.name) not in known)
        known |= {mark for call in calls for mark in (call.call_id, call.name) if mark}


def _block_parts(item: dict[str, Any], role: str) -> Iterator[Part]:
    kind, block = _block(item)
    if kind == "text":
        yield from _parts(first(block, PATHS["text"]), role)
    elif kind == "reasoning":
        if not is_blank(reasoning := first(block, PATHS["reasoning"])):
            yield Part("assistant", kind, text(reasoning))
    elif kind == "call":  # a tool that the vendor hosts is named by its type
        yield call_of(block) or call_of(block | {"name": text(block.get("type")).removesuffix("_call")})  # type: ignore[misc]
    elif kind == "result":
        name, call_id = (text(first(block, PATHS[key])) for key in ("name", "call_id"))
        returned = first(block, PATHS["result"])
        is_bare = "tool_result" in block and isinstance(returned, dict)  # Azure wraps nothing
        yield Part("tool", kind, returned if is_bare else _result(returned), name, call_id)
    else:
        yield Part(role, kind, item)


def _result(value: Any) -> Any:
    """What a tool returned, without the wrapping that a vendor requires."""
    value = structured(value)
    if isinstance(value, list) and value and all(isinstance(item, dict) for item in value):
        if all(_block(item)[0] == "text" for item in value):
            return _result("\n".join(text(first(item, PATHS["text"])) for item in value))
        if len(value) == 1 and value[0].keys() == {"json"}:
            return _result(value[0])
    if isinstance(value, dict) and len(value) == 1 and next(iter(value)) in PATHS["result_wrapper"]:
        return _result(*value.values())
    return value
