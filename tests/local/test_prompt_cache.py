"""A row's judges share its text in the provider's prompt cache."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

import evalkit as ek
from evalkit.chat.caching import shares
from tests.local.billing import PRICES, Bill
from tests.local.fake_judge import FakeJudge, completion, failure, text_of
from tests.local.helpers import chat, judge, outcomes, rows, scores

JUDGES = ["relevance", "coherence", "groundedness", "task_adherence"]


def long_rows(count):
    return [
        {
            "id": n,
            "query": f"Order {n}. " + "Parcel delayed. " * 675,
            "response": "Sorry. grade=1",
            "context": f"Rule {n}.",
        }
        for n in range(count)
    ]


def billed(data, evaluators, **server_options):
    with FakeJudge(bill := Bill(), **server_options) as server:
        backend = chat(server, prices=PRICES)
        check = ek.define(data, evaluators).check(data, backend)
        run = judge(data, server, evaluators, backend=backend)
    assert not run.lost() and run.usage["cost"] == pytest.approx(bill.cost)
    assert bill.written_at.keys() <= bill.ever_read
    return run, check, server


def test_a_long_row_is_paid_for_once_at_the_servers_capacity_and_the_estimate_says_so():
    run, check, server = billed(long_rows(30), JUDGES, latency=0.1, capacity=12, retry_after=0.02)
    assert run.usage["cached_tokens"] > 0.65 * run.usage["prompt_tokens"] and server.peak == 12
    assert check.estimate[0].cost == pytest.approx(run.usage["cost"], rel=0.1)
    assert "The provider's cache can supply 71% of the prompt tokens" in repr(check)


@pytest.mark.parametrize(("data", "evaluators"), [(long_rows(3), ["relevance"]), (rows(3), JUDGES[:2])])
def test_nothing_is_written_that_no_other_call_reads(data, evaluators):
    run, *_ = billed(data, evaluators)
    assert run.usage["cache_write_tokens"] == 0


def test_a_long_rubric_is_paid_for_once():
    run, *_ = billed(rows(10), [ek.rubric("tone", "Courteous wording? " * 320)])
    assert run.usage["cached_tokens"] == 9 * run.usage["cache_write_tokens"] > 0


def test_what_a_judge_is_shown_does_not_depend_on_the_other_evaluators():
    def shown(evaluators):
        *_, server = billed(long_rows(1), evaluators)
        [body] = [request.body for request in server.paid if "Groundedness:" in request.text]
        return json.dumps(body).replace(', "prompt_cache_breakpoint": {"mode": "explicit"}', "")

    assert shown(["groundedness"]) == shown(JUDGES)


@pytest.mark.parametrize(
    "refusal", [(400, "prompt_cache_options is not supported on this model"), (422, "Extra inputs"), (500, "TypeError")]
)
def test_a_server_that_knows_none_of_these_fields_still_judges(refusal):
    def strict(request):
        is_plain = all(message["content"] == text_of(message) for message in request.body["messages"])
        return None if is_plain and "prompt_cache" not in json.dumps(request.body) else failure(*refusal)

    with FakeJudge(strict) as server:
        assert scores(judge(long_rows(10), server, JUDGES)) == [1] * 40
    assert all({"temperature", "response_format"} <= request.body.keys() for request in server.paid)
    assert refusal[0] == 500 or len(server.requests) <= 48


def test_a_long_rows_score_off_the_scale_is_asked_for_again_with_the_scale_in_the_schema():
    def strays(request):
        return None if "enum" in json.dumps(request.body) else completion('{"reason": "x", "score": 9}')

    with FakeJudge(strays) as server:
        assert (scores(judge(long_rows(1), server)), len(server.requests)) == ([1], 2)


@pytest.mark.parametrize(
    "fault", [(400, "Filtered", "content_filter"), (500,), (429, "", None, {"Retry-After": "9999"})]
)
def test_calls_that_wait_for_one_that_fails_are_still_made(fault):
    data = [long_rows(1)[0] | {"context": "Rule. " * 5000}, *(row | {"context": "Rule."} for row in rows(2)[1:])]
    with FakeJudge(lambda r: failure(*fault) if "Rule. Rule." in r.text else None) as server:
        found = outcomes(judge(data, server, ["groundedness", "relevance", "coherence"]))
    assert (found["error"], found["missing"]) == (1, 0)


@given(st.lists(st.lists(st.sampled_from(["a" * 5000, "b" * 5000]), min_size=1, max_size=5), max_size=12))
def test_every_write_is_read_and_every_read_follows_its_write(prompts):
    found = shares([(str(at), parts) for at, parts in enumerate(prompts)], lead=0)
    marked = {key: {tuple(prompts[int(key)][: at + 1]) for at in share.breakpoints} for key, share in found.items()}
    for key, share in found.items():
        assert all(any(one in marked[other] for other in found if other != key) for one in marked[key])
        assert bool(share.read) == (share.waits_for is not None)
        assert share.waits_for is None or (int(share.waits_for) < int(key) and marked[key] & marked[share.waits_for])
