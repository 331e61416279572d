"""`prefer`: which of two sets of answers a chat judge likes better. It is an ordinary run over the pairs."""

import os
from typing import Any

from evalkit.backends.local.backend import Local
from evalkit.chat.model import ChatJudge
from evalkit.comparison.pairing import HOW_ROWS_PAIR, pair_rows
from evalkit.comparison.preference import ORDERS, Pair, Preference
from evalkit.dataset import Dataset, load
from evalkit.dataset.conversation import answer_parts, as_turns, read, tool_calls
from evalkit.dataset.fields import field_value
from evalkit.dataset.ids import comparable
from evalkit.dataset.inputs import is_no_answer, words
from evalkit.dataset.repeats import questions_of
from evalkit.dataset.slots import slot
from evalkit.dataset.turns import cluster_column, with_history
from evalkit.dataset.values import text
from evalkit.display.progress import Watch
from evalkit.errors import InputError
from evalkit.evaluators.rubric import RUBRICS, rubric
from evalkit.files import AnyPath, user_path
from evalkit.pipeline.evaluate import evaluate
from evalkit.planning.columns import no_column
from evalkit.results.history import PREFERENCE
from evalkit.results.run import Run, load_run
from evalkit.results.units import Rows, question_of

USUAL_CRITERIA = "which answer serves the person who asked better: correct first, then complete and to the point"
Row = dict[str, Any]


def prefer(
    baseline: Any,
    candidate: Any,
    judge: ChatJudge,
    criteria: str | None = None,
    out: AnyPath | None = None,
    *,
    overwrite: bool = False,
    progress: Watch = True,
) -> Preference:
    """Have the judge choose between the two answers to each question, once in each order.

    Each side is a run, its folder, or a file of answers. `criteria` says in words what makes an answer better.
    `overwrite` and `progress` are as for `evaluate`. Equal answers, and an empty one, cost no call.
    """
    if not isinstance(judge, ChatJudge):
        raise InputError(f'judge must be like ek.ChatJudge("gpt-6-luna"); found {type(judge).__name__}.')
    (old_rows, old_answers), (new_rows, new_answers) = _open(baseline), _open(candidate)
    rows = pair_rows(old_rows, new_rows)
    old_unasked, new_unasked = _outside_the_sample(baseline), _outside_the_sample(candidate)
    pairs, to_judge = [], []
    never_asked = (old_unasked | new_unasked) - set(rows.shared)
    for row_id in [row_id for row_id in rows.candidate | rows.baseline if row_id not in never_asked]:
        old = old_answers[rows.baseline[row_id]] if row_id in rows.baseline else None
        new = new_answers[rows.candidate[row_id]] if row_id in rows.candidate else None
        settled = _settled(old, new)
        pairs.append(Pair(row_id, (new or old or {})["unit"], settled))
        if old and new and not settled:
            context = {"context": old["context"]} if old["context"] and old["context"] == new["context"] else {}
            query = new["query"] if new["query"] == old["query"] else _without_system_prompt(new["query"])
            to_judge.append({"id": row_id, "query": query, **context, "old": old["answer"], "new": new["answer"]})
    if all(pair.settled == "missing" for pair in pairs):
        raise InputError(f"The two sides share no row. {HOW_ROWS_PAIR}")
    if not to_judge:
        return Preference(pairs, None)
    data = load(to_judge)
    data.name = PREFERENCE
    template = (RUBRICS / "_preference.md").read_text(encoding="utf-8")
    instructions = template.replace("CRITERIA", criteria or USUAL_CRITERIA)
    evaluators = [_criterion(name, instructions, *order, data) for name, order in ORDERS.items()]
    run = evaluate(data, evaluators, out, backend=Local(judge), overwrite=overwrite, progress=progress)
    return Preference(pairs, run)


def _criterion(name: str, instructions: str, first: str, second: str, data: Dataset) -> dict[str, Any]:
    inputs = {"query": "query", "answer_a": first, "answer_b": second}
    mapping = inputs | ({"context": "context"} if "context" in data.columns else {})
    templates = {role: slot(f"item.{column}") for role, column in mapping.items()}
    return rubric(name, instructions, list(inputs), scale=(1, 3)) | {"data_mapping": templates}


def _without_system_prompt(messages: list[Any]) -> list[Any]:
    """A side's own prompt would favour the answer that follows it."""
    return [message for message in messages if [part.role for part in read([message])] != ["system"]]


def _outside_the_sample(source: Any) -> set[str]:
    """Rows that a run was never asked say nothing of it."""
    run = load_run(source) if _is_run(source) else None
    return run.stored_rows.keys() - run.rows.keys() if run else set()


def _is_run(source: Any) -> bool:
    return isinstance(source, Run) or (isinstance(source, str | os.PathLike) and user_path(source).is_dir())


def _settled(old: Row | None, new: Row | None) -> str | None:
    """The outcome for the candidate, where it takes no judge."""
    if not (old and new) or old["failed"] or new["failed"] or comparable(old["query"]) != comparable(new["query"]):
        return "missing"
    if old["answer"] == new["answer"]:
        return "tie"
    return "loss" if not new["answer"] else "win" if not old["answer"] else None


def _open(source: Any) -> tuple[Rows, list[Row]]:
    """The rows, and what the judge would be shown of each. One that `failed` to generate says nothing of its side."""
    if _is_run(source):
        run = load_run(source)
        data, roles, ids = run.data, run.manifest.roles, list(run.rows)
        failed = set(ids) - run.answered.keys() if run.manifest.variant else set()
    else:
        data = load(source)
        roles, ids = data.roles, data.row_ids()
        spending = zip(ids, data.generation.spent, strict=True) if data.generation else ()
        failed = {row_id for row_id, spent in spending if spent is None}
    if lacking := [role for role in ("query", "response") if role not in roles]:
        raise InputError(no_column(data, "prefer", lacking[0]).fault + " Score it with a mapping, and give the run.")
    questions, cluster, rows = questions_of(data, ids), cluster_column(data), []
    for row_id, question, row in zip(ids, questions, data.rows, strict=True):
        answer = field_value(row, roles["response"])
        said = text(as_turns(answer_parts(answer))) if tool_calls(answer) else words(answer, verbatim=True).strip()
        rows.append(
            {
                "unit": text(row[cluster]) if cluster else question_of(question),
                "query": with_history(row, roles),
                "context": field_value(row, roles["context"]) if "context" in roles else None,
                "answer": "" if is_no_answer(answer) else said,
                "failed": row_id in failed and is_no_answer(answer),
            }
        )
    return Rows(data, ids, roles), rows
