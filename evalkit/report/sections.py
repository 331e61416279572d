"""The tables that only a report has: themes, slices, confused labels, and how the run was made."""

import math
from collections.abc import Collection, Mapping, Sequence
from html import escape
from typing import Any

import pandas as pd

from evalkit.comparison.changes import Subject
from evalkit.dataset.groups import is_numbering
from evalkit.dataset.inputs import words
from evalkit.display.blocks import Block, absent, badge, card, private, replaceable, table, worded
from evalkit.display.tables import Lines, amount, change_cells, percent, row_count, seconds, with_interval
from evalkit.display.wording import Finding, Names, restated, say, sentences
from evalkit.report.briefing import meaning
from evalkit.report.row_index import RowIndex
from evalkit.results.frames import NO_ANSWER, confusion
from evalkit.results.run import Run
from evalkit.results.spending import headline_figures
from evalkit.results.themes import Theme
from evalkit.store.folder import Manifest
from evalkit.store.records import Measure

MOST_THEMES, MOST_SLICES, MOST_LABELS = 5, 10, 15
LONGEST_TEXT = 300


def themes_card(title: str, themes: Sequence[Theme], index: RowIndex, unnamed: Names, with_examples: bool) -> Block:
    questions, lines = index.run.values("query"), []
    for theme in themes[:MOST_THEMES]:
        name = replaceable(theme.words(), theme.words(unnamed, quoting=False))
        question = _short(words(questions[theme.row_ids[0]], "query"))
        fields = {"": question, "ek-soft": _short(restated(theme.example))}
        example = "".join(f'<span class="ek-field {css}">{escape(text)}</span>' for css, text in fields.items() if text)
        line = {
            say("what went wrong"): Block(f"<b>{name.html}</b>", name.text),
            say("rows"): index.link(theme.row_ids, theme.evaluator),
            say("evaluator"): theme.evaluator,
        }
        lines.append(line | ({say("example"): Block(example, theme.example)} if with_examples else {}))
    counted = sum(len(theme.row_ids) for theme in themes[:MOST_THEMES])
    if rest := {row_id for theme in themes[MOST_THEMES:] for row_id in theme.row_ids}:
        lines.append(
            dict.fromkeys(lines[0], "") | {say("what went wrong"): say("All the rest"), say("rows"): index.link(rest)}
        )
    rows = len({row_id for theme in themes for row_id in theme.row_ids})
    notes = [say("A row that fails several evaluators can be on several lines.")] if counted + len(rest) > rows else []
    heading = say("{title}: {rows:row}, over all categories", title=title, rows=rows)
    kind = "ek-themes" if with_examples else "ek-narrow"
    return card(heading, [table(lines, private=[say("example")], kind=kind)], notes)


def theme_lines(themes: Sequence[Theme], names: Names) -> Lines:
    """With no row text, for CI."""
    return [
        {
            say("what went wrong"): theme.words(names, quoting=False),
            say("rows"): f"{len(theme.row_ids):,}",
            say("evaluator"): theme.evaluator,
        }
        for theme in themes[:MOST_THEMES]
    ]


def _short(text: str) -> str:
    return text if len(text) <= LONGEST_TEXT else f"{text[:LONGEST_TEXT]}…"


def slices_card(slices: pd.DataFrame, index: RowIndex, unnamed: Names) -> Block:
    """A run's weakest slices, or a comparison's worst. Each clear finding is shown, however many there are."""
    if slices.empty:
        return absent(say("No column of categories could be used to slice by."))
    clear = slices["weak"] if "weak" in slices else slices["verdict"] == "worse"
    shown = slices.head(max(MOST_SLICES, clear.sum()))
    lines = slice_lines(shown, unnamed)
    for line, subject in zip(lines, map(Subject._make, shown[list(Subject._fields)].to_numpy()), strict=True):
        line[say("rows")] = index.link(index.rows_of(subject), subject.evaluator, line[say("rows")])
    notes: list[str | Block] = [say("The verdicts allow for the {tried:,} tests made.", tried=len(slices))]
    if len(lines) < len(slices):
        notes.append(say("The worst {count:,} are shown.", count=len(lines)))
    for column in filter(is_numbering, slices["column"].unique()):
        notes.append(worded(Finding("may_be_a_cluster", column=column), unnamed))
    return card(parts=[table(lines)], notes=notes)


def slice_lines(slices: pd.DataFrame, unnamed: Names) -> Lines:
    lines = []
    for line in slices.to_dict("records"):
        name = slice_name(line["column"], line["value"], unnamed)
        figures = _gap_cells(line) if "weak" in line else change_cells(line)
        lines.append({say("slice"): name, say("evaluator"): line["evaluator"], **figures})
    return lines


def _gap_cells(line: Mapping[Any, Any]) -> dict[str, Any]:
    verdict = "weak" if line["weak"] else "no clear gap"
    return {
        say("verdict"): badge(verdict),
        say("pass rate (95% interval)"): with_interval(line, "pass_rate"),
        say("other rows"): percent(line["other_rows"]),
        say("rows"): row_count(line),
    }


def explained(measure: Measure) -> Block:
    """An evaluator's name, over what it means."""
    about = meaning(measure) or say(measure.about)
    return Block(f'{escape(measure.name)}<span class="ek-field ek-soft">{escape(about)}</span>', measure.name)


def confusions(run: Run) -> list[Block]:
    """A table for each evaluator that compares labels."""
    tables = {name: confusion(results, run.values("ground_truth")) for name, results in run.by_evaluator.items()}
    return [_confusion_card(name, counts) for name, counts in tables.items() if counts is not None]


