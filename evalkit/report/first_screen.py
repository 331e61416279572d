"""The top of a report: the decision, its briefing and its picture, with the exact reasons folded beneath."""

from typing import Any

from evalkit.display import blocks
from evalkit.display.wording import Finding, Names
from evalkit.report.briefing import Briefing
from evalkit.report.picture import picture


def first_screen(report: Any, unnamed: Names) -> blocks.Block:
    """As text it is the exact reasons, since whoever prints a report in Python is an engineer."""
    briefing, neutral = Briefing(report, Names()), Briefing(report, unnamed)
    why = dict(zip(briefing.why(), neutral.why(), strict=True))  # two findings can come to the same words
    reasons = "\n".join(report.reasons)
    gates = blocks.table([] if report.gate is None else report.gate.lines(), kind="ek-stack")
    run = Finding("note", caution=report.run.headline).words()
    screen = blocks.render(
        "first_screen.html",
        fingerprint=report.fingerprint,
        why=list(map(blocks.replaceable, why, why.values())),
        what_to_do=blocks.replaceable(briefing.what_to_do(), neutral.what_to_do()),
        people=blocks.replaceable(briefing.people(), neutral.people()),
        picture=picture(report, briefing.focus, unnamed),
        reasons=blocks.replaceable(reasons, "\n".join(finding.words(unnamed) for finding in report.findings)),
        gates=gates,
        run=run,
    )
    tone = "fail" if report.unscored else report.outcome
    card = blocks.card(report.headline, [blocks.Block(screen, "")], outcome=tone, lead=briefing.introduction())
    return blocks.Block(card.html, "\n".join(filter(None, [report.headline, reasons, gates.text, run])))
