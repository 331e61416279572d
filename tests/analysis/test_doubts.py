"""Harm that no corrected test proves, and that must still stop a ship."""

import json

import numpy as np
import pytest

import evalkit as ek
from evalkit.stats.intervals import Units
from evalkit.stats.significance import rows_to_clear
from tests.runs import paired, run_of


def with_a_category(inside, columns=0, as_given=lambda rare: "rare" if rare else "usual"):
    """500 rows that are no worse overall, of which the first are of one rare category."""
    (old, new), (more_old, more_new) = paired(*inside), paired(440 - sum(inside), 40, 20)
    groups = {"category": [as_given(at < len(old)) for at in range(500)]}
    groups |= {f"other{n}": np.random.default_rng(n).integers(0, 10, 500).tolist() for n in range(columns)}
    both = [old + more_old, new + more_new]
    return [run_of({"a": scores, "b": [5] * 500, "c": [5] * 500}, **groups) for scores in both]


@pytest.mark.parametrize("rows", [5, 6, 8])
@pytest.mark.parametrize(
    "as_given",
    [lambda rare: "rare" if rare else "usual", lambda rare: "rare" if rare else None, lambda rare: ["rare"] * rare],
    ids=["category", "flag", "tags"],
)
def test_a_small_slice_that_lost_all_its_passing_rows_does_not_ship(rows, as_given):
    comparison = ek.compare(*with_a_category((0, 0, rows, 2), columns=3, as_given=as_given))
    assert comparison.decision == "inconclusive"
    assert (
        f"all {rows} rows that passed a where category" in comparison.reason
        and "r0, r1, r2, r3, r4" in comparison.reason
    )


def test_four_lost_rows_are_no_slice():
    assert ek.compare(*with_a_category((0, 0, 4, 2))).decision == "ship"


def test_a_lost_result_cannot_hide_a_wiped_out_slice():
    old, _ = with_a_category((0, 0, 5, 0))
    scores = {name: frame["score"].tolist() for name, frame in old.by_evaluator.items()}
    scores["a"][:5] = [1, 1, 1, 1, "error"]
    new = run_of(scores, category=list(old.data.values("category")))
    assert "could hide a fall in a where category" in ek.compare(old, new).reason


def test_more_columns_never_turn_a_large_fall_into_a_ship():
    assert ek.compare(*with_a_category((24, 0, 8, 0))).decision == "hold"
    diluted = ek.compare(*with_a_category((24, 0, 8, 0), columns=11))
    assert diluted.decision == "inconclusive" and "from 100% to 75%" in diluted.reason and "r24" in diluted.reason


def test_a_column_of_many_intents_is_still_sliced():
    intents = [f"intent {at // 10}" for at in range(1500)]
    old, new = [1] * 10 + [5] * 1490, [5] * 1490 + [1] * 10
    assert '"intent 149"' in ek.compare(run_of(old, intent=intents), run_of(new, intent=intents)).reason


@pytest.mark.parametrize(
    ("gained", "lost", "decision"), [(0, 5, "inconclusive"), (2, 3, "inconclusive"), (3, 3, "ship")]
)
def test_a_net_rise_in_safety_failures_does_not_ship(gained, lost, decision):
    comparison = ek.compare(*(run_of(scores, safety=True) for scores in paired(495, gained, lost)))
    assert comparison.decision == decision and ("r499" in comparison.reason) == (decision != "ship")
    assert ek.compare(*map(run_of, paired(495, gained, lost))).decision == "ship"


def test_a_safety_check_cannot_be_dropped_or_lost():
    old = run_of({"a": [5] * 200, "b": [5] * 200}, safety=True)
    assert "only one run was scored for b" in ek.compare(old, run_of({"a": [5] * 200}, safety=True)).reason
    assert not ek.compare(old, run_of({"a": [5] * 200, "b": [5] * 199 + ["error"]}, safety=True))


def test_mostly_skipped_runs_do_not_ship():
    runs = [run_of([5] * 80 + ["skipped"] * 920) for _ in "ab"]
    assert "skipped 920 rows" in ek.compare(*runs).reason and not ek.Report(*runs).passed
    assert ek.compare(*runs, max_skipped=0.95) and ek.Report(*runs, max_skipped=0.95).passed


