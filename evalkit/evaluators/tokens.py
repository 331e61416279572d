"""Words, as each of Foundry's overlap metrics finds them, and as scripts that it cannot split need them."""

import functools
import re
import string
import unicodedata
from collections.abc import Callable, Sequence
from typing import Any

import regex

Splitter = Callable[[str], Sequence[str]]

_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}ー\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_OTHER_SCRIPT = regex.compile(rf"(?V1)[{_UNSPACED}]|[\p{{L}}\p{{M}}--\p{{Latin}}--\p{{Inherited}}]{{2}}")
_SEGMENT = regex.compile(rf"(?V1)[{_UNSPACED}]|[\p{{L}}\p{{M}}\p{{N}}--[{_UNSPACED}]]+")
_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)
_ARTICLES = re.compile(r"\b(?:a|an|the)\b")
_ALPHANUMERIC = re.compile(r"[a-z0-9]+")
_ABBREVIATIONS = "mr mrs ms dr prof jr sr st vs inc co corp ltd a.m p.m u.s u.k jan feb aug sept oct nov dec"


def in_other_script(text: str) -> bool:
    return not text.isascii() and bool(_OTHER_SCRIPT.search(text))


def segments(text: str) -> list[str]:
    """Words in any script; in those written without spaces, single characters."""
    return _SEGMENT.findall(unicodedata.normalize("NFKC", text).casefold())


def f1_words(text: str) -> list[str]:
    return _ARTICLES.sub(" ", text.lower().translate(_NO_PUNCTUATION)).split()


def rouge_words(text: str) -> list[str]:
    return _ALPHANUMERIC.findall(text.lower())


@functools.lru_cache(maxsize=8)  # BLEU, GLEU and METEOR ask for the same row in turn
def bleu_words(text: str) -> Sequence[str]:
    if text.isascii():
        sentences, words = _treebank()
        return [word for sentence in sentences.tokenize(text) for word in words.tokenize(sentence)]
    # NIST's international rules. NLTK's own need a data download.
    text = regex.sub(r"[\x00-\x7f]+", r" \g<0> ", text)
    text = regex.sub(r"(\p{N})(\p{P})", r"\1 \2 ", text)
    text = regex.sub(r"(\p{P})(\p{N})", r" \1 \2", text)
    return regex.sub(r"\p{S}", r" \g<0> ", text).split()


@functools.cache
def _treebank() -> tuple[Any, Any]:
    from nltk.tokenize import NLTKWordTokenizer, punkt

    # A short list stands in for Punkt's trained model, which is a download too.
    known = punkt.PunktParameters()
    known.abbrev_types = set(_ABBREVIATIONS.split())
    return punkt.PunktSentenceTokenizer(known), NLTKWordTokenizer()
