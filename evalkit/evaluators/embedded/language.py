"""Tells English from other languages, so that no English-only model scores them."""

import re
import unicodedata
from collections import Counter

import chardet

# How much a word says for English. Those in the second group are common in other languages too.
ENGLISH = dict.fromkeys(
    re.findall(
        r"\w+",
        """the and you your that this with have has are what which who how when where why does can from not it its
        they there their our were been would could should about but she his if my any yes please thanks did""",
    ),
    1.0,
) | dict.fromkeys(re.findall(r"\w+", "is was of to in on for at as by an or be we do am"), 0.25)
# Common in other Latin-script languages and not in English. They settle texts too short for letter statistics.
FOREIGN = frozenset(
    re.findall(
        r"\w+",
        """der das und ist nicht ein eine sie wir ich für mit von zu sind wie drei het een zijn niet voor och är att det
        ikke og el los las es una por para que del se su en la le les des est une pas vous nous pour dans et du au il di
        che è sono não uma são você com em jest nie się bir için ve yang dan tidak là của""",
    )
)
WORD = re.compile(r"[^\W\d_]+")
NOT_PROSE = re.compile(r"```.*?```|`[^`\n]*`|https?://\S+|@\S+", re.DOTALL)
NOT_LATIN = re.compile(r"[^\x00-\u02ff\u1e00-\u1eff]")
# The scripts of the fifty languages that the multilingual embedder was trained on.
SCRIPTS = "ARABIC ARMENIAN CJK CYRILLIC DEVANAGARI GEORGIAN GREEK GUJARATI HANGUL HEBREW HIRAGANA KATAKANA MYANMAR THAI"
UNSERVED = {"br": "Breton", "cy": "Welsh", "ga": "Irish", "gd": "Gaelic", "is": "Icelandic", "mt": "Maltese"}


def is_english(text: str, fewest_words: int = 6) -> bool:
    """Names, codes and Latin-script texts with too few ordinary words to tell count as English."""
    words = _words(text)
    english, letters = sum(ENGLISH.get(word.casefold(), 0) for word in words), "".join(words)
    if len(NOT_LATIN.findall(letters)) > max(1, len(letters) * (0.5 if english >= 1 else 0.15)):
        return False
    ordinary = [word for word in words if word.islower() and len(word) > 1]
    if len(FOREIGN.intersection(ordinary)) >= max(2, english + 1, len(set(ordinary)) ** 0.5 / 2):
        return False
    if len(ordinary) < fewest_words / (1 if "".join(ordinary).isascii() else 2) or english >= 0.05 * max(
        len(ordinary) - 5, 1
    ):
        return True
    return _guess(words) in ("en", None)


def unserved(text: str) -> str | None:
    """The name of the text's script or language, if the multilingual models do not read it either."""
    if is_english(text):
        return None
    words = _words(text)
    letters = "".join(words)[:2000]
    foreign = Counter(re.split("[ -]", unicodedata.name(letter, "CJK"))[0] for letter in NOT_LATIN.findall(letters))
    for script, count in foreign.items():
        if count > len(letters) / 2 and script not in (*SCRIPTS.split(), "HALFWIDTH", "FULLWIDTH"):
            return f"{script.title()} script"
    return UNSERVED.get(_guess(words) or "") if len(words) >= 12 else None


def _words(text: str) -> list[str]:
    return WORD.findall(NOT_PROSE.sub(" ", text))


def _guess(words: list[str]) -> str | None:
    return chardet.detect(" ".join(words[:500]).encode())["language"]
