import json
from pathlib import Path

import pandas as pd
from hypothesis import given
from hypothesis import strategies as st

from evalkit.dataset import conversation, inputs, load
from evalkit.errors import InputError
from tests.dataset.files import INPUTS, jsonl, saved, table, workbook

WORDS = "role user assistant tool content text type tool_call tool_calls tool_result function function_call name "
WORDS += "arguments query response messages conversation id context data columns choices 0 "
WORDS += "parts kwargs lc output message functionCall toolResult reasoning thought json system"
words = st.sampled_from(WORDS.split())
scalars = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text()
json_values = st.recursive(
    scalars | words,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(words, inner, max_size=4),
    max_leaves=12,
)
messages = st.lists(
    st.fixed_dictionaries({"role": words, "content": json_values}, optional={"tool_calls": json_values}), max_size=3
)
rows = st.lists(st.fixed_dictionaries({"query": st.text(), "a": json_values, "b": scalars}), min_size=1, max_size=4)
cells = st.text(st.sampled_from("ab1 ,;|\"'\t\r\n\u2028é雨[]{}"), min_size=1).filter(str.strip)
fragments = st.sampled_from([*'{}[]",:;\t\n\r\\1', '"query"', '"item"', "query", "id", "NaN", "\\ud800", "sep=", "\0"])


def gives_rows_or_an_input_error(content):
    try:
        data = load(saved(content))
        ids = data.row_ids()
    except InputError as error:
        assert error.problems and str(error).encode()
    else:
        assert len(set(ids)) == len(data) > 0
        assert json.dumps([data.rows, data.remarks(), repr(data)], ensure_ascii=False, allow_nan=False).encode()


@given(rows)
def test_rows_come_back_from_a_frame_and_a_file(rows):
    again = load(load(load(saved(jsonl(rows))).to_frame()).to_jsonl("again.jsonl"))

    assert json.dumps(again.rows, sort_keys=True) == json.dumps(rows, sort_keys=True)


@given(st.lists(st.fixed_dictionaries({"query": cells, "response": cells}), min_size=1), st.sampled_from(",;\t|"))
def test_text_comes_back_from_csv(rows, separator):
    assert load(saved(table(rows, delimiter=separator))).rows == rows


@given(
    st.lists(st.fixed_dictionaries(dict.fromkeys(["query", "context", "response"], st.sampled_from("ab"))), min_size=1),
    st.data(),
)
def test_ids_do_not_depend_on_order_or_container(rows, data):
    first, second = load(rows), load(saved(table(data.draw(st.permutations(rows)))))

    assert dict(zip(first.row_ids(), first.rows, strict=True)) == dict(zip(second.row_ids(), second.rows, strict=True))


@given(st.binary() | st.lists(fragments).map("".join) | json_values.map(json.dumps))
def test_arbitrary_bytes_give_rows_or_an_input_error(content):
    gives_rows_or_an_input_error(content)


def test_damaged_files_give_rows_or_an_input_error():
    pd.DataFrame({"query": ["a", "b"]}).to_parquet("data.parquet")
    paths = [*sorted(INPUTS.glob("[01]*")), workbook(data=[["query"], ["a"]]), Path("data.parquet")]

    @given(st.sampled_from([path.read_bytes() for path in paths]), st.data())
    def damage(content, data):
        at = data.draw(st.integers(0, len(content)))
        patch = data.draw(st.binary(max_size=3))
        gives_rows_or_an_input_error(
            content[:at] + patch + data.draw(st.sampled_from([b"", content[at + len(patch) :]]))
        )

    damage()


@given(json_values | messages)
def test_any_value_can_be_read_as_text_passages_or_turns(value):
    texts = [inputs.words(value), inputs.words(value, "query"), *inputs.passages(value), *inputs.references(value)]
    parts = conversation.read(value)

    assert all(isinstance(text, str) for text in texts)
    assert all(turn.keys() <= {"role", "text", "tool_calls", "tool_result"} for turn in conversation.as_turns(parts))
    assert all(isinstance(call.name, str) for call in conversation.tool_calls(value))
    assert json.dumps([conversation.as_chat(parts), conversation.as_azure(parts)])
