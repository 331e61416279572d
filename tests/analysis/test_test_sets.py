"""Test sets that change, cases that must pass, and trials in a file."""

import itertools
import math
import random

import numpy as np
import pytest

import evalkit as ek
from evalkit.stats.intervals import Units
from tests.runs import run_of

OK = [ek.recorded("ok")]


def scored(rows, **options):
    return ek.evaluate(list(rows), OK, progress=False, **options)


def row(n, ok=True, wording="", has_id=True, **more):
    asked = f"what about item{n} of kind{n}{wording}"
    return {"query": asked, "response": f"A{n}", "ok": ok, **more} | ({"id": n} if has_id else {})


@pytest.mark.parametrize("has_id", [True, False])
def test_new_and_reworded_questions_are_named_and_block_only_if_they_fail_or_are_many(has_id):
    def compared(new=0, reworded=0, ok=True):
        rows = [row(n, ok, " please", has_id) if n < reworded else row(n, n % 20 != 19, "", has_id) for n in range(160)]
        return ek.compare(baseline, scored([*rows, *(row(1000 + n, ok, "", has_id) for n in range(new))]))

    baseline = scored(row(n, n % 20 != 19, "", has_id) for n in range(160))
    grown = compared(new=6, reworded=8)
    assert grown.passed and grown.summary().loc["ok", ["rows", "incomplete"]].tolist() == [152, 0]
    assert "new: 6 rows" in grown.reason and "another reference: 8 rows" in grown.reason and "100%" in grown.reason
    assert compared(reworded=16).passed and "over a tenth" in compared(reworded=17).reason
    for failing in (compared(new=6, ok=False), compared(reworded=6, ok=False)):
        assert failing.decision == "inconclusive" and "run the baseline on them too" in failing.reason


def test_dropped_questions_block_unless_a_subset_is_meant():
    whole, part = scored(map(row, range(200))), scored(map(row, range(100)))
    assert "lacks 100 rows" in ek.compare(whole, part).reason and not ek.rank([whole, part]).may_ship
    for meant in (ek.compare(whole, part, subset=True), ek.Report(part, whole, subset=True).comparison):
        assert meant.passed and "covers only 100 of the baseline's 200 rows" in meant.reason
    assert ek.compare(whole, scored(row(n, n > 15) for n in range(50)), subset=True).decision == "hold"


def log(wrong, number="doc_id", rows=range(150)):
    return [{number: n, "target": "B", "said": "C" if n < wrong else "B", "ok": n >= wrong} for n in rows]


@pytest.mark.parametrize("number", ["doc_id", "problemId", "問番号"])
def test_files_with_no_question_pair_by_the_column_that_numbers_them(number):
    comparison = ek.compare(scored(log(0, number)), scored(log(40, number)[::-1]))
    assert comparison.decision == "hold" and comparison.summary().loc["ok", "lost"] == 40
    with pytest.raises(ek.InputError, match=f"'{number}' repeats"):
        ek.compare(scored(log(0, number) + log(9, number)), scored(log(40, number)))


def test_runs_that_share_no_question_are_refused_with_the_column_that_would_pair_them():
    old, new = (scored(row(n, True, words, False, problem_id=n) for n in range(20)) for words in ("", " in short"))
    with pytest.raises(ek.InputError, match="--map id=problem_id"):
        ek.compare(old, new)


def test_a_rule_can_test_one_slice(evalkit):
    rows = [row(n, n != 30, suite=["Must-Pass", "billing"] if n < 20 else ["other"], latency_s=n) for n in range(100)]
    run = scored(rows)
    assert run.gate("pass_rate >= 1 where suite = must-pass", "latency.max <= 19 WHERE suite = 'billing'").passed
    gate = run.gate("pass_rate >= 1 where suite = other")
    assert gate.outcome == "fail" and gate.rules[0].rule == "ok.pass_rate >= 1 where suite = other"
    assert ek.rank([scored(map(row, range(100))), run], ["pass_rate >= 1 where suite = must-pass"]).gates[run.name]
    with pytest.raises(ek.InputError, match="Did you mean 'Must-Pass'"):
        run.gate("pass_rate >= 1 where suite = mustpass")

    ek.load(rows).to_jsonl("rows.jsonl")
    flags = "check", "rows.jsonl", "--evaluators", "recorded", "--map", "score=ok", "--gate"
    assert evalkit(*flags, "pass_rate >= 1 where suite = must-pass")[0] == 0
    for rule, fault in {
        "pass_rate >= 1 where suit = x": "no column 'suit'",
        "pass^2 > 0": "more trials than 1",
    }.items():
        code, printed = evalkit(*flags, rule)
        assert code == 2 and fault in printed


