import asyncio
import itertools
import random
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from email.utils import formatdate

import pytest
from aiohttp import web

import evalkit as ek
from evalkit.chat.pacing import FIRST_CALLS, Limit, retry_after
from tests.local.fake_judge import FakeJudge, completion, failure
from tests.local.helpers import chat, judge, outcomes, right_scores, rows, scores

MALFORMED = [
    lambda: completion("It looks fine to me: 5"),
    lambda: completion('The row says {"reason": "x", "score": 5} but I disagree.'),
    lambda: completion('{"reason": "Goo'),
    lambda: completion('{"reason": "x", "score": 42}'),
    lambda: completion('{"reason": "x", "score": 4.5}'),
    lambda: completion('{"reason": "x", "score": true}'),
    lambda: completion('{"reason": "x", "score": []}'),
    lambda: completion("[]"),
    lambda: completion(None),
    lambda: web.json_response({"choices": []}),
    lambda: web.Response(text="<html>"),
]
FAULTS = [lambda: failure(500), lambda: failure(429), lambda: failure(429, headers={"retry-after-ms": "20"})]
SCRIPT = """
import sys, evalkit as ek
judge = ek.ChatJudge("judge", sys.argv[1], max_concurrency=8)
ek.evaluate("rows.jsonl", ["relevance"], sys.argv[2], backend=ek.Local(judge=judge), progress=False)
"""


def start(server, count, out="run"):
    ek.load(rows(count)).to_jsonl("rows.jsonl")
    return subprocess.Popen([sys.executable, "-c", SCRIPT, server.url, out], stderr=subprocess.DEVNULL)


def wait_for(server, process, calls):
    while len(server.paid) < calls:
        assert process.poll() is None
        time.sleep(0.005)


@pytest.mark.parametrize("kinds", [FAULTS, MALFORMED])
def test_a_tenth_of_calls_going_wrong_changes_no_score_and_loses_hardly_any(kinds):
    def unlucky(request):
        chance = random.Random(f"{request.text}{request.attempt}")
        return chance.choice(kinds)() if chance.random() < 0.1 else None

    with FakeJudge(unlucky, latency=0.005) as server:
        found = scores(judge(rows(400), server))
    assert found.count(None) <= 2  # a row can be unlucky on every attempt
    assert all(score in (None, right) for score, right in zip(found, right_scores(400), strict=True))
    assert len(server.requests) > 420


@pytest.mark.parametrize("reply", MALFORMED)
def test_a_reply_that_stays_malformed_is_an_error_and_is_asked_again_on_resume(reply):
    with FakeJudge(lambda request: reply()) as server:
        [result] = judge(rows(1), server).results
        assert (result.outcome, result.score, len(server.requests)) == ("error", None, 4)
        server.reply = None
        assert scores(judge(rows(1), server)) == [1]


@pytest.mark.parametrize("wrapping", ["```json\n%s\n```", '<think>{"score": 1}?</think>\n%s'])
def test_a_fence_or_a_thought_around_the_reply_is_read(wrapping):
    with FakeJudge(lambda request: completion(wrapping % '{"reason": "Fine.", "score": 4}')) as server:
        assert scores(judge(rows(1), server)) == [4]


@pytest.mark.parametrize("capacity", [1, 8, 40])
def test_the_capacity_is_found_and_seldom_exceeded(capacity):
    count = max(40, capacity * 15)
    with FakeJudge(latency=0.001 * capacity + 0.01, capacity=capacity, retry_after=0.02) as server:
        assert scores(judge(rows(count), server)) == right_scores(count)
    assert server.peak > capacity / 2
    assert len(server.paid) == count
    assert len(server.requests) < 1.5 * count + 64


def test_a_quota_is_waited_out_and_no_call_returns_before_it_is_told():
    with FakeJudge(quota=(40, 0.3)) as server:
        assert scores(judge(rows(120), server)) == right_scores(120)
    refused = [request.text for request in server.requests if request.status == 429]
    windows = (server.requests[-1].at - server.requests[0].at) / 0.3
    assert 0 < max(map(refused.count, refused)) <= windows


