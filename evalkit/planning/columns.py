"""Which field of the data feeds which input, and what to say when none does."""

from collections.abc import Collection, Mapping

from evalkit.dataset import Dataset
from evalkit.dataset.conversation import has_tool_results
from evalkit.dataset.spending import FIGURES
from evalkit.dataset.turns import unanswered
from evalkit.display.wording import Finding, advised, did_you_mean, listed, sentences

TEXT_ROLES = ("query", "response", "context", "ground_truth")
# These can matter where no criterion names them: to row ids, targets, empty answers, conversations and spending.
RECORDED_ROLES = ("id", "query", "response", "messages", "system_message", "tool_calls", *FIGURES)


class UnmappedInput(Finding):
    """A problem that a column would mend, such as one that a function hands back with its answer."""

    fault: str  # without the advice on what to type
    role: str
    column: str  # the one that was looked for


def unmapped(problem: str, role: str, column: str) -> UnmappedInput:
    found = UnmappedInput("sentences", parts=[problem])
    found.role, found.column = role, column
    return found


def no_column(data: Dataset, evaluator: str, role: str, asked: str | None = None) -> UnmappedInput:
    """Explain why `role` has no field. `asked` is the name that the user gave for it."""
    candidates = data.candidates.get(role, [])
    example = candidates[0] if candidates else "COLUMN"
    if asked is None and len(candidates) == 1:
        fault = f"needs a {role}, and none is chosen."
    elif asked is not None:
        fault = f"reads its {role} from {asked!r}, but {data.lacks(asked)}"
    elif len(candidates) > 1:
        fault = f"needs a {role}, and {data.name} has several: {listed(candidates)}."
    else:
        fault = f"needs a {role}, but {data.lacks(role)}"
    fault = f"Evaluator {evaluator!r} {fault}"
    if role == "response" and (not candidates or (asked is None and len(candidates) == 1)):
        fault = sentences(fault, advised("generate_answers"), *unanswered(data, "response"))
    problem = unmapped(sentences(fault, advised("map_a_column", role=role, column=example)), role, asked or role)
    problem.fault = fault
    return problem


def unknown_input(role: str, inputs: Collection[str]) -> str:
    return (
        f"No evaluator reads an input named {role!r}.{did_you_mean(role, inputs)} "
        f"A mapping goes from input to column, and the inputs are {listed(sorted(inputs))}."
    )


def recorded(mapping: Mapping[str, str]) -> dict[str, str]:
    """The part of a mapping that a definition keeps in its metadata."""
    return {f"{role}_column": mapping[role] or "" for role in RECORDED_ROLES if role in mapping}


def answers_hold_tool_results(data: Dataset, field: str | None) -> bool:
    """An agent's answer can carry its own evidence, which stands in for a context."""
    return field is not None and any(map(has_tool_results, data.values(field)))
