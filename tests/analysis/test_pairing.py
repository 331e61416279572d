"""Comparing, preferring and an experiment's files pair rows in one way."""

import json

import pytest

import evalkit as ek
from tests.local.fake_judge import FakeJudge, completion


def summaries(documents, answer):
    """One instruction over several documents, with no id."""
    return [
        {"query": "Sum it up.", "context": f"The text of document {n}.", "response": f"{answer} {n}", "truth": "new"}
        for n in documents
    ]


def test_a_comparison_pairs_rows_that_share_a_question_by_their_document():
    old, new = (ek.evaluate(rows, ["f1_score"]) for rows in (summaries(range(9), "old"), summaries([8, 4, 6], "new")))
    pairs = ek.compare(old, new).improvements()[["baseline_response", "candidate_response"]]
    assert sorted(pairs.values.tolist()) == [[f"old {n}", f"new {n}"] for n in (4, 6, 8)]


def test_a_preference_does_too():
    with FakeJudge(lambda _: completion(json.dumps({"reason": "Equal.", "score": 2}))) as server:
        judge = ek.ChatJudge("judge", server.url)
        preference = ek.prefer(summaries(range(9), "old"), summaries([8, 4, 6], "new"), judge)
    assert sorted((row["old"], row["new"]) for row in preference.run.rows.values()) == [
        (f"old {n}", f"new {n}") for n in (4, 6, 8)
    ]
    assert preference.lost == 6


def test_an_experiment_takes_from_a_file_the_rows_that_pair_with_its_questions():
    ranking = ek.experiment(summaries([8, 4, 6], ""), {"file": summaries(range(9), "old")}, ["f1_score"])
    assert sorted(ranking.runs["file"].values("response").values()) == ["old 4", "old 6", "old 8"]


@pytest.mark.parametrize(("asked", "answered"), [(2, 3), (3, 2), (1, 2), (2, 1)])
def test_a_file_is_refused_if_nothing_tells_its_repeated_rows_apart(asked, answered):
    with pytest.raises(ek.InputError, match="Give both an id column"):
        ek.experiment(summaries([1] * asked, ""), {"file": summaries([1] * answered, "old")}, ["f1_score"])
