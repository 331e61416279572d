"""Several variants: running them, ranking them and stopping the losers."""

import json
import threading
from pathlib import Path

import pytest

import evalkit as ek
from evalkit.answers.prompt_names import names_of
from evalkit.pipeline.grid import variants_by_name
from tests.local.fake_judge import FakeJudge, completion
from tests.local.helpers import chat
from tests.runs import paired, run_of
from tests.variants.helpers import answers_paid, app, by_prompt, is_good, questions, variant


def apps(*percents, seed=0, calls=None):
    return {f"{at}: {p}%": ek.Variant(app(p, (seed, at), calls)) for at, p in enumerate(percents)}


def test_one_estimate_covers_the_grid_and_an_added_variant_pays_for_itself_alone():
    ek.load([row | {"response": f"{row['id']} grade=5"} for row in questions(60)]).to_jsonl("current.jsonl")
    with FakeJudge(by_prompt) as server:
        variants = {"current": "current.jsonl", "short": variant(server, 100), "poor": variant(server, 40)}
        arguments = questions(40), variants, ["relevance", "fluency"], "trial", chat(server)
        assert [usage.calls for usage in ek.Experiment(*arguments).estimate] == [240, 80] and not server.requests
        ranking = ek.experiment(*arguments)
        assert len(server.paid) == 320
        assert "Each of short, poor: 40 answers will come from the cache" in repr(ek.Experiment(*arguments))
        variants["more"] = variant(server, 90)
        assert sum(usage.calls for usage in ek.Experiment(*arguments).estimate) == 120
        ek.experiment(*arguments)
    assert len(server.paid) == 440
    assert ranking.summary()["decision"].to_dict() == {"current": "baseline", "short": "inconclusive", "poor": "hold"}
    assert (ranking.best, ranking.tied, ranking.cheapest) == ("current", ["current", "short"], None)
    assert list(ek.rank("trial").runs) == list(variants) and len(ek.load_run("trial/current").rows) == 40


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"variants": {"a": ek.Variant(app(1)), "b": ek.Variant(lambda topik: "")}}, "b: .*Did you mean 'topic'"),
        ({"variants": {"a": [{"id": 1, "response": "A"}], "b": ek.Variant(app(1))}}, "answers no question"),
        ({"variants": {"a": app(1)}}, "inside ek.Variant"),
        ({"variants": {"a b": ek.Variant(app(1)), "A/b": ek.Variant(app(2))}}, "too much alike"),
        ({"gates": ["is_god.pass_rate > 0.5"]}, "Did you mean"),
        ({"by": "topik"}, "Did you mean"),
        ({"repeats": 0}, "repeats"),
    ],
)
def test_nothing_is_spent_on_a_grid_that_could_be_refused(options, message):
    with pytest.raises(ek.InputError, match=message):
        ek.experiment(questions(5), **{"variants": apps(80, 90), "evaluators": [is_good], "out": "trial"} | options)
    assert not Path("trial").exists()


@pytest.mark.parametrize(
    ("opening", "named"),
    [
        ("You are a helpful agent. ", {"": "", "Be brief.": "be-brief", "Be brief. Offer a refund.": "offer-a-refund"}),
        ("あなたは親切な担当者です。", {"簡潔に答えて。": "簡潔に", "100文字以内で答えて。": "100文字以内で"}),
        (
            "Be a ",
            {
                "kind agent; be brief": "kind…brief",
                "kind agent; be full": "kind…full",
                "firm agent; be brief": "firm…brief",
                "firm agent; be full": "firm…full",
            },
        ),
        ("", {"Be brief.": "brief", "Be thorough.": "thorough"}),
        ("", {"簡潔に答えて。": "簡潔に", "丁寧に": ""}),
    ],
)
def test_a_prompt_is_named_by_where_it_differs_and_never_by_all_of_it(opening, named):
    assert names_of([opening + prompt for prompt in named]) == list(named.values())


