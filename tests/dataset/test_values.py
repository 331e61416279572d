import pytest

from evalkit.dataset.conversation import as_turns, read, tool_calls
from evalkit.dataset.inputs import passages, words
from evalkit.dataset.values import is_blank, structured, text


def test_zero_and_false_are_not_blank():
    assert all(map(is_blank, [None, "", " \n\u3000", [], {}]))
    assert not any(map(is_blank, [0, 0.0, False, "None"]))


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("a | b; c", ["a | b; c"]),
        ("[1]", ["[1]"]),
        ("[1] see [2]", ["[1] see [2]"]),
        ('{"beds": 3}', ['{"beds": 3}']),
        (["a", "", None, {"text": "b"}, {"content": "c", "score": 1}, {"beds": 3}], ["a", "b", "c", '{"beds": 3}']),
        ([{"text": ""}], []),
        (r"['C:\data', 'b']", [r"C:\data", "b"]),
        ("['first' 'second'\n 'third']", ["first", "second", "third"]),
        (None, []),
        (0, ["0"]),
    ],
)
def test_passages_are_never_invented_or_lost(value, expected):
    assert passages(value) == expected


def test_only_a_whole_list_or_object_is_parsed():
    assert structured(" [{'a': None}] ") == [{"a": None}]
    for cell in ("3.10", "null", "{name}", "{1, 2}", "[a]", "[" * 9_999 + "]" * 9_999, "[__import__('os')]"):
        assert structured(cell) == cell


def test_other_values_become_json_text():
    assert [text(value) for value in (7, 2.5, True, None, ["雨"])] == ["7", "2.5", "true", "", '["雨"]']


def test_responses_api_items_are_a_conversation():
    items = [
        {"type": "reasoning", "summary": []},
        {"type": "function_call", "name": "beds", "arguments": '{"hut": "north"}'},
        {"type": "function_call_output", "output": "3"},
        {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Three."}]},
    ]

    assert as_turns(read(items)) == [
        {"role": "assistant", "tool_calls": [{"name": "beds", "arguments": {"hut": "north"}}]},
        {"role": "tool", "tool_result": "3"},
        {"role": "assistant", "text": "Three."},
    ]
    assert (words(items), words(items[:3])) == ("Three.", "")


def test_a_refusal_is_an_answer_and_an_image_is_not_text():
    parts = [{"type": "image_url", "image_url": {"url": "data:"}}, {"type": "text", "text": "What is this?"}]

    assert words([{"role": "user", "content": parts}], "query") == "What is this?"
    assert words([{"role": "assistant", "content": None, "refusal": "I cannot."}]) == "I cannot."


def test_a_bare_list_of_calls_is_read_and_broken_arguments_stay_text():
    calls = '[{"type": "tool_call", "name": "a"}, {"function": {"name": "b", "arguments": "{cut"}}]'

    assert [(call.name, call.content) for call in tool_calls(calls)] == [("a", None), ("b", "{cut")]
