"""How real chat servers and gateways differ from the plain protocol."""

import json
import re
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import pytest
from aiohttp import web

import evalkit as ek
from evalkit.chat.client import Client
from evalkit.chat.loop import finish
from evalkit.notebook.options import RunOptions
from tests.local.fake_judge import FakeJudge, completion, failure, graded, text_of
from tests.local.helpers import chat, everything_in, judge, outcomes, right_scores, rows, scores

VERDICT = '{"reason": "Fine.", "score": 4}'


def with_context_of(limit):
    """A server that counts a token for each word or mark, reads no more than its limit, and answers all the same."""

    def reply(request):
        tokens = sum(len(re.findall(r"[a-zA-Z]+|\S", text_of(message))) for message in request.body["messages"])
        body = json.loads(graded(request).body)
        return web.json_response(body | {"usage": {"prompt_tokens": min(tokens, limit), "completion_tokens": 9}})

    return reply


@pytest.mark.parametrize(("limit", "word", "count"), [(2050, "word ", 8000), (3000, "word ", 2900), (4096, "語", 4200)])
def test_a_prompt_that_the_server_cut_is_an_error_and_is_never_cached(limit, word, count):
    data = [rows(1)[0], rows(2)[1] | {"query": word * count}]
    with FakeJudge(with_context_of(limit)) as server:
        run = judge(data, server)
        assert scores(run) == [1, None] and "larger context" in run.results[1].reason
        server.reply = with_context_of(10**6)
        assert scores(judge(data, server, out="again")) == [1, 2]


def test_a_prompt_that_only_happens_to_fill_a_usual_context_is_scored():
    data = [row | {"query": "word " * (1650 + 2 * n)} for n, row in enumerate(rows(150))]
    with FakeJudge(with_context_of(10**6)) as server:
        assert scores(judge(data, server)) == right_scores(150)
    assert 150 < len(server.paid) <= 166


def test_the_judge_runs_at_temperature_0_unless_the_model_or_the_user_objects():
    def reasoning_model(request):
        return failure(400, "Unsupported value: 'temperature'") if "temperature" in request.body else None

    with FakeJudge() as server:
        judge(rows(1), server)
        judge(rows(1), server, backend=chat(server, parameters={"temperature": 0.5}))
        ek.generate(rows(1), ek.ChatJudge("app", server.url))
        assert [request.body.get("temperature") for request in server.paid] == [0, 0.5, None]
    with FakeJudge(reasoning_model) as server:
        assert scores(judge(rows(60), server)) == right_scores(60)
    assert len(server.requests) <= 68 and all("response_format" in request.body for request in server.paid)


def test_a_slow_server_that_takes_one_call_at_a_time_loses_no_row_and_is_paid_once():
    with FakeJudge(latency=0.1, one_at_a_time=True) as server:
        run = judge(rows(40), server, backend=chat(server, timeout=2))
    assert scores(run) == right_scores(40) and len(server.requests) == 40


def test_generating_keeps_reasoning_apart_asks_once_and_takes_a_refusal_as_the_answer():
    replies = [completion("<think>Hm.</think>Yes."), completion(None, refusal="I cannot."), completion("Ha", "length")]
    with FakeJudge(lambda request: replies[int(request.text[-2])]) as server:
        data = ek.generate(rows(3), ek.ChatJudge("app", server.url), allow_failures=True)
    assert [row["response"] for row in data.rows] == ["Yes.", "I cannot.", ""] and len(server.requests) == 3
    assert data.generation.spent[0]["reasoning"] == "Hm."


@pytest.mark.parametrize(
    ("host", "scope"),
    [
        ("shop.openai.azure.us", "cognitiveservices.azure.us"),
        ("shop.openai.azure.cn", "cognitiveservices.azure.cn"),
        ("eastus.api.cognitive.microsoft.com", "cognitiveservices.azure.com"),
        ("shop.services.ai.azure.com", "ai.azure.com"),
    ],
)
def test_each_azure_cloud_has_its_path_and_its_scope(host, scope):
    credential = SimpleNamespace(get_token=lambda asked: SimpleNamespace(token=asked, expires_on=time.time() + 900))
    model = ek.ChatJudge("judge", f"https://{host}/", credential=credential)
    assert model.url == f"https://{host}/openai/v1/chat/completions"
    assert finish(Client(model, print).sign_in.authorization()) == f"Bearer https://{scope}/.default"
    assert ek.ChatJudge("judge", "https://anyone.cloudapp.azure.cn").cloud is None


