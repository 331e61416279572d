"""Findings are computed as records, and put into words here, in the language that displays are in."""

import contextlib
import difflib
import functools
import re
import string
import tomllib
from collections.abc import Iterable, Iterator, Sequence
from contextvars import ContextVar
from pathlib import Path
from typing import Any, Self

from evalkit.errors import InputError

LANGUAGES = {"en": "English", "ja": "Japanese"}
IN_A_FORM = "en-x-form"  # English whose advice names the fields of a form, and not arguments or flags
LANGUAGE = ContextVar("language", default="en")
OUTCOME_COUNTS = "{passed} passed, {failed} failed, {errored} errored, {skipped} skipped, {missing} missing"
MOST_LISTED = 20
# The scripts that are written without spaces, for a character class of the regex package.
UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}ー\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
JOINERS = {"sentence": "", "sentences": " ", "clauses": "; ", "commas": ", ", "and": " and "}
NOUNS = {"row", "answer", "variant", "question", "score", "label", "conversation", "span"}
NOUNS |= {"empty row", "empty column", "duplicate row", "test case"}
SCALARS = {str, int, float, bool, type(None)}
SENTENCES = tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))
ADVICE = tomllib.loads(Path(__file__).with_name("advice.toml").read_text(encoding="utf-8"))
# Our own formats are words, such as `points`. A sentence that has none is filled far faster by str.format.
PLAIN = {kind for kind, sentence in SENTENCES.items() if not re.search(r"\{[\w.]+:[a-z]{2}", sentence)}


def refuse_unknown_language(language: str) -> None:
    if language not in list(LANGUAGES):
        raise InputError(f"The language is {' or '.join(LANGUAGES)}; found {language!r:.40}.")


@contextlib.contextmanager
def speaking(language: str) -> Iterator[None]:
    before = LANGUAGE.set(language)
    try:
        yield
    finally:
        LANGUAGE.reset(before)


@functools.cache
def catalogue(language: str) -> dict[str, str]:
    if language in ("en", IN_A_FORM):
        return {}
    from babel.messages.pofile import read_po

    with Path(__file__).with_name(f"{language}.po").open("rb") as file:
        return {str(message.id): str(message.string) for message in read_po(file) if message.id}


class Names:
    """How to call rows and groups of rows. These are the names in the data; a subclass can withhold them."""

    def row(self, row_id: str) -> str:
        return row_id

    def column(self, column: str) -> str:
        return column

    def group(self, column: str, value: str) -> str:
        return say("(blank)") if value == "(blank)" else value


class Finding(str):
    """A sentence that keeps its facts, so that it can be worded again in any language. As text, it is the English.

    `kind` is a key of wording.toml. A finding that a run stores must have facts that are JSON values or findings.
    """

    __slots__ = ("facts", "kind")
    kind: str
    facts: dict[str, Any]

    def __new__(cls, kind: str, /, **facts: Any) -> Self:
        if kind in PLAIN:
            return _finding(SENTENCES[kind].format_map(facts), kind, facts, cls)
        with speaking("en"):
            return _finding(_Formatter(Names()).format(SENTENCES[kind], **facts), kind, facts, cls)

    def __reduce__(self) -> tuple[Any, ...]:
        return _finding, (str(self), self.kind, self.facts)

    def words(self, names: Names | None = None) -> str:
        return _Formatter(names or Names()).format(_sentence(self.kind), **self.facts)


def _sentence(kind: str) -> str:
    if kind in ADVICE and LANGUAGE.get() == IN_A_FORM:
        return ADVICE[kind]["form"]
    return say(SENTENCES[kind]) if kind in SENTENCES else ADVICE[kind]["code"]


def _finding(english: str, kind: str, facts: dict[str, Any], cls: Any = Finding) -> Any:
    finding = str.__new__(cls, english)
    finding.kind, finding.facts = kind, facts
    return finding


def advised(kind: str, /, **facts: Any) -> Finding:
    """What to do about an error, from advice.toml. Join it to the fault with `sentences`, for a form to word."""
    return _finding(ADVICE[kind]["code"].format_map(facts), kind, facts)


