"""`sample_to_label`: answers for a person to label, with none of the judge's opinions to sway them."""

import pandas as pd

from evalkit.comparison.compare import Comparison
from evalkit.dataset.strict import digest
from evalkit.errors import InputError
from evalkit.results.answer_texts import Texts, fields_shown, texts_of
from evalkit.results.run import Run


def sample_to_label(
    source: Run | Comparison, rows: int = 50, seed: int = 0, evaluator: str | None = None
) -> pd.DataFrame:
    """A table with an empty `label` column: of a run's random rows, or of the questions that would check a comparison.

    A comparison's has a line for each of a question's two answers, in blind order. It is for `evaluator`, by default
    the one that the verdict turns on, which `sheet.attrs["evaluator"]` names.
    """
    if not isinstance(rows, int) or rows < 1:
        raise InputError(f"rows must be a number of questions, 1 or more; found {rows!r}.")
    if isinstance(source, Comparison):
        evaluator = evaluator or source.deciding_evaluator
        ids = shuffled(source.people(evaluator).draw(rows, seed))
        answers = [(run, row_id) for row_id in ids for run in in_blind_order(source, row_id)]
    else:
        ids = sorted(source.rows, key=lambda row_id: digest("label", seed, row_id))[:rows]
        answers = [(source, row_id) for row_id in ids]
    return sheet_of(answers, evaluator)


def sheet_of(answers: list[tuple[Run, str]], evaluator: str | None) -> pd.DataFrame:
    lines = [{"row_id": row_id, **shown(run, row_id, evaluator), "label": None} for run, row_id in answers]
    sheet = pd.DataFrame(lines, columns=None if lines else ["row_id", "query", "response", "label"], dtype=object)
    if not any(line["earlier_turns"] for line in lines):
        sheet = sheet.drop(columns="earlier_turns", errors="ignore")
    sheet["label"] = sheet.pop("label")
    if evaluator and answers:
        about = answers[0][0].measure(evaluator).about
        sheet.attrs = {"evaluator": evaluator, "to_label": f"Does this answer pass {evaluator}? {about}"}
    return sheet


def shown(run: Run, row_id: str, evaluator: str | None) -> Texts:
    return texts_of(run.rows[row_id], fields_shown(run, evaluator), run.manifest.roles)


def shuffled(ids: list[str]) -> list[str]:
    """The order of a draw would give the judge's verdicts away."""
    return sorted(ids, key=lambda row_id: digest("place", row_id))


def in_blind_order(comparison: Comparison, row_id: str) -> list[Run]:
    runs = [comparison.baseline, comparison.candidate]
    return runs[::-1] if int(digest("side", row_id)[0], 16) % 2 else runs
