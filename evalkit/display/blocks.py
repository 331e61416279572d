"""The building blocks of every display. Each has an HTML and a text form, and text is escaped unless it is a Block."""

import json
import math
import textwrap
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from html import escape
from pathlib import Path
from typing import Any

import jinja2

from evalkit.display.wording import LANGUAGE, Finding, Names, restated, say

TEMPLATES = Path(__file__).with_name("templates")
ENVIRONMENT = jinja2.Environment(loader=jinja2.FileSystemLoader(TEMPLATES), autoescape=True)
TONES = dict.fromkeys(["pass", "ship", "better"], "good") | dict.fromkeys(["fail", "hold", "worse", "weak"], "bad")
ABSENT = "<!-- does not apply -->"
SIGNS = {"good": "✓", "bad": "✗", "unsure": "–"}


@dataclass(frozen=True, repr=False)
class Block:
    """Finished HTML, with the text to print in its place."""

    html: str
    text: str
    data: Mapping[str, object] = field(default_factory=dict)  # for a table cell: what the report sorts and filters by
    private: bool = False  # for a note: it may quote row text

    def __html__(self) -> str:
        return self.html

    def _repr_html_(self) -> str:
        return self.html

    def __repr__(self) -> str:
        return self.text


class Shown:
    """Displays as the Block that `_view` makes: as HTML in a notebook, and as text anywhere else."""

    def _view(self) -> Block:
        raise NotImplementedError

    def _repr_html_(self) -> str:
        return self._view().html

    def __repr__(self) -> str:
        return self._view().text


def card(
    title: str | Block = "",
    parts: Iterable[Block] = (),
    notes: Iterable[str | Block] = (),
    outcome: str = "",
    lead: str | Block = "",
) -> Block:
    """One display. With an `outcome` the title becomes a banner in that outcome's colour."""
    parts, notes = list(parts), list(notes)
    tone = outcome and TONES.get(outcome, "unsure")
    page = render("card.html", title=title, parts=parts, notes=notes, tone=tone, lead=lead)
    return Block(page, "\n".join(filter(None, map(str, [title, lead, *parts, *notes]))))


def joined(cards: Sequence[Block]) -> Block:
    return Block("".join(each.html for each in cards), "\n\n".join(each.text for each in cards))


def table(lines: Sequence[Mapping[Any, Any]], private: Collection[str] = (), kind: str = "") -> Block:
    """`private` names the columns that hold row text, which a report can leave out."""
    if not lines:
        return Block("", "")
    columns = list(lines[0])
    rows = [[_cell(line[column]) for column in columns] for line in lines]
    longest = [max(len(str(row[at])) for row in rows) for at in range(len(columns))]
    page = render("table.html", columns=columns, rows=rows, longest=longest, private=private, kind=kind)
    printed = [[_one_line(cell) for cell in row] for row in [columns, *rows[:30]]]
    sizes = [max(len(row[at]) for row in printed) for at in range(len(columns))]
    text = ["  ".join(cell.ljust(size) for cell, size in zip(row, sizes, strict=True)).rstrip() for row in printed]
    return Block(page, "\n".join(text + ([f"... and {len(rows) - 30:,} more"] if len(rows) > 30 else [])))


def show(frame: Any, rows: int = 50) -> Block:
    """Display a DataFrame with its text unchanged. pandas' own display shortens text and sets prices as maths."""
    has_index = any(frame.index.names) or frame.index.dtype.kind != "i"
    plain = frame.head(rows).reset_index(drop=not has_index)
    lines = plain.astype(object).where(plain.notna(), None).to_dict("records")
    more = [f"The first {rows:,} of {len(frame):,} lines."] if len(frame) > rows else []
    return card(parts=[table(lines, private=list(plain.columns))], notes=more if lines else ["No lines."])


def badge(outcome: str, label: str = "") -> Block:
    """The sign and the word carry the meaning, so colour never has to."""
    tone, label = TONES.get(outcome, "unsure"), label or say(outcome)
    return Block(f'<span class="ek-badge ek-{tone}">{SIGNS[tone]} {escape(label)}</span>', label)


def results(each: Mapping[str, Block]) -> Block:
    """Named results in one cell, so that a table is as wide with ten evaluators as with one."""
    page = ""
    for name, result in each.items():
        data = "".join(f' data-{key}="{escape(str(value))}"' for key, value in {"name": name, **result.data}.items())
        page += f'<div{data}><span class="ek-label">{escape(name)}</span>{result.html}</div>'
    text = ", ".join(f"{name}: {result.text}" for name, result in each.items())
    return Block(f'<div class="ek-results">{page}</div>', text)


def absent(why: str) -> Block:
    """For a section that does not apply. A notebook shows why, and the report leaves it out with its heading."""
    return Block(ABSENT + card(notes=[why]).html, why)


def private(text: str) -> Block:
    """A note that may quote row text."""
    text = restated(text)
    return Block(escape(text), text, private=True)


def replaceable(text: str, neutral: str) -> Block:
    """Text that names rows or groups, with the `neutral` text that a report without row text shows instead."""
    if text == neutral:
        return Block(escape(text), text)
    return Block(f'<span data-neutral="{escape(neutral)}">{escape(text)}</span>', text)


def worded(finding: Finding, unnamed: Names) -> Block:
    return replaceable(finding.words(), finding.words(unnamed))


def render(template: str, **values: Any) -> str:
    return ENVIRONMENT.get_template(template).render(language=LANGUAGE.get(), say=say, **values)


def _cell(value: Any) -> str | Block:
    if isinstance(value, Block):
        return value
    if isinstance(value, float):
        return "" if math.isnan(value) else repr(round(float(value), 4)).removesuffix(".0")
    if isinstance(value, dict | list):
        return json.dumps(value, ensure_ascii=False)
    return "" if value is None else str(value)


def _one_line(cell: object) -> str:
    text = " ".join(str(cell).split())
    return text if len(text) <= 70 else textwrap.shorten(text[:200], 70, placeholder="...")
