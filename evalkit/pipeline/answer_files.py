"""The part of a file of answers that an experiment's questions call for."""

from collections import Counter
from collections.abc import Mapping

from evalkit.comparison.documents import question_of
from evalkit.comparison.pairing import HOW_ROWS_PAIR
from evalkit.dataset import Dataset
from evalkit.dataset.ids import comparable
from evalkit.dataset.repeats import has_repeats, questions_of
from evalkit.dataset.turns import arranged
from evalkit.display.wording import counted
from evalkit.errors import InputError
from evalkit.pipeline.define import Evaluators, columns_read


def answers_to(
    questions: Dataset | None, answers: Dataset, evaluators: Evaluators, mapping: Mapping[str, str] | None
) -> Dataset:
    """The rows of a file that answer the questions. It may answer others too."""
    if questions is None:
        return answers
    _, wanted, wanted_contexts = _identities(questions, evaluators, mapping)
    given, found, contexts = _identities(answers, evaluators, mapping)
    asked = Counter(wanted)
    kept = [at for at, question in enumerate(found) if question in asked]
    if not kept:
        raise InputError(f"{answers.name} answers no question of {questions.name}. {HOW_ROWS_PAIR}")

    def is_one_to_one() -> bool:
        return has_repeats(given) or all(
            asked[one] == count for one, count in Counter(found[at] for at in kept).items()
        )

    if not is_one_to_one():  # rows that repeat a question can only be told apart by what it is about
        pairs = set(zip(wanted, wanted_contexts, strict=True))
        kept = [at for at in kept if (found[at], contexts[at]) in pairs]
    if not (kept and is_one_to_one()):
        raise InputError(
            f"{answers.name} and {questions.name} repeat some questions a different number of times, so their rows "
            "cannot be paired. Give both an id column."
        )
    if len(kept) == len(given):
        return answers
    part = given.only(kept)
    part.notes.append(f"Left out {counted(len(given) - len(kept), 'row')} of {answers.name}, for other questions.")
    return part


def _identities(
    data: Dataset, evaluators: Evaluators, mapping: Mapping[str, str] | None
) -> tuple[Dataset, list[str], list[str]]:
    """The data as it will be scored, and each row's question and context."""
    columns = columns_read(data, evaluators, mapping)
    data = arranged(data, columns)
    contexts = data.values(data.roles_with(columns).get("context", ""))
    return data, list(map(question_of, questions_of(data, data.row_ids(columns)))), list(map(comparable, contexts))
