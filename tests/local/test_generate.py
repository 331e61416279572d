import asyncio
import threading
import time
from pathlib import Path
from types import SimpleNamespace

import pytest

import evalkit as ek
from tests.local.fake_judge import FakeJudge, completion, failure
from tests.local.helpers import INPUTS, outcomes

QUESTIONS = [{"question": f"Q{n}", "context": ["one", "two"], "ground_truth": f"q{n}"} for n in range(12)]


def answers(data):
    return [row["response"] for row in data.rows]


def test_a_prompt_is_filled_once_and_only_a_changed_prompt_is_paid_for():
    data = [{"query": "Use {{context}}", "context": ["one", "two"]}] * 2
    with FakeJudge() as server:
        model = ek.ChatJudge("app", server.url)
        for _ in range(2):
            answered = ek.generate(data, model, '{{ item.query }} {"a": 1}\n{{context}}', out="v1.jsonl")
        assert len(server.requests) == 2 + 1  # one call shows that the same model answers
        ek.generate(data, model, "Be brief.")
    assert answers(answered) == ['Answer to: Use {{context}} {"a": 1}\none\n\ntwo'] * 2
    assert ek.load("v1.jsonl").rows == answered.rows
    assert [message["content"] for message in server.requests[-1].body["messages"]] == ["Be brief.", "Use {{context}}"]


def test_new_answers_replace_the_old_and_keep_the_row_ids():
    old = ek.load([row | {"Answer": "old"} for row in QUESTIONS])
    new = ek.generate(old, lambda query: query.lower())
    assert (new.columns, new.row_ids()) == (old.columns, old.row_ids())
    assert outcomes(ek.evaluate(new, ["f1_score"])) == {"pass": 12}


def test_a_function_may_return_what_it_retrieved_and_its_failed_rows_still_fail():
    def app(query):
        return {"response": "A", "context": [f"About {query}"]} if query != "Q1" else {"answer": "A"}

    new = ek.generate([{"query": "Q0"}, {"query": "Q1"}], app, allow_failures=True)
    assert new.rows[0] == {"query": "Q0", "response": "A", "context": ["About Q0"]}
    assert outcomes(ek.evaluate(new, [lambda response, context: True])) == {"pass": 1, "fail": 1}


def test_a_conversation_is_sent_without_its_old_answer():
    with FakeJudge() as server:
        new = ek.generate(INPUTS / "15-agent-messages.jsonl", ek.ChatJudge("app", server.url))
    assert answers(new) == [
        f"Answer to: {q}" for q in ("Any beds at North Hut?", "Is the lift running?", "And helmets?")
    ]


@pytest.mark.parametrize("fault", [lambda: failure(500), lambda: completion("Half an ans", "length")])
def test_a_failed_row_is_never_lost_or_passed_and_is_all_that_is_asked_again(fault):
    with FakeJudge(lambda request: fault() if request.text == "Q3" else None) as server:
        model = ek.ChatJudge("app", server.url)
        with pytest.raises(ek.ServiceError, match="failed for 1 row: row 4"):
            ek.generate(QUESTIONS, model, out="v1.jsonl")
        assert not Path("v1.jsonl").exists()
        lenient = ek.generate(QUESTIONS, model, allow_failures=True)
        assert outcomes(ek.evaluate(lenient, [lambda response: True])) == {"pass": 11, "fail": 1}
        server.reply = None
        server.requests.clear()
        assert answers(ek.generate(QUESTIONS, model))[3] == "Answer to: Q3"
    assert len(server.requests) == 1


def app(query):
    prompt = Path("prompt.txt").read_text()
    if prompt == "old" and query == "Q5":
        raise ValueError("bad template")
    return prompt


@pytest.mark.parametrize("out", [None, "v1.jsonl"])
@pytest.mark.parametrize(("options", "kept"), [({}, 0), ({"resume": True}, 11), ({"version": 1}, 11)])
def test_a_function_is_asked_again_unless_it_has_a_version_or_is_resumed(out, options, kept):
    Path("prompt.txt").write_text("old")
    with pytest.raises(ek.ServiceError, match="same call" if "version" in options else "resume=True"):
        ek.generate(QUESTIONS, app, out=out, version=options.get("version"))
    Path("prompt.txt").write_text("new")
    assert answers(ek.generate(QUESTIONS, app, out=out, **options)).count("old") == kept
    Path("prompt.txt").write_text("newer")
    for fresh in ({}, {"version": 2}):
        assert set(answers(ek.generate(QUESTIONS, app, out=out, **fresh))) == {"newer"}


