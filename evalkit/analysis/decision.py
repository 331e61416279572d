"""Ship, hold or inconclusive, and the one sentence that says why."""

from collections.abc import Mapping
from typing import Any, Literal

import pandas as pd

from evalkit.analysis.claims import rows_to_clear
from evalkit.analysis.intervals import Units
from evalkit.analysis.paired import Pairs
from evalkit.errors import counted, listed

Decision = Literal["ship", "hold", "inconclusive"]


def decide(
    summary: pd.DataFrame, slices: pd.DataFrame, pairs: Mapping[str, Pairs], margin: float
) -> tuple[Decision, str]:
    overall = summary.reset_index().sort_values(["change", "evaluator"]).to_dict("records")
    claims = overall + slices.to_dict("records")
    points = f"{margin * 100:g} points"

    if worse := [claim for claim in claims if claim["verdict"] == "worse"]:
        first = worse[0]
        sentence = (
            f"Hold: the pass rate of {_subject(first)} fell from {first['baseline']:.0%} to {first['candidate']:.0%}"
        )
        sentence += (
            f", which is more than chance ({counted(first['lost'], 'row')} got worse and {first['gained']:,} better)"
        )
        others = f"; also worse: {listed([_subject(claim) for claim in worse[1:]], 3)}" if worse[1:] else ""
        gains = [c for c in overall if c["evaluator"] == first["evaluator"] and c["verdict"] == "better"]
        despite = (
            f", although overall it rose from {gains[0]['baseline']:.0%} to {gains[0]['candidate']:.0%}"
            if gains
            else ""
        )
        return "hold", f"{sentence}{despite}{others}."

    unproven = sorted((claim for claim in overall if not claim["low"] > -margin), key=lambda claim: claim["low"])
    if unproven:
        first = unproven[0]
        doubt = (
            f"{first['evaluator']} could be as much as {-first['low'] * 100:.1f} points worse, "
            f"beyond the margin of {points}"
        )
        return (
            "inconclusive",
            f"Inconclusive: {doubt}; {_cure(pairs, [claim['evaluator'] for claim in unproven], margin)}.",
        )
    if at_risk := [claim for claim in claims if claim["at_risk"]]:
        first = at_risk[0]
        return "inconclusive", (
            f"Inconclusive: rows without a result in both runs could hide a fall in {_subject(first)}; "
            "score them and compare again."
        )
    better = [claim["evaluator"] for claim in overall if claim["verdict"] == "better"]
    gain = f", and {listed(better)} improved" if better else ""
    return "ship", f"Ship: every pass rate is shown to fall by less than {points}, if at all, no slice got worse{gain}."


def _subject(claim: Mapping[Any, Any]) -> str:
    return (
        f'{claim["evaluator"]} where {claim["column"]} is "{claim["value"]}"'
        if "column" in claim
        else claim["evaluator"]
    )


def _cure(pairs: Mapping[str, Pairs], names: list[str], margin: float) -> str:
    needed, incomplete = [], 0
    for name in names:
        both = pairs[name].complete()
        incomplete = max(incomplete, len(pairs[name].ids) - len(both.ids))
        needed.append(rows_to_clear(Units.of(both.least, both.clusters), -1, -margin) if len(both.ids) else None)
    if incomplete:
        return f"first score the {counted(incomplete, 'row')} without a result in both runs"
    if None in needed:
        return "the fall seen so far is itself about that large, so more rows would probably confirm it"
    return f"about {max(rows for rows in needed if rows):,} rows like these would settle it"
