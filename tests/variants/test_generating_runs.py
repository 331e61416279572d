"""One run whose answers are generated."""

import json
import threading
import time
from pathlib import Path

import pytest

import evalkit as ek
from tests.local.fake_judge import FakeJudge, completion, failure
from tests.local.helpers import chat, outcomes
from tests.variants.helpers import answers_paid, by_prompt, is_answering, is_good, questions, variant

CALL = {"id": "c1", "type": "function", "function": {"name": "stock", "arguments": '{"item": "tent"}'}}
SCHEMA = {"type": "object", "properties": {"item": {"type": "string"}}}


def test_a_sample_grows_into_the_run_and_nothing_is_paid_for_twice():
    with FakeJudge(by_prompt) as server:
        how = {"backend": chat(server, cache=False), "variant": variant(server, 80, prices=(1, 10))}
        ek.evaluate(questions(30), ["relevance"], sample=10, **how)
        for _ in range(2):
            run = ek.evaluate(questions(30), ["relevance"], **how)
    assert (answers_paid(server), len(server.paid), run.usage["calls"]) == (30, 60, 60)
    assert run.name.startswith("rows-small-be-right-80-")
    assert run.manifest.variant["prompt"] == "Be right 80% of the time."
    assert run.spending["cost"].tolist() == [0.0002] * 30
    assert [run.gate(f"cost.total <= {bar}").outcome for bar in (0.006, 0.0059)] == ["pass", "fail"]


def test_latency_leaves_out_queueing_and_retries_and_a_cached_answer_keeps_its_own():
    def slow_to_admit(request):
        return (
            failure(500, headers={"retry-after": "1"})
            if request.attempt == 1 and request.text == "Question 0?"
            else None
        )

    with FakeJudge(slow_to_admit, latency=0.1) as server:
        model = ek.ChatJudge("small", server.url, max_concurrency=1)
        first = ek.evaluate(ek.generate(questions(12), model, out="a.jsonl"), [is_good])
        server.latency = 0
        again = ek.evaluate(questions(12), [is_good], variant=ek.Variant(model))
    assert first.spending["latency"].between(0.1, 0.9).all()
    kept = again.spending["from_cache"]  # one row was asked again, to see which model replies
    assert kept.sum() == 11 and again.spending[kept].equals(first.spending[kept].assign(from_cache=True))
    from_file = ek.evaluate("a.jsonl", [is_good], "from-file")
    assert from_file.spending.equals(first.spending) and from_file.manifest.made_by == "small"
    assert [from_file.gate(f"latency.p95 <= {bar}").outcome for bar in (0.9, 0.05)] == ["pass", "fail"]


def test_a_functions_latency_leaves_out_its_wait_for_a_thread_and_it_may_report_its_cost():
    def slow(query):
        time.sleep(0.05)
        return {"response": "good", "usage": {"input_tokens": 3, "output_tokens": 4, "cost": 0.5}}

    run = ek.evaluate(ek.generate(questions(12), slow, max_concurrency=1), [is_good])
    assert run.gate("latency.p50 < 0.2", "latency.p50 >= 0.05", "cost.total <= 6", "tokens.mean <= 7").passed
    assert run.slice_columns() == ["topic"]


def test_what_is_not_known_never_passes_a_gate():
    with FakeJudge(lambda request: failure(400) if request.text == "Question 3?" else None) as server:
        model = ek.Variant(ek.ChatJudge("small", server.url))
        run = ek.evaluate([row | {"response": "good"} for row in questions(5)], [is_good], variant=model)
        sample = ek.evaluate(questions(3), [is_good], variant=model, sample=2)
    assert outcomes(run) == {"fail": 4, "error": 1} and run.rows["q3"]["response"] == ""
    rules = ["latency.p50 <= 9", "latency.p95 <= 9", "cost.total <= 9", "tokens.total <= 400", "tokens.total <= 999"]
    assert [run.gate(rule).outcome for rule in rules] == [
        "pass",
        "inconclusive",
        "inconclusive",
        "fail",
        "inconclusive",
    ]
    assert sample.gate("tokens.total <= 999").outcome == "inconclusive"


