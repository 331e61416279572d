"""Splits chat text into sentences, keeping each as it was written and as plain prose for the models."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

LONGEST = 500  # characters; longer sentences are split, so that a claim and its evidence fit a model together

MARKER = re.compile(r"\s*(?:>\s*)*(?P<mark>#{1,6}\s+|[-*+•–]\s+|[•・]|\d{1,2}[.)]\s+)?")
CITATION = (
    r"\[\^?(?:(?:doc|source|ref)[^\]\n]{0,60}|\d[\d, -]*)\](?!\()"
    r"|【[^】\n]{0,80}】|\((?:source|ref|see)\b[^)\n]{0,80}\)"
)
EMOJI = "[\u2600-\u27bf\ufe0f\U0001f000-\U0001faff]"
NUMBERING = r"(?:^|(?<=[:,.;] ))\(?\d{1,2}\) |\bstep \d+[:.]"  # "Do this: 1) ..., 2) ..."
MARKUP = re.compile(rf"\s?(?:{CITATION})|\*+|`+|~~|(?<!\w)_+|_+(?!\w)|</?[a-z]\w*/?>|{EMOJI}|{NUMBERING}", re.I)
LINK = re.compile(r"!?\[([^\]\n]{0,200})\]\([^)\s]{0,500}\)")
ENDING = re.compile(rf"(?<![.!?])[.!?]+[\"'”’)*_]*(?:\s?(?:{CITATION}))*(?=\s)|[。！？।؟]+[」』]?", re.I)
ABBREVIATION = re.compile(
    r"(?<![\w.°-])(?:[A-Z]|Mrs?|Ms|Dr|Prof|St|Mt|Jr|Sr|Inc|Ltd|Co|vs|approx|e\.g|i\.e|Jan|Feb|Aug|Sept?|Oct|Nov|Dec)$"
)
MAYBE_ABBREVIATION = re.compile(r"(?:[a-zA-Z]\.[a-zA-Z]|\b(?:etc|oz|lbs?|ft|min))$")
STARTS_SENTENCE = re.compile(r"(?:The|An?|It|Its|This|That|They|There|We|Our|You|Your|I|If|He|She|Please|Let)\b")
LINE = re.compile(r"(?:[^\n]|(?<=[a-z,])\r?\n(?=[a-z]))+")  # a line break inside a sentence is only wrapping


@dataclass(frozen=True)
class Sentence:
    raw: str  # an exact substring of the text
    text: str
    lead: str = ""  # for a list item, the line that introduces the list
    is_title: bool = False


def sentences(text: str) -> list[Sentence]:
    found: list[Sentence] = []
    lead, columns = "", None
    for line in LINE.findall(text):
        marker = MARKER.match(line)
        assert marker
        mark, body = marker["mark"] or "", line[marker.end() :].strip()
        prose = plain(body)
        if not any(map(str.isalnum, prose)) or body.startswith("```"):
            continue
        if body.startswith("|") and len(body) <= LONGEST:
            cells = [cell.strip() for cell in prose.strip("|").split("|")]
            if columns:
                pairs = zip([*columns, *[""] * len(cells)], cells, strict=False)
                found.append(Sentence(body, ", ".join(f"{name} {cell}".strip() for name, cell in pairs) + "."))
            else:
                found.append(Sentence(body, ", ".join(cells), is_title=True))
            columns = columns or cells
            continue
        columns = None
        is_item = bool(mark) and not mark.startswith("#")
        is_title = mark.startswith("#") or bool(re.fullmatch(r"\*\*[^*]+\*\*:?", body)) or prose.endswith(":")
        parts = [(raw, plain(raw)) for raw in _split(body, mark) if any(map(str.isalnum, plain(raw)))]
        for index, (raw, prose) in enumerate(parts):
            title = is_title and index == len(parts) - 1
            found.append(Sentence(raw, prose, lead if is_item and not index else "", title))
        if not is_item:
            lead = parts[-1][1] if is_title and parts else ""
    return found


def windows(texts: list[str], most_bytes: int = 700) -> list[str]:
    """Consecutive sentences joined into pieces that a model can read whole."""
    joined: list[str] = []
    for text in texts:
        if joined and len(f"{joined[-1]} {text}".encode(errors="replace")) <= most_bytes:
            joined[-1] += f" {text}"
        else:
            joined.append(text)
    return joined


def plain(text: str) -> str:
    return " ".join(MARKUP.sub("", LINK.sub(r"\1", text)).replace("’", "'").split())


def excerpt(text: str, most: int = 240) -> str:
    return text if len(text) <= most else f"{text[:most].rstrip()}..."


def _split(line: str, mark: str) -> Iterator[str]:
    start = 0
    for ending in ENDING.finditer(line):
        before, after = line[max(0, ending.start() - 7) : ending.start()], line[ending.end() : ending.end() + 9].strip()
        inside_word = MAYBE_ABBREVIATION.search(before)
        if ending[0] == "." and _numbers_an_item(mark + line, len(mark) + ending.start()):
            yield from _pieces(line[start : ending.start()].rstrip("0123456789").strip())
            start = ending.end()
            continue
        if ending[0] == "." and (ABBREVIATION.search(before) or (inside_word and not STARTS_SENTENCE.match(after))):
            continue
        yield from _pieces(line[start : ending.end()].strip())
        start = ending.end()
    yield from _pieces(line[start:].strip())


def _numbers_an_item(line: str, stop: int) -> bool:
    """Whether the figure before this full stop is one of a run, as in "1. Rest 2. Drink"."""
    number = re.search(r"(?<!\S)\d{1,2}$", line[max(0, stop - 3) : stop])
    return number is not None and any(re.search(rf"(?<!\S){int(number[0]) + step}\. \D", line) for step in (-1, 1))


def _pieces(sentence: str) -> Iterator[str]:
    start = 0
    while True:
        window = sentence[start : start + LONGEST]
        most = LONGEST if len(window.encode(errors="replace")) < 2 * len(window) else LONGEST // 3  # denser scripts
        if len(sentence) - start <= most:
            yield window.strip()
            return
        cuts = (window.rfind(mark, most // 2, most) + 1 for mark in ";,、， ")
        end = next((cut for cut in cuts if cut), most)
        yield window[:end].strip()
        start += end
