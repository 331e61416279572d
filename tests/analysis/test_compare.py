import random

import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import evalkit as ek
from tests.runs import paired, run_of

quick = settings(max_examples=25, suppress_health_check=[HealthCheck.function_scoped_fixture])
counts = st.tuples(st.integers(1, 90), st.integers(0, 12), st.integers(0, 12), st.integers(0, 5))


def compare(old, new, options=None, **columns):
    return ek.compare(run_of(old, **columns), run_of(new, **columns), **options or {})


def two_topics(returns, others):
    (old, new), (more_old, more_new) = paired(*returns), paired(*others)
    return old + more_old, new + more_new, ["returns"] * len(old) + ["other"] * len(more_old)


def test_the_published_example_of_161_pairs():
    line = compare(*paired(59, 6, 16, 80)).summary().loc["quality"]
    assert line["p_value"] == pytest.approx(0.052479, abs=1e-6)
    assert line[["low", "high"]].tolist() == pytest.approx([-0.1268, 0.0006], abs=1e-4)
    assert line[["gained", "lost", "change", "mean_change"]].tolist() == pytest.approx([6, 16, -10 / 161, -40 / 161])


def test_an_overall_gain_does_not_hide_a_loss_in_one_category():
    old, new, topics = two_topics((54, 0, 19, 27), (310, 46, 4, 40))
    comparison = compare(old, new, topic=topics)
    assert comparison.summary().loc["quality", ["change", "verdict"]].tolist() == [pytest.approx(0.046), "better"]
    assert comparison.decision == "hold"
    assert '"returns" fell from 73% to 54%' in comparison.reason and "went from 77% to 82%" in comparison.reason
    assert comparison.slices().loc[0, ["value", "verdict", "p_value"]].tolist() == [
        "returns",
        "worse",
        pytest.approx(2**-18),
    ]
    assert comparison.regressions()["topic"].tolist() == ["returns"] * 19 + ["other"] * 4
    assert len(comparison.improvements()) == 46
    with pytest.raises(ek.GateError, match="returns"):
        comparison.raise_unless_passed()


def test_identical_runs_ship_only_with_enough_rows():
    assert compare(*paired(72)).decision == "ship"
    few = compare(*paired(71))
    assert few.decision == "inconclusive" and "about 72 rows" in few.reason
    assert any("too few rows" in note for note in few.notes)


def test_a_fall_is_significant_only_after_allowing_for_the_number_of_evaluators():
    old, new = paired(94, 0, 6)
    assert compare(old, new).decision == "hold"
    assert compare({"a": old, "b": old}, {"a": new, "b": old}).decision == "inconclusive"


def test_on_a_lower_is_better_scale_higher_scores_are_the_regression():
    assert ek.compare(*(run_of(s, higher_is_better=False) for s in ([1] * 30, [5] * 10 + [1] * 20))).decision == "hold"


def test_a_steady_pass_rate_cannot_hide_a_collapse_in_scores():
    assert "scores of quality got worse" in compare([5] * 100, [3] * 100).reason
    assert not compare([5] * 100, [3] * 100) and not compare([5] * 100, [3] * 99 + ["error"])
    assert not ek.compare(*(run_of([score] * 100, higher_is_better=False) for score in (1, 3)))
    assert "too few rows pass" in compare([1.1] * 100, [1] * 100).reason
    slight = compare([5] * 500, [4.9] * 500)
    assert slight and "mean score of quality got worse (-0.10)" in slight.notes[0]


def test_shipping_says_what_was_not_looked_at():
    scores = [5] * 80 + ["skipped"] * 8
    reason = ek.compare(run_of({"a": scores, "b": scores}), run_of({"a": scores})).reason
    assert reason.startswith("Ship") and "b is in run" in reason and "skipped 8 rows" in reason