def _confusion_card(evaluator: str, table_of_counts: pd.DataFrame) -> Block:
    counts: dict[Any, dict[Any, int]] = table_of_counts.to_dict("index")
    most_mistaken = sorted(counts, key=lambda label: counts[label][label] - sum(counts[label].values()))
    shown = sorted(most_mistaken[:MOST_LABELS])
    named = [label for label in table_of_counts.columns if label in (*shown, NO_ANSWER)]
    lines = []
    for label in shown:
        given, rows = counts[label], sum(counts[label].values())
        cells: dict[str, Any] = {say(name) if name == NO_ANSWER else name: given[name] or "" for name in named}
        cells[label] = Block(f"<b>{given[label]}</b>", str(given[label]))
        if len(named) < len(given):
            cells[say("(other)")] = rows - sum(given[name] for name in named) or ""
        lines.append({say("expected ↓  given →"): label, **cells, say("(right)"): percent(given[label] / rows)})
    title = say("{evaluator}: which labels are confused?", evaluator=evaluator)
    only_some = say("The {count} labels with the most mistakes are shown.", count=len(shown))
    whole = card(title, [table(lines, kind="ek-confusion")], [only_some] if len(shown) < len(counts) else [])
    return Block(f'<div class="ek-text">{whole.html}</div>', whole.text)  # labels are row text


def provenance(run: Run, baseline: Run | None, portal_link: bool, labelled: Collection[str] = ()) -> Block:
    """For the evaluators that the user has `labelled`, agreement on other people's data is left out."""
    measures, usage = run.measures, run.usage
    evaluators = [
        {
            say("evaluator"): name,
            say("measures"): say(m.about),
            **_scale_and_mark(m),
            say("judge"): say(m.judge),
            say("version"): m.version,
        }
        for name, m in measures.items()
    ]
    sides = {say("this run"): run, say("baseline"): baseline}
    sources = [_source(side, each.manifest) for side, each in sides.items() if each]
    on_judges = {name: _judge_note(m.note, name in labelled) for name, m in measures.items()}
    notes: list[str | Block] = [f"{name}: {note}" for name, note in on_judges.items() if note]
    if run.manifest.made_by:
        notes.append(_generation(run))
    if cached := sum(bool(spent.get("from_cache")) for spent in run.answered.values()):
        notes.append(Finding("latency_cached", rows=cached).words())
    if usage["calls"]:
        cost = "" if usage["cost"] is None else say(", costing {cost:,.4g}", cost=usage["cost"])
        if cost and usage["uncosted"]:
            cost = say(", costing {cost:,.4g} without the {uncosted:,} whose cost is not known", **usage)
        notes.append(Finding("used", **usage | {"cost": cost}).words())
    if usage["reused"]:
        notes.append(say("Reused from identical inputs, at no cost: {reused:score}.", **usage))
    if portal_link and run.report_url:
        link = f'<a href="{escape(run.report_url)}">{say("This run in the Foundry portal")}</a>'
        notes.append(Block(link, run.report_url))
    notes += [private(note) for note in run.manifest.notes]
    parts = [table(evaluators), table(sources)]
    if prompt := run.manifest.variant.get("prompt"):
        folded = f"<summary>{say('The prompt')}</summary><code>{escape(prompt)}</code>"
        parts.append(Block(f'<details class="ek-text">{folded}</details>', ""))
    return card(parts=parts, notes=notes)


def _judge_note(note: str, is_labelled: bool) -> str:
    parts = note.facts.get("parts", [note]) if isinstance(note, Finding) else [note]
    kept = [part for part in parts if not (is_labelled and isinstance(part, Finding) and part.kind == "agreement")]
    return sentences(*kept).words()


def _generation(run: Run) -> str:
    figures, more = headline_figures(run.spending), ""
    if not math.isnan(figures["latency_p50"]):
        median, slow = seconds(figures["latency_p50"]), seconds(figures["latency_p95"])
        more += say(", half within {median} and 95% within {slow}", median=median, slow=slow)
    if not math.isnan(figures["cost"]):
        more += say(", at a cost of {cost}", cost=amount(figures["cost"]))
    return say("Answered by {model}{more}.", model=run.manifest.made_by, more=more)


def _scale_and_mark(measure: Measure) -> dict[str, str]:
    scale = say("not declared") if measure.low is None else say("{low:g} to {high:g}", **vars(measure))
    mark = ""
    if measure.threshold is not None and not measure.yes_or_no:
        mark = say("{mark:g} or more" if measure.higher_is_better else "{mark:g} or less", mark=measure.threshold)
    return {say("scale"): scale, say("passes at"): mark}


def _source(side: str, manifest: Manifest) -> dict[str, str]:
    return {
        say("run"): side,
        say("data"): manifest.data_name,
        say("answers in"): manifest.roles.get("response", ""),
        say("checksum of the data"): manifest.data_hash[:16],
        say("definition"): manifest.name,
        say("backend"): say(manifest.backend),
        say("started (UTC)"): manifest.created[:16].replace("T", " "),
        say("versions"): ", ".join(f"{name} {version}" for name, version in manifest.versions.items()),
    }


def slice_name(column: str, value: str, unnamed: Names) -> Block:
    group = replaceable(Names().group(column, value), unnamed.group(column, value))
    heading = replaceable(column, unnamed.column(column))
    return Block(f'<span class="ek-soft">{heading.html}:</span> <b>{group.html}</b>', f"{column}: {value}")
