"""Findings are computed as records, and put into words here."""

import difflib
import string
import tomllib
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

MOST_LISTED = 20
SENTENCES = tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))


class Finding:
    """One thing found: its `kind`, a key of SENTENCES, and its `facts`. `str` puts it into words."""

    def __init__(self, kind: str, /, **facts: Any) -> None:
        self.kind, self.facts = kind, facts

    def __str__(self) -> str:
        return _Formatter().format(SENTENCES[self.kind], **self.facts)


class _Formatter(string.Formatter):
    """Python's formats, and those for counts, points and lists that SENTENCES uses."""

    def format_field(self, value: Any, format_spec: str) -> str:
        match format_spec.split():
            case ["row" | "answer" as noun]:
                return counted(value, noun)
            case ["points"]:
                return f"{value * 100:g} points"
            case ["first", most]:
                return listed(value, int(most))
            case ["clauses"]:
                return "; ".join(map(str, value))
            case ["and"]:
                return " and ".join(map(str, value))
        return format(value, format_spec)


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
