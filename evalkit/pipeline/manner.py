"""What one call asks of each step of a run."""

from collections.abc import Collection
from dataclasses import dataclass, field
from threading import Event

from evalkit.display.progress import Watch


@dataclass(frozen=True)
class Manner:
    """How to go about a run. The first four are as for `evaluate`."""

    overwrite: bool = False
    wait: bool = True
    progress: Watch = True
    stop: Event = field(default_factory=Event)
    label: str = ""  # beside the progress bar
    comes_back: bool = False  # see Job
    only: Collection[str] = ()  # the evaluators to score, if not all
    # By label, the rows that got no answer and why. One call does not pay for them again at each of its steps.
    failures: dict[str, dict[str, str]] = field(default_factory=dict)
