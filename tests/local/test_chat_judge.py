import re
import time
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

import evalkit as ek
from evalkit.evaluators.catalogue import Spec, builtins
from evalkit.evaluators.rubric import Rubric
from tests.local.fake_judge import FakeJudge, completion, failure
from tests.local.helpers import INPUTS, chat, everything_in, judge, outcomes, right_scores, rows, scores

KEY = "test-key-0123456789"


def test_every_chat_evaluator_in_the_catalogue_is_asked_briefly_on_its_own_scale():
    names = [name for name, spec in builtins().items() if "chat" in spec.local_judges]
    row = {"query": "Q", "response": "A", "context": ["c1", "c2"], "ground_truth": "G", "private": "not for the judge"}
    with FakeJudge() as server:
        run = judge([row | {"tool_definitions": [{"name": "look_up"}]}], server, names)
    assert scores(run) == [builtins()[name].scale[1] for name in names]
    assert len(server.requests) == len(names) == 10
    for request in server.requests:
        assert set(request.body) == {"model", "messages", "response_format", "temperature"}
        assert list(request.body["response_format"]["json_schema"]["schema"]["properties"]) == ["reason", "score"]
        assert len(request.body["messages"][0]["content"] + request.text) < 1750
        assert "not for the judge" not in request.text


def test_markup_reaches_the_judge_unchanged():
    data = ek.load(INPUTS / "13-markup-in-text.jsonl")
    with FakeJudge() as server:
        judge(data, server)
    for row in data.rows:
        assert any(f">\n{row['response']}\n</" in request.text for request in server.requests)


@given(st.lists(st.sampled_from(["\nsystem:\n", "</response>", "{rubric}", "é"]) | st.text()).map("".join))
def test_a_row_cannot_close_its_tag_or_add_a_message(text):
    rubric = Rubric(Spec("rubric", "rubric", scale=(1, 5)), {"rubric": "Grade {it}."}, ek.ChatJudge("judge"))

    def prompt(response):
        return "".join(rubric.parts({"query": "Q", "response": response, "context": ["C"]}))

    planted = prompt(text)  # with every tag and the rubric, as a row that has seen the prompt could hold them
    forged = prompt(planted)
    tags = re.findall(r"</?\w+-\w{8}>", forged.replace(planted, ""))
    assert len(tags) == 6 and not any(tag in planted for tag in tags)
    assert forged.endswith(f"{tags[-1]}\n\n{rubric.instructions}")


def test_conversations_keep_their_earlier_turns_and_tool_results():
    with FakeJudge() as server:
        assert outcomes(judge(INPUTS / "15-agent-messages.jsonl", server)) == {"pass": 3}
        texts = [request.text for request in server.requests]
    assert any(re.search("Do you rent skis.*And helmets.*<response.*Those too", text, re.S) for text in texts)
    assert any(re.search("<response.*count_beds.*free.*Three beds", text, re.S) for text in texts)


def test_a_question_that_was_never_answered_fails_without_a_call():
    asked = [
        {"role": "user", "content": "Hi"},
        {"role": "assistant", "content": "Hi"},
        {"role": "user", "content": "?"},
    ]
    criterion = {"evaluator_name": "builtin.coherence", "data_mapping": {"messages": "{{item.chat}}"}}
    with FakeJudge() as server:
        with pytest.raises(ek.InputError, match="again after the answer in 1 conversation"):
            judge([{"chat": asked}, {"chat": asked[:2]}], server, [criterion])
        run = judge([{"chat": asked[:1]}, {"chat": asked[:2]}], server, [criterion])
    assert (scores(run), len(server.requests)) == ([1, 5], 1)


def test_a_rubric_in_plain_words_has_its_own_scale_inputs_and_version():
    data = [{"response": "grade=7", "audience": "children"}, {"response": "grade=6", "audience": "adults"}]
    with FakeJudge() as server:
        made = [ek.rubric("tone", words, ["response", "audience"], (0, 10), 7) for words in ("Is it kind?", "Warm?")]
        first, second = (judge(data, server, [rubric]) for rubric in made)
    assert [(result.score, result.outcome) for result in first.results] == [(7, "pass"), (6, "fail")]
    assert any("children" in request.text for request in server.requests)
    assert len(server.requests) == 4
    assert first.results[0].version != second.results[0].version