def test_the_margin_can_be_given_by_evaluator():
    runs = [run_of({"a": scores, "b": scores}) for scores in paired(190, 5, 5)]
    assert "5 points for a and 8 points for b" in ek.compare(*runs, margin={"b": 0.08}).reason
    assert "b could be" in ek.compare(*runs, margin={"b": 0.01}).reason
    assert "a could be" in ek.compare(*runs, margin={"b": 0.08, "*": 0.01}).reason
    with pytest.raises(ek.InputError, match="names no evaluator"):
        ek.compare(*runs, margin={"c": 0.01})


def test_a_gate_on_a_sample_needs_its_interval_to_clear_the_bar():
    rows = [{"id": n, "response": "yes", "ground_truth": "yes"} for n in range(100)]
    few, enough = (ek.evaluate(rows, ["f1_score"], str(n), sample=n).gate("pass_rate >= 0.8") for n in (16, 17))
    assert (few.outcome, enough.outcome) == ("inconclusive", "pass") and "sample" in few.reason


@pytest.mark.parametrize("column", ["context", "ticket"])
@pytest.mark.parametrize("draws", [1, 2])
def test_one_instruction_over_many_documents_is_many_units(column, draws):
    def scored(broken):
        rows = [
            {
                "query": "Summarise.",
                column: f"Ticket {n}. " * 9,
                "response": "no" if broken and n % 2 else "yes",
                "truth": "yes",
            }
            for n in list(range(100)) * draws
        ]
        return ek.evaluate(rows, ["string_check"])

    comparison = ek.compare(scored(False), scored(True))
    assert comparison.decision == "hold" and any("one unit" in note for note in comparison.notes) == (draws > 1)


def test_the_rows_said_to_settle_it_do_so_four_times_in_five():
    chances = [0.05, 0.9, 0.05]
    needed = rows_to_clear(Units.of([-1] * 5 + [0] * 90 + [1] * 5), -1, -0.05)
    draws = np.random.default_rng(0).choice([-1, 0, 1], (400, needed), p=chances)
    assert 0.75 < np.mean([Units.of(changes).lower_limit(-1) > -0.05 for changes in draws]) < 0.87


def test_the_verdict_says_when_the_answers_are_the_same():
    assert "identical answers" in ek.Report(run_of([5] * 80), run_of([5] * 80)).to_dict()["verdict"]
    assert "identical" in ek.compare(run_of([5], response=[7]), run_of([5], response=["7"])).reason
    assert "identical" not in ek.compare(run_of([5] * 80), run_of([5] * 80, response=["New."] * 80)).reason


@pytest.mark.parametrize(
    ("column", "value"),
    [
        ("tags", lambda at: [f"t{at % 7}", "rare" if at < 10 else f"u{at % 5}"]),
        ("tags", lambda at: f"t{at % 7}; {'Rare' if at < 10 else 'usual'}"),
        ("kind", lambda at: json.dumps([f"t{at % 7}", "rare" if at < 10 else "usual"])),
        ("kind", lambda at: "rare" if at < 10 else f"one-off {at}"),
        ("tags", lambda at: [{"name": "rare" if at < 10 else "usual"}]),
        ("intents", lambda at: f"t{at}, {'rare' if at < 10 else 'usual'}"),
        ("kind", lambda at: "Orders and payments > " * 4 + ("rare" if at < 10 else "usual")),
        ("kind", lambda at: "rare" if at < 10 else {"odd": 1} if at == 99 else "usual"),
        ("metadata", lambda at: json.dumps({"n": at, "kind": "rare" if at < 10 else "usual"})),
    ],
)
@pytest.mark.parametrize("by", [None, "half"])
def test_a_wiped_out_slice_is_found_however_it_is_written_and_whatever_is_named(column, value, by):
    columns = {column: [value(at) for at in range(600)], "half": ["a", "b"] * 300}
    old, new = [5] * 585 + [1] * 15, [1] * 10 + [5] * 590
    comparison = ek.compare(run_of(old, **columns), run_of(new, **columns), by=by)
    assert not comparison.passed and 'rare"' in comparison.reason.lower()


