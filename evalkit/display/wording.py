"""Findings are computed as records, and put into words here."""

import difflib
import string
import tomllib
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from evalkit.display.language import speaking, translated

MOST_LISTED = 20
# The scripts that are written without spaces, for a character class of the regex package.
UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}ー\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
JOINERS = {"sentence": "", "sentences": " ", "clauses": "; ", "and": " and "}
SENTENCES = tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))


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

    kind: str
    facts: dict[str, Any]

    def __new__(cls, kind: str, /, **facts: Any) -> "Finding":
        with speaking("en"):
            return _finding(_Formatter(Names()).format(SENTENCES[kind], **facts), kind, facts)

    def __reduce__(self) -> tuple[Any, ...]:
        return _finding, (str(self), self.kind, self.facts)

    def words(self, names: Names | None = None) -> str:
        return _Formatter(names or Names()).format(translated(SENTENCES[self.kind]), **self.facts)


def _finding(english: str, kind: str, facts: dict[str, Any]) -> Finding:
    finding = str.__new__(Finding, english)
    finding.kind, finding.facts = kind, facts
    return finding


def packed(value: Any) -> Any:
    """A JSON value, in which each finding has become its kind and facts."""
    if isinstance(value, Finding):
        return {"finding": value.kind, "facts": packed(value.facts)}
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
    kind, facts = value["finding"], unpacked(value["facts"])
    return Finding(kind, **facts) if english is None else _finding(english, kind, facts)


class _Formatter(string.Formatter):
    """Python's formats, and those for counts, points, lists and names that wording.toml uses."""

    def __init__(self, names: Names) -> None:
        self.names = names

    def format_field(self, value: Any, format_spec: str) -> str:
        match format_spec.split():
            case ["row" | "answer" | "variant" | "question" | "score" | "label" as noun]:
                return say(f"{{count:,}} {noun}{'' if value == 1 else 's'}", count=value)
            case ["points"]:
                return say("{points:g} points", points=value * 100)
            case ["ids", most]:
                return self.format_field(list(map(self.names.row, value)), f"first {most}")
            case ["column"]:
                return self.names.column(value)
            case ["group"]:
                return self.names.group(*value)
            case ["first", most]:
                shown = say(", ").join(self.format_field(each, "") for each in value[: int(most)])
                rest = len(value) - int(most)
                return say("{shown} and {rest:,} more", shown=shown, rest=rest) if rest > 0 else shown
            case [joiner] if joiner in JOINERS:
                return translated(JOINERS[joiner]).join(self.format_field(each, "") for each in value)
        return value.words(self.names) if isinstance(value, Finding) else format(value, format_spec)


def say(message: str, /, **facts: Any) -> str:
    """The message in the present language, with its slots filled as those of wording.toml are."""
    return _Formatter(Names()).format(translated(message), **facts) if facts else translated(message)


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """A sentence (with a leading space) that offers the nearest known name, or nothing."""
    folded = {candidate.casefold(): candidate for candidate in known}
    nearest = difflib.get_close_matches(name.casefold(), folded, n=1)
    return f" Did you mean {folded[nearest[0]]!r}?" if nearest else ""


def listed(items: Sequence[object], most: int = MOST_LISTED) -> str:
    """The first few items, then a count of the rest."""
    shown = ", ".join(str(item) for item in items[:most])
    return shown if len(items) <= most else f"{shown} and {len(items) - most:,} more"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
