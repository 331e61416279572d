import json
import re

import pytest
from scipy.stats import binomtest

import evalkit as ek
from tests.local.fake_judge import FakeJudge, completion, failure
from tests.variants.helpers import is_good, questions


def answers(*texts):
    return [row | {"response": text} for row, text in zip(questions(len(texts)), texts, strict=True)]


def prefers_the_higher(request):
    """It likes the higher number, and of equal ones whichever comes first."""
    first, second = (int(number) for number in re.findall(r"<answer_[ab]-\w+>\n(\d+)", request.text))
    return completion(json.dumps({"reason": "Higher.", "score": 3 if second > first else 1}))


def prefer(old, new, reply=prefers_the_higher, **options):
    with FakeJudge(reply) as server:
        return ek.prefer(old, new, ek.ChatJudge("judge", server.url), **options), server


def test_both_orders_must_agree_and_what_needs_no_judge_costs_nothing():
    old = answers(*["5"] * 12, "5 one way", "5", "", "5")
    new = answers(*["9"] * 11, "1", "5 another", "<think>Hm.</think>5", "1", " ")
    preference, server = prefer(old, new[::-1], criteria="which is politer")
    assert (preference.wins, preference.ties, preference.losses, preference.decision) == (12, 2, 2, "better")
    assert preference.p_value == pytest.approx(binomtest(12, 14).pvalue)
    assert (preference.flip_rate, len(server.paid)) == (1 / 13, 26)
    assert "which is politer" in server.paid[0].text
    assert prefer(new, old)[0].decision == "worse"


def test_a_judge_that_always_takes_the_first_decides_nothing():
    preference, _ = prefer(
        answers(*"1" * 30), answers(*"2" * 30), lambda _: completion('{"reason": "First.", "score": 1}')
    )
    assert (preference.ties, preference.flip_rate, preference.decision) == (30, 1, "no clear change")


def test_pairs_with_no_outcome_count_against_either_claim():
    def fails_some(request):
        return failure(400) if re.search(r"Question 1\d", request.text) else prefers_the_higher(request)

    preference, _ = prefer(answers(*"1" * 20), answers(*"2" * 18), fails_some)
    assert (preference.wins, preference.lost, preference.decision) == (10, 10, "no clear change")


def test_runs_serve_too_and_repeats_are_one_unit():
    old = ek.evaluate(answers(*"111"), [is_good])
    new = ek.evaluate(questions(3), [is_good], variant=ek.Variant(lambda query: "2"), repeats=5)
    preference, _ = prefer(old.path, new)
    assert (preference.wins, preference.decision) == (15, "no clear change")


def test_a_preference_is_never_the_latest_run():
    old, new = (ek.evaluate(answers(*texts), [is_good]) for texts in ("111", "222"))
    preference, _ = prefer(old, new)
    assert ek.latest_run() == str(new.path) and set(ek.history()["evaluator"]) == {"is_good"}
    assert str(preference.run.path) in ek.runs()["path"].tolist()


def test_rows_that_a_sample_never_asked_are_no_lost_pairs():
    sampled = ek.evaluate(answers(*"1" * 30), [is_good], sample=12)
    preference, _ = prefer(answers(*"5" * 30), sampled)
    assert (preference.losses, preference.lost, preference.decision) == (12, 0, "worse")


def test_the_judge_is_shown_a_system_prompt_only_if_both_sides_had_it():
    def told(prompt, answer):
        return [row | {"system_message": prompt} for row in answers(answer)]

    assert "Speak" not in prefer(told("Speak English.", "1"), told("Speak French.", "2"))[1].paid[0].text
    assert "Speak up." in prefer(told("Speak up.", "1"), told("Speak up.", "2"))[1].paid[0].text


def test_a_refused_temperature_is_said():
    def reply(request):
        return failure(400, "No 'temperature'") if "temperature" in request.body else prefers_the_higher(request)

    assert "refused a temperature of 0" in str(prefer(answers("1"), answers("2"), reply)[0])
