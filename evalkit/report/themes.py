"""The section that says what the failures have in common."""

from collections.abc import Sequence
from html import escape

from evalkit.dataset.inputs import words
from evalkit.display import blocks
from evalkit.display.blocks import Block
from evalkit.display.tables import Lines
from evalkit.display.wording import Names, restated, say
from evalkit.results.run import Run
from evalkit.results.themes import Theme

MOST_SHOWN, LONGEST_TEXT = 5, 300


def card(title: str, themes: Sequence[Theme], run: Run, unnamed: Names, with_examples: bool) -> Block:
    questions, lines = run.values("query"), []
    for theme in themes[:MOST_SHOWN]:
        name = blocks.replaceable(theme.words(), theme.words(unnamed, quoting=False))
        question = _short(words(questions[theme.row_ids[0]], "query"))
        ids = say("Rows {ids:ids 5}", ids=theme.row_ids)
        fields = {"": question, "ek-soft": _short(restated(theme.example)), "ek-label": ids}
        example = "".join(f'<span class="ek-field {css}">{escape(text)}</span>' for css, text in fields.items() if text)
        line = {say("what went wrong"): Block(f"<b>{name.html}</b>", name.text), **_counts(theme)}
        lines.append(line | ({say("example"): Block(example, theme.example)} if with_examples else {}))
    notes = []
    if rest := themes[MOST_SHOWN:]:
        failures = sum(len(theme.row_ids) for theme in rest)
        notes.append(say("Not shown: {failures:,} more in smaller themes. themes() lists them all.", failures=failures))
    table = blocks.table(lines, private=[say("example")], kind="ek-themes" if with_examples else "ek-narrow")
    return blocks.card(title, [table], notes)


def plain_lines(themes: Sequence[Theme], names: Names) -> Lines:
    """With no row text, for CI."""
    return [{say("what went wrong"): one.words(names, quoting=False), **_counts(one)} for one in themes[:MOST_SHOWN]]


def _counts(theme: Theme) -> dict[str, str]:
    return {say("rows"): f"{len(theme.row_ids):,}", say("evaluator"): theme.evaluator}


def _short(text: str) -> str:
    return text if len(text) <= LONGEST_TEXT else f"{text[:LONGEST_TEXT]}…"
