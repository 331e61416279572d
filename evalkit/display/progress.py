"""Live counts of a run, and the bar that shows them."""

import sys
import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from typing import Any


@dataclass
class Progress:
    total: int
    done: int = 0
    status: str = ""
    label: str = "Scoring"
    outcomes: dict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))  # by evaluator

    def add(self, results: Iterable[Any]) -> None:
        for result in results:
            self.outcomes[result.evaluator][result.outcome] += 1
            self.done += 1


Watch = bool | Callable[[Progress], None]  # whether to show a bar, or a function to give the live counts to


def in_live_notebook() -> bool:
    """False in scripts and under papermill, whose requests do not allow input."""
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    kernel = getattr(shell, "kernel", None)
    return bool(kernel and kernel.get_parent().get("content", {}).get("allow_stdin"))


class Watcher:
    """Passes progress on to a bar or to the user's function, from any thread."""

    def __init__(self, progress: Progress, watch: Watch) -> None:
        if in_live_notebook():
            from tqdm.notebook import tqdm
        else:
            from tqdm.std import tqdm

        # A log keeps every redraw, so there the bar moves seldom.
        pause = 0.2 if sys.stderr.isatty() or in_live_notebook() else 2.0
        hidden = watch is not True or progress.done == progress.total
        counts = {"total": progress.total, "initial": progress.done}
        self._bar = tqdm(**counts, desc=progress.label, unit="", mininterval=pause, disable=hidden)
        self._progress, self._watch, self._lock = progress, watch, threading.Lock()

    def advance(self, results: Collection[Any] = (), count: int = 0) -> None:
        """By these results, or by a bare count, which is negative for work that turned out not to stand."""
        if not (results or count):
            return
        with self._lock:
            before = self._progress.done
            self._progress.add(results)
            self._progress.done += count
            self._bar.update(self._progress.done - before)
            self._tell()

    def status(self, text: str) -> None:
        self._progress.status = text
        self._bar.set_postfix_str(text)
        self._tell()

    def close(self) -> None:
        self._bar.close()

    def _tell(self) -> None:
        if callable(self._watch):
            self._watch(self._progress)