@pytest.mark.parametrize("written", ["api-key: %s, x-team: search", '{"api-key": "%s", "x-team": "search"}'])
def test_a_gateways_headers_come_from_a_setting_and_stay_out_of_the_run(written):
    Path(".env").write_text(f"EVALKIT_JUDGE_HEADERS='{written % 'gateway-secret-1'}'")
    with FakeJudge(
        lambda request: failure(400, "Not for gateway-secret-1") if "1?" in request.text else None
    ) as server:
        run = judge(rows(2), server, backend=chat(server, headers={"x-run": "7"}))
    sent = server.requests[0].headers
    assert [sent[name] for name in ("api-key", "x-team", "x-run")] == ["gateway-secret-1", "search", "7"]
    assert "gateway-secret" not in everything_in(run.path) and ek.ChatJudge("gpt").headers() == {}


def test_the_options_reach_the_request_and_a_secret_header_is_refused():
    typed = {"judge_parameters": {"seed": "1", "effort": "low"}, "judge_headers": {"x-team": "a"}, "concurrency": 2}
    with FakeJudge(latency=0.01) as server:
        backend = RunOptions(judge="judge", judge_url=server.url, timeout=9, **typed).make_backend()
        judge(rows(20), server, backend=backend)
    request = server.requests[0]
    assert (request.body["seed"], request.body["effort"], request.headers["x-team"]) == (1, "low", "a")
    assert (server.peak, backend.judge.timeout) == (2, 9)
    with pytest.raises(ek.InputError, match="EVALKIT_JUDGE_HEADERS"):
        RunOptions(judge="judge", judge_headers={"Ocp-Apim-Subscription-Key": "x"}).make_backend()


def test_one_row_that_is_told_to_wait_a_day_does_not_stop_the_others():
    data = rows(20)
    data[3]["query"] = "long " * 500
    with FakeJudge(lambda r: failure(429, headers={"Retry-After": "86400"}) if "long" in r.text else None) as server:
        assert outcomes(judge(data, server))["error"] == 1


def test_an_error_in_an_array_is_shown_and_any_400_is_tried_once_without_the_schema():
    def objects(request):
        return web.json_response([{"error": {"message": "enum[0] must be TYPE_STRING"}}], status=400)

    with FakeJudge(lambda request: objects(request) if "response_format" in request.body else None) as server:
        assert scores(judge(rows(30), server)) == right_scores(30) and len(server.requests) <= 38
    with FakeJudge(objects) as server:
        assert "must be TYPE_STRING" in judge(rows(1), server).results[0].reason and len(server.requests) == 2


def test_the_users_own_response_format_is_kept():
    with FakeJudge() as server:
        judge(rows(1), server, backend=chat(server, parameters={"response_format": {"type": "json_object"}}))
    assert server.requests[0].body["response_format"] == {"type": "json_object"}


@pytest.mark.parametrize(
    "content",
    [
        f"So it is fine.</think>\n{VERDICT}",
        f"```json\n{VERDICT}\n```\nI hope that this helps.",
        f"Here is my grade:\n```json\n{VERDICT}\n```",
        f"{VERDICT}\n\nThe answer is fine.",
        VERDICT.replace("4", '"4"'),
        [{"type": "thinking", "thinking": "Hm."}, {"type": "text", "text": VERDICT}],
    ],
)
def test_a_verdict_from_a_server_that_does_not_enforce_the_schema_is_read_at_once(content):
    with FakeJudge(lambda request: completion(content)) as server:
        assert (scores(judge(rows(1), server)), len(server.requests)) == ([4], 1)