def test_a_prompt_whose_name_changes_keeps_its_answers_and_is_not_paid_for_again():
    def planned(*endings):
        prompts = [f"You are a helpful agent. Be right 90% of the time. {ending}" for ending in endings]
        variants = variants_by_name(backend, ["small"], prompts, "", [], {}, {})
        return ek.Experiment(questions(5), variants, [is_good], "trial", backend)

    with FakeJudge(by_prompt) as server:
        backend = chat(server, cache=False)
        first = planned("Be brief.", "Cite the source.").run(progress=False)
        assert list(first.runs) == ["small + prompt-1 (be-brief)", "small + prompt-2 (cite-the-source)"]
        assert [run.manifest.variant["prompt_name"] for run in first.runs.values()] == ["be-brief", "cite-the-source"]
        more = planned("Be brief.", "Cite the source.", "Be kind.")
        assert not more.holds_another_run() and sum(usage.calls for usage in more.estimate) == 5
        assert next(iter(more.run(progress=False).runs)) == "small + prompt-1 (brief)"
        last = planned("Be kind.", "Be brief.").run(progress=False)
    assert answers_paid(server) == 15 and list(ek.rank("trial").runs) == list(last.runs)
    assert [run.name for run in last.runs.values()] == ["small-prompt-1-kind", "small-prompt-2-brief"]
    assert last.runs["small + prompt-2 (brief)"].rows == first.runs["small + prompt-1 (be-brief)"].rows


def test_an_edited_prompt_is_refused_under_its_name_and_otherwise_gets_its_own_folder():
    with FakeJudge(by_prompt) as server:
        for out in ("trial", None):
            first = ek.experiment(questions(5), {"a": variant(server, 80), "b": variant(server, 90)}, [is_good], out)
        ek.Report(first).write()
        edited = {"a": variant(server, 80), "b": variant(server, 91)}
        paid = len(server.paid)
        with pytest.raises(ek.InputError, match="another prompt"):
            ek.experiment(questions(5), edited, [is_good], "trial")
        assert ek.Experiment(questions(5), edited, [is_good]).estimate[0].calls == 5
        second = ek.experiment(questions(5), edited, [is_good])
    assert len(server.paid) == paid + 1 + 5  # one call shows that the same model answers
    assert second.path != first.path and (first.path / "results.json").exists()
    assert second.runs["a"].rows == first.runs["a"].rows


def test_an_interrupted_experiment_resumes_and_is_not_ranked_until_then():
    calls, stop = [], threading.Event()
    arguments = questions(100), apps(80, 90, 70, calls=calls), [is_good], "trial"
    ek.experiment(*arguments, stop=stop, progress=lambda progress: "1:" in progress.label and stop.set())
    with pytest.raises(ek.InputError, match="not finished"):
        ek.rank("trial")
    assert ek.experiment(*arguments, resume=True).summary()["incomplete"].sum() == 0 and len(calls) == 300


def test_losers_stop_and_are_marked_everywhere_and_what_ships_has_seen_every_row():
    with FakeJudge(by_prompt) as server:
        variants = {name: variant(server, p) for name, p in {"now": 50, "good": 95, "bad": 30}.items()}
        arguments = questions(230), variants, ["relevance"], "trial", chat(server, cache=False)
        for _ in range(2):
            ranking = ek.experiment(*arguments, stop_early=True)
            assert ranking.summary()["rows"].to_dict() == {"good": 230, "now": 230, "bad": 50}
            assert (answers_paid(server), len(server.paid)) == (510, 1020)
        assert ranking.summary()["stopped"].tolist() == [False, False, True]
        assert (ranking.best, ranking.tied) == ("good", ["good"])
        bad = ek.load_run("trial/bad")
        report = ek.Report("trial")
        shown = [bad, ek.Report(bad).headline, ek.runs("trial")["note"].tolist(), report.reasons, report.variants()]
        assert all("stopped early" in str(each).lower() for each in shown)
        assert "(stopped)" in report.side_by_side().html and report.to_dict()["variants"]["bad"]["stopped"]
        assert "Left out" in ek.trend(ek.history(root="trial")).text
        assert not ek.experiment(*arguments).summary()["stopped"].any() and answers_paid(server) == 690


