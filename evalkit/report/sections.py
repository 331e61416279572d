"""The tables that only a report has: slices, and how the run was made."""

import math
from collections.abc import Collection, Mapping
from html import escape
from typing import Any

import pandas as pd

from evalkit.display.blocks import Block, absent, badge, card, private, range_bar, replaceable, table
from evalkit.display.tables import Lines, amount, change_cells, percent, row_count, seconds, with_interval
from evalkit.display.wording import Finding, Names, say, sentences
from evalkit.results.frames import NO_ANSWER, confusion
from evalkit.results.run import Run
from evalkit.results.spending import headline_figures
from evalkit.store.folder import Manifest
from evalkit.store.records import Measure

MOST_SLICES, MOST_LABELS = 10, 15


def slice_lines(slices: pd.DataFrame, unnamed: Names) -> Lines:
    return [_slice(line, unnamed) | change_cells(line, slices) for line in slices.to_dict("records")]


def changes_by_slice(slices: pd.DataFrame, unnamed: Names) -> Block:
    shown = slices.head(max(MOST_SLICES, (slices["verdict"] == "worse").sum()))
    return _slice_card(slice_lines(shown, unnamed), len(slices))


def rates_by_slice(slices: pd.DataFrame, unnamed: Names) -> Block:
    shown = slices.head(max(MOST_SLICES, slices["weak"].sum()))
    lines = [
        _slice(line, unnamed)
        | {
            say("verdict"): badge("weak" if line["weak"] else "no clear gap"),
            say("pass rate (95% interval)"): with_interval(line, "pass_rate"),
            "": range_bar(line["pass_rate"], line["low"], line["high"], (0, 1), "weak" if line["weak"] else ""),
            say("other rows"): percent(line["other_rows"]),
            say("rows"): row_count(line),
        }
        for line in shown.to_dict("records")
    ]
    return _slice_card(lines, len(slices))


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
    if usage["calls"]:
        cost = "" if usage["cost"] is None else say(", costing {cost:,.4g}", cost=usage["cost"])
        used = usage | {"cost": cost}
        notes.append(
            say("Used {calls:,} calls, {prompt_tokens:,} prompt and {completion_tokens:,} reply tokens{cost}.", **used)
        )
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
        say("data hash"): manifest.data_hash[:16],
        say("definition"): manifest.name,
        say("backend"): say(manifest.backend),
        say("started (UTC)"): manifest.created[:16].replace("T", " "),
        say("versions"): ", ".join(f"{name} {version}" for name, version in manifest.versions.items()),
    }


def _slice_card(lines: Lines, tried: int) -> Block:
    if not tried:
        return absent(say("No column of categories could be used to slice by."))
    notes = [say("The verdicts allow for the {tried:,} tests made.", tried=tried)]
    if len(lines) < tried:
        notes.append(say("The worst {count:,} are shown.", count=len(lines)))
    return card(parts=[table(lines)], notes=notes)


def slice_name(column: str, value: str, unnamed: Names) -> Block:
    group = replaceable(Names().group(column, value), unnamed.group(column, value))
    heading = replaceable(column, unnamed.column(column))
    return Block(f'<span class="ek-soft">{heading.html}:</span> <b>{group.html}</b>', f"{column}: {value}")


def _slice(line: Mapping[Any, Any], unnamed: Names) -> dict[str, Any]:
    return {say("slice"): slice_name(line["column"], line["value"], unnamed), say("evaluator"): line["evaluator"]}