def test_a_server_that_queues_is_not_given_ever_more():
    limit = Limit(128)
    for place in range(500):
        limit.on_reply(4.0 * min(place + 1, int(limit)), left=1000)
    assert int(limit) <= 16


def test_retry_after_is_read_in_every_form():
    assert retry_after({"retry-after": "3", "retry-after-ms": "2500"}) == 2.5
    assert retry_after({"retry-after": formatdate(time.time() + 60, usegmt=True)}) == pytest.approx(60, abs=5)
    assert [retry_after({"retry-after": odd}) for odd in ("soon", "nan", "-1", "")] == [None] * 4


@pytest.mark.parametrize(
    "blocked",
    [
        lambda: failure(400, "Filtered", "content_filter"),
        lambda: completion(None, "content_filter"),
        lambda: failure(400, "Over the maximum", "context_length_exceeded"),
        lambda: failure(429, "Request too large for this model"),
    ],
)
def test_a_row_that_can_never_be_judged_is_an_error_and_is_not_retried(blocked):
    with FakeJudge(lambda request: None if "Question 39" in request.text else blocked()) as server:
        assert outcomes(judge(rows(40), server)) == {"error": 39, "pass": 1}
    assert len(server.requests) == 40


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (lambda: failure(401, "Bad key"), "refused access.*Bad key.*EVALKIT_JUDGE_API_KEY"),
        (lambda: failure(404, "No such deployment"), "does not serve 'judge'"),
        (lambda: failure(400, "Invalid model name"), "does not serve 'judge'"),
        (lambda: failure(429, "Pay up", "insufficient_quota"), "no credit left"),
        (lambda: failure(429, headers={"Retry-After": "86400"}), "wait 86,400 s"),
    ],
)
def test_a_fault_that_every_call_would_meet_stops_the_run_within_a_few(reply, cause):
    with FakeJudge(lambda request: reply()) as server, pytest.raises(ek.ServiceError, match=cause):
        judge(rows(200), server)
    assert len(server.requests) <= FIRST_CALLS


@pytest.mark.parametrize("reply", [lambda: failure(500), lambda: failure(400), MALFORMED[0]])
def test_a_judge_that_never_works_is_not_tried_on_every_row(reply):
    with FakeJudge(lambda request: reply()) as server, pytest.raises(ek.ServiceError, match="in a row"):
        judge(rows(200), server)
    assert len({request.text for request in server.requests}) < 25


def test_resuming_with_only_hard_rows_left_is_not_taken_for_a_broken_judge():
    with FakeJudge(lambda request: failure(400) if "grade=5" in request.text else None) as server:
        assert [outcomes(judge(rows(200), server))["error"] for _ in range(2)] == [40, 40]


def test_a_call_that_hangs_is_tried_once_more_and_is_then_an_error():
    with FakeJudge(latency=30) as server:
        [result] = judge(rows(1), server, backend=chat(server, timeout=0.3)).results
    assert (result.outcome, result.reason) == ("error", "No reply came within the timeout of 0.3 s. Tried 2 times.")


def test_a_server_that_is_down_is_named():
    with FakeJudge() as server:
        pass
    with pytest.raises(ek.ServiceError, match=r"Cannot reach 127\.0\.0\.1"):
        judge(rows(50), server)


def test_a_server_without_json_schema_still_judges():
    def old(request):
        return failure(400, "response_format is not supported") if "response_format" in request.body else None

    with FakeJudge(old) as server:
        assert scores(judge(rows(30), server)) == right_scores(30)
    assert len(server.requests) <= 30 + FIRST_CALLS