def sentences(*parts: str) -> Finding:
    """Those that are not empty, one after another. Each is a finding, or someone else's text."""
    return Finding("sentences", parts=[part for part in parts if part])


def restated(text: str) -> str:
    """A finding in the present language. Any other text stays as it is."""
    return text.words() if isinstance(text, Finding) else text


def findings_in(value: Any) -> Iterator[Finding]:
    """A finding after those that it is made of, or those of a list."""
    if isinstance(value, Finding | list):
        for inner in value.facts.values() if isinstance(value, Finding) else value:
            yield from findings_in(inner)
    if isinstance(value, Finding):
        yield value


def packed(value: Any) -> Any:
    """A JSON value, in which each finding has become its kind and facts."""
    if isinstance(value, Finding):
        return {"finding": value.kind, "facts": value.facts if _is_flat(value.facts) else packed(value.facts)}
    if isinstance(value, dict):
        return {key: packed(inner) for key, inner in value.items()}
    return list(map(packed, value)) if isinstance(value, list | tuple) else value


def unpacked(value: Any, english: str | None = None) -> Any:
    """The reverse of `packed`. A finding's `english`, if it was stored too, saves wording it again."""
    if isinstance(value, list):
        return list(map(unpacked, value))
    if not isinstance(value, dict):
        return value
    if value.keys() != {"finding", "facts"}:
        return {key: unpacked(inner) for key, inner in value.items()}
    kind, facts = value["finding"], value["facts"]
    facts = facts if _is_flat(facts) else unpacked(facts)
    return Finding(kind, **facts) if english is None else _finding(english, kind, facts)


def _is_flat(facts: dict[str, Any]) -> bool:
    """Most findings hold no other, and a run may have hundreds of thousands, so those are not searched."""
    return SCALARS.issuperset(map(type, facts.values()))


class _Formatter(string.Formatter):
    """Python's formats, and those for counts, points, lists and names that wording.toml uses."""

    def __init__(self, names: Names) -> None:
        self.names = names

    def format_field(self, value: Any, format_spec: str) -> str:
        if format_spec in NOUNS:
            return say(f"{{count:,}} {format_spec}{'' if value == 1 else 's'}", count=value)
        if format_spec in JOINERS:
            return say(JOINERS[format_spec]).join(self.format_field(each, "") for each in value)
        match format_spec.split():
            case ["translated"]:
                return say(value)
            case ["points"]:
                return say("{points:g} points", points=value * 100)
            case ["in_100"]:
                return f"{value * 100:g}"
            case ["share"]:
                return share(value)
            case ["signed"]:
                return f"{value * 100:+.1f}"
            case ["ids", most]:
                return self.format_field(list(map(self.names.row, value)), f"first {most}")
            case ["column"]:
                return self.names.column(value)
            case ["group"]:
                return self.names.group(*value)
            case ["first", most]:
                return listed(value, int(most)).words(self.names)
        return value.words(self.names) if isinstance(value, Finding) else format(value, format_spec)


def say(message: str, /, **facts: Any) -> str:
    """The message in the present language, if the catalogue has it, with its slots filled as in wording.toml."""
    translated = catalogue(LANGUAGE.get()).get(message, message)
    return _Formatter(Names()).format(translated, **facts) if facts else translated


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """A sentence (with a leading space) that offers the nearest known name, or nothing."""
    folded = {candidate.casefold(): candidate for candidate in known}
    nearest = difflib.get_close_matches(name.casefold(), folded, n=1)
    return f" Did you mean {folded[nearest[0]]!r}?" if nearest else ""


def listed(items: Sequence[object], most: int = MOST_LISTED) -> Finding:
    """The first few items, then a count of the rest."""
    shown = [item if isinstance(item, Finding) else str(item) for item in items[:most]]
    rest = len(items) - most
    return Finding("listed_in_part", items=shown, rest=rest) if rest > 0 else Finding("listed", items=shown)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def share(part: float) -> str:
    """As in 76% or 76.4%. Only all is 100%, and only none is 0%."""
    rounded = f"{part * 100:.1f}".removesuffix(".0")
    return f"{part:.3%}" if rounded in ("0", "100") and part not in (0, 1) else f"{rounded}%"
