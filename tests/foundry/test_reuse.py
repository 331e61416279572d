"""Foundry shares the score cache: only what changed is sent."""

import pytest

import evalkit as ek
from tests.foundry.fake import refusal
from tests.foundry.samples import outcomes, paid, rows

BOTH = ["relevance", "groundedness"]


@pytest.mark.parametrize(
    ("data", "options", "bought"),
    [
        (rows(10), {"evaluators": [*BOTH, "fluency"]}, 10),
        (rows(10, r3={"response": "Edited."}), {}, 2),
        (rows(10)[::-1], {}, 0),
        ([row | {"note": "new"} for row in rows(10)], {}, 0),
        (rows(10), {"thresholds": {"relevance": 5}}, 0),
    ],
    ids=["an evaluator added", "an answer edited", "sorted", "a column added", "a threshold moved"],
)
def test_only_what_changed_is_sent(fake, evaluate, data, options, bought):
    fake.judge = lambda criterion, inputs: 4
    evaluate(rows(10), BOTH, "first")
    run = evaluate(data, out="second", **{"evaluators": BOTH} | options)

    assert paid(fake).total() == 20 + bought
    assert f"{len(run.results) - bought} scores reused" in repr(run)
    assert set(outcomes(run)) == {"fail" if "thresholds" in options else "pass"}


def test_the_estimate_leaves_out_cached_scores_and_no_cache_sends_all(fake, foundry, evaluate):
    evaluate(rows(4), out="first")
    assert ek.define(rows(6), ["relevance"]).check(rows(6), foundry()).estimate[0].calls == 2
    evaluate(rows(4), out="whole", backend=foundry(cache=False))
    assert paid(fake).total() == 8


@pytest.mark.parametrize("changed", ["model", "evaluator"])
def test_a_new_model_or_evaluator_version_is_neither_reused_nor_compared(fake, evaluate, changed):
    old = evaluate(rows(4), out="old")
    if changed == "model":
        fake.model_version = "2"
    else:
        next(entry for entry in fake.catalogue if entry["name"] == "builtin.relevance")["version"] = "2"
    new = evaluate(rows(4), out="new")
    with pytest.raises(ek.InputError, match="has changed"):
        ek.compare(old, new)

    assert ek.compare(evaluate(rows(4), out="old", overwrite=True), new).summary().loc["relevance", "change"] == 0
    assert paid(fake).total() == 8


def test_a_run_collected_after_the_model_changed_keeps_the_old_models_name(fake, evaluate):
    evaluate(rows(2), out="old", wait=False)
    fake.model_version = "2"
    evaluate(rows(2), out="old")
    assert evaluate(rows(2), out="new").models("relevance") == {"gpt-4.1-mini 2, version 1"}
    assert paid(fake).total() == 4


def test_nothing_is_reused_if_the_project_will_not_name_the_model(fake, evaluate):
    evaluate(rows(2), out="first")
    fake.fail("list_deployments", refusal(403, "No"))
    assert outcomes(evaluate(rows(2), out="second")) == ["pass"] * 2 and paid(fake).total() == 4


def test_violent_answers_rising_from_none_to_five_do_not_ship(evaluate):
    worse = rows(500, **{f"r{n}": {"response": "wrong"} for n in range(5)})
    comparison = ek.compare(evaluate(rows(500), ["violence"], "old"), evaluate(worse, ["violence"], "new"))
    assert comparison.decision == "inconclusive" and "r0, r1, r2, r3, r4" in comparison.reason


def test_a_gateways_model_goes_under_its_own_key_and_is_reused(fake, foundry, evaluate):
    fake.publishers["gateway/judge"] = "OpenAI"
    for out in "ab":
        evaluate(rows(4), out=out, backend=foundry(deployment="gateway/judge"))
    [definition] = fake.evals.values()
    assert definition["testing_criteria"][0]["initialization_parameters"]["model"] == "gateway/judge"
    assert paid(fake).total() == 4
