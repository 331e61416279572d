"""What is paid for, and what is reused: every source of answers on each backend."""

import random

import pytest

import evalkit as ek
from tests.foundry.conftest import short_waits  # noqa: F401
from tests.local.fake_judge import FakeJudge, completion, failure
from tests.local.helpers import chat, judge, outcomes, rows
from tests.variants.helpers import is_good, questions
from tests.world import CROSSINGS, World, shown

ROWS = 12


@pytest.fixture(params=CROSSINGS, ids="-".join)
def world(request):
    with World(*request.param, ROWS) as world:
        yield world


def bill(world, answers=ROWS, scores=ROWS, confirmed=0):
    """Only a reply shows a chat model, so each call that has nothing new for one has it `confirmed` by one request."""
    answers = {"file": 0, "chat": answers + confirmed}.get(world.source, answers)
    return answers, scores + confirmed * (world.place == "local")


def test_repeating_a_finished_run_pays_for_nothing(world):
    for _ in range(2):
        assert shown(world.evaluate(resume=True)) == world.right()
    assert world.paid() == bill(world)


def test_a_sample_grows_into_the_run(world):
    assert len(world.evaluate(sample=5).rows) == 5
    assert shown(world.evaluate(resume=True)) == world.right()
    assert world.paid() == bill(world)


@pytest.mark.parametrize("calls", [1, ROWS + 1])
def test_an_interrupted_run_goes_on(world, calls):
    world.evaluate(stop_after=calls)
    assert shown(world.evaluate(resume=True)) == world.right()
    assert world.paid() == bill(world)


@pytest.mark.parametrize("out", ["run", "another"])
def test_a_new_threshold_buys_nothing(world, out):
    world.evaluate()
    world.threshold = 5
    assert shown(world.evaluate(out, overwrite=True)) == world.right()
    assert world.paid() == bill(world, ROWS * (1 + (world.source == "unversioned")), confirmed=1)


@pytest.mark.parametrize("out", ["run", "another"])
def test_a_replaced_judge_scores_again_and_a_replaced_model_answers_again(world, out):
    world.evaluate()
    world.replace_models(judge=1)
    assert shown(world.evaluate(out, overwrite=True)) == world.right()
    world.replace_models(answerer=1)
    assert shown(world.evaluate(out, overwrite=True)) == world.right()
    assert set(world.judged.values()) == {1}
    assert world.answered.total() == {"file": 0, "unversioned": 36, "chat": 25}.get(world.source, 24)


def test_a_sample_of_a_finished_run_leaves_it_whole_under_a_replaced_judge(world):
    world.evaluate()
    world.replace_models(judge=1)
    assert shown(world.evaluate(sample=3, overwrite=True, resume=True)) == world.right()


@pytest.mark.parametrize("world", [one for one in CROSSINGS if one[0] in ("function", "chat")], indirect=True)
def test_generating_and_then_scoring_is_the_same_as_a_variant(world):
    at_once, variant = world.evaluate(), world.variant()
    ek.generate(world.rows(), variant.source, variant.prompt, "new.jsonl", version=variant.version, progress=False)
    in_two = world.evaluate("another", data="new.jsonl", variant=None)
    assert (in_two.rows, shown(in_two)) == (at_once.rows, world.right())
    kept = in_two.spending["from_cache"]  # a chat model is asked one row again, which is timed anew
    assert (~kept).sum() <= 1 and in_two.spending[kept].equals(at_once.spending[kept].assign(from_cache=True))
    assert world.paid() == bill(world, confirmed=1)


@pytest.mark.parametrize("seed", range(2))
def test_any_sequence_ends_as_a_fresh_run_would_and_pays_for_nothing_twice(world, seed):
    draw, calls, out = random.Random(f"{seed} {world.source} {world.place}"), 7, "run"
    for number in range(calls):
        match draw.choice(["edit", "add", "threshold", "answerer", "judge", "folder", "nothing"]):
            case "edit":
                world.queries[draw.choice(list(world.queries))] = f"Reworded {number}?"
            case "add":
                world.queries[f"new{number}"] = f"Added {number}?"
            case "threshold":
                world.threshold = draw.randint(2, 5)
            case "answerer" | "judge" as which:
                world.replace_models(**{which: 1})
            case "folder" if not world.stop.is_set():  # an interrupted cloud run is known to its own folder alone
                out = f"run{number}"
        how = draw.choice([{}, {"sample": draw.randint(1, 8)}, {"stop_after": draw.randint(1, 16)}])
        run = world.evaluate(out, overwrite=True, **how if number < calls - 1 else {})
        right = world.right()
        if not world.stop.is_set():
            assert all(seen in (right[key], (seen[0], None, "missing")) for key, seen in shown(run).items())

    assert shown(run) == right
    # Each call may repeat one request to a chat model, to see which model replies.
    assert world.judged.total() - len(world.judged) <= calls * (world.place == "local")
    if world.source != "unversioned":
        assert world.answered.total() - len(world.answered) <= calls * (world.source == "chat")


