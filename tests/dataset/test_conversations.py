"""What is graded of an answer, whatever its shape, and which turns of a conversation."""

import json
import shutil
import tempfile
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import evalkit as ek
from evalkit.dataset.conversation import as_azure, as_chat, read
from evalkit.dataset.inputs import passages, references, words
from evalkit.evaluators.embedded.reading import plain_inputs
from tests.dataset.shapes import WRITERS, written
from tests.local.fake_judge import FakeJudge, completion
from tests.local.helpers import chat, judge

sentences = st.lists(st.sampled_from(["north", "hut", "beds", "12", "雨", "open"]), min_size=1, max_size=4).map(
    " ".join
)
tools = st.tuples(
    st.just("tool"),
    st.sampled_from(["book", "look"]),
    st.dictionaries(st.sampled_from(["hut", "nights"]), st.integers(0, 2) | sentences),
    sentences | st.just('{"free": 3}'),
)
work = st.lists(st.tuples(st.sampled_from(["think", "say"]), sentences) | tools, max_size=3)
turns = st.builds(lambda asked, steps, said: [("user", asked), *steps, ("say", said)], sentences, work, sentences)
conversations = st.lists(turns, min_size=1, max_size=3).map(lambda each: sum(each, [("system", "Be brief.")]))
TWO_TURNS = [
    ("user", "Beds?"),
    ("tool", "look", {"hut": "north"}, "3"),
    ("say", "Three."),
    ("user", "Dogs?"),
    ("say", "No."),
]


def outcomes(data, evaluators, **options):
    run = ek.evaluate(data, ek.define(data, evaluators, **options), tempfile.mkdtemp(dir="."), progress=False)
    return [result.outcome for result in run.results]


def test_a_conversation_gets_the_same_scores_and_prompts_in_every_shape():
    @settings(max_examples=15)
    @given(conversations, st.sampled_from([None, "last", "each", "whole"]))
    def check(steps, turns):
        expected = {"ground_truth": "north hut", "expected_tool_calls": ["book"]}
        rows = [{"id": shape, "messages": written(steps, shape)} | expected for shape in WRITERS]
        rows += [row | {"id": f"{row['id']} as text", "messages": json.dumps(row["messages"])} for row in rows]
        data, before = ek.load(rows, turns=turns), len(server.requests)
        last_question = max(at for at, step in enumerate(steps) if step[0] == "user")
        sees_every_call = turns == "whole" or all(step[0] != "tool" for step in steps[:last_question])
        evaluators = ["f1_score", "task_adherence", *["tool_calls_match"] * sees_every_call]
        run = judge(data, server, evaluators, tempfile.mkdtemp(dir="."), chat(server, cache=False))

        by_shape = {}
        for result in run.results:
            by_shape.setdefault(result.row_id.partition("/")[0], []).append((result.score, result.reason))
        assert len(by_shape) == len(rows) and all(scores == by_shape["chat"] for scores in by_shape.values())
        assert len(server.requests) - before == len(data) // len(rows)  # equal prompts are asked once
        inputs = (plain_inputs({"messages": row["messages"]}) for row in rows)
        assert len({json.dumps(each) for each in inputs}) == 1

    with FakeJudge() as server:
        check()


@pytest.mark.parametrize("shape", WRITERS)
def test_every_shape_is_sent_on_with_its_calls_and_results_paired_and_no_reasoning(shape):
    parts = read(written([("user", "Beds?"), ("think", "Secret."), *TWO_TURNS[1:3]], shape))

    asked, called, answered, said = as_chat(parts)
    assert (asked["content"], answered["content"], said["content"]) == ("Beds?", "3", "Three.")
    assert called["tool_calls"][0]["function"] == {"name": "look", "arguments": '{"hut": "north"}'}
    assert called["tool_calls"][0]["id"] == answered["tool_call_id"]
    _, called, answered, _ = as_azure(parts)
    key = answered["tool_call_id"]
    assert called["content"] == [
        {"type": "tool_call", "tool_call_id": key, "name": "look", "arguments": {"hut": "north"}}
    ]


