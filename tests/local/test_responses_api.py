"""Models that take some or all requests only through the Responses API."""

import json

import pytest
from aiohttp import web
from openai.types.responses.response_create_params import ResponseCreateParamsNonStreaming

import evalkit as ek
from tests.local.fake_judge import FakeJudge, failure
from tests.local.helpers import chat, judge, rows, scores

TOOL = {
    "name": "weather",
    "description": "Now",
    "parameters": {"type": "object", "properties": {"city": {"type": "string"}}},
}
CALL = {"type": "function_call", "call_id": "c1", "name": "weather", "arguments": '{"city": "Oslo"}'}
USAGE = {"input_tokens": 1000, "input_tokens_details": {"cached_tokens": 500}, "output_tokens": 70}


def message(text, **more):
    return {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": text}], **more}


def serving(*output, refusal=(400, "Use /v1/responses."), only_tools=False, **more):
    def reply(request):
        if not request.path.endswith("/v1/responses"):
            return None if only_tools and "tools" not in request.body else failure(*refusal)
        assert request.body.keys() <= ResponseCreateParamsNonStreaming.__annotations__.keys()
        body = {"model": "judge", "status": "completed", "output": [{"type": "reasoning"}, *output], "usage": USAGE}
        return web.json_response(body | more)

    return FakeJudge(reply)


@pytest.mark.parametrize(
    "refusal",
    [
        (404, "This model is only supported in v1/responses and not in v1/chat/completions."),
        (400, "The chatCompletion operation does not work with the specified model."),
    ],
)
def test_a_judge_is_moved_there_once_with_its_parameters(refusal):
    output = message("Let me see.", phase="commentary"), message('{"reason": "Fine.", "score": 4}')
    with serving(*output, refusal=refusal) as server:
        backend = chat(server, prices=(2, 10, 1), parameters={"reasoning_effort": "low", "max_completion_tokens": 99})
        run = judge(rows(20), server, backend=backend)
    assert scores(run) == [4] * 20 and len(server.requests) <= 28
    assert run.usage["cost"] == pytest.approx(20 * (500 * 2 + 500 * 1 + 70 * 10) / 1e6)
    sent = server.paid[0].body
    assert (sent["reasoning"], sent["max_output_tokens"], sent["store"]) == ({"effort": "low"}, 99, False)
    assert sent["text"]["format"].keys() == {"type", "name", "strict", "schema"}


def test_a_long_rows_marks_go_there_too():
    with serving(message('{"reason": "Fine.", "score": 4}')) as server:
        judge([{"query": "Why? " * 2000, "response": "So."}], server, ["relevance", "coherence"])
    parts = server.paid[0].body["input"][-1]["content"]
    assert {part["type"] for part in parts} == {"input_text"} and json.dumps(parts).count("breakpoint") == 1


def test_only_rows_with_tools_go_there_with_their_history():
    earlier = {"id": "c0", "type": "function", "function": {"name": "weather", "arguments": "{}"}}
    history = [
        {"role": "user", "content": "Rome?"},
        {"role": "assistant", "content": None, "tool_calls": [earlier]},
        {"role": "tool", "tool_call_id": "c0", "content": "Sun."},
        {"role": "user", "content": "Oslo?"},
    ]
    data = [{"query": history, "tools": [TOOL], "expected_tool_calls": ["weather"]}, {"query": "Hello?"}]
    with serving(CALL, only_tools=True) as server:
        variant = ek.Variant(ek.ChatJudge("app", server.url), concurrency=1)
        run = ek.evaluate(data, ["tool_calls_match"], variant=variant, progress=False)
    assert run.results[0].outcome == "pass" and server.paid[1].path == "/v1/chat/completions"
    assert server.paid[0].body["tools"] == [{"type": "function", "strict": False, **TOOL}]
    assert server.paid[0].body["input"][1:3] == [
        {"type": "function_call", "call_id": "c0", "name": "weather", "arguments": "{}"},
        {"type": "function_call_output", "call_id": "c0", "output": "Sun."},
    ]


@pytest.mark.parametrize(
    ("ending", "cause"),
    [
        ({"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}, "cut short"),
        ({"status": "incomplete", "incomplete_details": {"reason": "content_filter"}}, "content filter"),
        ({"status": "failed"}, "broke off"),
    ],
)
def test_a_response_that_did_not_complete_is_no_answer(ending, cause):
    with serving(message("Half a"), **ending) as server, pytest.raises(ek.ServiceError, match=cause):
        ek.generate(rows(1), ek.ChatJudge("app", server.url), progress=False)
    assert len(server.paid) == 1


def test_a_message_that_broke_off_is_no_score_though_its_response_is_complete():
    with serving(message('{"reason": "Fine.", "score": 4}', status="incomplete")) as server:
        assert scores(judge(rows(1), server)) == [None]
