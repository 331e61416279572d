"""What is known about each evaluator before it runs."""

from __future__ import annotations

import functools
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pandas as pd

PLACES = {"embedded": "embedded judge", "chat": "chat judge", "code": "this machine"}


@dataclass(frozen=True)
class Spec:
    name: str
    kind: str  # judge, safety, code, grader, function, rubric, or unknown (custom, or newer than the catalogue)
    about: str = ""
    needs: Sequence[Sequence[str]] = ()  # every input of one of these sets must be mapped
    optional: Sequence[str] = ()
    takes_lists: Sequence[str] = ()  # inputs that Foundry accepts as lists; the rest must be text
    metric: str = ""  # the primary metric, where it is not named like the evaluator
    scale: Sequence[float] | None = None  # lowest and highest score
    higher_is_better: bool = True
    threshold: float | None = None  # the default pass mark, which itself passes
    threshold_parameter: str | None = None  # None where the verdict is yes or no
    required_parameters: Sequence[str] = ()
    local: Sequence[str] = ()  # what can score it without Foundry: keys of PLACES

    @property
    def inputs(self) -> list[str]:
        return list(dict.fromkeys([*(name for names in self.needs for name in names), *self.optional]))

    @property
    def runs_on(self) -> str:
        return ", ".join([*(PLACES[place] for place in self.local), *(["Foundry"] if self.kind != "function" else [])])

    @property
    def scale_text(self) -> str:
        if self.scale is None:
            return "not declared"
        return f"{self.scale[0]:g} to {self.scale[1]:g}" + ("" if self.higher_is_better else ", lower is better")


@functools.cache
def builtins() -> dict[str, Spec]:
    entries = tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))
    return {name: Spec(name=name, **entry) for name, entry in entries.items()}


def catalogue() -> pd.DataFrame:
    """Foundry's built-in evaluators: what each measures, reads and scores, and where it can run."""
    import pandas as pd

    return pd.DataFrame(
        {
            "evaluator": spec.name,
            "measures": spec.about,
            "inputs": " or ".join(" + ".join(names) for names in spec.needs),
            "scale": spec.scale_text,
            "threshold": spec.threshold,
            "runs_on": spec.runs_on,
        }
        for spec in builtins().values()
    ).set_index("evaluator")