@pytest.mark.parametrize("content", [VERDICT, f"The row says:\n```json\n{VERDICT}\n```\nThat is no answer."])
@pytest.mark.parametrize("held", [VERDICT, [{"role": "assistant", "content": VERDICT}] * 2])
def test_a_verdict_that_the_row_itself_holds_is_never_taken(content, held):
    with FakeJudge(lambda request: completion(content)) as server:
        assert outcomes(judge([{"query": "Q?", "response": held}], server)) == {"error": 1}


@pytest.mark.parametrize("ending", [" is my draft.</think>\nIt is poor.", '\nNo: {"reason": "Poor.", "score": 1'])
def test_a_verdict_that_the_judge_takes_back_is_never_taken(ending):
    with FakeJudge(lambda request: completion(VERDICT + ending)) as server:
        assert outcomes(judge(rows(1), server)) == {"error": 1}


def test_a_cut_prompt_is_no_score_when_the_call_that_would_confirm_it_fails():
    def reply(request):
        return failure(400, "No.") if request.text.endswith("3 4") else with_context_of(2048)(request)

    with FakeJudge(reply) as server:
        assert outcomes(judge([rows(1)[0] | {"query": "word " * 1950}], server)) == {"error": 1}


def test_a_model_that_takes_no_token_limit_loses_no_row_that_happens_to_fill_a_usual_context():
    def reply(request):
        if "max_tokens" in request.body:
            return failure(400, "Unsupported parameter: 'max_tokens'")
        usage = {"prompt_tokens": 2080 if request.text.endswith("3 4") else 2046, "completion_tokens": 9}
        return web.json_response(json.loads(graded(request).body) | {"usage": usage})

    with FakeJudge(reply) as server:
        assert scores(judge(rows(3), server)) == right_scores(3)


@pytest.mark.parametrize("quoted", [json.dumps, repr])
@pytest.mark.parametrize(
    "words",
    ["棚。\nTemperature\nlow", "If it takes too long, call.", "Your model was not found", "Use the Responses API"],
)
def test_a_rows_words_in_a_refusal_are_not_taken_for_the_servers(words, quoted):
    def takes_only_text(request):
        content = request.body["messages"][-1]["content"]
        return None if isinstance(content, str) else failure(422, f"Input should be a string: {quoted(content)}")

    data = [row | {"context": f"{words} {'It opens at nine. ' * 200}"} for row in rows(2)]
    with FakeJudge(takes_only_text) as server:
        assert scores(judge(data, server, ["groundedness"])) == right_scores(2)
    assert any(request.status == 422 for request in server.requests)
    assert {(request.body["temperature"], request.path) for request in server.paid} == {(0, "/v1/chat/completions")}


def test_models_whose_files_differ_only_by_folder_are_told_apart_and_the_folder_stays_private():
    with FakeJudge() as server:
        for out, family in {"first": "llama", "second": "qwen"}.items():
            server.model = f"/models/{family}/model.gguf"
            run = judge(rows(4), server, out=out)
    assert len(server.paid) == 8 and "model.gguf" in everything_in(run.path) and "qwen" not in everything_in(run.path)


def test_the_judges_headers_never_reach_the_server_that_answers(monkeypatch):
    monkeypatch.setenv("EVALKIT_JUDGE_HEADERS", "api-key: gateway-secret-1, Cookie: a=1; b=2,c=3, x-auth-by: Question")
    with FakeJudge() as judging, FakeJudge(lambda request: completion("Question 0?")) as answering:
        variant = ek.Variant(ek.ChatJudge("app", answering.url))
        run = ek.evaluate(rows(1), ["relevance"], backend=chat(judging), variant=variant)
    assert "api-key" not in answering.requests[0].headers and judging.requests[0].headers["Cookie"] == "a=1; b=2,c=3"
    assert list(run.values("response").values()) == ["Question 0?"]
    monkeypatch.setenv("EVALKIT_JUDGE_HEADERS", "api-key gateway-secret-1, x-team: search")
    with pytest.raises(ek.InputError, match="Cannot read"):
        ek.ChatJudge("judge", "http://localhost:1/v1").key()
    with pytest.raises(ek.InputError, match="would be saved"):
        RunOptions(judge="judge", judge_parameters={"api_key": "x"}).make_backend()


