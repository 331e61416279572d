import json
import re

import pytest

from evalkit.dataset import load, values
from evalkit.dataset.conversation import as_turns, read
from evalkit.dataset.inputs import passages, words
from tests.dataset.files import INPUTS, refused

CASES = json.loads((INPUTS / "cases.json").read_text(encoding="utf-8"))["cases"]


def cases(*keys):
    chosen = [case for case in CASES if all(key in case["expect"] for key in keys)]
    assert chosen, keys
    return pytest.mark.parametrize(
        ("file", "expect"), [pytest.param(c["file"], c["expect"], id=c["file"]) for c in chosen]
    )


@cases("rows")
def test_every_row_and_cell_arrives_as_written(file, expect):
    data = load(INPUTS / file)

    assert len(data) == expect["rows"]
    for cell in expect.get("cells", []):
        value = data.value(cell["row"] - 1, cell["column"])
        assert (value, type(value)) == (cell["value"], type(cell["value"]))
    for cell in expect.get("missing", []):
        assert values.is_blank(data.value(cell["row"] - 1, cell["column"]))


@cases("rows")
def test_values_and_ids_survive_a_frame_and_an_export(file, expect):
    data = load(INPUTS / file)
    again = load(load(data.to_frame()).to_jsonl("again.jsonl"))

    assert json.dumps(again.rows) == json.dumps([{name: row.get(name) for name in data.columns} for row in data.rows])
    assert again.row_ids() == data.row_ids()


@cases("columns")
def test_columns_keep_their_names_and_order(file, expect):
    assert load(INPUTS / file).columns == expect["columns"]


@cases("error_lines")
def test_a_malformed_file_is_refused_with_exactly_its_bad_lines(file, expect):
    message = refused(INPUTS / file)

    assert [int(line) for line in re.findall(r"line (\d+)", message)] == expect["error_lines"]
    assert all(word in message for word in expect["error_must_name"])


@cases("suggested_mapping")
def test_roles_are_found_under_their_usual_names(file, expect):
    assert load(INPUTS / file).roles == expect["suggested_mapping"]


@cases("context_passages")
def test_lists_in_cells_become_passages_and_nothing_else_is_split(file, expect):
    data = load(INPUTS / file)

    assert [passages(row[data.roles["context"]]) for row in data.rows] == expect["context_passages"]


@cases("last_user_text")
def test_three_shapes_of_conversation_share_one_mapping(file, expect):
    data = load(INPUTS / file)
    queries, responses = ([data.value(at, data.roles[role]) for at in range(3)] for role in ("query", "response"))

    assert [words(query, "query") for query in queries] == expect["last_user_text"]
    assert [words(response) for response in responses] == expect["responses"]
    turns = [as_turns(read(response)) for response in responses]
    assert [[call for turn in each for call in turn.get("tool_calls", [])] for each in turns] == expect["tool_calls"]
    results = [[turn["tool_result"] for turn in each if turn["role"] == "tool"] for each in turns]
    assert results == [['{"free": 3}'], ['{"open": false}'], []]
    assert [part.content for part in read(queries[2])] == ["Do you rent skis?", "Yes.", "And helmets?"]
    assert all(len(found) == 1 for found in data.candidates.values())


def test_the_user_is_told_what_was_dropped():
    assert load(INPUTS / "03-excel-utf8-bom.csv").notes == [
        "Left out 1 empty column with no name.",
        "Left out 2 empty rows.",
    ]


def test_the_encoding_is_named_and_the_export_is_readable_utf8():
    data = load(INPUTS / "04-excel-cp932.csv")

    assert "cp932" in repr(data)
    assert "①午前９時～午後５時です" in data.to_jsonl("out.jsonl").read_text(encoding="utf-8")


def test_a_name_that_differs_only_by_case_is_found():
    data = load(INPUTS / "10-column-case.jsonl")

    assert (data.find_field("question"), data.find_field("context")) == ("Question", None)
