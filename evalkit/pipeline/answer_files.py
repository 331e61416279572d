"""The part of a file of answers that an experiment's questions call for."""

from collections.abc import Mapping
from dataclasses import replace

from evalkit.comparison.pairing import HOW_ROWS_PAIR, pair_rows
from evalkit.dataset import Dataset
from evalkit.dataset.turns import arranged
from evalkit.display.wording import Finding
from evalkit.errors import InputError
from evalkit.pipeline.define import Evaluators, columns_read
from evalkit.results.units import Rows


def answers_to(
    questions: Dataset | None, answers: Dataset, evaluators: Evaluators, mapping: Mapping[str, str] | None
) -> Dataset:
    """The rows of a file that answer the questions. It may answer others too."""
    if questions is None:
        return answers
    given = _as_scored(answers, evaluators, mapping)
    rows = pair_rows(given, _as_scored(questions, evaluators, mapping))
    if not rows.shared:
        raise InputError(f"{answers.name} answers no question of {questions.name}. {HOW_ROWS_PAIR}")
    unpaired = rows.baseline.keys() ^ rows.candidate.keys()
    if rows.topics and {rows.topics[key] for key in unpaired} & {rows.topics[key] for key in rows.shared}:
        raise InputError(
            f"{answers.name} and {questions.name} repeat some questions a different number of times, so their rows "
            "cannot be paired. Give both an id column."
        )
    kept = sorted({rows.baseline[key] for key in rows.shared})
    if left_out := len(given.data) - len(kept):
        answers = given.data.only(kept)
        answers.notes.append(Finding("other_questions", rows=left_out, name=answers.name))
    if unanswered := len(rows.candidate.keys() - rows.baseline.keys()):
        answers = replace(answers, notes=[*answers.notes, Finding("questions_unanswered", questions=unanswered)])
    return answers


def _as_scored(data: Dataset, evaluators: Evaluators, mapping: Mapping[str, str] | None) -> Rows:
    columns = columns_read(data, evaluators, mapping)
    data = arranged(data, columns)
    return Rows(data, data.row_ids(columns), data.roles_with(columns))
