"""How well the retrieved documents were ranked, as trec_eval's recall_k and ndcg_cut_k measure it."""

import math
from collections.abc import Iterable
from typing import Any

from evalkit.dataset.inputs import as_list
from evalkit.dataset.values import first, id_text, is_blank, structured
from evalkit.display.wording import Finding
from evalkit.errors import InputError
from evalkit.evaluators.base import Evaluator, Inputs, Verdict

ID_KEYS = ("id", "doc_id", "document_id", "doc_uri", "chunk_id")
GRADE_KEYS = ("grade", "relevance", "relevance_score", "rel", "query_relevance_label", "label", "score")


class Ranking(Evaluator):
    def configure(self) -> None:
        self.k = self.parameters.get("k", self.spec.defaults["k"])
        if type(self.k) is not int or self.k < 1:
            raise InputError(f"has k={self.k!r}. Give the number of documents that count, 1 or more.")

    def refusal(self, inputs: Inputs) -> str | None:
        try:
            self._gains(**inputs)
        except ValueError as problem:
            return str(problem)
        return None

    def _gains(self, retrieved_ids: Any, relevant_ids: Any) -> tuple[list[float], list[float]]:
        """The grade of each of the first k documents, and of every relevant one. A repeat gains nothing."""
        relevant = grades(relevant_ids)
        ideal = sorted(relevant.values(), reverse=True)
        return [relevant.pop(_id(item), 0.0) for item in _items(retrieved_ids, "retrieved_ids")[: self.k]], ideal


class Recall(Ranking):
    def score(self, retrieved_ids: Any, relevant_ids: Any) -> Verdict:
        gains, ideal = self._gains(retrieved_ids, relevant_ids)
        found = sum(map(bool, gains))
        return Verdict(found / len(ideal), reason=Finding("relevant_found", k=self.k, found=found, relevant=len(ideal)))


class Ndcg(Ranking):
    def score(self, retrieved_ids: Any, relevant_ids: Any) -> Verdict:
        gains, ideal = self._gains(retrieved_ids, relevant_ids)
        ranks = [rank for rank, gain in enumerate(gains, 1) if gain]
        reason = Finding("relevant_ranks", ranks=ranks) if ranks else Finding("none_relevant", k=self.k)
        return Verdict(min(1.0, _discounted(gains) / _discounted(ideal[: self.k])), reason=reason)


def grades(value: Any) -> dict[str, float]:
    """The relevant documents' grades, from a list of ids or of objects, or from id to grade."""
    parsed = structured(value)
    if isinstance(parsed, dict):
        graded = {id_text(key): 0 if grade is None else grade for key, grade in parsed.items()}
    else:
        given = {_id(item): _grade(item) for item in _items(value, "relevant_ids") if not is_blank(item)}
        graded = {key: 1 if grade is None else grade for key, grade in given.items()}
    try:
        return {key: float(grade) for key, grade in graded.items() if float(grade) > 0}
    except (TypeError, ValueError):
        raise ValueError("a grade in relevant_ids is not a number. Write them as in {'d1': 2, 'd7': 1}.") from None


def has_none_relevant(value: Any) -> bool:
    """Such a row has no right ranking. One that cannot be read is left for the evaluator to refuse."""
    try:
        return not grades(value)
    except ValueError:
        return False


def _items(value: Any, name: str) -> list[Any]:
    parsed = structured(value)
    if isinstance(parsed, dict) and all(isinstance(score, int | float) for score in parsed.values()):
        return sorted(parsed, key=lambda key: (parsed[key], key), reverse=True)  # id to score, as in a TREC run
    if (items := as_list(value)) is None or (isinstance(parsed, str) and len(parsed.split()) > 1):
        raise ValueError(f'{name} is text that may hold several ids. Write it as a JSON list, as in ["d1", "d7"].')
    return items


def _id(item: Any) -> str:
    found = first(item, ID_KEYS) if isinstance(item, dict) else item
    if isinstance(found, list) or (found is None and item is not None):
        raise ValueError(f"a document has no id. Give a list of ids, or of objects with one of {', '.join(ID_KEYS)}.")
    return id_text(found)


def _grade(item: Any) -> Any:
    grade = first(item, GRADE_KEYS)
    others = [key for key in item if key not in ID_KEYS] if grade is None and isinstance(item, dict) else []
    if numbers := [key for key in others if isinstance(item[key], int | float)]:
        raise ValueError(f"{numbers[0]!r} in relevant_ids may be a grade. If it is, name it 'grade'; else remove it.")
    return grade


def _discounted(gains: Iterable[float]) -> float:
    return sum(gain / math.log2(rank + 1) for rank, gain in enumerate(gains, 1))
