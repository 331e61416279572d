"""Where labels, trials, subsets and a file's own spending meet."""

import json
from pathlib import Path

import pytest

import evalkit as ek


def row(number, is_right=True, **more):
    response = f"gold{number}{'!' * more.get('trial', 0)}" if is_right else "no"
    return {
        "id": f"q{number}",
        "query": f"Number {number}?",
        "response": response,
        "ground_truth": f"gold{number}",
    } | more


def scored(rows):
    return ek.evaluate(rows, ["f1_score"], progress=False)


def in_trials(questions, wrong=0):
    return [row(number, number >= wrong, trial=trial) for number in range(questions) for trial in range(2)]


@pytest.mark.parametrize("rule", ["pass^2 >= 0.7", "f1_score.pass^1 >= 0.7", "pass@2 >= 0.7", "f1_score.mean >= 0.7"])
@pytest.mark.parametrize("labelled", [20, 400])
def test_labels_that_fail_the_answers_put_a_gate_on_trials_or_a_mean_in_doubt(rule, labelled):
    run = scored(in_trials(200))
    sheet = ek.sample_to_label(run, rows=labelled)
    outcomes = [run.gate(rule, labels={"f1_score": sheet.assign(label=word)}).outcome for word in ("pass", "fail")]
    assert outcomes == ["pass", "inconclusive"]


def test_one_overruled_trial_is_enough_where_all_must_pass():
    run = scored(in_trials(20))
    gate = run.gate("pass^2 >= 1", labels={"f1_score": {next(iter(run.rows)): "fail"}})
    assert gate.outcome == "inconclusive" and "overruled the judge in 1 row" in gate.reason


@pytest.mark.parametrize("stop_early", [False, True])
def test_a_file_of_trials_is_ranked_by_its_pass_rate_beside_plain_files(stop_early):
    plain = {
        name: [row(number, number >= wrong) for number in range(120)] for name, wrong in {"a": 40, "c": 30}.items()
    }
    variants = {name: ek.load(rows) for name, rows in (plain | {"b": in_trials(120, wrong=10)}).items()}
    ranking = ek.experiment(None, variants, ["f1_score"], gates=["pass_rate >= 0.99"], stop_early=stop_early)
    assert ranking.order == ["b", "c", "a"] and not ranking.may_ship


def test_dropping_the_dear_questions_makes_no_variant_look_cheaper():
    old = scored([row(number, cost_usd=1 if number >= 80 else 0.01) for number in range(100)])
    whole = scored([row(number, cost_usd=1 if number >= 80 else 0.02) for number in range(100)])
    part = scored([row(number, cost_usd=0.03) for number in range(80)])
    assert ek.compare(old, part, subset=True).spending().loc["cost.mean", "change"] == pytest.approx(2)
    assert ek.rank({"old": old, "part": part, "whole": whole}, subset=True, margin=0.2).cheapest == "whole"


def test_equal_costs_are_a_tie():
    old, new = (scored([row(number, cost_usd=0.1) for number in range(rows)]) for rows in (100, 80))
    assert "costs less" not in str(ek.rank({"old": old, "new": new}, subset=True))


def test_a_subset_with_trials_says_how_many_of_the_baselines_own_rows_it_covers():
    comparison = ek.compare(scored([row(number) for number in range(100)]), scored(in_trials(80)), subset=True)
    assert "80 of the baseline's 100 rows" in comparison.reason


def test_a_conversation_that_is_cut_into_turns_is_paid_for_once():
    messages = [{"role": role, "content": f"Turn {turn}"} for turn in range(3) for role in ("user", "assistant")]
    chats = [{"id": n, "messages": messages, "ground_truth": "Turn 2", "cost_usd": 1, "latency_s": 2} for n in range(4)]
    spending = scored(ek.load(chats, turns="each")).spending
    assert (len(spending), spending["cost"].sum(skipna=False), spending["latency"].count()) == (12, 4, 4)


def test_the_cost_of_a_batch_is_not_that_of_each_of_its_rows():
    batches = [{"cost_usd": 1, "suite": "a", "items": [row(1), row(2)]}, {"cost_usd": 2, "items": [row(3)]}]
    Path("batches.json").write_text(json.dumps({"batches": batches}))
    rows = ek.load("batches.json", rows="batches.items").rows
    assert [one.get("cost_usd") for one in rows] == [None, None, 2] and rows[0]["suite"] == "a"
