"""Cost is what is billed, and a latency is that of a call of today."""

import json
import math
import threading
import time

import pytest
from aiohttp import web

import evalkit as ek
from evalkit.chat.replies import tokens_in
from evalkit.store.records import TOKENS
from tests.local.fake_judge import FakeJudge, completion, failure


def questions(count):
    return [{"id": n, "query": f"Question {n}?", "ground_truth": "Yes."} for n in range(count)]


def answered(source, count=4, out="run", **options):
    return ek.evaluate(questions(count), ["f1_score"], out, variant=ek.Variant(source, **options), progress=False)


def using(usage):
    return lambda request: web.json_response(json.loads(completion("Yes.").body) | {"usage": usage})


@pytest.mark.parametrize(
    ("usage", "counts"),
    [
        ({"prompt_tokens": 9, "completion_tokens": 5, "completion_tokens_details": {"reasoning_tokens": 4}}, (9, 5)),
        ({"prompt_tokens": 9, "completion_tokens": 5, "completion_tokens_details": {"reasoning_tokens": 70}}, (9, 75)),
        ({"prompt_tokens": 9, "completion_tokens": 5, "total_tokens": 100}, (9, 91)),
        ({"prompt_token_count": 9, "candidates_token_count": 5, "total_token_count": 100}, (9, 91)),
        ({"input_tokens": 9, "output_tokens": 0, "input_tokens_details": {"cached_tokens": 4}}, (9, 0, 4)),
        (
            {"input_tokens": 2, "output_tokens": 5, "cache_read_input_tokens": 4, "cache_creation_input_tokens": 3},
            (9, 5, 4, 3),
        ),
        ({"prompt_tokens": 9, "completion_tokens": None}, (9,)),
        ({"prompt_tokens": 0, "completion_tokens": 0, "total_tokens": 0}, ()),
        ({"prompt_tokens": math.inf, "input_tokens": "many", "cache_read_input_tokens": "some"}, ()),
        (None, ()),
    ],
)
def test_each_vendors_usage_is_read(usage, counts):
    assert tokens_in(usage) == dict(zip(TOKENS, counts, strict=False))


@pytest.mark.parametrize(("prices", "of_cached"), [((2, 10), 2), ((2, 10, 0.2), 0.2)])
def test_a_model_and_a_function_pay_for_reasoning_reads_and_writes(prices, of_cached):
    details = {"cached_tokens": 600, "cache_write_tokens": 300}
    usage = {"prompt_tokens": 1000, "completion_tokens": 5, "total_tokens": 3000, "prompt_tokens_details": details}
    bill = 4 * (100 * 2 + 300 * 2.5 + 600 * of_cached + 2000 * 10) / 1e6
    with FakeJudge(using(usage)) as server:
        run = answered(ek.ChatJudge("app", server.url), prices=prices)
    of_function = answered(lambda query: {"response": "Yes.", "usage": usage}, out="other", prices=prices)
    assert [run.usage["cost"], *(each.spending["cost"].sum() for each in (run, of_function))] == pytest.approx(
        [bill] * 3
    )


def test_a_function_may_say_that_it_used_no_tokens():
    run = answered(lambda query: {"response": "Yes.", "usage": {"input_tokens": 0, "output_tokens": 0}}, prices=(1, 1))
    assert run.gate("cost.total <= 0")


def test_a_cut_reply_is_charged_to_its_row_even_after_the_row_is_answered():
    def cut_at_first(request):
        return completion("Ye", "length") if "0" in request.text and request.attempt == 1 else None

    with FakeJudge(cut_at_first) as server:
        for tokens in (110, 220):
            run = answered(ek.ChatJudge("app", server.url, prices=(1, 10)))
            assert list(run.spending["tokens"]) == [tokens, 110, 110, 110]
            assert run.spending["cost"].sum() == pytest.approx(run.usage["cost"])


@pytest.mark.parametrize("route", ["generate", "evaluate"])
def test_a_cut_reply_goes_with_its_answer_into_files_and_other_runs(route):
    def cut_at_first(request):
        return completion("Ye", "length") if "3" in request.text and request.attempt == 1 else None

    with FakeJudge(cut_at_first) as server:
        model = ek.ChatJudge("app", server.url)
        for _ in range(2):
            if route == "generate":
                ek.generate(questions(4), model, out="answers.jsonl", allow_failures=True)
            else:
                answered(model)
        run = ek.evaluate("answers.jsonl", ["f1_score"]) if route == "generate" else answered(model, out="other")
    assert list(run.spending["tokens"]) == [110, 110, 110, 220]


