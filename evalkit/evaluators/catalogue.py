"""What is known about each evaluator before it runs."""

import functools
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any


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
    other_parameters: Sequence[str] = ()  # optional, and with no default
    defaults: Mapping[str, Any] = field(default_factory=dict)  # parameters that `define` fills in
    example: Mapping[str, Any] = field(default_factory=dict)  # parameters that the form offers, where none is usual
    code: str = ""  # "module:Class" under evalkit.evaluators, if plain code scores it on this machine
    local_judges: Sequence[str] = ()  # those that can score it on this machine: "embedded", "chat"
    on_foundry: bool = True
    safety: bool = False  # for a custom safety check; those of the kind "safety" always are
    tool_results_are_context: bool = False  # an agent's tool results may stand in for the context
    empty_context_fails: bool = False  # an empty list of passages is a failure, not a row to skip
    reads_tool_calls: bool = False  # it needs an agent's whole output, not only its text
    needs_recorded_calls: bool = False  # it would take plain text for an answer that called no tool
    reads_whole_exchange: bool = False  # it sees the system prompt, history and tool calls of other columns too
    may_be_empty: Sequence[str] = ()  # inputs for which an empty list is something to judge
    may_be_blank: Sequence[str] = ()  # inputs without which a row is the evaluator's error, and is not skipped
    reads_source: bool = False  # its inputs are the columns that its `source` parameter names
    reads_the_row: bool = False  # its code reads the uploaded row by the columns' names, and not through a mapping
    scores_conversations: bool = False  # Foundry can score a whole conversation with it, and not only a turn
    verdict_metrics: Sequence[str] = ()  # independent metrics, of which any one fails the row
    counts_words: bool = False  # Foundry finds its words at spaces, which Japanese and Chinese lack

    @property
    def inputs(self) -> list[str]:
        return list(dict.fromkeys([*(name for names in self.needs for name in names), *self.optional]))

    @property
    def asks_a_model(self) -> bool:
        return self.kind in ("judge", "rubric") or "model" in self.required_parameters

    @property
    def runs_on(self) -> str:
        places = {f"{judge} judge": True for judge in self.local_judges}
        places |= {"this machine": bool(self.code), "Foundry": self.on_foundry}
        return ", ".join(place for place, runs in places.items() if runs)

    @property
    def scale_text(self) -> str:
        if self.scale is None:
            return "not declared"
        return f"{self.scale[0]:g} to {self.scale[1]:g}" + ("" if self.higher_is_better else ", lower is better")

    def described(self) -> dict[str, Any]:
        inputs = " or ".join(" + ".join(names) for names in self.needs)
        return {"measures": self.about, "inputs": inputs, "scale": self.scale_text}


@functools.cache
def builtins() -> dict[str, Spec]:
    entries = tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))
    return {name: Spec(name=name, **entry) for name, entry in entries.items()}


def catalogue() -> Any:
    """The built-in evaluators as a DataFrame: what each measures, reads and scores, and where it can run."""
    import pandas as pd

    specs = builtins().values()
    lines = {spec.name: spec.described() | {"threshold": spec.threshold, "runs_on": spec.runs_on} for spec in specs}
    return pd.DataFrame.from_dict(lines, orient="index").rename_axis("evaluator")
