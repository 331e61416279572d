"""The days and months that a text names. The models take Saturday for Friday, as they take one figure for another."""

import re
from collections.abc import Iterator
from itertools import groupby

DAYS = ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"]
MONTHS = ["January", "February", "March", "April", "May", "June", "July", "August", "September", "October"]
MONTHS += ["November", "December"]
JAPANESE_DAY = re.compile(
    r"(?<![\d本毎平祝休])[月火水木金土日](?:曜日?|(?=[〜～~)）・]))|(?<=[〜～~・])[月火水木金土日]"
)
SPANS = {  # other ways to write a range
    "(?i)weekdays?|平日": " Monday-Friday ",
    "(?i)weekends?|土日|週末": " Saturday-Sunday ",
    "(?i)daily|every day|days a week|24/7|毎日|無休": " Monday-Sunday ",
    r",? (?:[a-z\d]+,? ){0,5}(?:through|until|till) (?=[A-Z])": " to ",
    r"(?i)between (\w+) and": r"\1 to",
}
UNTIL = r"(?: \d+)?\.? ?(?:[-–—〜～~]|to|through|thru|until|till|から) ?"
# That a shop is closed on Sunday follows from a context that never names Sunday.
EXCLUDES = re.compile(r"(?i)\b(?:not?|closed?|except|unavailable|before|after)\b|n't|休|ません|ない|以外")


def missing_date(claim: str, source: list[str]) -> str:
    """A day, a month or a range of them that the claim gives and these sentences do not, though they give others."""
    for names in () if EXCLUDES.search(claim) else (DAYS, MONTHS):
        if wanted := list(_spans(claim, names)):
            named = [_offered(sentence, names) for sentence in source]
            # A range has to stand in one place, which may be a list with a line for each day.
            places = [set().union(*lines) for has_any, lines in groupby(named, bool) if has_any]
            for written, span in wanted:
                if places and not any(span <= place for place in places):
                    return written
    return ""


def _offered(sentence: str, names: list[str]) -> set[str]:
    for pattern, span in SPANS.items():
        sentence = re.sub(pattern, span, sentence)
    sentence = re.sub(r"\b(?!may\b|march\b)[a-z]{4,}", lambda word: word[0].title(), sentence)
    # Either of the small figures of a date such as 3/4/2020 may be its month.
    figures = re.findall(r"(?<!\d)(1[0-2]|0?[1-9])(?=月|[/-]\d+[/-]\d|/\d)|(?<=\d[/-])(1[0-2]|0?[1-9])[/-]\d", sentence)
    numbered = {MONTHS[int("".join(figure)) - 1] for figure in figures if names is MONTHS}
    return numbered.union(*(span for _, span in _spans(sentence, names)))


def _spans(text: str, names: list[str]) -> Iterator[tuple[str, set[str]]]:
    """Each name or range as it is written, and all that it covers."""
    text = JAPANESE_DAY.sub(lambda day: f" {DAYS['月火水木金土日'.index(day[0][0])]} ", text)
    short = [name[:3] for name in names]
    name = rf"(?!^May [a-zI])({'|'.join([*names, *short])})(?:s|t|rs)?\b"
    for match in re.finditer(rf"{name}(?:{UNTIL}{name})?", text):
        first, last = (short.index(each[:3]) for each in (match[1], match[2] or match[1]))
        yield match[0], set((names * 2)[first : first + (last - first) % len(names) + 1])
