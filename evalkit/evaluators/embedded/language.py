"""Tells English from other languages, so that no English-only model scores them."""

import re

import chardet

# Common in English and rare in other languages, unlike "in", "is", "was" or "a".
ENGLISH = frozenset(
    "the and you your that this with have has are what which who how when where why does can from not it its they "  # noqa: SIM905
    "there their our were been would could should about but she his if or be by my any".split()
)
WORD = re.compile(r"[^\W\d_]+")
NOT_PROSE = re.compile(r"```.*?```|`[^`\n]*`|https?://\S+|\S+@\S+", re.DOTALL)
LAST_LATIN = "\u024f"


def is_english(text: str) -> bool:
    """Names, codes and texts too short to tell count as English."""
    words = WORD.findall(NOT_PROSE.sub(" ", text))
    english = sum(word.casefold() in ENGLISH for word in words)
    letters = "".join(words)
    other_script = sum(letter > LAST_LATIN and not "\u1e00" <= letter <= "\u1eff" for letter in letters)
    if other_script > max(1, len(letters) * (0.5 if english else 0.15)):
        return False
    ordinary = [word for word in words if word.islower()]
    if len(ordinary) < 3 or english >= 0.06 * len(ordinary):
        return True
    return chardet.detect(" ".join(words).encode())["language"] in ("en", None)