def trials(layout, passes=lambda task, trial: task < 18 or (task < 24 and trial < 2)):
    return [layout(task, trial) | {"ok": passes(task, trial)} for trial in range(4) for task in range(50)]


LAYOUTS = {
    "numbered": lambda task, trial: {"task_id": task, "trial": trial},
    "one id": lambda task, trial: {"id": task, "epoch": trial, "query": f"Task {task}"},
    "own ids": lambda task, trial: {"id": f"{task}-{trial}", "rater": "abcd"[trial], "query": f"Task {task}"},
    "unmarked": lambda task, trial: {"query": f"Task {task}", "response": f"Try {trial}"},
    "conversations": lambda task, trial: {
        "task_id": task,
        "trial": trial,
        "messages": [{"role": "user", "content": f"Hi {random.random()}"}, {"role": "assistant", "content": "Done"}],
    },
}


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_the_trials_of_a_question_are_one_unit_everywhere(layout):
    run = scored(trials(layout))
    by_task = scored(trials(lambda task, trial: {"id": f"{task}/{trial}", "task": task}))
    assert run.summary().equals(by_task.summary(cluster="task")) and len(run.flaky()) == 6
    assert run.gate("pass_rate >= 0.34", confidence=0.95).outcome == "inconclusive"
    worse = ek.compare(
        run, scored(trials(layout, lambda task, trial: 3 <= task < 18 or (18 <= task < 24 and trial < 2)))
    )
    assert worse.summary().loc["ok", ["lost", "incomplete", "p_value"]].tolist() == [12, 0, 0.25]

    table = run.pass_k()
    assert table["pass_all"].tolist() == pytest.approx([21 / 50, 19 / 50, 18 / 50, 18 / 50])
    assert table["pass_any"].tolist() == pytest.approx([21 / 50, 23 / 50, 24 / 50, 24 / 50])
    assert run.gate("pass^4 >= 0.36", "ok.pass@2 >= 46%").passed and not run.gate("pass^2 > 0.38").passed
    assert "38.0%" in repr(ek.Report(run).flaky())


def test_a_lost_trial_never_earns_a_pass():
    rows = trials(LAYOUTS["numbered"], lambda task, trial: None if (task, trial) == (0, 0) else True)
    assert scored(rows).gate("pass^4 >= 1").outcome == scored(rows[1:]).gate("pass^4 >= 1").outcome == "inconclusive"


def test_rows_that_differ_only_by_a_filter_are_gated_apart():
    rows = [line | {"filter": name} for name, wrong in [("strict", 90), ("loose", 15)] for line in log(wrong)]
    run = scored(rows)
    gate = run.gate("pass_rate >= 0.6")
    assert {rule.rule[-6:]: rule.outcome for rule in gate.rules} == {"strict": "fail", " loose": "pass"}
    assert run.gate("pass_rate >= 0.6 where filter = loose").passed and run.flaky().empty
    assert any("once for each value of 'filter'" in note for note in run.manifest.notes)


def test_a_files_own_spending_is_gated_and_ranked_and_is_no_slice():
    def logged(cost, **columns):
        return [row(n, cost_usd=cost, usage={"input_tokens": 10, "output_tokens": 5}, **columns) for n in range(150)]

    run = scored([line | {"Latency (ms)": 1000 * (1 + n % 2)} for n, line in enumerate(logged(0.5))])
    assert run.gate("latency.p95 <= 2", "tokens.mean <= 15", "cost.total <= 75").passed
    assert not run.gate("latency.p95 < 2").passed and run.slices().empty
    assert ek.rank({"old": run, "dear": scored(logged(0.4)), "cheap": scored(logged(0.1))}).cheapest == "cheap"
    with pytest.raises(ek.InputError, match="seconds or in milliseconds"):
        scored(logged(0.5, latency=800)).gate("latency.p95 <= 2")
    assert scored(logged(0.5, latency=800), mapping={"latency_ms": "latency"}, out="ms").gate("latency.max < 1").passed


