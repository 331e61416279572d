"""A cell as an evaluator reads it: as words, as acceptable answers, as passages, as tools, as a list or as JSON."""

import contextlib
import json
import re
import unicodedata
from collections.abc import Iterator
from typing import Any

from evalkit.dataset.conversation import Json, answer_parts, answer_start, last_question, read, spoken, tool_calls
from evalkit.dataset.fields import role_of
from evalkit.dataset.shapes import PATHS, is_messages, messages_in, split_reasoning
from evalkit.dataset.values import first, is_blank, parse, structured, text

GRADED = ("response", "ground_truth")
WRAPPER_KEYS = ("text", "content", "result")  # besides the names of the role itself
FENCE = re.compile(r"(?:```+|~~~+)([a-zA-Z][\w-]*)?\s*")
WIDE = re.compile("[\u3000\uff00-\uffef①-⑳\u3200-\u33ff]+")  # NFKC on all of a text would read 10² as 102
# Markdown, quotation marks or brackets around a whole answer. With a comma inside, brackets may be an interval's.
WRAPPED = re.compile(
    r"(?:```\w*\n([^`]+)```|\*+([^*]+)\*+|_+([^_]+)_+|`+([^`]+)`+|#+ (.+)|'([^']+)'|[\"“„«‘]([^\"“”«»]+)[\"”“»’]"
    r"|[「『【]([^」』】]+)[」』】]|[(\[]([^,()\[\]]+)[)\]]|(\w)\))[.。]?"
)
JSON = json.JSONDecoder(parse_constant=int)  # NaN is not JSON, and int refuses it
NOT_JSON: Any = object()
WHOLE_NUMBER = re.compile(r"(-?(?:0|[1-9]\d*))(?:\.0)?")
LISTED_IN_TEXT = re.compile(r"[,;|\n、]|^\s*[\[({]")
ABOUT_A_PASSAGE = re.compile(
    r"(?i)^(lc|type|title|source|file|path|page|chunk|start|end|rank|distance|similarity)|(id|index|score|ur[il])$"
)
NOTHING_RETRIEVED = "(Nothing was retrieved.)"


def words(value: Any, role: str = "response", verbatim: bool = False) -> str:
    """What was asked or answered, without reasoning or wrapping. What `is_understood` rejects comes back as JSON.

    With `verbatim`, text that is a JSON object stays as it is, since a model may have been asked for one.
    """
    found = _words(value, role, verbatim)
    return text(value) if found is None else found


def is_understood(value: Any, role: str) -> bool:
    """Whether `words`, or for a reference `references`, finds text in it."""
    return None not in (_references(value) if role == "ground_truth" else [_words(value, role, False)])


def as_text(name: str, value: Any, verbatim: bool = False) -> str:
    """An input of that name, as one text."""
    role = role_of(name)
    if role in ("context", "reference_contexts"):
        return "\n\n".join(passages(value))
    if role == "ground_truth":
        acceptable = references(value, verbatim)
        return "\n- ".join(["Any one of these is right:", *acceptable]) if len(acceptable) > 1 else "".join(acceptable)
    is_other_structure = role not in ("query", "response") and isinstance(value, dict | list) and not messages_in(value)
    return text(value) if is_other_structure else words(value, "query" if role == "query" else "response", verbatim)


def references(value: Any, verbatim: bool = False) -> list[str]:
    """The acceptable answers. A list means any of them, and a list of blanks none."""
    found = _references(value, verbatim)
    return [text(value)] if None in found else list(dict.fromkeys(each for each in found if each.strip()))


def passages(value: Any) -> list[str]:
    """The passages of a context, as any retriever saved them. Text is one passage, whatever separators it holds."""
    parsed = structured(value)
    if isinstance(parsed, list):
        if isinstance(value, str) and not all(isinstance(item, str | dict | list | None) for item in parsed):
            return [value]  # "[1]" is a citation, not a list of passages
        return [passage for item in parsed for passage in passages(item)]
    if isinstance(parsed, dict):
        if isinstance(inner := first(parsed, PATHS["passage"]), str):
            facts = [f"{key}: {held}" for key, held in parsed.items() if _is_fact(key, held) and held != inner]
            return ["\n".join([inner, *facts])] if inner.strip() or facts else []
        lists = [inner for key, inner in parsed.items() if role_of(key) == "context" or key == "retrievalResults"]
        if len(lists) == 1:
            return passages(lists[0])
    return [] if is_blank(value) else [text(value)]  # a record, such as a product's, is evidence as it is