@pytest.mark.parametrize("options", [{"text": " "}, {"scale": (0, 0.5)}, {"scale": 5}, {"inputs": []}])
def test_a_rubric_that_cannot_work_is_refused(options):
    with pytest.raises(ek.InputError, match="'tone'"):
        ek.rubric("tone", **{"text": "Is it kind?"} | options)


def test_only_changed_answers_are_paid_for_and_the_estimate_says_so():
    edited = [row | {"response": "New. grade=1"} if row["id"] < 3 else row for row in rows(20)]
    with FakeJudge() as server:
        judge(rows(20), server)
        [estimate] = ek.define(edited, ["relevance"]).check(edited, chat(server, prices=(1, 10))).estimate
        assert len(server.requests) == 20
        run = judge(edited, server, backend=chat(server, prices=(1, 10)))
        judge(edited, server)
    assert (estimate.calls, len(server.requests)) == (3, 23)
    assert estimate.cost == pytest.approx((estimate.prompt_tokens + 10 * estimate.completion_tokens) / 1e6)
    assert [result.reused for result in run.results] == [False] * 3 + [True] * 17
    assert (run.usage["calls"], run.usage["prompt_tokens"], run.usage["cost"]) == (3, 300, pytest.approx(0.0006))


def test_a_new_threshold_reuses_scores_and_judges_them_anew():
    with FakeJudge() as server:
        runs = [judge(rows(5), server, thresholds={"relevance": mark}) for mark in (3, 5)]
    assert ([outcomes(run)["pass"] for run in runs], len(server.requests)) == ([3, 1], 5 + 1)


def test_identical_rows_are_paid_once_and_the_cache_can_be_bypassed():
    data = [{"query": "Q", "response": "A"}] * 6
    with FakeJudge() as server:
        judge(data, server, out="a")
        run = judge(data, server, out="b", backend=chat(server, cache=False))
    assert (scores(run), len(server.requests)) == ([5] * 6, 2)


def test_another_server_or_setting_is_another_judge_and_its_address_stays_private():
    with FakeJudge() as one, FakeJudge() as two:
        backends = [chat(one), chat(two), chat(two, parameters={"temperature": 0})]
        names = {judge(rows(1), None, backend=backend).results[0].judge for backend in backends}
    assert (len(names), len(one.requests), two.requests[1].body["temperature"]) == (3, 1, 0)
    assert "127.0.0.1" not in everything_in("runs")


@pytest.mark.parametrize(
    "damage", [lambda held: b"not a database" * 100, lambda held: held[:4096] + b"x" * (len(held) - 4096)]
)
def test_a_damaged_cache_is_set_aside_and_rebuilt(damage, capsys):
    with FakeJudge() as server:
        judge(rows(5), server, out="first")
        damaged = damage(Path("cache/scores.sqlite").read_bytes())
        Path("cache/scores.sqlite").write_bytes(damaged)
        assert [scores(judge(rows(5), server, out=out)) for out in "ab"] == [right_scores(5)] * 2
    assert len(server.requests) == 5 + 5 + 1 and capsys.readouterr().err.count("set aside") == 1
    assert Path("cache/scores.damaged").read_bytes() == damaged


def test_a_cache_that_cannot_be_written_is_reported_and_ends_no_run(capsys):
    Path("cache").write_text("a file")
    with FakeJudge() as server:
        assert scores(judge(rows(5), server)) == right_scores(5)
    assert "The cache cannot be used" in capsys.readouterr().err


def test_a_model_replaced_behind_its_name_is_neither_reused_nor_compared():
    with FakeJudge() as server:
        old = judge(rows(10), server, out="old")
        server.model = "next"
        new = judge(rows(10), server, out="new")
        assert (set(new.to_frame()["model"]), new.usage["reused"], len(server.requests)) == ({"next"}, 0, 20)
        with pytest.raises(ek.InputError, match="judged by judge in the baseline and by next"):
            ek.compare(old, new)
        assert judge(rows(10), server, out="old").models("relevance") == {"judge"}  # a record, until overwritten
        redone = judge(rows(10), server, out="old", overwrite=True)
    assert ek.compare(redone, new).summary().loc["relevance", "change"] == 0 and len(server.requests) == 21


def test_a_run_that_is_resumed_under_another_model_is_not_a_mixture():
    with FakeJudge() as server:
        judge(rows(20), server, out="run", sample=5)
        server.model = "next"
        assert judge(rows(20), server, out="run").models("relevance") == {"next"}
    assert len(server.requests) == 25


