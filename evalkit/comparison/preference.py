"""What a judge's choices between pairs of answers add up to."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from evalkit.display import blocks
from evalkit.display.wording import counted
from evalkit.results.models import model_cautions
from evalkit.results.run import Run
from evalkit.stats.intervals import Units
from evalkit.stats.significance import ALPHA

ORDERS = {"baseline_first": ("old", "new"), "candidate_first": ("new", "old")}
# The judge gives 1 for the first answer, 2 for neither and 3 for the second. These are outcomes for the candidate.
OUTCOMES = {"baseline_first": {1: "loss", 2: "tie", 3: "win"}, "candidate_first": {1: "win", 2: "tie", 3: "loss"}}
POINTS = {"win": 1, "tie": 0, "loss": -1}


class Pair(NamedTuple):
    row_id: str
    unit: str  # pairs that share it, such as the repeats of a question, count as one
    settled: str | None  # the outcome, where it takes no judge


class Preference(blocks.Shown):
    """The candidate's `wins`, `ties` and `losses`. A pair on which the two orders disagree is a tie.

    `lost` counts the pairs with no outcome. `decision` is "better" or "worse" only if that holds whatever they were.
    """

    def __init__(self, pairs: Sequence[Pair], run: Run | None) -> None:
        self.run, self._frame = run, _outcomes(pairs, run)
        outcome, units = self._frame["outcome"], self._frame.pop("unit").to_numpy(dtype=str)
        self.wins, self.ties, self.losses, self.lost = (int((outcome == kind).sum()) for kind in [*POINTS, "missing"])
        judged = self._frame[list(ORDERS)].dropna()
        self.flip_rate = float((judged.nunique(axis="columns") > 1).mean()) if len(judged) else math.nan
        points = outcome.map(POINTS).astype(float)
        at_worst, at_best = (points.fillna(end).to_numpy() for end in (-1, 1))
        p_better, p_worse = (min(1.0, 2 * Units.of(side, units).p_above_zero()) for side in (at_worst, -at_best))
        self.p_value = min(p_better, p_worse)
        self.decision = "better" if p_better < ALPHA else "worse" if p_worse < ALPHA else "no clear change"

    def to_frame(self) -> pd.DataFrame:
        """A line for each pair: its outcome, and what the judge chose and said in each order."""
        return self._frame.copy()

    def _view(self) -> blocks.Block:
        counts = {"wins": self.wins, "ties": self.ties, "losses": self.losses, "no outcome": self.lost}
        notes = [f"The exact two-sided test gives p = {self.p_value:.3g}."]
        if not math.isnan(self.flip_rate):
            notes.append(f"The order changed the judge's choice in {self.flip_rate:.1%} of its pairs. Those are ties.")
        if self.lost:
            notes.append(
                f"{counted(self.lost, 'pair')} errored or had only one answer, and count against either claim."
            )
        notes += [f"{caution}." for caution in model_cautions([self.run] if self.run else [])]
        title = "No clear preference." if self.decision == "no clear change" else f"The candidate is {self.decision}."
        return blocks.card(title, [blocks.table([counts], kind="ek-narrow")], notes, self.decision)


def _outcomes(pairs: Sequence[Pair], run: Run | None) -> pd.DataFrame:
    frame = pd.DataFrame(pairs).set_index("row_id")
    for order, meanings in OUTCOMES.items():
        results = run.by_evaluator[order] if run else pd.DataFrame(columns=["score", "reason"])
        frame[order], frame[f"{order}_reason"] = results["score"].map(meanings), results["reason"]
    first, second = (frame[order] for order in ORDERS)
    judged = np.select([first.isna() | second.isna(), first == second], ["missing", first.astype(object)], "tie")
    frame.insert(0, "outcome", frame.pop("settled").astype(object).fillna(pd.Series(judged, frame.index)))
    return frame
