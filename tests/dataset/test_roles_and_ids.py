import pytest

from evalkit.dataset import load
from evalkit.dataset.fields import categorical_fields
from evalkit.errors import InputError
from tests.dataset.files import jsonl, saved, table


def chat(*texts, system=None):
    turns = [{"role": ("user", "assistant")[at % 2], "content": text} for at, text in enumerate(texts)]
    return [{"role": "system", "content": system}, *turns] if system else turns


@pytest.mark.parametrize(
    ("columns", "role", "candidates"),
    [
        (["Ground Truth "], "ground_truth", ["Ground Truth "]),
        (["actualOutput"], "response", ["actualOutput"]),
        (["inputs.question"], "query", ["inputs.question"]),
        (["query", "prompt"], "query", ["query"]),
        (["question", "prompt"], "query", ["question", "prompt"]),
        (["response", "answer"], "response", ["response", "answer"]),
        (["response", "Response"], "response", ["response", "Response"]),
        (["context", "retrieval_context"], "context", ["context", "retrieval_context"]),
        (["name", "id"], "id", ["id"]),
    ],
)
def test_two_real_candidates_stay_two(columns, role, candidates):
    data = load([dict.fromkeys(columns, "x")])

    assert data.candidates[role] == candidates
    assert data.roles.get(role) == (candidates[0] if len(candidates) == 1 else None)


def test_an_empty_column_does_not_compete():
    assert load([{"context": None, "retrieval_context": "a"}]).roles == {"context": "retrieval_context"}


def test_nested_values_are_addressable_and_a_column_wins_over_a_path():
    item = {"query": "q", "a.b": "column", "a": {"b": "path", "c.d": {"e": 1}}, "choices": [{"turns": ["x", "y"]}]}
    data = load([{"item": item, "sample": {"output_text": "s"}}])
    paths = ["query", "a.b", "a.c.d.e", "sample.output_text", "choices.0.turns.0"]

    assert set(paths) <= set(data.fields)
    assert [data.value(0, path) for path in paths] == ["q", "column", 1, "s", "x"]
    assert data.find_field("choices[0].turns[1]") == "choices.0.turns.1"
    assert [data.value(0, path) for path in ("choices.5", "query.0", "a.z", "")] == [None] * 4
    assert data.candidates["response"] == ["choices.0.turns.0", "sample.output_text"]


def test_a_near_name_is_used_only_when_it_is_the_only_one():
    data = load([{"Notes ": 1, "Tag": 2, "TAG": 3}])

    assert [data.find_field(name) for name in ("notes", "tag", "TAG")] == ["Notes ", None, "TAG"]


def test_a_conversation_saved_in_csv_is_still_cut():
    data = load(saved(table([{"messages": chat("Open?", "Yes.")}])))

    assert data.value(0, "response") == [{"role": "assistant", "content": "Yes."}]


def test_an_old_answer_never_stands_in_for_a_missing_one():
    history = load([{"question": "And helmets?", "messages": chat("Skis?", "Yes.")}])
    regenerated = load([{"messages": chat("Skis?", "Yes.")}]).with_column("response", [None])

    assert "response" not in history.candidates
    assert not regenerated.value(0, "response")


def test_with_column_leaves_the_original_alone():
    data = load(saved("Title\nquery,note\na,b\n", "questions.csv"))
    before = data.fingerprint, data.roles
    answered = data.with_column("response", ["x"])

    assert (answered.name, answered.notes, answered.where(0)) == ("questions.csv", data.notes, "line 3")
    assert answered.roles["response"] == "response" and answered.fingerprint != data.fingerprint
    assert before == (load(data.rows).fingerprint, {"query": "query"})
    assert answered.row_ids() == data.row_ids()
    with pytest.raises(InputError, match="2 values"):
        data.with_column("response", ["x", "y"])


def test_the_stored_recipe_does_not_change():
    rows = [{"query": "Open?", "ground_truth": "Yes"}] * 2

    assert load(rows).row_ids() == ["f6eee43c7e6e-1", "f6eee43c7e6e-2"]


def test_an_id_is_the_same_in_any_container():
    assert load([{"id": 7}, {"id": 8.0}, {"id": "007"}]).row_ids() == load(saved("id\n7\n8 \n007\n")).row_ids()


def test_hashed_ids_ignore_container_column_names_and_system_prompt():
    as_json = [
        {"query": chat("Two\nlines?", system="Be brief."), "ground_truth": 7},
        {"query": "b", "ground_truth": True},
    ]
    as_csv = 'question,truth\r\n"Two\r\nlines?",7\r\nb,TRUE\r\n'

    assert load(as_json).row_ids() == load(saved(as_csv)).row_ids()


def test_a_repeated_question_pairs_by_context_and_not_by_answer():
    first = [{"query": "q", "context": "north", "response": "a"}, {"query": "q", "context": "south", "response": "z"}]
    second = [{"query": "q", "context": "south", "response": "a"}, {"query": "q", "context": "north", "response": "z"}]

    assert load(first).row_ids() == load(second).row_ids()[::-1]


def test_without_a_query_the_other_fields_identify_a_row():
    first, second = ([{"text": text, "response": answer} for text in "ab"] for answer in "xy")

    assert load(first).row_ids() == load(second[::-1]).row_ids()[::-1]


def test_a_guess_that_repeats_is_no_id_but_a_real_id_that_repeats_is_an_error():
    assert "id" not in load([{"test_name": "a", "query": "1"}, {"test_name": "a", "query": "2"}]).candidates
    data = load(saved(jsonl([{"id": 7, "key": "a"}, {"id": "7", "key": "b"}, {"id": " ", "key": "c"}])))

    with pytest.raises(InputError, match=r"(?s)line 1, line 2 have the same 'id'.*line 3 has no 'id'"):
        data.row_ids()
    assert data.row_ids({"id": "key"}) == ["a", "b", "c"]
    with pytest.raises(InputError, match="Did you mean 'key'"):
        data.row_ids({"id": "keys"})


def test_remarks_tell_of_duplicates_and_the_mix():
    rows = [{"id": at, "query": query, "topic": "gear" if at < 3 else "maps"} for at, query in enumerate("abac")]

    assert load(rows).remarks() == [
        "1 duplicate row, kept and counted: row 3 repeats row 1.",
        "Mix of 'topic': gear (3), maps (1).",
    ]


def test_only_short_repeating_values_are_categories():
    rows = [
        {
            "n": n,
            "topic": "ab"[n % 2],
            "hard": n < 3,
            "same": 1,
            "long": "xy"[n % 2] * 99,
            "tags": [n % 2],
            "out": n % 2,
            "meta": {"channel": "ab"[n % 2], "at": n},
        }
        for n in range(10)
    ]

    assert categorical_fields(rows, ["out"]) == ["topic", "hard", "meta.channel"]