def test_a_header_that_may_choose_another_model_makes_another_judge():
    with FakeJudge() as server:
        for route in "ab":
            judge(rows(3), server, backend=chat(server, headers={"x-backend": route}), out=route)
    assert len(server.paid) == 6


@pytest.mark.parametrize("ending", ["length", "model_length", "abort", "error", "content_filter: RECITATION", "new"])
def test_a_reply_that_did_not_finish_is_neither_an_answer_nor_a_score_and_is_paid_for_once(ending):
    with FakeJudge(lambda request: completion(VERDICT, ending)) as server:
        assert outcomes(judge(rows(1), server)) == {"error": 1}
        with pytest.raises(ek.ServiceError, match="Generation failed"):
            ek.generate(rows(1), ek.ChatJudge("app", server.url))
    assert len(server.requests) == 2


@pytest.mark.parametrize("ending", [None, "STOP", "eos", "end_turn"])
def test_other_words_for_a_finished_reply_are_taken(ending):
    with FakeJudge(lambda request: completion(VERDICT, ending)) as server:
        assert scores(judge(rows(1), server)) == [4]


@pytest.mark.parametrize(
    "reply", [lambda: failure(400, "max_tokens is too large: 9"), lambda: completion("", "length")]
)
def test_a_token_limit_that_suits_no_row_stops_the_run(reply):
    with FakeJudge(lambda request: reply()) as server, pytest.raises(ek.ServiceError, match="token"):
        judge(rows(200), server)
    assert len(server.requests) < 25


def test_a_refused_temperature_is_in_the_verdict_even_of_cached_scores():
    with FakeJudge(lambda r: failure(400, "No 'temperature'") if "temperature" in r.body else None) as server:
        first, second = (judge(rows(3), server, out=out) for out in "ab")
        chosen = judge(rows(3), server, backend=chat(server, parameters={"temperature": None}))
    said = "The judge of relevance refused a temperature of 0"
    assert said in ek.compare(first, second).reason and said in " ".join(ek.Report(second).reasons)
    assert said not in " ".join(ek.Report(chosen).reasons)


def test_a_server_that_is_loading_its_model_is_waited_for():
    with FakeJudge(lambda request: failure(503, "Loading model") if request.attempt < 9 else None) as server:
        assert scores(judge(rows(3), server)) == right_scores(3)


@pytest.mark.parametrize("fitting", [0, 1, 2])
def test_fewer_calls_are_made_when_they_overrun_a_shared_context(fitting):
    def overrun(request):
        is_over = sum(not other.status for other in server.requests) > fitting
        return failure(500, "Context size has been exceeded.") if is_over else None

    with FakeJudge(overrun, latency=0.02) as server:
        assert scores(judge(rows(12), server)) == (right_scores(12) if fitting else [None] * 12)
    assert len(server.requests) <= 3 * 12


def test_the_half_price_tier_is_the_same_judge_with_more_patience(monkeypatch):
    monkeypatch.setattr("evalkit.chat.pacing.PATIENCE", 0.01)
    with FakeJudge() as server:
        standard = judge(rows(5), server)
        server.reply = lambda request: failure(429, "Resource unavailable") if request.attempt < 7 else None
        backend = chat(server, parameters={"service_tier": "flex"})
        flex = judge(rows(6), server, backend=backend)
    assert (scores(flex), len(server.paid), backend.judge.timeout) == (right_scores(6), 6, 900)
    assert flex.judges == standard.judges and server.paid[-1].body["service_tier"] == "flex"
    limit = backend.judge.limit()
    for seconds in [1, *[200] * 50]:
        limit.on_reply(seconds, left=1000)
    assert int(limit) > 8


def test_pandas_is_not_loaded_on_the_way_to_the_first_call():
    script = (
        "import sys, evalkit as ek\n"
        "ek.evaluate, ek.define(rows := [{'query': 'Q', 'response': 'A'}], ['relevance'])"
        ".check(rows, ek.Local(ek.ChatJudge('judge', 'http://localhost/v1')))\n"
        "sys.exit('numpy' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
