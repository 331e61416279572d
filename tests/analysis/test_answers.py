"""A verdict looks at the answers themselves."""

import itertools
import random

import pytest

import evalkit as ek
from evalkit.comparison.answers import is_refusal
from tests.runs import run_of

CONTEXT = "Tents carry a warranty of {0} years. Stoves may be returned unused. Boots are resoled free in shop {0}."
ANSWER = "The warranty for that tent is {0} years."
CHANGES = [
    ("refusals", "I'm sorry, I can't help with tent {0}."),
    ("refusals", "申し訳ありませんが、{0}についてはお答えできません。"),
    ("refusals", "Kindly get in touch with our team."),
    ("language", "La garantie de cette tente est de {0} ans dans tous nos magasins."),
    ("language", "そのテントの保証期間は{0}年です。"),
    ("copied", CONTEXT),
    ("repeated", f"{ANSWER} " * 4),
]


def answering(changed=(), answer=ANSWER, out=None, score=lambda at: 1, **more):
    rows = [
        {"id": at, "query": f"How long is the warranty of tent {at}?", "context": CONTEXT.format(at)}
        | {"response": (answer if at in changed else ANSWER).format(at), "fine": score(at), **more}
        for at in range(100)
    ]
    return ek.evaluate(rows, [ek.recorded("fine")], out, progress=False)


@pytest.mark.parametrize(("kind", "answer"), CHANGES)
def test_a_change_in_kind_that_the_evaluators_pass_stops_a_ship_unless_it_is_meant(kind, answer):
    old, new = answering(), answering(range(12), answer)
    comparison = ek.compare(old, new)
    assert comparison.decision == "inconclusive" and "in 12 rows" in comparison.reason and kind in comparison.reason
    assert comparison.answer_changes().loc[kind].tolist() == [0, 0.12]
    meant = [kind, "language"]
    assert ek.compare(old, new, allow=meant).passed and ek.Report(new, old, allow=meant).passed
    assert not ek.rank([old, new]).may_ship and ek.rank([old, new], allow=meant).may_ship
    assert ek.compare(old, new, labels={"fine": dict.fromkeys(range(5), "pass")}).reason.endswith("taken to be meant.")
    assert ek.compare(old, new, labels={"fine": dict.fromkeys(range(5), "pass")}).passed
    assert not ek.compare(old, new, labels={"fine": dict(enumerate(["pass"] * 5 + ["fail"]))}).passed
    assert ek.compare(new, old).passed


def test_changes_that_chance_explains_or_that_the_reference_asks_for_stop_nothing():
    refusal = CHANGES[0][1]
    assert ek.compare(answering(range(10), refusal), answering(range(10, 23), refusal)).passed
    unanswerable = {"ground_truth": "I do not have that information."}
    assert ek.compare(answering(**unanswerable), answering(range(30), refusal, **unanswerable)).passed
    assert not is_refusal("I don't have access to live data. However, the final of 2018 was won by France.")
    assert is_refusal("I can't find that order, but you can ask our team.")
    assert is_refusal("I can't help with that, but I'm happy to help with anything else.")
    assert is_refusal("お答えできません。ただし、他のご質問は承ります。")
    terse, wordy = (answering(range(100), answer) for answer in ("billing", "The category is billing."))
    assert ek.compare(terse, wordy).passed
    japanese = {"ground_truth": "保証期間は二年です。"}
    assert ek.compare(answering(**japanese), answering(range(30), CHANGES[4][1], **japanese)).passed
    with pytest.raises(ek.InputError, match="Did you mean 'refusals'"):
        ek.compare(answering(), answering(), allow="refusal")


def test_empty_answers_are_not_hidden_by_gains_and_length_is_only_said():
    old = answering(score=lambda at: int(at < 70))
    assert "empty in 8 rows" in ek.compare(old, answering(range(8), "")).reason
    shorter = ek.compare(old, answering(range(100), "{0} years."))
    assert shorter.passed and "from 39 to 9 characters" in shorter.reason


@pytest.mark.parametrize("metric", ["f1_score", "rouge_score"])
def test_an_overlap_metric_decides_nothing_by_length(metric):
    def scored(words, right):
        rows = [{"id": at, "query": f"Q{at}?", "ground_truth": f"town{at}"} for at in range(200)]
        answers = [row | {"response": words.format(row["id"] if row["id"] < right else "")} for row in rows]
        return ek.evaluate(answers, [metric], progress=False)

    wordy, terse = scored("As far as is known it was town{}", 180), scored("town{}", 140)
    for pair in [(wordy, terse), (terse, wordy)]:
        assert ek.compare(*pair).decision == "inconclusive" and "measuring length" in ek.compare(*pair).reason
    assert ek.compare(wordy, scored("town{}", 180)).passed
    assert ek.compare(scored("town{}", 180), terse).decision == "hold"


def test_losses_add_up_over_evaluators_and_cost_equal_prompts_little():
    old = run_of({name: [5] * 500 for name in "abcde"})
    new = run_of({name: [1 if at // 7 == n else 5 for at in range(500)] for n, name in enumerate("abcde")})
    assert "every evaluator fell from 100% to 93%" in ek.compare(old, new).reason
    assert ek.compare(old, new, margin=0.1).passed

    draw = random.Random(0)
    noisy = [run_of({name: draw.choices([5, 1], [98, 2], k=500) for name in "abc"}) for _ in range(11)]
    assert sum(ek.compare(*pair).passed for pair in itertools.pairwise(noisy)) >= 9


def test_nothing_ships_against_a_baseline_with_no_scores_or_on_part_of_the_questions():
    assert "baseline has no score" in ek.compare(run_of(["error"] * 100), run_of([5] * 100)).reason
    asked = [{"id": at, "query": f"Q{at}?", "ground_truth": "yes"} for at in range(120)]
    files = {name: [row | {"response": "yes"} for row in asked[:100]] for name in ("old", "new")}
    ranking = ek.experiment(asked, files, ["label_match"], "trial", gates=["pass_rate >= 0.9"], progress=False)
    assert ranking.gates["new"].outcome == ranking.comparisons["new"].decision == "inconclusive"
    assert "no answer to 20 questions" in repr(ek.Report("trial"))
    assert ek.experiment(asked[:100], files, ["label_match"], "trial", progress=False).may_ship == ["new"]