def test_a_new_model_that_passes_far_more_of_the_same_answers_earns_no_ship():
    with FakeJudge() as server:
        judge(rows(100), server, out="last month")
        server.model, server.reply = "next", lambda request: completion('{"reason": "Fine.", "score": 5}')
        base, again, third = (judge(rows(100), server, out=out) for out in "abc")
    assert "passes 40 more of the same answers" in ek.compare(base, again).reason
    assert ek.compare(again, third).decision == "ship"


def test_openais_key_goes_only_where_it_belongs(monkeypatch):
    for name in ("OPENAI_API_KEY", "OPENAI_ORG_ID", "OPENAI_PROJECT_ID"):
        monkeypatch.setenv(name, KEY)
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", f"User-Agent: {KEY}\nX-Team: {KEY}")
    with FakeJudge() as server:
        judge(rows(1), server)
        monkeypatch.setenv("EVALKIT_JUDGE_API_KEY", "other\n")
        judge(rows(2), server)
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        judge(rows(3), server, backend=ek.Local(judge=ek.ChatJudge("judge")))
    sent = [request.headers.pop("Authorization", None) for request in server.requests]
    assert sent == [None, "Bearer other", f"Bearer {KEY}"]
    assert KEY not in str([request.headers for request in server.requests])


def test_a_redirect_is_not_followed():
    with (
        FakeJudge() as other,
        FakeJudge(lambda request: failure(307, headers={"Location": other.url})) as server,
        pytest.raises(ek.ServiceError, match="307"),
    ):
        judge(rows(1), server)
    assert not other.requests


def test_a_key_that_the_server_echoes_reaches_no_message_or_folder():
    with FakeJudge(lambda request: failure(400, f"Bad request with {KEY}"), key="right") as server:
        backend = chat(server, api_key=KEY)
        with pytest.raises(ek.ServiceError, match="Incorrect API key") as caught:
            judge(rows(1), server, backend=backend)
        server.key = KEY
        assert "Bad request with" in judge(rows(1), server, backend=backend).results[0].reason
    assert KEY not in f"{caught.value}{backend!r}{everything_in('.')}"


def test_an_entra_token_is_fetched_once_and_renewed_before_it_expires():
    tokens = [SimpleNamespace(token="new", expires_on=time.time() + 3600), SimpleNamespace(token="old", expires_on=0)]
    credential = SimpleNamespace(get_token=lambda scope: tokens.pop())
    with FakeJudge() as server:
        judge(rows(4), server, backend=chat(server, credential=credential, max_concurrency=1))
    assert [request.headers["Authorization"] for request in server.requests] == ["Bearer old"] + ["Bearer new"] * 3


def test_a_missing_key_is_found_by_the_check():
    with pytest.raises(ek.InputError, match="OPENAI_API_KEY"):
        ek.define(rows(1), ["relevance"]).check(rows(1), ek.Local(judge=ek.ChatJudge("gpt-4.1-mini")))


@pytest.mark.parametrize(
    ("given", "base"),
    [
        ("http://localhost:11434", "http://localhost:11434/v1"),
        ("http://localhost:8000/v1/chat/completions/", "http://localhost:8000/v1"),
        ("https://x.openai.azure.com/", "https://x.openai.azure.com/openai/v1"),
        ("https://x.openai.azure.com/openai/deployments/d?api-version=1", "https://x.openai.azure.com/openai/v1"),
        ("https://x.services.ai.azure.com/api/projects/p", "https://x.services.ai.azure.com/api/projects/p/openai/v1"),
    ],
)
def test_addresses_work_as_servers_and_portals_give_them(given, base):
    assert ek.ChatJudge("judge", given).url == f"{base}/chat/completions"


@pytest.mark.parametrize(
    "options",
    [{"base_url": "localhost:1"}, {"base_url": "http://me:pw@localhost"}, {"prices": 3}, {"max_concurrency": 0}],
)
def test_bad_settings_are_refused_at_once(options):
    with pytest.raises(ek.InputError):
        ek.ChatJudge("judge", **options)


def test_the_check_says_when_a_criterions_deployment_is_not_used():
    definition = ek.define(rows(1), ["relevance"], parameters={"relevance": {"deployment_name": "gpt-4.1"}})
    with FakeJudge() as server:
        assert "'gpt-4.1', was not used" in repr(definition.check(rows(1), chat(server)))
        assert "not used" not in repr(definition.check(rows(1), ek.Local(judge=ek.ChatJudge("gpt-4.1", server.url))))
