"""The answer of `Run.gate`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from evalkit.display import html
from evalkit.errors import GateError

if TYPE_CHECKING:
    import pandas as pd

    from evalkit.analysis.gate import GateOutcome, RuleResult


@dataclass(frozen=True, repr=False)
class Gate:
    rules: list[RuleResult]

    @property
    def outcome(self) -> GateOutcome:
        outcomes = {rule.outcome for rule in self.rules}
        return "fail" if "fail" in outcomes else "inconclusive" if "inconclusive" in outcomes else "pass"

    @property
    def passed(self) -> bool:
        return self.outcome == "pass"

    @property
    def reason(self) -> str:
        return "\n".join(
            f"{rule.rule}: {rule.outcome}. {rule.reason}" + (f" Rows {rule.lost_rows}" if rule.lost_rows else "")
            for rule in self.rules
        )

    def to_frame(self) -> pd.DataFrame:
        import pandas as pd

        return pd.DataFrame(self.rules).set_index("rule")

    def raise_unless_passed(self) -> None:
        if not self.passed:
            raise GateError(self.reason)

    def __bool__(self) -> bool:
        return self.passed

    def __repr__(self) -> str:
        return f"Gate: {self.outcome}\n{self.reason}"

    def _repr_html_(self) -> str:
        from evalkit.views import tables

        lost = dict.fromkeys(f"No result for rows {rule.lost_rows}" for rule in self.rules if rule.lost_rows)
        return html.card(
            f"Gate: {self.outcome}", [html.table(tables.gate_lines(self.rules))], map(html.private, lost), self.outcome
        ).html