def test_draws_of_one_question_are_not_paired_by_their_answers():
    def scored(right, out):
        rows = [{"query": f"Q{n % 2}", "response": "yes" if n < right else "no", "truth": "yes"} for n in range(200)]
        return ek.evaluate(rows, ["string_check"], out)

    comparison = ek.compare(scored(104, "old"), scored(96, "new"))
    assert comparison.decision == "inconclusive" and "repeat a question" in comparison.notes[0]


def test_one_long_category_name_does_not_hide_the_column():
    old, new, topics = two_topics((60, 0, 40), (360, 40))
    assert compare(old, new, topic=[topic if topic == "returns" else "x" * 70 for topic in topics]).decision == "hold"


def test_losses_within_one_conversation_are_one_piece_of_evidence():
    old, new = paired(90, 0, 10)
    chats = [at // 10 for at in range(100)]
    assert compare(old, new, {"by": []}, chat=chats).decision == "hold"
    assert compare(old, new, {"cluster": "chat"}, chat=chats).decision == "inconclusive"


def test_errors_cannot_erase_a_regressed_slice():
    old, new, topics = two_topics((10, 0, 10), (400, 80))
    assert compare(old, new, topic=topics).decision == "hold"
    hidden = compare(old, ["error" if score == 1 else score for score in new], topic=topics)
    assert hidden.decision == "inconclusive" and "returns" in hidden.reason


def test_dropped_rows_block_and_rows_skipped_on_one_side_count_as_missing():
    dropped = ek.compare(run_of([5] * 200), run_of([5] * 180))
    assert dropped.decision == "inconclusive" and "the candidate lacks 20 rows" in dropped.reason
    skipped = compare([5] * 200, [5] * 180 + ["skipped"] * 20)
    assert skipped.summary().loc["quality", ["rows", "incomplete"]].tolist() == [200, 20]
    assert compare(*[[5] * 180 + ["skipped"] * 20] * 2).summary().loc["quality", ["rows", "incomplete"]].tolist() == [
        180,
        0,
    ]


def test_equal_ids_do_not_pair_different_questions():
    with pytest.raises(ek.InputError, match="share no row"):
        ek.compare(run_of([5] * 3), run_of([5] * 3, query=["x", "y", "z"]))
    edited = ek.compare(run_of([5] * 2), run_of([5] * 2, query=["Question 0?", "Another?"]))
    assert edited.summary().loc["quality", "rows"] == 1 and "(r1)" in edited.notes[0]


def test_other_judges_and_thresholds_are_refused_and_other_evaluators_are_stated():
    with pytest.raises(ek.InputError, match="could be the judge's"):
        ek.compare(run_of([5]), run_of([5], judge="another"))
    with pytest.raises(ek.InputError, match="with_thresholds"):
        ek.compare(run_of([5]), run_of([5]).with_thresholds(quality=4))
    assert "b is in run" in ek.compare(run_of({"a": [5], "b": [5]}), run_of({"a": [5]})).notes[0]


def test_a_column_that_describes_the_answers_makes_no_false_hold():
    old, new = paired(400, 20, 20, 60)
    runs = [run_of(scores, grade=["good" if score == 5 else "bad" for score in scores]) for scores in (old, new)]
    comparison = ek.compare(*runs)
    assert comparison.decision == "ship" and "grade" in comparison.notes[0]


def test_a_misspelt_slice_column_is_an_error():
    with pytest.raises(ek.InputError, match="Did you mean 'topic'"):
        compare([5], [5], {"by": "topik"}, topic=["a"])


@quick
@given(counts, counts, st.booleans())
def test_swapping_the_runs_mirrors_the_result(returns, others, clustered):
    old, new, topics = two_topics(returns, others)
    new[0] = "error"
    columns = {"topic": topics, "chat": [at // 3 for at in range(len(old))]}
    options = {"by": "topic", "cluster": "chat" if clustered else None}
    there, back = compare(old, new, options, **columns), compare(new, old, options, **columns)
    for one, other in (
        (there.summary(), back.summary()),
        (there.slices().sort_values("value"), back.slices().sort_values("value")),
    ):
        assert one[["change", "low", "high"]].values == pytest.approx(
            -other[["change", "high", "low"]].values, nan_ok=True
        )
        assert one[["gained", "p_value", "p_adjusted"]].values == pytest.approx(
            other[["lost", "p_value", "p_adjusted"]].values
        )
        assert (one["verdict"] == "worse").tolist() == (other["verdict"] == "better").tolist()


@quick
@given(counts, counts, st.integers(0, 99))
def test_row_order_changes_nothing(returns, others, seed):
    old, new, topics = two_topics(returns, others)
    order = random.Random(seed).sample(range(len(old)), len(old))
    plain = compare(old, new, topic=topics)
    shuffled = ek.compare(run_of(old, order=order, topic=topics), run_of(new, order=order[::-1], topic=topics))
    assert shuffled.reason == plain.reason
    for table in ("summary", "slices", "regressions"):
        pd.testing.assert_frame_equal(getattr(shuffled, table)(), getattr(plain, table)())


@quick
@given(counts, counts, st.booleans(), st.lists(st.integers(0, 300), min_size=1, max_size=12), st.booleans())
def test_an_error_never_helps_a_decision(returns, others, in_baseline, places, clustered):
    old, new, topics = two_topics(returns, others)
    columns = {"topic": topics, "chat": [at // 2 for at in range(len(old))]}
    options = {"margin": 0.2, "by": "topic", "cluster": "chat" if clustered else None}
    before = compare(old, new, options, **columns)
    for at in places:
        (old if in_baseline else new)[-1 - at % len(old)] = "error"
    after = compare(old, new, options, **columns)
    assert after.decision in (before.decision, "inconclusive")
    assert after.summary()["low"].item() <= before.summary()["low"].item() + 1e-9


def test_history_lists_the_runs_of_one_definition_in_order():
    run_of([5, 1], out="runs/z")
    run_of([5, 5], out="runs/a", judge="another")
    ek.evaluate([{"query": "q", "response": "a", "ground_truth": "a"}], ["f1_score"])
    history = ek.history("test")
    assert history[["run", "pass_rate", "judge"]].values.tolist() == [["z", 0.5, "a judge"], ["a", 1, "another"]]
    assert ek.history()["evaluator"].tolist() == ["f1_score"]
    assert "Pass rate of quality over runs" in ek.trend(history).html
    with pytest.raises(ek.InputError, match="Did you mean 'test'"):
        ek.history("tests")


@pytest.mark.parametrize(
    ("column", "rename"),
    [("topic", str.title), ("Topic ", str), ("topic", {"returns": "返品", "other": "その他"}.get)],
    ids=["values in another case", "header in another case", "categories renamed"],
)
def test_another_spelling_of_the_categories_still_finds_the_fall(column, rename):
    old, new, topics = two_topics((45, 0, 25, 30), (300, 60, 0, 40))
    comparison = ek.compare(run_of(old, topic=topics), run_of(new, **{column: list(map(rename, topics))}))
    assert comparison.decision == "hold" and '"returns"' in comparison.reason


def test_a_fall_by_a_column_that_one_run_lacks_blocks_shipping():
    old, new, topics = two_topics((45, 0, 25, 30), (300, 60, 0, 40))
    for runs in ((run_of(old, topic=topics), run_of(new)), (run_of(old), run_of(new, topic=topics))):
        assert ek.compare(*runs).decision == "inconclusive" and "only one run has" in ek.compare(*runs).reason
        assert ek.compare(*runs, by="topic").decision == "hold"
    assert "no column of categories" in compare(old, new).reason


@pytest.mark.parametrize("flips", [6, 20, 60])
def test_a_grade_that_is_nearly_always_good_makes_no_false_hold(flips):
    runs = [run_of(s, grade=["good" if score == 5 else "bad" for score in s]) for s in paired(2000, flips, flips, 3)]
    assert ek.compare(*runs).decision == "ship"