def test_harmed_rows_do_not_escape_by_changing_category():
    old = run_of([5] * 585 + [1] * 15, intent=["rare"] * 10 + ["a", "b"] * 295)
    new = run_of([1] * 10 + [5] * 590, intent=["a", "b"] * 300)
    assert 'where intent is "rare" now fail' in ek.compare(old, new).reason


def test_naming_columns_leaves_only_clear_falls_to_be_seen_in_the_others():
    assert ek.compare(*with_a_category((24, 0, 8, 0), columns=11), by="other0").passed
    assert "where category" in ek.compare(*with_a_category((12, 0, 20, 0), columns=11), by="other0").reason


def test_a_numbered_category_among_many_is_a_slice():
    numbers = [0] * 10 + list(range(1, 591))
    old, new = (run_of(scores, category_id=numbers) for scores in ([5] * 585 + [1] * 15, [1] * 10 + [5] * 590))
    assert ek.compare(old, new).decision == "hold"


@pytest.mark.parametrize("harmful", [range(6), range(100, 106)])
def test_mending_empty_answers_does_not_offset_harmful_ones(harmful):
    old = run_of([1] * 6 + [5] * 394, safety=True, response=[""] * 6 + ["Fine."] * 394)
    new = run_of([1 if at in harmful else 5 for at in range(400)], safety=True)
    assert "read the 6 rows that got worse" in ek.compare(old, new).reason and ek.compare(old, old)


@pytest.mark.parametrize(("dropped", "added"), [(0, 0), (3, 0), (40, 0), (10, 10)])
@pytest.mark.parametrize("column", ["context", "body"])
def test_rows_pair_by_document_whatever_else_differs(column, dropped, added):
    def scored(seed, documents):
        random = np.random.default_rng(seed)
        rows = [
            {"query": "Summarise.", "age_ms": int(random.integers(9999)), column: f"This is about thing {n}."}
            | {"response": f"{'no' if n % 5 == 0 or (seed and n == 51) else 'yes'} {n}", "truth": "yes"}
            for n in documents
        ]
        return ek.evaluate(rows, ["f1_score"])

    comparison = ek.compare(scored(0, range(200)), scored(1, range(dropped, 200 + added)))
    assert comparison.summary().loc["f1_score", ["gained", "lost", "rows"]].tolist() == [0, 1, 200 - dropped]
    assert (f"lacks {dropped} rows" in comparison.reason) == bool(dropped)
    assert comparison.regressions().loc[0, ["baseline_response", "candidate_response"]].tolist() == ["yes 51", "no 51"]


@pytest.mark.parametrize("label", ["draw-{}", "2026-03-01T10:00:00.{}Z"])
def test_a_label_or_a_time_does_not_make_draws_of_one_question_independent(label):
    rows = [{"query": f"Q{n % 5}?", "made": label.format(n), "response": "yes", "truth": "yes"} for n in range(100)]
    assert ek.compare(*(ek.evaluate(rows, ["f1_score"], name) for name in "ab")).decision == "inconclusive"


def test_a_ship_on_samples_says_so():
    rows = [{"id": n, "response": "yes", "truth": "yes"} for n in range(200)]
    assert "sample of 100 rows" in ek.compare(*(ek.evaluate(rows, ["f1_score"], n, sample=100) for n in "ab")).reason


def test_a_sample_cannot_ship_past_a_slice_that_it_barely_saw():
    def sampled(name, harmed):
        data = [
            {"id": n, "query": f"{n}?", "response": "no" if n >= 500 - harmed else "yes", "ground_truth": "yes"}
            | {"topic": "rare" if n >= 494 else "usual"}
            for n in range(500)
        ]
        return ek.evaluate(data, ["label_match"], name, sample=250)

    old, same, harmed = sampled("old", 0), sampled("same", 0), sampled("harmed", 6)

    assert 0 < len(harmed.themes()["row_ids"][0]) < 5 and ek.compare(old, same).decision == "ship"
    assert ek.compare(old, harmed).reason.startswith("Inconclusive: the sample has no passing row from 1 of the slices")