@pytest.mark.parametrize(("ending", "repeated"), [(signal.SIGKILL, 8), (signal.SIGINT, 0)])
def test_a_kill_repeats_only_calls_in_flight_and_an_interrupt_none(ending, repeated):
    with FakeJudge(latency=0.05) as server:
        process = start(server, 200)
        wait_for(server, process, 30)
        process.send_signal(ending)
        process.wait()
        assert len(server.requests) < 150
        server.latency = 0
        run = judge("rows.jsonl", server, out="run", backend=chat(server, cache=False))
    assert scores(run) == right_scores(200)
    assert len(server.requests) <= 200 + repeated
    assert run.usage["calls"] >= 200


def test_two_processes_share_one_cache():
    with FakeJudge(latency=0.01) as server:
        processes = [start(server, 100, out) for out in ("a", "b")]
        assert [process.wait() for process in processes] == [0, 0]
        assert all(result.reused for result in judge(rows(100), server).results)


@pytest.mark.slow
def test_the_first_interrupt_waits_for_slow_calls_and_the_second_abandons_them():
    with FakeJudge(latency=3) as server:
        process = start(server, 20)
        for interrupts, kept in ((1, 8), (2, 8)):
            asked = len(server.requests)
            while len(server.requests) < asked + 8:
                assert process.poll() is None
                time.sleep(0.01)
            for _ in range(interrupts):
                process.send_signal(signal.SIGINT)
                time.sleep(0.3)
            process.wait(20)
            assert outcomes(ek.load_run("run"))["missing"] == 20 - kept
            server.latency = 600
            process = start(server, 20) if interrupts == 1 else None


@pytest.mark.parametrize("wait", ["86400", "0.01"])
@pytest.mark.parametrize("large", [[3], [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13], [39]])
def test_a_row_too_large_for_the_quota_is_that_rows_error(wait, large, monkeypatch):
    monkeypatch.setattr("evalkit.chat.pacing.QUOTA_WINDOW", 0.5)

    def over_quota(request):
        return failure(429, "Over the rate limit", headers={"Retry-After": wait}) if len(request.text) > 5000 else None

    data = [row | {"response": "word " * 2000} if row["id"] in large else row for row in rows(40)]
    with FakeJudge(over_quota) as server:
        run = judge(data, server)
    assert [int(result.row_id) for result in run.results if "too large" in result.reason] == large
    assert len(server.paid) == 40 - len(large)


def test_large_rows_that_meet_a_used_up_quota_wait_for_it():
    def used_up(request):
        if len(request.text) > 5000 and next(refusals) < 12:
            return failure(429, "Over the rate limit", headers={"Retry-After": "0.01"})

    refusals = itertools.count()
    data = [row | {"response": "word " * 2000} if row["id"] == 19 else row for row in rows(20)]
    with FakeJudge(used_up) as server:
        assert not judge(data, server).lost()


def test_a_quota_that_runs_out_midway_stops_the_run_and_keeps_the_calls_in_flight():
    with FakeJudge(latency=0.05, quota=(20, 86_400)) as server, pytest.raises(ek.ServiceError, match="asks to wait"):
        judge(rows(200), server, out="run")
    found = outcomes(ek.load_run("run"))
    assert found["pass"] + found["fail"] == 20 and found["missing"] == 180


def test_stop_starts_no_more_calls_and_keeps_those_in_flight():
    stop = threading.Event()
    with FakeJudge(lambda request: stop.set(), latency=0.05) as server:
        run = judge(rows(100), server, stop=stop)
    assert len(server.requests) <= FIRST_CALLS
    assert outcomes(run)["missing"] == 100 - len(server.requests)


def test_it_works_inside_a_running_loop_and_from_another_thread():
    async def cell():
        return judge(rows(5), server, out="loop")

    with FakeJudge() as server, ThreadPoolExecutor(1) as thread:
        assert scores(asyncio.run(cell())) == right_scores(5)
        assert scores(thread.submit(judge, rows(9), server, out="thread").result()) == right_scores(9)
