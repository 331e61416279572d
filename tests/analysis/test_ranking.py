"""What an experiment's folder keeps, and what a ranking says about who answered."""

import json

import pytest
from aiohttp import web

import evalkit as ek
from evalkit.notebook.options import AnalyzeOptions
from tests.local.fake_judge import FakeJudge, completion
from tests.variants.helpers import is_good, questions

KEPT = {
    "gates": ["mean >= 0.95"],
    "confidence": 0.9,
    "max_skipped": 0.3,
    "margin": {"f1_score": 0.3},
    "by": ["topic"],
    "cluster": "query",
}
OPENERS = {
    "rank": ek.rank,
    "rank in a list": lambda folder, **given: ek.rank([folder], **given),
    "report": lambda folder, **given: ek.Report(folder, **given).ranking,
    "report of the ranking": lambda folder, **given: ek.Report(ek.rank(folder), **given).ranking,
    "notebook": lambda folder, **given: AnalyzeOptions(folder, **given).run(),
}


def answers(text):
    return [row | {"response": text, "truth": "red fox"} for row in questions(40)]


@pytest.mark.parametrize("opener", OPENERS)
def test_an_experiments_folder_keeps_its_standard_but_for_what_is_given(opener):
    ran = ek.experiment(None, {"old": answers("red"), "new": answers("fox")}, ["f1_score"], "trial", **KEPT)
    reopened = OPENERS[opener]("trial")
    assert reopened.standard == ran.standard and reopened.may_ship == []
    eased = OPENERS[opener]("trial", gates=["mean >= 0.5"])
    assert vars(eased.standard) == vars(ran.standard) | {"gates": ["mean >= 0.5"]} and eased.may_ship == ["new"]


@pytest.mark.parametrize("opener", ["rank", "report"])
def test_in_python_a_default_value_can_be_given_too(opener):
    ek.experiment(None, {"old": answers("red"), "new": answers("fox")}, ["f1_score"], "trial", **KEPT)
    standard = OPENERS[opener]("trial", gates=[], margin=0.05).standard
    assert (standard.gates, standard.margin, standard.by) == ([], 0.05, ["topic"])


def test_a_baseline_is_held_to_the_thresholds_of_a_run_and_of_an_experiment():
    baseline = ek.evaluate(answers("red"), ["f1_score"], "earlier", thresholds={"f1_score": 0.9})
    ranking = ek.experiment(None, {"a": answers("red"), "b": answers("fox")}, ["f1_score"], "trial")
    for subject in ("trial", ranking.runs["a"]):
        assert ek.Report(subject, baseline).comparison.summary().loc["f1_score", "baseline"] == 1


@pytest.mark.parametrize(
    ("name", "model", "is_said"), [("app", "model-2", True), ("app", "model-1", False), ("other", "model-2", False)]
)
def test_another_model_behind_one_name_is_said(name, model, is_said):
    def reply(request):
        replying = model if "New." in request.body["messages"][0]["content"] else "model-1"
        return web.json_response(json.loads(completion("good").body) | {"model": replying})

    with FakeJudge(reply) as server:
        old, new = (
            ek.evaluate(questions(4), [is_good], variant=ek.Variant(ek.ChatJudge(asked, server.url), prompt))
            for asked, prompt in [("app", "Old."), (name, "New.")]
        )
    for shown in (ek.compare(old, new), ek.rank([old, new]), ek.Report(new, old).change()):
        assert ("app was model-1 in the baseline and model-2 in the candidate" in repr(shown)) == is_said
