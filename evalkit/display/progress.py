"""Live counts of a run, and the bar that shows them."""

import sys
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any


@dataclass
class Progress:
    total: int
    done: int = 0
    status: str = ""
    outcomes: dict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))  # by evaluator

    def add(self, outcomes: Iterable[tuple[str, str]]) -> None:
        for evaluator, outcome in outcomes:
            self.outcomes[evaluator][outcome] += 1
            self.done += 1


def in_live_notebook() -> bool:
    """False in scripts and under papermill, whose requests do not allow input."""
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    kernel = getattr(shell, "kernel", None)
    return bool(kernel and kernel.get_parent().get("content", {}).get("allow_stdin"))


def progress_bar(total: int, done: int = 0, label: str = "Scoring", show: bool = True) -> Any:
    if in_live_notebook():
        from tqdm.notebook import tqdm
    else:
        from tqdm.std import tqdm

    # A log keeps every redraw, so there the bar moves seldom.
    pause = 0.2 if sys.stderr.isatty() or in_live_notebook() else 2.0
    return tqdm(total=total, initial=done, desc=label, unit="", mininterval=pause, disable=not show or done == total)