def test_answers_are_reused_only_while_the_same_model_gives_them():
    with FakeJudge() as server:
        model = ek.ChatJudge("app", server.url)
        ek.generate(QUESTIONS, model)
        server.model, server.reply = "next", lambda request: completion("New.")
        new = ek.generate(QUESTIONS, model)
    assert (set(answers(new)), new.notes, len(server.requests)) == ({"New."}, ["Answered by next."], 24)


class Bot:
    def plain(self, query):
        self.asked = query
        time.sleep(0.002)
        return self.asked

    async def awaited(self, query):
        self.asked = query
        await asyncio.sleep(0.002)
        return self.asked


@pytest.mark.parametrize("method", ["plain", "awaited"])
def test_a_function_that_keeps_state_never_mixes_up_its_rows(method, capsys):
    new = ek.generate(QUESTIONS, getattr(Bot(), method), repeats=2)
    assert answers(new) == [row["question"] for row in new.rows]
    assert capsys.readouterr().err.count("one row at a time") == 1


def test_a_function_that_only_sets_itself_up_is_still_asked_side_by_side():
    together, loaded = threading.Barrier(4, timeout=20), {}

    def lazy(query):
        loaded.setdefault("model", "ready")
        return -1 if query in ("Q0", "Q1") else together.wait()

    assert sorted(answers(ek.generate(QUESTIONS[:6], lazy))) == [-1, -1, 0, 1, 2, 3]


def test_out_replaces_only_an_unedited_earlier_output():
    out = Path("v1.jsonl")
    out.touch()
    for answer in ("One", "Two"):
        ek.generate(QUESTIONS, lambda query, answer=answer: answer, out=out)
    assert set(answers(ek.load(out))) == {"Two"}
    with pytest.raises(ek.InputError, match="which they are made from"):
        ek.generate(out, lambda query: pytest.fail("asked"), out=out)
    for held in (out.read_text().replace("Two", "Corrected"), '{"query": "Another", "label": "pass"}'):
        out.write_text(held)
        with pytest.raises(ek.InputError, match="was edited or comes from elsewhere"):
            ek.generate(ek.load(out).rows, lambda query: pytest.fail("asked"), out=out)
        assert out.read_text() == held


def test_functions_run_side_by_side_and_wait_out_their_rate_limits():
    together, refused = threading.Barrier(4, timeout=20), set()

    class RateLimitError(Exception):
        response = SimpleNamespace(status_code=429, headers={"retry-after": "0.01"})

    async def limited(query):
        if query not in refused:
            refused.add(query)
            raise RateLimitError
        return query

    def waits(query):
        return -1 if query in ("Q0", "Q1") else together.wait()

    assert sorted(answers(ek.generate(QUESTIONS[:6], waits))) == [-1, -1, 0, 1, 2, 3]
    assert answers(ek.generate(QUESTIONS, limited)) == [f"Q{n}" for n in range(12)]


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (QUESTIONS, {"prompt": "{{contxt}}"}, "Did you mean 'context'"),
        (QUESTIONS, {"prompt": "Answer {query}"}, "two braces"),
        (QUESTIONS, {"out": "answers.csv"}, "jsonl"),
        ([{"query": "Q"}, {"query": " "}], {}, "nothing to answer on row 2"),
    ],
)
def test_nothing_is_spent_on_a_call_that_could_be_refused(data, options, message):
    with FakeJudge() as server, pytest.raises(ek.InputError, match=message):
        ek.generate(data, ek.ChatJudge("app", server.url), **options)
    assert not server.requests


@pytest.mark.parametrize(
    "wrap", [lambda turns: {"messages": turns}, lambda turns: {"conversation": {"messages": turns}}]
)
def test_a_conversation_holds_the_new_answer_in_place_of_the_old(wrap):
    asked = {"role": "user", "content": "Well?"}
    data = ek.generate(
        [wrap([asked, {"role": "assistant", "content": "Old.", "context": "Text."}])],
        lambda messages: "New." * len(messages),
    )
    assert data.value(0, "messages") == [asked, {"role": "assistant", "content": "New.", "context": "Text."}]