@pytest.mark.parametrize(
    "reply",
    [
        {"role": "assistant", "content": "Lima", "reasoning": "Quito?"},
        {"object": "chat.completion", "choices": [{"message": {"role": "assistant", "content": "Lima"}}]},
        {"status_code": 200, "body": {"choices": [{"message": {"role": "assistant", "content": "Lima"}}]}},
        {
            "object": "response",
            "text": {"format": {}},
            "output": written([("think", "Quito?"), ("say", "Lima")], "responses"),
        },
        [{"type": "web_search_call", "status": "completed"}, *written([("say", "Lima")], "responses")],
        {"type": "message", "role": "assistant", "content": [{"type": "text", "text": "Lima"}], "usage": {}},
        [{"type": "thinking", "thinking": "Quito?"}, {"type": "text", "text": "Lima"}],
        {"candidates": [{"content": {"parts": [{"text": "Quito?", "thought": True}, {"text": "Lima"}]}}]},
        {"output": {"message": {"role": "assistant", "content": [{"text": "Lima"}]}}, "stopReason": "end_turn"},
        {"model": "m", "message": {"role": "assistant", "content": "Lima", "thinking": "Quito?"}, "done": True},
        {
            "messages": written(
                [("user", "Ecuador?"), ("say", "Quito"), ("user", "Peru?"), ("say", "Lima")], "langchain"
            )
        },
        {"answer": "Lima", "sources": ["Quito"]},
        ["Lima"],
        "<think>Quito?</think>\n\nLima",
        "Quito?\n</think>\nLima",
        "<thinking>Quito?</thinking><answer>Lima</answer>",
        'Quito? Or "Cusco". </think> Lima',
        "◁think▷Quito?◁/think▷Lima",
        "<|begin_of_thought|>Quito?<|end_of_thought|><|begin_of_solution|>Lima<|end_of_solution|>",
        [{"type": "text", "text": "Lima"}, {"role": "system", "content": "The chat has ended."}],
        "[THINK]Quito?[/THINK]Lima",
        "<|channel|>analysis<|message|>Quito?<|end|><|start|>assistant<|channel|>final<|message|>Lima<|return|>",
    ],
)
def test_the_answer_is_what_the_assistant_said(reply):
    assert words(reply) == "Lima"
    if not isinstance(reply, str):
        assert words(json.dumps(reply)) == words(repr(reply)) == "Lima"


@pytest.mark.parametrize(
    "text", ["Write `<think>` and `</think>`.", "```\n<think>a</think>\n```", "It ends with a </think> tag.", "[0, 1]"]
)
def test_text_that_only_looks_like_a_wrapper_stays_whole(text):
    assert words(text) == text


def test_no_answer_fails_and_all_that_was_said_is_the_answer():
    cut_off, failed = "<think>It is Lima, or", {"status_code": 500, "body": {"error": {"message": "Lima is down"}}}
    said = written([("say", "Lima."), ("say", "Anything else?")])
    rows = [{"response": response, "ground_truth": "Lima"} for response in (cut_off, failed, said)]

    assert outcomes(rows, ["string_check"], parameters={"string_check": {"operation": "like"}}) == [
        "fail",
        "fail",
        "pass",
    ]


@pytest.mark.parametrize("saved", [lambda value: value, json.dumps])
def test_a_structure_is_opened_or_refused_and_never_graded_as_json(saved):
    wrapped = [{"output": saved({"answer": "Mars"}), "expectedOutput": saved({"answer": "Saturn"})}]
    unknown = [{"response": saved({"planet": {"name": "Mars"}, "sure": True}), "ground_truth": "Mars"}]

    assert outcomes(wrapped, ["f1_score"]) == ["fail"]
    with pytest.raises(ek.InputError, match=r"Inside it are: response.planet.name, response.sure"):
        outcomes(unknown, ["f1_score"])
    assert outcomes(unknown, ["f1_score"], mapping={"response": "response.planet.name"}) == ["pass"]


def test_json_that_a_model_wrote_is_its_answer():
    def is_json(response: str):
        return json.loads(response) == {"answer": "Mars"}

    rows = [{"response": text, "ground_truth": "x"} for text in ('{"planet": "Mars"}', "x", "x")]
    assert outcomes(rows, ["f1_score"]) == ["fail", "pass", "pass"]
    assert outcomes([{"response": '{"answer": "Mars"}'}], [is_json]) == ["pass"]


@pytest.mark.parametrize("listed", [["Mumbai", "Bombay"], "['Mumbai', 'Bombay']", {"text": ["Mumbai", "Bombay"]}])
def test_a_list_of_references_means_any_of_them(listed):
    def same(response: str, ground_truth: str):
        return response == ground_truth

    rows = [{"query": "Where?", "response": answer, "ground_truth": listed} for answer in ("Bombay", "Delhi")]
    evaluators = ["f1_score", "string_check", "label_match", "regex_match", same]
    exactly = {"regex_match": {"patterns": ["^{{ground_truth}}$"]}}

    assert outcomes(rows, evaluators, parameters=exactly) == ["pass"] * 5 + ["fail"] * 5
    assert outcomes(rows, ["string_check"], parameters={"string_check": {"operation": "ne"}}) == ["fail", "pass"]
    with FakeJudge() as server:
        judge(rows[:1], server, ["similarity"])
    assert "Any one of these is right:\n- Mumbai\n- Bombay" in server.requests[0].text