def test_a_stopped_variant_never_ships_even_where_it_beats_the_baseline():
    ranking = ek.experiment(questions(900), apps(10, 100, 70), [is_good], "trial", stop_early=True)
    assert ranking.summary().loc["2: 70%", ["stopped", "decision"]].tolist() == [True, "inconclusive"]
    assert not ek.compare(ranking.runs["0: 10%"], ranking.runs["2: 70%"]).passed


def test_a_variant_stops_once_it_cannot_pass_a_gate():
    ranking = ek.experiment(questions(300), apps(80, 80), [is_good], stop_early=True, gates=["pass_rate >= 0.99"])
    assert ranking.runs["1: 80%"].manifest.stopped == "it cannot pass is_good.pass_rate >= 0.99"


def test_a_variant_that_lost_to_one_which_may_not_ship_is_finished():
    data = [row | {"topic": "rare" if n < 12 else "usual"} for n, row in enumerate(questions(400))]
    variants = {
        "now": ek.Variant(lambda id, topic: "good" if topic == "rare" or int(id[1:]) % 2 else "bad"),
        "harmful": ek.Variant(lambda topic: "bad" if topic == "rare" else "good"),
        "safe": ek.Variant(lambda id, topic: "good" if topic == "rare" or int(id[1:]) % 4 else "bad"),
    }
    ranking = ek.experiment(data, variants, [is_good], stop_early=True)
    assert (ranking.best, len(ranking.runs["safe"].rows)) == ("safe", 400)


def test_the_cheapest_is_shown_to_be_as_good():
    with FakeJudge(by_prompt) as server:
        grid = {"now": (70, 9), "best": (100, 5), "cheap": (99, 2), "cheaper": (85, 1)}
        variants = {name: variant(server, percent, name, (price, price)) for name, (percent, price) in grid.items()}
        ranking = ek.experiment(questions(500), variants, ["relevance"], backend=chat(server))
    assert (ranking.best, ranking.cheapest) == ("best", "cheap")
    assert ranking.may_ship == ["best", "cheap", "cheaper"]
    assert ek.rank(ranking.runs, gates=["cost.mean < 0.0002"]).best == "cheaper"


def test_more_variants_take_more_evidence_and_correction_never_earns_a_ship():
    def ranked(others, **flips):
        old, new = paired(**flips)
        runs = {"old": run_of(old), "new": run_of(new)} | {str(n): run_of(old) for n in range(others)}
        return ek.rank(runs).summary().loc["new", ["decision", "better"]].tolist()

    assert [ranked(others, both=900, gained=7) for others in (0, 5)] == [["ship", True], ["ship", False]]
    assert [ranked(others, both=900, lost=7)[0] for others in (0, 5)] == ["hold", "inconclusive"]
    assert [ranked(others, both=80)[0] for others in (0, 5)] == ["ship", "inconclusive"]


def test_errors_and_absent_rows_raise_no_variant():
    old = [5] * 80 + [1] * 20
    runs = {"old": run_of(old), "errors": run_of([5] * 60 + ["error"] * 40), "few": run_of([5] * 10)}
    ranking = ek.rank(runs | {"skips": run_of([5] * 70 + ["skipped"] * 30)})
    assert (ranking.order, ranking.best) == (["old", "skips", "errors", "few"], "old")


def test_a_variant_on_hold_for_one_slice_is_not_called_tied():
    topic = ["returns"] * 20 + ["other"] * 180
    old, new = run_of([5] * 180 + [1] * 20, topic=topic), run_of([1] * 20 + [5] * 180, topic=topic)
    report = ek.Report(ek.rank({"old": old, "new": new}))
    assert report.ranking.tied == ["old"] and report.reasons[1:] == ["No person has checked this."]
    assert report.reasons[0].startswith('new against old: the pass rate of quality where topic is "returns" fell')


@pytest.mark.parametrize("names", [("dead", "good"), ("old", "good", "dead")])
def test_a_variant_with_no_score_is_named_and_is_not_called_tied(names):
    report = ek.Report(ek.rank({name: run_of(["error" if name == "dead" else 5] * 100) for name in names}))
    assert report.ranking.may_ship == ["good"] * (names[0] != "dead") and "dead" not in report.ranking.tied
    assert "No row has a score in dead. See the errors of its run." in report.reasons


