"""Against a real llama.cpp. `.ci/real-server` installs it and runs this file, which pytest does not collect unasked."""

import contextlib
import os
import socket
import subprocess
import time

import pytest

import evalkit as ek
from evalkit.chat.client import Client
from evalkit.chat.loop import finish
from tests.local.helpers import judge

ROWS = [
    {"query": "What is the capital of France?", "response": "Paris.", "ground_truth": "Paris"},
    {"query": "What is the capital of Italy?", "response": "Rome.", "ground_truth": "Rome"},
]
SHORT = ek.rubric("right", "Is the response right? Give a reason of three words.", scale=(0, 1))


@pytest.fixture(scope="module")
def url():
    """It is handed over as soon as it listens, which is before it has loaded its model."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = free.getsockname()
    options = ["--host", address[0], "--port", str(address[1]), "--ctx-size", "2048", "--parallel", "1", "--offline"]
    command = [os.environ["LLAMA_SERVER"], "--model", os.environ["LLAMA_MODEL"], "--threads", "1", *options]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL, env=os.environ | {"MKL_NUM_THREADS": "1"}) as server:
        try:
            while True:
                with socket.socket() as probe:
                    if probe.connect_ex(address) == 0:
                        break
                assert server.poll() is None
                time.sleep(0.02)
            yield f"http://{address[0]}:{address[1]}/v1"
        finally:
            server.terminate()


def model(url, name="smol", **parameters):
    return ek.ChatJudge(name, url, prices=(1, 1, 0.1), parameters={"max_tokens": 200} | parameters)


def test_it_judges(url):
    run = judge(ROWS, None, [SHORT], backend=ek.Local(model(url)))
    assert not run.lost() and run.usage["calls"] == 2 and run.models("right") == {"smol.gguf"}


def test_two_judges_of_a_long_row_share_its_text(url):
    row = ROWS[0] | {"response": "Paris has " + "international " * 180 + "fame."}  # long in characters, few in tokens
    clear = ek.rubric("clear", "Is the response clear? Give a reason of three words.")
    run = judge([row], None, [SHORT, clear], backend=ek.Local(model(url)))
    assert not run.lost() and run.usage["cached_tokens"] > 250


def test_it_answers_and_is_found_to_be_one_model_under_two_names(url):
    variants = {name: ek.Variant(model(url, name, temperature=0)) for name in ("large", "small")}
    ranking = ek.experiment(ROWS, variants, ["f1_score"], "runs", progress=False)
    run = ranking.runs["small"]
    assert all(row["ground_truth"] in row["response"] for row in run.rows.values())
    assert run.spending["cost"].sum() == pytest.approx(run.usage["cost"])
    assert "One model, smol.gguf, answered for large, small" in str(ranking)


def test_its_responses_api_reads_a_conversation_as_its_chat_api_does(url):
    call = {"id": "c1", "type": "function", "function": {"name": "capital", "arguments": "{}"}}
    messages = [
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c1", "content": "Paris"},
        {"role": "user", "content": ROWS[0]["query"]},
    ]
    with contextlib.closing(Client(model(url, temperature=0), print)) as client:
        by_chat = finish(client.complete({"messages": messages}))
        client._needs_responses.add(False)  # this server takes both, so it never asks for the other
        by_responses = finish(client.complete({"messages": messages}))
    assert "Paris" in by_responses.text and by_responses.tokens["prompt_tokens"] == by_chat.tokens["prompt_tokens"]


def test_a_cut_answer_and_a_prompt_over_the_context_are_errors_that_say_so(url):
    with pytest.raises(ek.ServiceError, match="cut short"):
        ek.generate(ROWS[:1], model(url, max_tokens=2), progress=False)
    [result] = judge([ROWS[0] | {"response": "Paris. " * 2000}], None, [SHORT], backend=ek.Local(model(url))).results
    assert "too long" in result.reason
