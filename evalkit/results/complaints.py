"""What a reason complains of: a common kind of fault, and the words that are its own."""

import functools
import re
import tomllib
import unicodedata
from pathlib import Path
from typing import NamedTuple

import regex

WORD = regex.compile(r"(?V1)\p{Han}{2,}|[\p{Katakana}ー]{2,}|[\p{L}--[\p{Han}\p{Hiragana}\p{Katakana}ー]]{2,}")
QUOTATION = re.compile(r'"[^"]{25,}"|“[^”]{25,}”|「[^」]{12,}」')
LONGEST = 1500  # characters of a reason that are read
WRITTEN = tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))
FILLER, BROAD = frozenset(WRITTEN["filler"].split()), WRITTEN["broad"]


class Complaint(NamedTuple):
    kind: str  # empty if it is of no common one
    clause: str  # the reason from where its praise ends
    words: dict[str, str]  # as from `words_of`, without those that name a broad kind


def complaint_in(reason: str) -> Complaint:
    said = unicodedata.normalize("NFKC", reason[:LONGEST])
    turn = re.search(WRITTEN["turns"], said, re.IGNORECASE)
    clause = (turn and said[turn.end() :].strip(" ,、")) or said
    unquoted = [_without_asides(QUOTATION.sub(" ", part.casefold())) for part in dict.fromkeys([clause, said])]
    found = (_first_named(part, table) for part in unquoted for table in ("kinds", "broad"))
    kind = next(filter(None, found), "")
    rest = _patterns("broad")[kind].sub(" ", unquoted[0]) if kind in BROAD else unquoted[0]
    return Complaint(kind, clause, words_of(rest))


def plain(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold()


def words_of(text: str) -> dict[str, str]:
    """The telling words, each under its stem."""
    return {_stem(word): word for word in reversed(WORD.findall(plain(text[:LONGEST]))) if word not in FILLER}


def _without_asides(said: str) -> str:
    clauses = re.split(r"((?<=[.;]) |。|,? and (?=the |it ))", said)
    return "".join(clause for clause in clauses if not re.search(WRITTEN["asides"], clause))


def _first_named(said: str, table: str) -> str:
    found = [(match.start(), kind) for kind, pattern in _patterns(table).items() if (match := pattern.search(said))]
    return min(found, key=lambda place: place[0], default=(0, ""))[1]


@functools.cache
def _patterns(table: str) -> dict[str, re.Pattern[str]]:
    """Each takes in the rest of its last word."""
    return {kind: re.compile(f"(?:{'|'.join(patterns)})[a-z]*") for kind, patterns in WRITTEN[table].items()}


@functools.lru_cache(maxsize=50_000)
def _stem(word: str) -> str:
    if "一" <= word[0] <= "鿿":
        return word[:2]
    return re.sub(r"(?<=\w{3})(?:ing|ed|es|s|e)$", "", word)[:6]
