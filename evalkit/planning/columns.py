"""Which field of the data feeds which input, and what to say when none does."""

from collections.abc import Collection, Iterable, Mapping

from evalkit.dataset import Dataset
from evalkit.dataset.conversation import has_tool_results
from evalkit.dataset.dataset import glimpse
from evalkit.dataset.fields import role_of
from evalkit.dataset.rivals import holds_links, other_answers, unread_prose
from evalkit.dataset.spending import FIGURES
from evalkit.dataset.turns import unanswered
from evalkit.dataset.values import is_blank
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


def once_each(problems: Iterable[str]) -> list[str]:
    """A missing column is one problem, however many evaluators read it."""
    first: dict[str, str] = {}
    for problem in problems:
        first.setdefault(problem.column if isinstance(problem, UnmappedInput) else problem, problem)
    return list(first.values())


def no_column(
    data: Dataset, evaluator: str, role: str, asked: str | None = None, taken: Collection[str] = ()
) -> UnmappedInput:
    """Explain why `role` has no field. `asked` is the name that the user gave for it, and `taken` have other roles."""
    candidates = data.candidates.get(role, [])
    likely = candidates or [field for field in _likely_fields(data, role) if field not in taken]
    example = likely[0] if likely else "COLUMN"
    needs = f"needs a {role}" if role in TEXT_ROLES else f"needs a column for {role}"
    if asked is None and len(candidates) == 1:
        fault = f"{needs}, and none is chosen."
    elif asked is not None:
        fault = f"reads its {role} from {asked!r}, but {data.lacks(asked)}"
    elif len(candidates) > 1:
        fault = f"{needs}, and {data.name} has several: {_with_samples(data, candidates)}."
    else:
        fault = f"{needs}, but {data.lacks(role)}"
        fault += f" It may be {_with_samples(data, likely)}." if likely else ""
    fault = f"Evaluator {evaluator!r} {fault}"
    if role == "response" and (not candidates or (asked is None and len(candidates) == 1)):
        fault = sentences(fault, advised("generate_answers"), *unanswered(data, "response"))
    advice = [advised("map_a_column", role=role, column=example)]
    if role in ("query", "context") and len(candidates) == 2:
        advice.append(advised("join_columns", role=role, columns=candidates, joined="+".join(candidates)))
    problem = unmapped(sentences(fault, *advice), role, asked or role)
    problem.fault = fault
    return problem


def doubt(data: Dataset, role: str, roles: Mapping[str, str], read: Collection[str] = ()) -> str:
    """The question to ask before the role goes to the field that is named like it. Empty if that has no rival."""
    field, taken = roles.get(role, ""), [*roles.values(), *read]
    if not field or field in data.answer_columns:
        return ""
    if role == "response" and (others := other_answers(data.rows, field, taken, roles.get("ground_truth"))):
        fault = f"Which column of {data.name} holds the answers to score: {_with_samples(data, [field, *others])}?"
        return sentences(fault, advised("map_a_column", role=role, column=others[0]))
    if role in ("ground_truth", "context") and holds_links(data.rows, field):
        if role == "ground_truth" and holds_links(data.rows, roles.get("response", "")):
            return ""
        fields = [field, *unread_prose(data.rows, taken)]
        fault = (
            f"{field!r} holds links or the names of files. Which column is the {role}: {_with_samples(data, fields)}?"
        )
        return sentences(fault, advised("map_a_column", role=role, column=fields[1] if fields[1:] else "COLUMN"))
    return ""


def _likely_fields(data: Dataset, role: str) -> list[str]:
    """Where no column is named like the role: the fields inside others that are, or else those that hold prose."""
    inside = [field for field in data.fields if role_of(field.rpartition(".")[2]) == role and ".0." not in field]
    return inside or (unread_prose(data.rows, data.roles.values()) if role in TEXT_ROLES else [])


def _with_samples(data: Dataset, fields: list[str]) -> str:
    samples = (next((glimpse(value) for value in data.values(field) if not is_blank(value)), "") for field in fields)
    return listed(
        [f"{field} ({repr(sample) if sample else 'empty'})" for field, sample in zip(fields, samples, strict=True)], 8
    )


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
