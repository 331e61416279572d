"""What can be foreseen about scoring on this machine: rows that would be refused, and inputs that would be missed."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from evalkit.backends.local.workers import Call
from evalkit.display.wording import MOST_LISTED, did_you_mean, listed, sentences
from evalkit.planning.plan import Review, Task


def refused_rows(calls: list[Call], tasks: Sequence[Task]) -> Review:
    """What is only likely, such as a row's language, is a note unless it holds for most rows."""
    refused: dict[tuple[str, str], list[str]] = defaultdict(list)
    unserved: dict[tuple[str, str], list[str]] = defaultdict(list)
    for call in calls:
        sure = call.evaluator.refusal(call.inputs)
        why = sure or call.evaluator.unserved(call.inputs)
        if why and not call.is_unanswered:
            (refused if sure else unserved)[call.task.step.measure.name, why].append(call.task.where)
    rows = Counter(task.step.measure.name for task in tasks)
    doubted = Counter(name for (name, _), places in unserved.items() for _ in places)
    review = Review()
    for (name, why), places in [*refused.items(), *unserved.items()][:MOST_LISTED]:
        stops_the_run = (name, why) in refused or 2 * doubted[name] > rows[name]
        said = sentences(f"{name!r} cannot score {listed(places)}:", why)
        (review.problems if stops_the_run else review.notes).append(said)
    return review


def review_defaults(review: Review, tasks: Sequence[Task]) -> None:
    """Name each parameter of a function that reads no column, and so keeps its default on every row.

    An empty default beside a spare column of a like name is a problem, since the function would be checking nothing.
    """
    data_of = {task.step: task.data for task in tasks}
    for step, data in data_of.items():
        defaults = step.criterion.function.defaults if step.criterion.function else {}
        for name in [name for name in defaults if name not in step.fields]:
            taken = {name, *step.fields.values(), *data.roles.values()}
            near = did_you_mean(name, [field for field in data.fields if field not in taken])
            said = f"Evaluator {step.measure.name!r} reads no column as {name!r}, so every row gets its default.{near}"
            if near and isinstance(defaults[name], str | list | tuple | set | dict | None) and not defaults[name]:
                review.problems.append(f"{said} If so, map {name} to that column. If not, rename the parameter.")
            else:
                review.notes.append(said)
