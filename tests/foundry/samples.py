"""Rows to score, and views of what came back."""

from collections import Counter


def rows(count, **changes):
    """Rows r0, r1 ... `changes` are by id, as in r1={"context": None}."""
    return [
        {
            "id": f"r{n}",
            "query": f"Question {n}?",
            "response": f"Answer {n}.",
            "context": f"Passage {n}.",
            "ground_truth": f"Reference {n}.",
        }
        | changes.get(f"r{n}", {})
        for n in range(count)
    ]


def questions(count):
    return [{"id": f"r{n}", "query": f"Question {n}?"} for n in range(count)]


def results(run, evaluator="relevance"):
    return {result.row_id: result for result in run.results if result.evaluator == evaluator}


def outcomes(run, evaluator="relevance"):
    return [result.outcome for result in results(run, evaluator).values()]


def paid(fake):
    """How often each (row, evaluator) was scored."""
    return Counter((row_id, name) for row_id, name, _ in fake.judged if name != "answered")