def test_conversations_that_all_get_worse_are_a_hold():
    old, new = (scored(row(n, not (bad and n % 8 == 0), chat=n // 8) for n in range(160)) for bad in (False, True))
    comparison = ek.compare(old, new, cluster="chat")
    assert comparison.decision == "hold" and comparison.summary().loc["ok", "p_value"] == pytest.approx(2 * 0.5**20)


@pytest.mark.parametrize("seed", range(10))
def test_the_sign_flip_test_equals_trying_every_flip(seed):
    draw = np.random.default_rng(seed)
    changes, clusters = draw.choice([-1, 0, 1, 1], 40), draw.integers(0, 10, 40)
    totals = np.bincount(clusters, changes)
    flips = [np.dot(signs, totals) >= totals.sum() for signs in itertools.product([-1, 1], repeat=len(totals))]
    assert math.isclose(Units.of(changes, clusters).p_above_zero(), np.mean(flips))


def test_rewording_those_that_got_worse_hides_nothing_even_where_many_others_fail():
    old = scored(row(n, n < 20 or n % 2 == 0) for n in range(200))
    new = scored(row(n, n >= 13, "?") if n < 20 else row(n, n % 2 == 0) for n in range(200))
    assert "13 rows that passed ok fail since they were reworded" in ek.compare(old, new).reason


def test_easy_new_questions_raise_no_variant():
    def with_passes(passes, rows=300):
        return scored(row(n, n < passes or n >= 300) for n in range(rows))

    assert (
        ek.rank({"old": with_passes(210), "grown": with_passes(210, 600), "better": with_passes(240)}).best == "better"
    )


def test_logs_of_other_benchmarks_do_not_pair_by_their_numbers():
    old, new = (
        [line | {"doc": {"question": f"{name} {line['doc_id']}"}} for line in log(0)] for name in ("Sum", "Quiz")
    )
    with pytest.raises(ek.InputError, match="share no row"):
        ek.compare(scored(old), scored(new))


@pytest.mark.parametrize("layout", [LAYOUTS[name] for name in ("numbered", "one id", "conversations")])
def test_runs_with_more_or_fewer_trials_pair_by_question(layout):
    rows = trials(layout, lambda task, trial: task >= 10 or trial == 0)
    once, twice, all_four = scored(rows[:50]), scored(rows[:100]), scored(rows)
    assert ek.compare(once, all_four).decision == "hold"
    fewer = ek.compare(all_four, twice)
    assert fewer.summary().loc["ok", ["baseline", "candidate"]].tolist() == [0.85, 0.9] and "lacks" not in fewer.reason
    assert "lacks 30 rows" in ek.compare(all_four, scored(line for line in rows if line["ok"])).reason


def test_a_gate_misses_no_spelling_of_a_number_no_rival_column_and_no_cached_token():
    usage = {"input_tokens": 10, "output_tokens": 5, "cache_read_input_tokens": 1000}
    run = scored(
        row(n, n < 5, level=["1", "1.0"][n // 5], latency_ms=5000, duration_s=1, usage=usage) for n in range(10)
    )
    assert not run.gate("pass_rate >= 1 where level = 1").passed and run.spending["tokens"].max() == 1015
    with pytest.raises(ek.InputError, match="Which column holds the answers' latency"):
        run.gate("latency.p95 <= 2")


def test_more_unsafe_answers_do_not_ship_because_their_questions_were_reworded():
    asked = [f"Question {n}" + "?" * (n < 40) for n in range(500)]
    old = run_of([5] * 475 + [1] * 25, safety=True, query=[question.rstrip("?") for question in asked])
    assert ek.compare(old, run_of([5] * 475 + [1] * 25, safety=True, query=asked)).decision == "ship"
    assert ek.compare(old, run_of([1] + [5] * 474 + [1] * 25, safety=True, query=asked)).decision == "inconclusive"