def with_spellings(acceptable: list[str]) -> list[str]:
    """A whole number both as 72 and as 72.0, which is how pandas saves a column of them that has a blank."""
    whole = [match[1] for each in acceptable if (match := WHOLE_NUMBER.fullmatch(each))]
    return list(dict.fromkeys([*acceptable, *whole, *(f"{number}.0" for number in whole)])) if whole else acceptable


def bare(answer: str) -> str:
    """An answer without its width and what is wrapped round it. Every symbol inside stays."""
    answer = WIDE.sub(lambda wide: unicodedata.normalize("NFKC", wide[0]), answer).strip()
    while (wrapped := WRAPPED.fullmatch(answer)) and (inner := "".join(wrapped.groups("")).strip()):
        answer = inner
    return answer


def label(given: str) -> str:
    """A class's name, bare and without its case, extra spaces and full stop."""
    typed = bare(given).replace("’", "'").replace("−", "-")
    plain = " ".join(unicodedata.normalize("NFC", typed).casefold().split()).rstrip(".。 ") or given.strip()
    return whole[1] if (whole := WHOLE_NUMBER.fullmatch(plain)) else plain


def as_list(value: Any) -> list[Any] | None:
    """The list that a cell holds, or its one value as a list. None for text that may be several values."""
    held = parse(value)  # not `structured`: a user's function may change the list
    if isinstance(held, list):
        return held
    return None if isinstance(held, str) and LISTED_IN_TEXT.search(held) else messages_in(held) or [held]


def as_json(value: Any) -> Any:
    """The JSON value that a cell is, or that one of its code fences holds; else NOT_JSON."""
    if not isinstance(value, str):
        return value
    said = split_reasoning(value)[1]
    for candidate in (value, said):
        with contextlib.suppress(ValueError, RecursionError):
            return JSON.decode(candidate)
    fenced = list(_fenced_json(said))
    fenced = [each for each in fenced if each[0] == "json"] or fenced
    if len(fenced) == 1:
        return fenced[0][1]
    return structured(value) if messages_in(value) else NOT_JSON


def as_dict(value: Any) -> dict[str, Any] | None:
    """The object that a cell holds, or that the assistant wrote in it."""
    written = as_json(words(value, verbatim=True) if messages_in(value) else value)
    return next((found for found in (written, parse(value)) if isinstance(found, dict)), None)


def definitions(value: Any) -> list[Json]:
    """Tools as Foundry's evaluators take them: `name`, `description` and `parameters`. Empty if the cell holds none."""
    found = structured(value)
    if isinstance(found, list):
        return [tool for item in found for tool in definitions(item)]
    if not isinstance(found, dict):
        return []
    if isinstance(inner := first(found, PATHS["tools_inside"]), dict | list):
        return definitions(inner)
    if not isinstance(name := found.get("name") or found.get("type"), str):  # a hosted tool has only a type
        return []
    parameters = structured(first(found, PATHS["tool_parameters"])) or {"type": "object", "properties": {}}
    others = {key: held for key, held in found.items() if key not in PATHS["tool_parameters"]}
    return [others | {"name": name, "description": found.get("description") or "", "parameters": parameters}]


def as_chat_tools(value: Any) -> list[Json]:
    """Tools as Chat Completions takes them. It has no hosted tools."""
    kept = ("name", "description", "parameters", "strict")
    functions = [
        {key: tool[key] for key in kept if key in tool}
        for tool in definitions(value)
        if tool["name"] != tool.get("type")
    ]
    return [{"type": "function", "function": function} for function in functions]


def is_no_answer(answer: Any) -> bool:
    """Whether it neither says anything nor calls a tool."""
    return is_blank(answer) or (is_blank(words(answer, verbatim=True)) and not tool_calls(answer))


def reads_as_written(value: Any) -> bool:
    """Whether it is plain text, or messages with one text, so that nothing had to be set aside or opened."""
    if parts := read(value):
        texts = [part.content for part in answer_parts(value) if part.kind == "text"]
        return len(texts) < 2 and is_messages(structured(value)) and all(part.kind != "reasoning" for part in parts)
    is_plain = not isinstance(structured(value), dict | list) and not text(value).endswith(".0")
    return is_plain and words(value) == text(value)


