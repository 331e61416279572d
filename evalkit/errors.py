"""The errors that evalkit raises on purpose."""

import contextlib
from collections.abc import Iterator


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
            return str(self.problems[0])
        return "\n".join([f"{len(self.problems)} problems:", *(f"- {problem}" for problem in self.problems)])


class ServiceError(EvalkitError):
    """The cloud service, the judge or the disk failed."""


@contextlib.contextmanager
def gathered(problems: list[str]) -> Iterator[None]:
    """Add an InputError's problems to the list and go on, so that the user hears of all at once."""
    try:
        yield
    except InputError as error:
        problems += error.problems
