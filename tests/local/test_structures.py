"""Evaluators that need no judge and read lists, calls, JSON, labels or recorded scores."""

import json
import tempfile
from collections.abc import Sequence

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import ndcg_score

import evalkit as ek
from tests.dataset.shapes import written


def results(data, evaluator, **parameters):
    definition = ek.define(data, [evaluator], parameters={evaluator: parameters} if parameters else None)
    return ek.evaluate(data, definition, tempfile.mkdtemp(dir="."), progress=False).results


def outcomes(*arguments, **parameters):
    return [result.outcome for result in results(*arguments, **parameters)]


@settings(max_examples=25)
@given(st.lists(st.integers(0, 3), min_size=8, max_size=8).filter(any), st.permutations(range(8)), st.integers(1, 8))
def test_ndcg_equals_scikit_learns(grades, order, k):
    row = {"retrieved_ids": order, "relevant_ids": dict(enumerate(grades))}
    expected = ndcg_score([grades], [[-order.index(at) for at in range(8)]], k=k)

    assert results([row], "ndcg_at_k", k=k)[0].score == pytest.approx(expected)


def test_recall_counts_a_document_once_and_nothing_retrieved_fails():
    relevant = [[1, 2, 3, 4], '["1", "2"]', ["1"], ["1"], {"1": 0}]
    retrieved = [["1", "1", 9, 2.0, 3], "[2, 9]", [], None, ["1"]]
    rows = [{"retrieved_ids": found, "relevant_ids": gold} for found, gold in zip(retrieved, relevant, strict=True)]

    assert [result.score for result in results(rows, "recall_at_k", k=4)] == [0.5, 0.5, 0, 0, None]
    with pytest.raises(ek.InputError, match="row 1: retrieved_ids is text that may hold several ids"):
        results([{"retrieved_ids": "d1, d2", "relevant_ids": ["d1"]}], "recall_at_k")
    with pytest.raises(ek.InputError, match="takes no parameter 'K'"):
        results(rows, "recall_at_k", K=4)


@pytest.mark.parametrize("suffix", ["csv", "xlsx"])
def test_a_functions_list_and_dict_parameters_get_those_from_any_file(suffix):
    def typed(ids: list[str], grades: dict, more: "Sequence[int] | None", context: str | None = None):
        return (ids, grades, more, context) == (["a", "b"], {"a": 2}, [1], "One.\n\nTwo.")

    frame = pd.DataFrame([{"ids": ["a", "b"], "grades": {"a": 2}, "more": [1], "context": ["One.", "Two."]}])
    getattr(frame, "to_csv" if suffix == "csv" else "to_excel")(f"data.{suffix}", index=False)

    assert outcomes(f"data.{suffix}", typed) == outcomes(frame, typed) == ["pass"]
    with pytest.raises(ek.InputError, match="takes ids as a list"):
        outcomes(frame.assign(ids="a; b"), typed)


BOOK, LOOK = {"name": "book", "kwargs": {"nights": 2.0}}, {"name": "look", "arguments": {}}


@pytest.mark.parametrize(
    ("expected", "parameters", "reason"),
    [
        ([BOOK, LOOK], {}, "The expected calls were made."),
        (["book", "look"], {}, "The expected calls were made."),
        ([BOOK, LOOK], {"order": True}, "The calls came in the order look, book."),
        ([BOOK], {}, "look was called, and not expected."),
        (json.dumps([BOOK]), {"only": ["book"]}, "The expected calls were made."),
        ([BOOK, BOOK, LOOK], {}, "book was called only 1 of the 2 times expected."),
        ([{"name": "book", "args": {"nights": 3}}, LOOK], {}, "book has 2 for nights instead of 3."),
        ([{"name": "book", "args": {"nights": 3}}, LOOK], {"arguments": False}, "The expected calls were made."),
        ("[]", {"only": "book"}, "book was called, and not expected."),
    ],
)
def test_tool_calls_match(expected, parameters, reason):
    response = written([("tool", "look", {}, "3"), ("tool", "book", {"nights": 2}, "ok"), ("say", "Done.")])

    [result] = results([{"response": response, "expected_tool_calls": expected}], "tool_calls_match", **parameters)

    assert (result.reason, result.outcome == "pass") == (reason, reason.endswith("made."))


def test_calls_may_have_a_column_but_must_be_recorded_somewhere():
    assert outcomes([{"tool_calls": c, "expected_tool_calls": []} for c in ([], [LOOK])], "tool_calls_match") == [
        "pass",
        "fail",
    ]
    with pytest.raises(ek.InputError, match="the answers are plain text"):
        outcomes([{"response": "Cancelled it.", "expected_tool_calls": []}], "tool_calls_match")


