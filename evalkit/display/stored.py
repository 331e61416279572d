"""Read back the sentences that a run stores in English, such as our evaluators' reasons, to group or translate them.

So one run gives a report in any language, and costs no more for it.
"""

import functools
import re
import string
import tomllib
from pathlib import Path
from typing import NamedTuple

from evalkit.display.language import LANGUAGE, translated

TEMPLATES = tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))
NUMBERS = ("n", "m", "k")
WORDS = ("tool", "argument")
PHRASES = ("ours", "also_ours")  # slots that hold our own phrases, such as "line 4"
BREAK = re.compile(r"""(?<=[."')])\s(?=\S)|; """)
MOST_BREAKS = 40


class Sentence(NamedTuple):
    template: str
    slots: dict[str, str]

    @property
    def theme(self) -> str:
        """What it says went wrong, if anything in particular."""
        return TEMPLATES["faults"].get(self.template, "")

    @property
    def about(self) -> str:
        return self.slots.get("what") or self.slots.get("tool") or ""

    def words(self) -> str:
        slots = {name: _with_phrases(value) if name in PHRASES else value for name, value in self.slots.items()}
        return translated(self.template).format(**slots)


def restated(text: str) -> str:
    """Our own sentences in the present language. Anyone else's text stays as it is."""
    found = LANGUAGE.get() != "en" and sentences_in(text)
    return "".join(sentence.words() for sentence in found) if found else text


@functools.lru_cache(maxsize=4096)
def sentences_in(text: str) -> tuple[Sentence, ...]:
    """Empty unless all of the text is ours."""
    patterns = [(template, pattern) for template, telling, pattern in _patterns() if telling in text]
    cuts = [cut.span() for cut in BREAK.finditer(text)][:MOST_BREAKS] if patterns else []
    for end, start in [*cuts, (len(text), len(text))]:
        for template, pattern in patterns:
            if (match := pattern.fullmatch(text, 0, end)) and (end == len(text) or sentences_in(text[start:])):
                return Sentence(template, match.groupdict()), *sentences_in(text[start:])
    return ()


def _with_phrases(text: str) -> str:
    for phrase in TEMPLATES["phrases"]:
        for found in reversed(list(_pattern(phrase).finditer(text))):
            text = text[: found.start()] + translated(phrase).format(**found.groupdict()) + text[found.end() :]
    return text


@functools.cache
def _patterns() -> list[tuple[str, str, re.Pattern[str]]]:
    """Each template, its longest fixed part and its pattern. Those with the most fixed text come first."""
    fixed = {template: re.split(r"\{\w+\}", template) for template in [*TEMPLATES["faults"], *TEMPLATES["others"]]}
    order = sorted(fixed, key=lambda template: -sum(map(len, fixed[template])))
    return [(template, max(fixed[template], key=len), _pattern(template)) for template in order]


@functools.cache
def _pattern(template: str) -> re.Pattern[str]:
    pattern = ""
    for fixed, slot, _, _ in string.Formatter().parse(template):
        held = r"-?\d(?:[\d,.]*\d)?" if slot in NUMBERS else r"[^\s;]+?" if slot in WORDS else ".+?"
        pattern += re.escape(fixed) + (f"(?P<{slot}>{held})" if slot else "")
    # The last of several clauses ends in a full stop.
    return re.compile(pattern + (r"\.?" if "{tool}" in template else ""), re.DOTALL)
