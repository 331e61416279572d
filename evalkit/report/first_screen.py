"""The top of a report: the decision, its briefing and its picture, with the exact reasons folded beneath."""

from itertools import compress
from typing import Any

from evalkit.comparison.changes import Subject
from evalkit.display import blocks
from evalkit.display.wording import Finding, Names
from evalkit.report.briefing import Briefing
from evalkit.report.picture import picture
from evalkit.results.rules import rows_where
from evalkit.results.themes import BY_ANSWERS, OTHER


def first_screen(report: Any, unnamed: Names) -> blocks.Block:
    """As text it is the exact reasons, since whoever prints a report in Python is an engineer."""
    briefing, neutral = Briefing(report, Names()), Briefing(report, unnamed)
    why = dict(zip(briefing.why(), neutral.why(), strict=True))  # two findings can come to the same words
    fault = _commonest_fault(report, briefing.focus)
    reasons = "\n".join(report.reasons)
    gates = blocks.table([] if report.gate is None else report.gate.lines(), kind="ek-stack")
    run = Finding("note", caution=report.run.headline).words()
    screen = blocks.render(
        "first_screen.html",
        fingerprint=report.fingerprint,
        why=list(map(blocks.replaceable, why, why.values())),
        what_to_do=blocks.replaceable(briefing.what_to_do(fault), neutral.what_to_do(fault)),
        people=blocks.replaceable(briefing.people(), neutral.people()),
        picture=picture(report, briefing.focus, unnamed),
        reasons=blocks.replaceable(reasons, "\n".join(finding.words(unnamed) for finding in report.findings)),
        gates=gates,
        run=run,
    )
    tone = "fail" if report.unscored else report.outcome
    card = blocks.card(report.headline, [blocks.Block(screen, "")], outcome=tone, lead=briefing.introduction())
    return blocks.Block(card.html, "\n".join(filter(None, [report.headline, reasons, gates.text, run])))


def _commonest_fault(report: Any, focus: Subject | None) -> str:
    """The largest theme among the answers behind a hold: those that got worse or, for a gate, those that fail."""
    if not focus or report.outcome not in ("hold", "fail"):
        return ""
    run, where = report.run, [(focus.column, focus.value)] if focus.column else []
    if where and not run.groupable.find_field(focus.column):  # only the baseline has it
        return ""
    inside = set(compress(run.rows, rows_where(where, run.groupable)))
    results = report.comparison.regressed if report.outcome == "hold" else run.results
    themes = run.themes_among(one for one in results if one.evaluator == focus.evaluator and one.row_id in inside)
    return themes[0].name if themes and themes[0].name not in (OTHER, BY_ANSWERS) else ""