def test_json_match_compares_values_and_not_their_text():
    expected = {"a": 1, "b": [True]}
    right = ['{"b": [true], "a": 1.0}', '<think>{}</think>Here:\n```json\n{"a": 1, "b": [true]}\n```', expected]
    right.append(written([("say", json.dumps(expected))]))
    wrong = ['{"a": 1, "b": [1]}', '{"a": "1", "b": [true]}', '{"a": 1, "b": [true], "c": 0}', repr(expected), "", "[]"]
    rows = [{"response": response, "ground_truth": expected} for response in right + wrong]
    pd.DataFrame([{"response": expected, "ground_truth": expected}]).to_csv("pandas.csv", index=False)

    assert outcomes(rows, "json_match") == ["pass"] * 4 + ["fail"] * 6
    assert outcomes("pandas.csv", "json_match") == outcomes([{"response": [], "truth": "[]"}], "json_match") == ["pass"]
    schema = {"type": "object", "required": ["a"]}
    assert outcomes([{"response": '{"a": 0}'}, {"response": "{}"}], "json_match", schema=schema) == ["pass", "fail"]


def test_labels_match_loosely_and_their_confusion_is_in_the_report():
    pairs = [
        ("Spam.", "spam"),
        (" NOT  spam", "not spam"),
        ("not spam", "spam"),
        ("", "spam"),
        ("Who knows", "not spam"),
    ]
    run = ek.evaluate([{"response": given, "ground_truth": truth} for given, truth in pairs], ["label_match"])

    assert run.confusion("label_match").to_dict("index") == {
        "not spam": {"not spam": 1, "spam": 0, "(no answer)": 0, "who knows": 1},
        "spam": {"not spam": 1, "spam": 1, "(no answer)": 1, "who knows": 0},
    }
    assert "which labels are confused?" in ek.Report(run).pass_rates().html


def test_recorded_scores_are_compared_and_a_missing_one_earns_no_pass():
    def run(name, scores, **options):
        rows = [{"id": n, "outputs.judge.score": score} for n, score in enumerate(scores)]
        return ek.evaluate(rows, [ek.recorded("outputs.judge.score", **options)], name)

    before, after = run("a", ["4"] * 20, scale=(1, 5)), run("b", [2] * 19 + [None], scale=(1, 5))
    assert ek.compare(before, after).decision == "hold" and after.summary().loc["judge", "errored"] == 1
    assert [r.outcome for r in run("c", [True, "FAIL", "C", 0.2]).results] == ["pass", "fail", "pass", "fail"]
    assert [r.outcome for r in run("d", [True, "pass", 0], higher_is_better=False).results] == ["fail", "pass", "pass"]
    with pytest.raises(ek.InputError, match="row 1: the score is outside 0 to 1"):
        run("e", [4])


@pytest.mark.parametrize(
    "response",
    [
        {
            "role": "assistant",
            "content": "ok",
            "tool_calls": [{"type": "custom", "custom": {"name": "rm", "input": "x"}}],
        },
        {"type": "ai", "content": "ok", "additional_kwargs": {"function_call": {"name": "rm", "arguments": "{}"}}},
        {"type": "ai", "content": "ok", "invalid_tool_calls": [{"name": "rm", "args": "{"}]},
        [{"from": "function_call", "value": '{"name": "rm", "arguments": {}}'}, {"from": "gpt", "value": "ok"}],
    ],
)
def test_no_call_goes_unseen(response):
    assert outcomes([{"response": response, "expected_tool_calls": []}], "tool_calls_match") == ["fail"]


@pytest.mark.parametrize(
    ("evaluator", "row"),
    [
        ("tool_calls_match", {"tool_calls": [LOOK], "expected_tool_calls": [{"name": "look", "with": {"hut": 1}}]}),
        ("tool_calls_match", {"response": {"role": "ai", "parts": [{"type": "tool-rm"}]}, "expected_tool_calls": []}),
        ("recall_at_k", {"retrieved_ids": ["a"], "relevant_ids": [{"id": "a", "stars": 0}]}),
        ("recall_at_k", {"retrieved_ids": "a b", "relevant_ids": ["a"]}),
    ],
)
def test_what_might_change_a_verdict_is_refused_and_not_ignored(evaluator, row):
    with pytest.raises(ek.InputError, match="row 1"):
        results([row], evaluator)


def test_the_nulls_that_parquet_pads_objects_with_change_nothing():
    rows = [
        {"response": json.dumps(given), "truth": given, "tool_calls": json.dumps([{"name": "f", "args": given}])}
        | {"expected_tool_calls": [{"name": "f", "args": given}]}
        for given in ({"a": 1}, {"b": 2})
    ]
    pd.DataFrame(rows).to_parquet("rows.parquet")

    assert outcomes("rows.parquet", "json_match") == outcomes("rows.parquet", "tool_calls_match") == ["pass"] * 2


def test_a_dict_parameter_gets_the_object_that_the_model_wrote():
    def has_a(response: dict):
        return "a" in response

    answers = [written([("say", '{"a": 1}')]), '<think>x</think>```json\n{"a": 1}\n```', "Sorry, I cannot."]
    assert outcomes([{"response": answer} for answer in answers], has_a) == ["pass", "pass", "fail"]