@pytest.mark.parametrize(
    "tools",
    [
        [{"type": "function", "function": {"name": "stock", "description": "In stock?", "parameters": SCHEMA}}],
        json.dumps([{"name": "stock", "description": "In stock?", "input_schema": SCHEMA}]),
        [{"functionDeclarations": [{"name": "stock", "description": "In stock?", "parameters": SCHEMA}]}],
        {"tools": [{"toolSpec": {"name": "stock", "description": "In stock?", "inputSchema": {"json": SCHEMA}}}]},
    ],
)
def test_tools_are_sent_and_a_call_is_an_answer(tools):
    expected = [{"name": "stock", "arguments": {"item": "tent"}}]
    data = [row | {"tools": tools, "expected_tool_calls": expected} for row in questions(2)]
    with FakeJudge(lambda r: completion(None, "tool_calls", tool_calls=[CALL]) if "0" in r.text else None) as server:
        run = ek.evaluate(data, ["tool_calls_match"], variant=ek.Variant(ek.ChatJudge("small", server.url)))
    function = {"name": "stock", "description": "In stock?", "parameters": SCHEMA}
    assert server.requests[0].body["tools"] == [{"type": "function", "function": function}]
    assert [result.outcome for result in run.results] == ["pass", "fail"]


def test_a_prompt_that_holds_the_question_keeps_the_earlier_turns():
    turns = [{"role": role, "content": role} for role in ("system", "user", "assistant")]
    data = [{"messages": [*turns, {"role": "user", "content": "And?"}, {"role": "assistant", "content": "Old."}]}]
    with FakeJudge() as server:
        ek.generate(data, ek.ChatJudge("small", server.url), "Briefly: {{query}}")
        ek.generate([{"article": "Long."}], ek.ChatJudge("small", server.url), "Shorten: {{article}}")
    assert server.requests[0].body["messages"] == [*turns, {"role": "user", "content": "Briefly: And?"}]
    assert server.requests[1].body["messages"] == [{"role": "user", "content": "Shorten: Long."}]


def test_an_apps_own_context_is_scored_and_one_that_gives_none_is_refused_after_a_few_calls():
    def cites(response, context):
        return response in context

    definition = ek.define(questions(40), [cites])
    run = ek.evaluate(
        questions(40), definition, variant=ek.Variant(lambda query: {"response": query, "context": [query]})
    )
    assert outcomes(run) == {"pass": 40}
    calls = []
    with pytest.raises(ek.InputError, match="need 'context'"):
        ek.evaluate(questions(40), [cites], variant=ek.Variant(lambda query: calls.append(query) or "A"))
    assert len(calls) == 8


def test_nothing_of_the_old_answer_is_scored_as_the_new():
    said = [{"role": "user", "content": "Q?"}, {"role": "assistant", "content": "old"}]

    def ends_new(messages: list):
        return messages[-1]["content"] == "new"

    run = ek.evaluate([{"log": said}], [ends_new], variant=ek.Variant(lambda query: "new"), mapping={"messages": "log"})
    assert outcomes(run) == {"pass": 1}
    rated = [{"query": "Q?", "response": "old", "rating": 1}]
    with FakeJudge() as server, pytest.raises(ek.InputError, match="not about the answers of small"):
        ek.evaluate(rated, [ek.recorded("rating")], variant=ek.Variant(ek.ChatJudge("small", server.url)))
    with pytest.raises(ek.InputError, match="need 'rating'"):
        ek.evaluate(rated, [ek.recorded("rating")], variant=ek.Variant(lambda query: "new"))


@pytest.mark.parametrize(("version", "second"), [(None, "fail"), (1, "pass")])
def test_a_finished_run_asks_a_function_again_unless_it_has_a_version(version, second):
    for word, outcome in [("good", "pass"), ("bad", second)]:
        Path("word.txt").write_text(word)
        reading = ek.Variant(lambda query: Path("word.txt").read_text(), version=version)
        assert outcomes(ek.evaluate(questions(3), [is_good], "run", variant=reading)) == {outcome: 3}


def test_a_run_never_mixes_the_answers_of_two_models():
    with FakeJudge(lambda request: completion("bad")) as server:
        model = ek.Variant(ek.ChatJudge("small", server.url))
        ek.evaluate(questions(9), [is_good], "run", variant=model, sample=3)
        server.model, server.reply = "next", lambda request: completion("good")
        assert outcomes(ek.evaluate(questions(9), [is_good], "run", variant=model)) == {"pass": 9}
        server.model, server.reply = "last", lambda request: completion("bad")
        assert outcomes(ek.evaluate(questions(9), [is_good], "run", variant=model, overwrite=True)) == {"fail": 9}


def test_a_stop_keeps_the_answers_so_far():
    stop = threading.Event()
    with FakeJudge(by_prompt, latency=0.02) as server:
        how = {"backend": chat(server, cache=False), "variant": variant(server, 80)}
        ek.evaluate(questions(300), ["relevance"], "run", **how, stop=stop, progress=lambda _: stop.set())
        assert 0 < len(server.paid) < 300
        run = ek.evaluate(questions(300), ["relevance"], "run", **how)
    assert len(server.paid) == 600 and set(outcomes(run)) == {"pass", "fail"}


