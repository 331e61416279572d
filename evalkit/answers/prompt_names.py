"""A few words by which to tell prompts apart."""

import re
from collections.abc import Sequence
from itertools import takewhile

import regex

# Japanese has no spaces, so a word there is a run of one script with the ending that follows it.
WORD = regex.compile(
    r"(?V1)\d*(?:\p{Han}{1,4}|[\p{Katakana}ー]+)\p{Hiragana}{0,6}|\p{Hiragana}{1,6}"
    r"|[\w--[\p{Han}\p{Katakana}\p{Hiragana}]]{1,24}"
)
MOST_WORDS, MOST_CHARACTERS = 4, 24


def names_of(prompts: Sequence[str]) -> list[str]:
    """For each prompt, the first words in which it differs from the others. Empty if it only leaves words out.

    A name is shown where prompts are not, so it never has more than half of a prompt's words.
    """
    worded = [WORD.findall(prompt.lower()) for prompt in prompts]
    return [_name(words, [other for other in worded if other != words]) for words in worded]


def _name(words: list[str], others: list[list[str]]) -> str:
    stretches = sorted(filter(None, (_differing(words, other) for other in others or [[]])), key=len)
    # Where two things were varied, as the tone and the length, it takes both to tell the prompts apart.
    apart = [one for one in stretches if one.stop <= stretches[0].start or one.start >= stretches[0].stop]
    chosen = sorted([*stretches[:1], *apart[:1]], key=lambda stretch: stretch.start)
    most = min(MOST_WORDS, len(words) // 2)
    parts = ["-".join(words[at] for at in stretch[: most // len(chosen)]) for stretch in chosen]
    name = re.sub(r"(?<=[ぁ-鿿])-|-(?=[ぁ-鿿])", "", "…".join(filter(None, parts)))
    return name if len(name) <= MOST_CHARACTERS else re.sub(r"[-…][^-…]*$", "", name[: MOST_CHARACTERS + 1])


def _differing(words: list[str], other: list[str]) -> range:
    """The places between the opening and the ending that the two share."""
    opening = _shared_start(words, other)
    ending = _shared_start(words[opening:][::-1], other[opening:][::-1])
    return range(opening, len(words) - ending)


def _shared_start(words: list[str], other: list[str]) -> int:
    return len(list(takewhile(lambda pair: pair[0] == pair[1], zip(words, other, strict=False))))
