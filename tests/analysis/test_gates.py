from dataclasses import replace

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import evalkit as ek
from tests.runs import run_of


def test_the_summary_accounts_for_every_row():
    line = run_of([5, 4, 2, "error", "skipped", "missing"]).summary().loc["quality"]
    assert line[["passed", "failed", "errored", "skipped", "missing"]].tolist() == [2, 1, 1, 1, 1]
    assert line[["pass_rate", "mean"]].tolist() == pytest.approx([2 / 3, 11 / 3])
    assert line[["low", "high"]].tolist() == pytest.approx([0.0527, 0.9949], abs=1e-4)  # 2 of 5, and 4 of 5


def test_a_gate_cannot_pass_by_losing_rows():
    gate = run_of([5] * 70 + ["error"] * 30).gate("quality.pass_rate >= 0.8")
    assert (gate.outcome, gate.passed, bool(gate)) == ("inconclusive", False, False)
    assert "30 of 100 rows errored" in gate.reason and "r70" in gate.reason and "timed out" in gate.reason
    with pytest.raises(ek.GateError):
        gate.raise_unless_passed()


@pytest.mark.parametrize(
    ("scores", "rule", "outcome"),
    [
        ([5] * 8 + [1] * 2, "pass_rate >= 0.8", "pass"),
        ([5] * 8 + [1] * 2, "pass_rate > 80%", "fail"),
        ([5] * 8 + [1, "missing"], "quality.pass_rate>=.8", "pass"),
        ([5] * 6 + [1, 1, 1, "error"], "pass_rate >= 0.8", "fail"),
        ([4.1, 4.1, 4.1], "mean >= 4.1", "pass"),
        ([4, 4, "error"], "mean >= 4", "inconclusive"),
        ([1, 1, "error"], "mean <= 2", "inconclusive"),
        ([1, 1, 1, "error"], "mean <= 2", "pass"),
        ([5] * 9 + ["skipped"], "pass_rate >= 1", "pass"),
        ([5] * 8 + ["skipped"] * 2, "pass_rate >= 0.5", "inconclusive"),
        (["skipped"], "pass_rate >= 0", "inconclusive"),
    ],
)
def test_a_rule_reads_as_typed(scores, rule, outcome):
    assert run_of(scores).gate(rule).outcome == outcome


def test_max_skipped_can_be_raised():
    assert run_of([5] * 8 + ["skipped"] * 2).gate("pass_rate >= 1", max_skipped=0.2).passed


@pytest.mark.parametrize(("scores", "outcome"), [([5] * 17, "pass"), ([5] * 16, "inconclusive"), ([5, 1] * 10, "fail")])
def test_with_confidence_the_interval_has_to_clear_the_bar(scores, outcome):
    assert run_of(scores).gate("pass_rate >= 0.8", confidence=0.95).outcome == outcome


def test_rows_of_one_conversation_are_not_independent_evidence():
    run = run_of([5] * 40, conversation=[at // 10 for at in range(40)])
    assert run.gate("pass_rate >= 0.8", confidence=0.95).passed
    assert not run.gate("pass_rate >= 0.8", confidence=0.95, cluster="conversation").passed
    assert run.summary(cluster="conversation").loc["quality", "low"] == pytest.approx(0.025 ** (1 / 4), abs=0.005)


def test_one_failed_rule_fails_the_gate_and_a_bare_rule_covers_every_evaluator():
    gate = run_of({"a": [5, 5], "b": [5, "error"], "c": [1, 1]}).gate("pass_rate >= 0.9")
    assert gate.to_frame()["outcome"].tolist() == ["pass", "inconclusive", "fail"]
    assert gate.outcome == "fail"


@pytest.mark.parametrize(
    ("rule", "advice"),
    [
        ("qualty.pass_rate >= 0.8", "Did you mean 'quality'"),
        ("quality.passrate >= 0.8", "Did you mean 'pass_rate'"),
        ("quality.pass_rate >= 80", "0.8 or 80%"),
        ("quality.mean >= 0.8", "from 1 to 5"),
        ("quality >= 4", "quality.pass_rate or quality.mean"),
        ("quality.mean => 4", "cannot be read"),
        ("", "cannot be read"),
    ],
)
def test_a_faulty_rule_is_an_error(rule, advice):
    with pytest.raises(ek.InputError, match=advice):
        run_of([5]).gate(rule)


def test_a_gate_with_no_rule_or_a_percentage_for_confidence_is_an_error():
    with pytest.raises(ek.InputError, match="needs a rule"):
        run_of([5]).gate()
    with pytest.raises(ek.InputError, match="confidence"):
        run_of([5]).gate("mean >= 3", confidence=95)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.lists(st.sampled_from([1, 2, 3, 4, 5, 5, 5, "error"]), min_size=1, max_size=30),
    st.integers(0, 29),
    st.sampled_from(["pass_rate >= 0.5", "pass_rate < 0.7", "mean >= 3", "mean <= 4"]),
    st.sampled_from([None, 0.8]),
)
def test_an_error_never_helps_a_gate(scores, at, rule, confidence):
    before = run_of(scores).gate(rule, confidence=confidence).outcome
    scores[at % len(scores)] = "error"
    assert run_of(scores).gate(rule, confidence=confidence).outcome in (before, "inconclusive")


def test_new_thresholds_change_verdicts_but_not_the_folder():
    run = run_of([5, 3, 2, "error"])
    run.summary()
    strict = run.with_thresholds(quality=4)
    assert strict.to_frame()["outcome"].tolist() == ["pass", "fail", "fail", "error"]
    assert strict.summary().loc["quality", "passed"] == 1
    assert run.summary().loc["quality", "passed"] == ek.load_run(run.path).summary().loc["quality", "passed"] == 2
    assert run_of([1, 3], higher_is_better=False).with_thresholds(quality=2).summary().loc["quality", "passed"] == 1
    with pytest.raises(ek.InputError, match="from 1 to 5"):
        run.with_thresholds(quality=0.8)


def test_no_threshold_lets_an_empty_answer_pass():
    run = ek.evaluate([{"query": "Colour?", "response": "", "ground_truth": "blue"}], ["f1_score"])
    assert run.with_thresholds(f1_score=0).summary().loc["f1_score", "failed"] == 1


def test_weak_spots_are_found_unprompted():
    topics = ["returns"] * 40 + ["shipping"] * 80 + ["gear"] * 80
    run = run_of([5, 1] * 20 + ([5] * 9 + [1]) * 16, topic=topics, shift=["day", "day", "night", "night"] * 50)
    assert run.slices().query("weak")[["column", "value", "pass_rate", "other_rows"]].values.tolist() == [
        ["topic", "returns", 0.5, 0.9]
    ]


def test_one_bad_conversation_is_not_a_weak_spot():
    run = run_of([1] * 10 + [5] * 50, topic=["a"] * 20 + ["b"] * 40, chat=[at // 10 for at in range(60)])
    assert run.slices(by="topic")["weak"].any()
    assert not run.slices(by="topic", cluster="chat")["weak"].any()


@pytest.mark.parametrize("lost", ["error", "missing"])
@pytest.mark.parametrize("has_unversioned", [False, True])
def test_the_advice_to_run_again_names_resume_only_for_a_function_with_no_version(lost, has_unversioned):
    run = run_of([5] * 7 + [lost] * 3)
    run.manifest = replace(run.manifest, has_unversioned=has_unversioned)
    reason = run.gate("pass_rate >= 0.8").reason
    assert "run again" in reason and ("resume=True" in reason) == ("version" in reason) == has_unversioned
