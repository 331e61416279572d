"""Words, as each of Foundry's overlap metrics finds them, and as scripts that it cannot split need them."""

import functools
import re
import string
import unicodedata
from collections.abc import Callable, Sequence
from xml.sax import saxutils

import regex

from evalkit.display.wording import UNSPACED

Splitter = Callable[[str], Sequence[str]]

_OTHER_SCRIPT = regex.compile(rf"(?V1)[{UNSPACED}]|[[\p{{L}}\p{{M}}]--\p{{Latin}}]{{2}}")
_SEGMENT = regex.compile(rf"(?V1)[{UNSPACED}]|[\p{{L}}\p{{M}}\p{{N}}--[{UNSPACED}]]+")
# A figure with its sign, and the points, ranges, fractions and times inside it. Foundry reads 1.5 as 15, and -5 as 5.
# Other symbols that carry a meaning stay too: a currency or %, the sign of A+ or C#, and the comparison in x < y.
_FIGURE = regex.compile(
    r"(?=[-+<>≤≥≠!.\d\p{Sc}]|[a-z]{1,2}[-+#♯♭])"  # how each can begin, which spares most letters the rest
    r"((?:(?<![a-z0-9.)-])-(?:[a-z]{0,3}\p{Sc})?|(?<=[a-z])\+|[<>≤≥]=?(?= ?\d) ?)?\p{Sc}?"
    r"(?:(?<![a-z0-9.])\.)?\d+(?:(?:[-+.,/:~^]|e[-+])\d+)*%?"
    r"|(?<![\w'-])[a-z]{1,2}(?:\+\+?|[-#♯♭])(?![a-z0-9+-])|(?<=\w )(?:[<>!]=|[<>≤≥≠])(?= \w))"
)
UNIT = regex.compile(r"[\p{Sc}%]")
_UNIT_APART = regex.compile(r"(?<![\d.,])(\d[\d.,]*) ?(\p{Sc})(?! ?\d)|(\p{Sc}) (?=\d)|(?<=\d) (?=%)")
_THOUSANDS = re.compile(r",(?<=\d,)(?=\d{3}(?!\d))")
_DASHES = str.maketrans("−–‐‑▲△〜", "------~")
_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)
_ALPHANUMERIC = re.compile(r"[a-z0-9]+")

# Penn Treebank tokens, as NLTK makes them. NLTK itself takes seconds to import and needs downloads to find sentences.
_ABBREVIATION = re.compile(
    r"(?i)(?:.*-)?(?:mrs?|ms|dr|prof|jr|sr|st|vs?|inc|co|corp|ltd|[ap]\.m|u\.[skn]|d\.c|ft|bros)"
)
_NUMBER_OR_INITIAL = re.compile(r"-?[.,]?\d[\d,.-]*|[A-Za-z]")
_PERIOD = re.compile(r"""(?<![^\s"(\[{])([^\s"(\[{]*)(?<!\.)\.(?=[\])}"']*(?:\s+(\S\w*)|\s*$))""")
_OPENING_QUOTE = re.compile(r"""^"|(?<=[ (\[{<])(?:"|'')""")
_ALONE = r"""``?|''|\.{2,}|--|[;@#$%&?!*()\[\]{}<>]|[:,](?!\d)"""
_TOKEN = re.compile(rf"{_ALONE}|(?:\w+|(?!{_ALONE})\S)+")
_CLITIC = re.compile(
    r"(?i)(?<!\w)'(?=\w)(?!(?:re|ve|ll|[mtsdn])\b)|(?<=[^' ])(?:'[smd]?|'ll|'re|'ve|n't)(?='? )"
    r"|\b(?:can(?=not\b)|(?:gon|wan)(?=na\b)|got(?=ta\b)|(?:gim|lem)(?=me\b))"
)


def in_other_script(text: str) -> bool:
    """Whether over a fifth of the words are not in Latin letters. English that quotes a foreign name is not."""
    if text.isascii():
        return False
    words = segments(text)
    return 5 * sum(map(_is_in_other_script, words)) > len(words)


@functools.lru_cache(maxsize=8192)
def _is_in_other_script(word: str) -> bool:
    return bool(_OTHER_SCRIPT.match(word))


@functools.lru_cache(maxsize=8)  # a text is split to tell its script, and then to be scored
def segments(text: str) -> Sequence[str]:
    """Words in any script; in those written without spaces, single characters."""
    return _keeping_figures(unicodedata.normalize("NFKC", text).casefold(), _SEGMENT.findall)


def f1_words(text: str) -> list[str]:
    return _keeping_figures(text.lower(), lambda plain: plain.translate(_NO_PUNCTUATION).split())


def rouge_words(text: str) -> list[str]:
    return _keeping_figures(text.lower(), _ALPHANUMERIC.findall)


def _keeping_figures(text: str, split: Callable[[str], list[str]]) -> list[str]:
    """The words that `split` finds, except that a figure with a sign, a point or a range stays whole."""
    words, plain = [], ""
    text = _UNIT_APART.sub(r"\2\1\3", text) if UNIT.search(text) else text  # 5 € is €5
    for at, part in enumerate(_FIGURE.split(_THOUSANDS.sub("", text if text.isascii() else text.translate(_DASHES)))):
        if at % 2 and not part.isdecimal():  # splitting puts the figures at the odd places
            words += [*split(plain), part.replace(" ", "")]
            plain = ""
        else:
            plain += part
    return words + split(plain)


@functools.lru_cache(maxsize=8)  # BLEU, GLEU and METEOR ask for the same row in turn
def bleu_words(text: str) -> Sequence[str]:
    if text.isascii():
        text = _OPENING_QUOTE.sub(" `` ", _PERIOD.sub(_part_full_stop, text)).replace('"', " '' ")
        return _CLITIC.sub(r" \g<0> ", " ".join(_TOKEN.findall(text)) + " ").split()
    # One character outside ASCII switches Foundry to NIST's international rules.
    text = regex.sub(r"[\x00-\x7f]+", r" \g<0> ", saxutils.unescape(text, {"&quot;": '"', "&apos;": "'"}))
    text = regex.sub(r"([^\p{N}\p{Z}])(\p{P})", r"\1 \2 ", text)
    text = regex.sub(r"(\p{P})([^\p{N}\p{Z}])", r" \1 \2", text)
    return regex.sub(r"\p{S}", r" \g<0> ", text).split()


def _part_full_stop(match: re.Match[str]) -> str:
    """A period is a token of its own only where it ends a sentence."""
    word, following = match[1], match[2]
    if following is None or not (_ABBREVIATION.fullmatch(word) or _NUMBER_OR_INITIAL.fullmatch(word)):
        ends = True
    elif word[-1].isdigit():
        ends = not following[0].islower()
    else:
        ends = following in ("The", "It", "He", "They", "This", "In", "But", "However", "If", "There")
    return f"{word} ." if ends else match[0]