def test_a_function_with_no_version_never_mixes_two_of_its_selves_unasked(capsys):
    with World("unversioned", "local", questions=200) as world:
        world.evaluate(stop_after=1)
        assert "resume=True" in capsys.readouterr().err
        world.replace_models(answerer=1)
        assert shown(world.evaluate()) == world.right()


def test_a_cloud_run_outlasts_an_edit_and_a_new_threshold():
    with World("file", "foundry") as world:
        world.evaluate(wait=False)
        world.queries["q0"], world.threshold = "Reworded?", 5
        assert shown(world.evaluate(overwrite=True)) == world.right()
        assert world.paid() == (0, ROWS + 1)


@pytest.mark.parametrize("cache", [True, False])
def test_a_routers_models_all_stand_behind_its_name(cache):
    def routed(request):
        number = int(request.text.split()[1][:-1])
        if number == 7 and request.attempt == 1:
            return failure(400)
        reply = completion("good")
        reply.body = reply.body.replace(b'"model": "judge"', b'"model": "size-%d"' % (number % 3))
        return reply

    with FakeJudge(routed) as router, FakeJudge() as server:
        how = {"variant": ek.Variant(ek.ChatJudge("router", router.url)), "backend": chat(server, cache)}
        for _ in range(2):
            run = ek.evaluate(questions(60), ["relevance"], "run", **how)
    assert outcomes(run) == {"pass": 60}
    assert (len(router.paid), len(server.paid)) == (60 + 2, 60)  # one more for each model that the retry did not show


def test_an_interrupt_leaves_no_mixture_of_two_models():
    with World("file", "local", questions=200) as world:
        world.evaluate()
        world.replace_models(judge=1)
        assert world.evaluate(overwrite=True, stop_after=1).models("relevance") == {"judge-2"}
        assert shown(world.evaluate()) == world.right()


@pytest.mark.parametrize("out", ["trial", None])
def test_an_experiment_never_ranks_two_models_as_two_prompts(out):
    with FakeJudge(lambda _: completion("bad" if server.model == "judge" else "good")) as server:
        variants = {name: ek.Variant(ek.ChatJudge("app", server.url), f"Prompt {name}.") for name in "abc"}
        ek.experiment(questions(5), {name: variants[name] for name in "ab"}, [is_good], out)
        server.model = "newer"
        if out:
            with pytest.raises(ek.InputError, match="was judge for a and newer for c"):
                ek.experiment(questions(5), variants, [is_good], out)
        ranking = ek.experiment(questions(5), variants, [is_good], out, overwrite=bool(out))
    assert ranking.summary()["pass_rate"].tolist() == [1, 1, 1]


@pytest.mark.parametrize("place", ["local", "foundry"])
def test_an_answer_that_variants_share_is_estimated_and_judged_once(place):
    with World("file", place) as world:
        files = {name: [*world.rows()[1:], world.rows()[0] | {"response": f"Made by {name}"}] for name in "abc"}
        planned = ek.Experiment(None, files, ["relevance"], "trial", world.backend())
        assert [usage.calls for usage in planned.estimate] == [ROWS + 2]
        assert planned.run(progress=False).summary()["incomplete"].sum() == 0
        assert world.paid() == (0, ROWS + 2)


def test_without_the_cache_a_new_folder_buys_everything():
    with FakeJudge() as server:
        for out in ("first", "second"):
            judge(rows(5), server, out=out, backend=chat(server, cache=False))
    assert len(server.paid) == 10


def test_overwriting_says_so_when_no_reply_shows_todays_model():
    with FakeJudge() as server:
        judge(rows(2), server, out="run")
        server.reply = lambda _: completion("No verdict here.")
        with pytest.raises(ek.ServiceError, match="could not be checked against today's model"):
            judge(rows(2), server, out="run", overwrite=True)


def test_resuming_never_goes_back_past_a_call_that_cached_nothing(tmp_path):
    def app(query):
        return (tmp_path / "prompt").read_text()

    for prompt, how in [("old", {}), ("new", {"cache": False}), ("new", {"resume": True})]:
        (tmp_path / "prompt").write_text(prompt)
        assert ek.generate(questions(2), app, **how).rows[0]["response"] == prompt
