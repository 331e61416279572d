"""A new answer replaces all that came with the old one and nothing of the question, by every route."""

import functools

import pytest

import evalkit as ek
from tests.local.fake_judge import FakeJudge
from tests.local.helpers import chat, outcomes
from tests.variants.helpers import is_good, questions


def at_once(data, app, evaluators, prompt=None, **options):
    return ek.evaluate(data, evaluators, variant=ek.Variant(app, prompt), **options)


def in_two_calls(data, app, evaluators, prompt=None, **options):
    return ek.evaluate(ek.generate(data, app, prompt), evaluators, **options)


def through_a_file(data, app, evaluators, prompt=None, **options):
    """Of which the first line has been lost, as when someone filters it."""
    path = ek.generate([data[0] | {"id": "dropped"}, *data], app, prompt, "answers.jsonl").source
    filtered = path.with_name("filtered.jsonl")
    filtered.write_text("".join(path.read_text().splitlines(keepends=True)[1:]))
    return ek.evaluate(filtered, evaluators, **options)


@pytest.fixture(params=[at_once, in_two_calls, through_a_file])
def route(request):
    return request.param


def logged(count=12, **columns):
    return [row | {"response": "old", **columns} for row in questions(count)]


def test_the_old_answers_scores_and_labels_are_refused(route):
    data = logged(rating=5, label="pass")
    with pytest.raises(ek.InputError, match="'rating'"):
        route(data, lambda query: "bad", [ek.recorded("rating", scale=(1, 5))])
    with pytest.raises(ek.InputError, match="'label'"):
        ek.calibrate(route(data, lambda query: "bad", [is_good]), "is_good", "label")


def test_a_score_that_the_app_gives_or_that_is_added_later_is_the_new_answers(route):
    rating = ek.recorded("rating", scale=(1, 5))
    assert outcomes(route(logged(rating=5), lambda query: {"response": "A", "rating": 1}, [rating])) == {"fail": 12}
    rated_later = ek.generate(logged(rating=5), lambda query: "A").with_column("rating", [1] * 12)
    assert outcomes(ek.evaluate(rated_later, [rating])) == {"fail": 12}


def test_the_old_retrieval_is_never_scored(route):
    data = logged(retrieved_ids=["d1"], relevant_ids=["d1"])
    with pytest.raises(ek.InputError, match="need 'retrieved_ids'"):
        route(data, lambda query: "A", ["recall_at_k"])
    run = route(data, lambda query: {"response": "A", "retrieved_ids": ["d9"]}, ["recall_at_k"])
    assert outcomes(run) == {"fail": 12}


def test_the_old_spending_goes_unless_the_app_is_asked_with_it(route):
    run = route(logged(latency_ms=3, total_tokens=9, cost=40), lambda query, cost: "good", [is_good])
    assert {"latency_ms", "total_tokens", "cost"} & set(run.data.columns) == {"cost"}


def test_the_app_cannot_change_the_question(route):
    returned = {"response": "good", "id": "x", "query": "Rewritten.", "topic": "sales", "ground_truth": "good"}
    data = logged(ground_truth="right")
    run = route(data, lambda query: returned, [is_good])
    kept = ("id", "query", "topic", "ground_truth")
    assert [[row[name] for name in kept] for row in run.rows.values()] == [[row[n] for n in kept] for row in data]
    assert (run.rows["q0"]["generated_topic"], run.slice_columns()) == ("sales", ["topic"])


def test_an_evaluator_reads_the_apps_column_unless_the_questions_are_sorted_by_one_of_that_name(route):
    data = [row | {"sql": f"old {row['id']}"} for row in logged()]
    run = route(data, lambda query: {"response": "A", "sql": "new"}, [lambda response, sql: sql == "new"])
    assert outcomes(run) == {"pass": 12}
    with pytest.raises(ek.InputError, match="'topic', which both the questions and"):
        route(data, lambda query: {"response": "A", "topic": "tents"}, [lambda response, topic: topic == "tents"])