def test_a_row_passes_only_if_it_passes_every_evaluator():
    run = run_of({"a": [5, 5, 1, "skipped", "skipped", "error"], "b": [5, 1, "error", 5, "skipped", 5]})
    assert ek.rank([run]).summary().iloc[0][["pass_rate", "incomplete"]].tolist() == [0.5, 1]


def test_runs_of_one_name_are_told_apart_by_their_folders():
    runs = [run_of([5] * 3, out=f"{team}/run") for team in ("ours", "theirs")]
    assert list(ek.rank(runs).runs) == ["ours-run", "theirs-run"]


def test_a_file_pairs_with_repeated_answers_to_questions_that_have_no_id():
    asked = [{"question": f"Q{n}", "target": "good"} for n in range(30)]
    variants = {"now": [row | {"response": "good"} for row in reversed(asked)], "app": ek.Variant(app(100))}
    ranking = ek.experiment(asked, variants, ["label_match"], repeats=3)
    assert ranking.comparisons["app"].summary().loc["label_match", ["rows", "incomplete"]].tolist() == [90, 0]
    assert ranking.summary().loc["app", "decision"] == "inconclusive"  # 90 separate rows would ship


def test_the_verdict_on_an_experiment_goes_when_one_of_its_runs_changes():
    ranking = ek.experiment(questions(100), apps(60, 100), [is_good], "trial")
    ek.Report(ranking).write()
    results = json.loads(Path("trial/results.json").read_text())
    assert (results["passed"], results["best"], list(results["variants"])) == (True, "1: 100%", ranking.order)
    ek.evaluate(questions(100), [is_good], ranking.runs["1: 100%"].path, variant=ek.Variant(app(1)), overwrite=True)
    assert not Path("trial/results.json").exists()


def test_the_trend_marks_runs_on_other_questions():
    runs = [run_of([5] * count) for count in (4, 3, 3)]
    assert ek.history(root=runs)["questions"].nunique() == 2 and "hollow" in ek.trend(ek.history(root=runs)).text


def test_a_part_of_a_files_repeated_questions_pairs_by_context_or_is_refused():
    old = [{"query": f"Task {n // 2}", "context": f"Text {n}", "response": ["bad", "good"][n % 2]} for n in range(200)]
    asked = [{key: row[key] for key in ("query", "context")} for row in old[1::2]]
    variants = {"now": old, "new": ek.Variant(app(60))}
    assert ek.experiment(asked, variants, [is_good]).summary().loc["new", "decision"] == "hold"
    with pytest.raises(ek.InputError, match="id column"):
        ek.experiment([{"query": row["query"]} for row in asked], variants, [is_good])


def test_a_function_is_asked_again_once_a_failed_experiment_has_other_variants():
    reading = ek.Variant(lambda query: Path("word.txt").read_text())
    Path("word.txt").write_text("bad")
    with pytest.raises(ek.ServiceError):
        ek.experiment(questions(40), {"app": reading, "broken": ek.Variant(lambda query: 1 / 0)}, [is_good], "trial")
    Path("word.txt").write_text("good")
    assert ek.experiment(questions(40), {"app": reading}, [is_good], "trial").summary()["pass_rate"].item() == 1


def test_a_finished_variant_that_is_asked_again_and_loses_is_marked_as_stopped():
    ek.experiment(questions(220), apps(50, 50), [is_good], "trial")
    summary = ek.experiment(questions(220), apps(50, 50, 100), [is_good], "trial", stop_early=True).summary()
    assert summary.loc["1: 50%", ["rows", "stopped", "incomplete"]].tolist() == [50, True, 0]


def test_a_reply_that_was_cut_short_is_paid_for_once_however_many_looks_follow():
    with FakeJudge(lambda request: completion("Go", "length" if request.text.endswith("7?") else "stop")) as server:
        variants = {name: ek.Variant(ek.ChatJudge(name, server.url)) for name in "ab"}
        ek.experiment(questions(220), variants, [is_good], stop_early=True)
    assert len(server.paid) == 440
