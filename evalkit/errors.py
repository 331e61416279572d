"""The errors that evalkit raises on purpose, and the words they share."""

import difflib
from collections.abc import Iterable, Sequence

MOST_LISTED = 20


class EvalkitError(Exception):
    """A failure with a message meant for the user. `exit_code` is what the command line exits with."""

    exit_code = 3

    def _render_traceback_(self) -> list[str]:
        # IPython's hook: the message is the whole story, and our frames would bury it.
        return [f"{type(self).__name__}: {self}"]


class GateError(EvalkitError):
    """A gate or a comparison did not pass."""

    exit_code = 1


class InputError(EvalkitError, ValueError):
    """The data, the definition or a setting is wrong. Takes one problem or several."""

    exit_code = 2

    def __init__(self, *problems: str) -> None:
        super().__init__(*problems)
        self.problems = list(problems)

    def __str__(self) -> str:
        if len(self.problems) == 1:
            return self.problems[0]
        return "\n".join([f"{len(self.problems)} problems:", *(f"- {problem}" for problem in self.problems)])


class ServiceError(EvalkitError):
    """The cloud service, the judge or the disk failed."""


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """A sentence (with a leading space) that offers the nearest known name, or nothing."""
    folded = {candidate.casefold(): candidate for candidate in known}
    nearest = difflib.get_close_matches(name.casefold(), folded, n=1)
    return f" Did you mean {folded[nearest[0]]!r}?" if nearest else ""


def listed(items: Sequence[object], most: int = MOST_LISTED) -> str:
    """The first few items, then a count of the rest."""
    shown = ", ".join(str(item) for item in items[:most])
    return shown if len(items) <= most else f"{shown} and {len(items) - most:,} more"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