def test_a_total_says_how_many_calls_it_leaves_out():
    def reply(request):
        if "0" in request.text and request.attempt == 1:
            return failure(504, "Upstream timeout")
        return using({})(request) if "1" in request.text else None

    with FakeJudge(reply) as server:
        run = answered(ek.ChatJudge("app", server.url, prices=(1, 1)))
    assert list(run.spending["cost"].isna()) == [True, True, False, False] and run.usage["uncosted"] == 2
    assert "without the 2 whose cost is not known" in ek.Report(run).to_html("report.html").read_text(encoding="utf-8")


def test_an_empty_reply_is_a_failed_answer_and_is_not_drawn_again():
    with FakeJudge(lambda request: completion(None)) as server:
        run = answered(ek.ChatJudge("app", server.url))
    assert ({result.outcome for result in run.results}, len(server.requests)) == ({"fail"}, 4)


def test_a_cost_that_is_not_known_in_full_passes_no_gate_and_is_never_the_cheapest():
    def reply(request):
        is_uncounted = request.body["model"] == "vague" and "0" in request.text
        return using({"prompt_tokens": 100} if is_uncounted else {"prompt_tokens": 100, "completion_tokens": 9})(
            request
        )

    with FakeJudge(reply) as server:
        prices = {"old": (3, 3), "vague": (1, 1), "plain": (2, 2)}
        variants = {name: ek.Variant(ek.ChatJudge(name, server.url, prices=paid)) for name, paid in prices.items()}
        ranking = ek.experiment(questions(100), variants, ["f1_score"], "runs", progress=False)
    assert (ranking.best, ranking.cheapest) == ("plain", "plain") and math.isnan(ranking.summary()["cost"]["vague"])
    assert ranking.runs["vague"].gate("cost.total <= 9").outcome == "inconclusive"
    assert str(ranking).count("One model, judge, answered for old, plain, vague") == 1
    assert "One model, judge" in ek.compare(ranking.runs["old"], ranking.runs["plain"]).reason


def test_a_call_that_timed_out_may_have_been_billed():
    with FakeJudge(latency=5) as server:
        model = ek.ChatJudge("app", server.url, prices=(1, 1), timeout=0.1)
        answered(model, 1)
        server.latency = 0
        assert answered(ek.ChatJudge("app", server.url, prices=(1, 1)), 1).gate("cost.total <= 9").outcome != "pass"


@pytest.mark.parametrize("folder", ["friday", "monday"])
def test_cached_timings_are_marked_and_earn_no_pass_that_a_fresh_call_fails(folder):
    with FakeJudge() as server:
        answered(model := ek.ChatJudge("app", server.url), 8, "monday")
        server.latency = 1
        run = ek.evaluate(questions(8), ["f1_score"], folder, variant=ek.Variant(model), overwrite=True)
    rules = run.gate("latency.max <= 0.9", "latency.p50 <= 0.9", "latency.total <= 7", "latency.p50 <= 30").rules
    assert [rule.outcome for rule in rules] == ["fail", "inconclusive", "inconclusive", "pass"]
    assert all("7 rows comes from the cache" in rule.reason for rule in rules)


def test_calls_that_hold_each_other_up_fail_no_gate_unless_that_load_was_asked_for():
    lock = threading.Lock()

    def queueing(query):
        with lock:
            time.sleep(0.01)
        return "Yes."

    def slow(query):
        time.sleep(0.1)
        return "Yes."

    runs = [answered(queueing, 40, str(at_once), concurrency=at_once) for at_once in (None, 1, 16)]
    found = [run.gate("latency.p50 <= 0.05").outcome for run in (*runs, answered(slow, 20))]
    assert found == ["inconclusive", "pass", "fail", "fail"]


@pytest.mark.parametrize(
    "options", [{"concurrency": 0}, {"concurrency": 1.5}, {"prices": (1, -1)}, {"prices": [1] * 4}]
)
def test_a_variants_bad_settings_are_refused(options):
    with pytest.raises(ek.InputError):
        ek.Variant("app", **options)