def test_repeats_are_one_unit_and_the_flaky_questions_are_listed():
    def flaky(request):
        return completion("good" if request.text != "Question 1?" or request.attempt == 1 else "bad")

    with FakeJudge(flaky) as server:
        model = ek.ChatJudge("small", server.url)
        run = ek.evaluate(questions(20), [is_good], variant=ek.Variant(model), repeats=4)
        ek.generate(questions(20), model, out="repeated.jsonl", repeats=4)
        sample = ek.evaluate(questions(20), [is_good], "sample", variant=ek.Variant(model), repeats=4, sample=5)
    assert run.flaky().to_numpy().tolist() == [["q1", "is_good", 1, 3, "Question 1?"]]
    assert ek.evaluate("repeated.jsonl", [is_good]).flaky().equals(run.flaky())
    assert run.summary().loc["is_good", "low"] < 0.8  # 77 of 80 separate rows would give 0.89
    assert (len(sample.rows), len(set(sample.questions.values())), run.slice_columns()) == (20, 5, ["topic"])
    once = ek.evaluate([row | {"response": "good"} for row in questions(20)], [is_good])
    for comparison in (ek.compare(once, run), ek.compare(run, once)):
        assert comparison.summary().loc["is_good", ["rows", "incomplete"]].tolist() == [80, 0]
        assert comparison.summary().loc["is_good", "p_value"] > 0.5


def test_a_comparison_shows_the_change_in_cost_and_in_the_prompt():
    with FakeJudge(by_prompt) as server:
        old, new = (
            ek.evaluate(questions(5), [is_good], variant=variant(server, 80, prices=(price, 0), words=words))
            for price, words in [(2, ""), (1, " <b>Briefly</b>")]
        )
    comparison = ek.compare(old, new)
    assert comparison.spending().loc["cost.mean", "change"] == -0.5
    assert comparison.prompt_diff().endswith("+Be right 80% of the time. <b>Briefly</b>")
    assert "<ins> &lt;b&gt;Briefly&lt;/b&gt;</ins>" in ek.Report(new, old).change().html


def test_a_model_named_alone_is_asked_at_the_judges_server(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-lying-around")
    with FakeJudge() as server:
        ek.evaluate(questions(1), ["relevance"], backend=chat(server), variant=ek.Variant("small"))
    assert [request.body["model"] for request in server.paid if is_answering(request)] == ["small"]


def test_a_files_name_is_not_taken_for_a_prompt():
    with pytest.raises(ek.InputError, match="Path"):
        ek.Variant("small", "prompts/short.txt").described()


@pytest.mark.parametrize("name", ["context", "retrieved_contexts"])
def test_an_answer_that_brings_no_context_is_not_held_against_an_old_one(name):
    def rag(query):
        return {"response": "A", name: ["new"], "query": "Rewritten."} if "0" in query else "A"

    logged = [row | {"context": "old"} for row in questions(2)]
    run = ek.evaluate(logged, [lambda response, context: context == ["new"]], variant=ek.Variant(rag))
    assert [result.outcome for result in run.results] == ["pass", "skipped"]
    assert run.values("query")["q0"] == "Question 0?"


def test_a_sample_never_silently_replaces_a_whole_run_of_a_function():
    arguments, how = (questions(9), [is_good], "run"), {"variant": ek.Variant(lambda query: "good")}
    ek.evaluate(*arguments, **how)
    with pytest.raises(ek.InputError, match="a sample would replace"):
        ek.evaluate(*arguments, **how, sample=2)
    assert outcomes(ek.evaluate(*arguments, **how, sample=2, overwrite=True)) == {"pass": 2}


def test_a_block_of_failing_rows_does_not_stop_the_others():
    run = ek.evaluate(questions(200), [is_good], variant=ek.Variant(lambda id: ["good"][int(id[1:]) < 40]))
    assert outcomes(run) == {"pass": 160, "error": 40}


@pytest.mark.parametrize(
    "row",
    [
        {"query": "Q?"},
        {"query": "Q?", "system_prompt": "Old rule."},
        {"messages": [{"role": "system", "content": "Old rule."}, {"role": "user", "content": "Q?"}]},
        {"query": [{"role": "developer", "content": "Old rule."}, {"role": "user", "content": "Q?"}]},
    ],
)
def test_the_judge_sees_the_system_prompt_that_the_model_was_given(row):
    with FakeJudge() as server:
        ek.evaluate([row], ["task_adherence"], backend=chat(server), variant=ek.Variant("small", "New rule."))
    assert "New rule." in server.paid[-1].text and "Old rule." not in server.paid[-1].text
