"""What a run has to meet."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeGuard

from evalkit.comparison.answers import refuse_unknown_kinds
from evalkit.comparison.decision import MARGIN, Margin
from evalkit.files import AnyPath
from evalkit.results.gate import Gate, refuse_bad_options
from evalkit.results.labels import Labels
from evalkit.results.run import Run
from evalkit.store.experiment import members_of


@dataclass(frozen=True)
class Standard:
    """What a variant has to meet. `gates` and `confidence` are as for `Run.gate`, and the rest as for `compare`."""

    gates: Sequence[str] = ()
    confidence: float | None = None
    max_skipped: float = 0.1
    margin: Margin = MARGIN
    by: Sequence[str] = ()
    cluster: str | None = None
    pass_marks: Mapping[str, float] = field(default_factory=dict)
    allow: Sequence[str] = ()
    subset: bool = False

    def __post_init__(self) -> None:
        refuse_bad_options(self.confidence or None, self.max_skipped)
        for name in ("gates", "by", "allow"):
            given = getattr(self, name) or ()
            object.__setattr__(self, name, [given] if isinstance(given, str) else list(given))
        refuse_unknown_kinds(self.allow)

    @classmethod
    def of(cls, source: Run | AnyPath | None) -> "Standard":
        """The one that an experiment was run with. Anything else has the defaults."""
        members = members_of(source) if is_experiment(source) else None
        return cls(**members.standard) if members else cls()

    def unless(self, **given: Any) -> "Standard":
        """Whatever a caller gives takes the place of what is kept. None gives nothing."""
        return replace(self, **{name: value for name, value in given.items() if value is not None})

    def gate(self, run: Run, labels: Labels | None = None) -> Gate | None:
        options: dict[str, Any] = {"confidence": self.confidence or None, "max_skipped": self.max_skipped}
        return run.gate(self.gates, cluster=self.cluster, labels=labels, **options) if self.gates else None


def is_experiment(source: Run | AnyPath | None) -> TypeGuard[AnyPath]:
    return isinstance(source, str | os.PathLike) and members_of(source) is not None