def test_blank_references_are_none_and_whole_numbers_have_no_point():
    frame = pd.DataFrame({"response": ["72", "8"], "ground_truth": [72, None]})
    frame.to_csv("saved.csv", index=False)

    assert references([None, " "]) == references("[]") == [] and references("[0, 1]") == ["[0, 1]"]
    for data in (frame, "saved.csv", [{"response": 72.0, "truth": "72"}, {"response": "8", "truth": [None, ""]}]):
        assert outcomes(data, ["string_check", "f1_score", "label_match"]) == ["pass"] * 3 + ["skipped"] * 3


def test_gold_passages_are_never_the_retrieved_ones():
    row = {"user_input": "q", "response": "a", "reference_contexts": ["gold"]}

    with pytest.raises(ek.InputError, match="needs a context"):
        ek.define([row], ["groundedness"])
    assert ek.load([row | {"retrieved_contexts": ["found"]}]).roles["context"] == "retrieved_contexts"
    assert passages([[{"title": "t", "content": "a"}], {"content": {"text": "b"}}]) == ["a", "b"]


def test_a_judge_is_told_that_nothing_was_retrieved():
    with FakeJudge() as server:
        run = judge([{"query": "Sauna?", "response": "Yes. grade=1", "context": "[]"}], server, ["groundedness"])

    assert run.results[0].outcome == "fail" and "Nothing was retrieved" in server.requests[0].text


@pytest.mark.slow
def test_with_nothing_retrieved_a_claim_fails_and_a_refusal_passes():
    answers = ["Yes, there is a free sauna.", "Sorry, I don't know."]
    assert outcomes([{"query": "Sauna?", "response": a, "context": []} for a in answers], ["groundedness"]) == [
        "fail",
        "pass",
    ]


def test_turns_chooses_what_is_scored():
    rows = [{"id": "a", "traj": written([*TWO_TURNS, ("user", "Thanks!")]), "ground_truth": "No."}]

    def scored(turns, **options):
        run = ek.evaluate(ek.load(rows, turns=turns), ["string_check"], turns, **options)
        questions, answers = run.values("query"), run.values("response")
        return [
            (r.row_id, words(questions[r.row_id], "query"), words(answers[r.row_id]), r.outcome) for r in run.results
        ]

    with pytest.raises(
        ek.InputError, match=r'again after the answer in 1 conversation \(row 1\).*"last".*"each".*"whole"'
    ):
        scored(None)
    assert scored("last") == [("a", "Dogs?", "No.", "pass")]
    assert scored("each") == [("a/1", "Beds?", "Three.", "skipped"), ("a/2", "Dogs?", "No.", "pass")]
    assert scored("whole") == [("a", "Beds?", "Three.\nNo.", "fail")]
    rows[0]["expected_traj"] = written([("user", "Other?"), ("say", "Other.")])
    assert scored("each", mapping={"messages": "traj"}, overwrite=True)[1] == ("a/2", "Dogs?", "No.", "pass")


def test_the_turns_of_one_conversation_are_one_unit():
    def says_yes(response: str):
        return response == "yes"

    def run(name, failing):
        rows = []
        for n in range(4):
            answer = ("say", "no" if n < failing else "yes")
            rows.append(
                {"messages": written([step for turn in range(20) for step in (("user", f"{n}.{turn}"), answer)])}
            )
        return ek.evaluate(ek.load(rows, turns="each"), [says_yes], name)

    before, after = run("before", 0), run("after", 1)
    assert len(after.rows) == 80 and after.summary()["low"].item() < 0.4  # 0.64 for 80 separate rows
    assert ek.compare(before, after).decision == "inconclusive"  # one conversation of four is no proof


def test_a_turn_that_is_not_scored_is_named():
    listed = {"turns": ["Beds?", "Dogs?"], "choices": [{"turns": ["Three.", "No."]}], "reference": ["Two.", "Three."]}
    for row, which in ((listed, "first"), ({"messages": written(TWO_TURNS), "truth": "Yes."}, "last")):
        run = ek.evaluate([row], ["string_check"], which)
        assert f"Only the {which} turn is scored" in " ".join(run.manifest.notes) and run.results[0].outcome == "fail"
    each = ek.evaluate(ek.load([listed | {"reference": ["Three.", "Yes."]}], turns="each"), ["string_check"])
    assert [result.outcome for result in each.results] == ["pass", "fail"]