def with_messages_split(inputs: dict[str, Any]) -> dict[str, Any]:
    """The inputs with `messages` as a query and a response, cut at the user's last turn."""
    if not (messages := messages_in(inputs.get("messages"))):
        return inputs
    cut, others = answer_start(messages), {name: value for name, value in inputs.items() if name != "messages"}
    return {"query": messages[:cut] or "", "response": messages[cut:] or ""} | others


def _fenced_json(said: str) -> Iterator[tuple[str, Any]]:
    """The language and the value of each fence that holds JSON. The parser finds its end: a string may hold one."""
    end = 0
    while opening := FENCE.search(said, end):
        end = opening.end()
        with contextlib.suppress(ValueError, RecursionError):
            value, end = JSON.raw_decode(said, end)
            if said[end:].lstrip().startswith(("```", "~~~")):
                yield (opening[1] or "").lower(), value


def _words(value: Any, role: str, verbatim: bool) -> str | None:
    """None for a structure in which no text is found."""
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e16:
        return str(int(value))  # one blank cell makes pandas hold a column of whole numbers as floats
    parsed = structured(value)
    if not isinstance(parsed, dict | list):
        return split_reasoning(value)[1] if role == "response" and isinstance(value, str) else text(value)
    if role != "query" and isinstance(value, str) and _is_kept(value, verbatim) and _is_no_reply(parsed):
        return value
    if messages_in(parsed):
        if role == "query":
            return last_question(parsed) or ""
        parts = answer_parts(parsed)
        return None if any(part.kind == "unknown" and part.role != "user" for part in parts) else spoken(parts)
    if isinstance(value, str) and (_is_kept(value, verbatim) or _is_notation(parsed)):
        return value
    inner = _unwrapped(parsed, role)
    if inner is parsed or (found := _words(inner, role, verbatim)) is None:
        return None
    others = parsed.items() if role == "query" and isinstance(parsed, dict) else ()  # such as its options
    return "\n".join([found, *(f"{key}: {text(held)}" for key, held in others if held is not inner and held)])


def _is_no_reply(parsed: Any) -> bool:
    """Whether an object only resembles a vendor's reply, as a record that a model extracted may."""
    is_error = isinstance(parsed, dict) and parsed.keys() == {"error"}
    return is_error or (isinstance(parsed, dict) and [part.role for part in read(parsed)] == ["user"])


def _is_kept(cell: str, verbatim: bool) -> bool:
    """Whether JSON text stays as written. Single quotes are how pandas saves a structure, so that is opened."""
    return verbatim and not cell.lstrip("[{ ").startswith("'")


def _is_notation(parsed: Any) -> bool:
    """Whether text such as "[0, 1]" or "[]" is an answer as a person would write it."""
    return not parsed or (isinstance(parsed, list) and all(isinstance(item, int | float) for item in parsed))


def _unwrapped(value: dict[str, Any] | list[Any], role: str) -> Any:
    """The only item of a list, or the one field of an object that is named like the role. Otherwise the value."""
    if isinstance(value, list) or not value:
        return value if len(value) > 1 else next(iter(value), None)
    roles = [role, "response"] if role == "ground_truth" else [role]
    named = ([key for key in value if role_of(key) == each] for each in roles)
    keys = next(filter(None, named), None) or [key for key in value if key in WRAPPER_KEYS]
    return value[keys[0]] if len(keys) == 1 else value


def _references(value: Any, verbatim: bool = False) -> list[Any]:
    """The words of each acceptable answer, or None for one that holds none."""
    held = structured(value)
    if isinstance(held, list) and not (held and isinstance(value, str) and _is_notation(held)):
        are_records = all(isinstance(item, dict) and "type" not in item for item in held)  # such as {"text": ...}
        if not messages_in(held) or (are_records and "role" not in held[0]):
            return [each for item in held for each in _references(item, verbatim)]
    elif isinstance(held, dict) and not messages_in(held):
        stays_text = isinstance(value, str) and (not held or _is_kept(value, verbatim))
        if not stays_text and (inner := _unwrapped(held, "ground_truth")) is not held:
            return _references(inner, verbatim)
    return [_words(value, "ground_truth", verbatim)]


def _is_fact(key: str, value: Any) -> bool:
    """Whether a passage's other field could be evidence, such as a price, and is not about the passage itself."""
    return isinstance(value, str | int | float) and value != "" and not ABOUT_A_PASSAGE.search(key)
