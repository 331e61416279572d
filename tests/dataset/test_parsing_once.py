"""What is parsed once is shared, and what is read from the end is read right."""

import gc
import json
import weakref

import pytest
from hypothesis import given
from hypothesis import strategies as st

import evalkit as ek
from evalkit.dataset.conversation import answer_parts, holds_its_question, last_question, questions, read
from evalkit.dataset.ids import comparable
from evalkit.dataset.strict import digest
from tests.dataset.files import saved, table

CHAT = [{"role": role, "content": f"{role} {turn}"} for turn in range(3) for role in ("user", "assistant")]
MESSAGES = [
    *CHAT[:4],
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": ""},
    {"role": "assistant", "content": ""},
    {"role": "assistant", "content": "<think>Hm.</think>Yes."},
    {"role": "assistant", "tool_calls": [{"id": "1", "function": {"name": "look", "arguments": "{}"}}]},
    {"role": "user", "content": [{"type": "tool_result", "content": "found"}, {"type": "text", "text": "And?"}]},
    {"type": "text", "text": "A bare block"},
    "bare text",
]


@pytest.mark.parametrize("written", [json.dumps, repr])
def test_a_cell_is_parsed_once_and_let_go_with_its_data(written):
    data = ek.load(saved(table([{"messages": written(CHAT)}])))
    assert data.value(0, "response")[0] is data.only([0]).value(0, "response")[0]
    assert data.rows == [{"messages": written(CHAT)}]

    cell = weakref.ref(data.json_cells[0])
    del data
    gc.collect()
    assert cell() is None


def test_loading_a_file_again_reads_it_again():
    path = saved(table([{"messages": json.dumps(CHAT)}]))
    edited = ek.load(path, turns="last")
    edited.rows[0]["response"][0]["content"] = "edited"
    assert ek.load(path, turns="last").rows[0]["response"] == CHAT[-1:]


def test_a_function_that_changes_its_inputs_changes_no_other():
    def empties_lists(found: list, wanted: list) -> bool:
        found.clear()
        return wanted.pop() == "b"

    def empties_objects(before: dict, after: dict) -> bool:
        before.clear()
        return after.pop("a") == 1

    cells = {"found": "['a', 'b']", "wanted": "['a', 'b']", "before": "{'a': 1}", "after": "{'a': 1}"}
    rows = [{"id": number, "response": "Yes.", **cells} for number in range(3)]
    run = ek.evaluate(saved(table(rows)), [empties_lists, empties_objects], progress=False)
    assert [result.outcome for result in run.results] == ["pass"] * 6


@given(st.lists(st.sampled_from(MESSAGES), max_size=8))
def test_the_last_turn_is_the_same_from_either_end(messages):
    assert last_question(messages) == (questions(read(messages, "user")) or [None])[-1]

    parts = read(messages)
    after_questions = [at + 1 for at, part in enumerate(parts) if part.role == "user" and holds_its_question(parts)]
    assert answer_parts(messages) == parts[max(after_questions, default=0) :]


def test_the_id_of_a_turn_hashes_all_the_questions_up_to_it():
    data = ek.load([{"messages": CHAT}], turns="each")
    asked = ["user 0", "user 0 user 1", "user 0 user 1 user 2"]
    assert list(map(comparable, data.values("query"))) == asked
    assert data.row_ids() == [f"{digest(words, '')[:12]}-1" for words in asked]