def test_the_files_tool_calls_are_never_held_against_themselves():
    data, mapping = logged(tool_calls=[{"name": "stock"}]), {"expected_tool_calls": "tool_calls"}
    silent = [{"role": "assistant", "content": "No need."}]
    assert outcomes(at_once(data, lambda query: silent, ["tool_calls_match"], mapping=mapping)) == {"fail": 12}


def test_the_judge_sees_the_prompt(route):
    with FakeJudge() as server:
        route(logged(1), ek.ChatJudge("app", server.url), ["task_adherence"], "In French.", backend=chat(server))
    assert "In French." in server.paid[-1].text


def test_generating_again_drops_what_the_last_answers_brought():
    with FakeJudge() as server:
        first = ek.generate(questions(2), lambda query: {"response": "A", "sql": "old"})
        second = ek.generate(first, ek.ChatJudge("app", server.url), "In French.", "second.jsonl")
        third = ek.generate("second.jsonl", ek.ChatJudge("app", server.url))
    assert ("sql" in second.columns, "system_message" in third.columns) == (False, False)
    assert "French" not in str(server.paid[-1].body)


def test_generate_replaces_no_answers_in_their_own_file_and_sends_an_agents_name_nowhere(monkeypatch):
    ek.load(logged()).to_jsonl("answers.jsonl")
    with pytest.raises(ek.InputError, match="which they are made from"):
        ek.generate("answers.jsonl", lambda query: "new", out="./answers.jsonl")
    with FakeJudge() as server, pytest.raises(ek.InputError, match="in a Foundry project"):
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        ek.generate("answers.jsonl", "agent:support")
    assert not server.requests


def retrieved(context):
    return "policy" in context


def test_a_returned_context_is_never_passed_over_for_the_old_one(route):
    data = [row | {"docs": f"policy {at % 2}"} for at, row in enumerate(logged())]
    try:
        run = route(data, lambda query: {"response": "A", "docs": "junk"}, [retrieved], mapping={"context": "docs"})
    except ek.InputError as refusal:
        assert "both the questions and" in str(refusal)
    else:
        assert outcomes(run) == {"fail": 12}


def test_what_one_app_retrieved_is_neither_the_next_ones_nor_a_failed_rows():
    first = ek.generate(questions(12), lambda query: {"response": "A", "context": f"policy on {query}"})
    assert "context" not in ek.generate(first, lambda query: "B").columns

    def app(id):
        return {"response": "B", "context": "junk"} if id != first.rows[0]["id"] else 1 / 0

    second = ek.generate([row | {"context": "policy"} for row in logged()], app, allow_failures=True)
    assert outcomes(ek.evaluate(second, [retrieved])) == {"fail": 11, "skipped": 1}


def test_a_column_that_could_be_the_old_answers_is_named(route):
    def cites(response, citations):
        return bool(citations)

    run = route(logged(citations="doc"), lambda query: "A", [cites])
    assert any("'citations' is taken as part of the question" in note for note in run.manifest.notes)


def test_an_evaluator_that_reads_only_the_old_answers_columns_is_refused(route):
    def same_sql(sql, expected_sql):
        return sql == expected_sql

    rows = [
        {"id": n, "query": f"q{n}", "response": "old", "sql": "select 1", "expected_sql": "select 1"} for n in range(3)
    ]
    with pytest.raises(ek.InputError, match=r'have a function return it: .*"sql"'):
        route(rows, lambda query: "new", [same_sql])
    run = route(rows, lambda query: {"response": "new", "sql": "select 2"}, [same_sql])
    assert {result.outcome for result in run.results} == {"fail"}


def test_a_questions_text_is_not_dropped_for_being_named_like_spending():
    row = {"query": "q", "response": "old", "usage": "outdoor", "tokens": ["a"], "latency_ms": "120", "cost_usd": 0.1}
    assert ek.generate([row], lambda query: "new").columns == ["query", "response", "usage", "tokens"]


def test_a_column_does_not_override_what_a_partial_has_fixed():
    def app(query, model):
        return f"{model} on {query}"

    [row] = ek.generate([{"query": "q", "model": "legacy"}], functools.partial(app, model="small")).rows
    assert row["response"] == "small on q"