def test_task_adherence_sees_the_system_prompt_history_and_calls_of_other_columns():
    row = {"query": "Cats?", "response": "No.", "system_prompt": "Change nothing.", "messages": written(TWO_TURNS)}
    with FakeJudge() as server:
        judge([row | {"tool_calls": [{"name": "cancel", "arguments": {}}]}], server, ["task_adherence"])

    assert all(said in server.requests[0].text for said in ("Change nothing.", "Beds?", "Cats?", '"cancel"'))


def test_generate_sends_the_tool_use_and_keeps_the_references():
    row = {"messages": written(TWO_TURNS[:4], "anthropic"), "answer": "No."}
    with FakeJudge() as server:
        new = ek.generate([row], ek.ChatJudge("m", server.url), mapping={"ground_truth": "answer"})
    mine = ek.generate([{"query": "q", "truth": "t"}], lambda query: {"response": "a", "ground_truth": "a"})

    sent = server.requests[0].body["messages"]
    assert [message["role"] for message in sent] == ["user", "assistant", "tool", "assistant", "user"]
    assert (new.rows[0]["answer"], new.rows[0]["response"]) == ("No.", "Answer to: Dogs?")
    assert outcomes(new, ["string_check"], mapping={"ground_truth": "answer"}) == ["fail"]
    assert mine.rows[0]["truth"] == "t" and outcomes(mine, ["string_check"]) == ["fail"]


def test_a_judges_verdict_may_follow_reasoning_that_has_no_opening_tag():
    with FakeJudge(lambda _: completion('On topic.\n</think>\n{"reason": "Fine.", "score": 4}')) as server:
        assert judge([{"query": "q", "response": "a"}], server).results[0].score == 4


def test_a_stored_run_that_graded_reasoning_is_mended_before_it_is_compared():
    rows = [{"id": n, "response": text, "truth": "roof"} for n, text in enumerate(["<think>roof</think>hall", "roof"])]
    definition = ek.define(rows, ["string_check"], parameters={"string_check": {"operation": "like"}})
    new = ek.evaluate(rows, definition, "new")
    old = Path(shutil.copytree("new", "old"))
    (old / "scores.jsonl").write_text((old / "scores.jsonl").read_text().replace('"fail"', '"pass"'))
    stored = json.loads((old / "run.json").read_text())
    del stored["graded_as_written"]
    (old / "run.json").write_text(json.dumps(stored | {"format_version": 1}))

    with pytest.raises(ek.InputError, match="Repeat its call"):
        ek.compare(old, new)
    assert [result.outcome for result in ek.evaluate(rows, definition, old).results] == ["fail", "pass"]
    assert ek.compare(old, new).decision == "inconclusive"


@pytest.mark.parametrize(
    "text",
    [
        '{"error": {"message": "No", "code": 404}}',
        '{"role": "customer", "text": "404"}',
        '{"type": "phone_call", "name": "404"}',
    ],
)
def test_json_that_only_resembles_a_reply_is_the_answer(text):
    parameters = {"regex_match": {"patterns": "404"}, "json_match": {"schema": {"type": "object"}}}
    assert outcomes([{"response": text}], list(parameters), parameters=parameters) == ["pass", "pass"]


def test_nothing_is_lost_in_opening_a_question_a_passage_or_split_blocks():
    assert words({"question": "Which?", "options": ["a", "b"]}, "query") == 'Which?\noptions: ["a", "b"]'
    assert passages([{"id": 1, "text": "A kettle.", "price": 30}]) == ["A kettle.\nprice: 30"]
    assert [words([{"text": a}, {"text": b}]) for a, b in (("It is $", "40"), ("首都は", "東京"))] == [
        "It is $40",
        "首都は東京",
    ]
    assert (
        words("[{'role': 'user', 'content': 'q'}\n {'role': 'ai', 'content': array([{'text': 'a'}], dtype=object)}]")
        == "a"
    )


@pytest.mark.parametrize(("turns", "rows"), [("each", 2), ("whole", 1)])
def test_rows_that_were_cut_and_saved_are_not_cut_again(turns, rows):
    ek.generate(ek.load([{"messages": written(TWO_TURNS)}], turns=turns), lambda query: "New.", out="new.jsonl")

    assert list(map(words, ek.load("new.jsonl", turns=turns).values("response"))) == ["New."] * rows
    assert "No." not in Path("new.jsonl").read_text()


@pytest.mark.parametrize(
    "row",
    [
        {"messages": written([("say", "Hi!"), *TWO_TURNS, ("user", "Thanks")])},
        {"query": "Beds?", "response": written(TWO_TURNS)},
        {"inputs.conversation": {"messages": written(TWO_TURNS[:4])}},
    ],
)
def test_a_conversation_that_goes_on_past_its_answer_needs_a_choice(row):
    with pytest.raises(ek.InputError, match="Choose with"):
        outcomes([row | {"truth": "No."}], ["f1_score"])
