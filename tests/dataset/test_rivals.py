"""A role or a row is guessed only where it has no rival."""

import csv
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

import evalkit as ek
from evalkit.display.wording import speaking
from tests.dataset.files import jsonl, refused, saved, table, workbook
from tests.dataset.shapes import written
from tests.local.fake_judge import FakeJudge

PROSE = "The ferry to island {n} leaves at noon."


def rows(**columns):
    def cell(value, n):
        return value.format(n=n) if isinstance(value, str) else value

    return [{"question": f"Ferry {n}?"} | {name: cell(held, n) for name, held in columns.items()} for n in range(4)]


def says_noon(response: str):
    return "noon" in response


def outcomes(data, evaluators=(says_noon,), **options):
    return [result.outcome for result in ek.evaluate(data, evaluators, progress=False, **options).results]


def problem(data, evaluators=(says_noon,), **options):
    with pytest.raises(ek.InputError) as caught:
        outcomes(data, evaluators, **options)
    return str(caught.value)


@pytest.mark.parametrize(
    ("chosen", "rival"),
    [
        ("Answer", "gpt-4.1"),
        ("回答", "新システム"),
        ("answer", "tuned"),
        ("response", "responseV2"),
        ("output", "llama3"),
    ],
)
def test_other_columns_of_answers_are_shown_with_the_mapping_to_paste(chosen, rival):
    data = rows(**{chosen: "{n} pm", rival: PROSE})

    asked = problem(data)

    assert f"{chosen} ('0 pm'), {rival} ('The ferry to island 0" in asked and f'{{"response": "{rival}"}}' in asked
    assert outcomes(data, mapping={"response": rival}) == ["pass"] * 4
    assert outcomes(data, mapping={"response": chosen}) == ["fail"] * 4


def test_a_models_column_of_the_same_labels_is_a_rival():
    data = [{"question": f"Q{n}?", "answer": "AB"[n % 2], "claude": "A"} for n in range(6)]
    assert "claude ('A')" in problem(data)


@pytest.mark.parametrize(
    "others",
    [
        {"explanation": PROSE, "source_text": PROSE, "備考": PROSE},
        {"model": "model-{n}", "gpt_groundedness": "{n}.5", "answer_id": "a{n}", "response_time": "{n} s"},
        {"gpt4_verdict": "pass", "human_answer": PROSE, "raw_answer": PROSE},
        {"metadata": {"answer": "It is nested."}, "final_answer": PROSE},
    ],
)
def test_comments_scores_and_copies_are_no_rivals(others):
    assert outcomes(rows(answer=PROSE, **others)) == ["pass"] * 4


def test_an_empty_column_is_neither_scored_nor_passed_over():
    tasks = [{"predictions": [], "data": row} for row in rows(answer=PROSE)]
    assert "predictions (empty), data.answer ('The ferry" in problem(tasks)
    assert "generated_answer (empty)" in problem(rows(actual_answer=PROSE, generated_answer=None))
    assert outcomes(rows(response="")) == ["fail"] * 4  # with no rival, the app gave no answers


@pytest.mark.parametrize(
    "links", [["https://example.org/a", "https://example.org/b"], "Fares {n}.pdf", "a.md, b.md#top"]
)
def test_links_are_no_reference_unless_links_are_asked_for(links):
    data = rows(response=PROSE, references=links, key=PROSE)

    assert '{"ground_truth": "key"}' in problem(data, ["f1_score"])
    assert outcomes(data, ["f1_score"], mapping={"ground_truth": "key"}) == ["pass"] * 4
    assert outcomes(rows(response="Fares {n}.pdf", reference="Fares {n}.pdf"), ["label_match"]) == ["pass"] * 4


def test_the_check_names_prose_that_nothing_reads():
    data = rows(response=PROSE, ground_truth=PROSE, passage=PROSE, category="ferries and their times of day")
    assert "sees the text in 'passage'." in str(ek.define(data, ["f1_score"]).check(data))


def test_several_columns_feed_one_input_and_half_a_question_is_not_sent():
    data = [{"instruction": "Translate.", "input": text, "expected": "x"} for text in ("Hej", "")]
    both = {"query": ["instruction", "input"]}
    with FakeJudge() as server:
        variant = ek.Variant(ek.ChatJudge("writer", server.url))
        assert "query=instruction+input" in problem(
            data, ["f1_score"], variant=variant, mapping={"query": "instruction"}
        )
        run = ek.evaluate(data, ["f1_score"], variant=variant, mapping=both, progress=False)
        ek.generate(data, variant.source, mapping=both, progress=False)

    assert {request.text for request in server.requests} == {"Translate.\n\nHej", "Translate."}
    assert list(ek.load_run(run.path).values("query").values()) == ["Translate.\n\nHej", "Translate."]
    assert "has no column 'instruction + inptu'" in problem(data, mapping={"query": ["instruction", "inptu"]})


def test_an_evaluator_that_failed_every_row_is_pointed_out():
    run = ek.evaluate(rows(id="r{n}", response="Soon.", truth="Noon"), ["label_match"], progress=False)

    for shown in (str(run), run._repr_html_(), ek.Report(run).pass_rates().html):
        assert "label_match failed every row" in shown and "Look at row r0" in shown
    with speaking("ja"):
        assert "すべてのデータで不合格" in run._repr_html_()
    assert ek.evaluate(rows(response="{n}", truth="0"), ["label_match"], progress=False).never_passed() == []


def test_the_one_list_of_rows_is_found_at_any_depth_and_two_are_a_question():
    cases = rows(answer=PROSE)
    assert ek.load(saved(json.dumps({"run": {"suite": {"cases": cases}, "passed": 4}}))).rows == cases

    path = saved(json.dumps({"splits": {"dev": cases[:1], "test": cases[1:]}}))
    assert "each of splits.dev, splits.test" in refused(path)
    assert ek.load(path, rows="splits.test").rows == cases[1:]
    assert "no list of objects at 'splits.tset'. Lists found: splits.dev, splits.test" in refused(
        path, rows="splits.tset"
    )


def test_rows_inside_rows_are_named_and_keep_what_stands_above_them():
    articles = [{"title": "Ferries", "paragraphs": [{"context": "At noon.", "qas": rows(answer="Noon")}]}] * 2
    expected = [{"title": "Ferries", "context": "At noon."} | row for row in rows(answer="Noon")] * 2

    for content, path in ((json.dumps({"data": articles}), "data.paragraphs.qas"), (jsonl(articles), "paragraphs.qas")):
        assert f"further rows: {path}." in problem(saved(content))
        assert ek.load(saved(content), rows=path).rows == expected


@pytest.mark.parametrize(
    "lines",
    [
        [["Which is the longest river?", "Nile"], ["Which is the highest peak?", "Everest"]],
        [["2+2", "B"], ["3+3", "A"], ["4+4", "B"]],
        [["seven eights", "56"], ["six sixes", "36"]],
    ],
)
def test_a_first_line_that_looks_like_data_is_a_question(lines):
    for path in (saved("".join(",".join(line) + "\n" for line in lines)), workbook(quiz=lines)):
        assert "header=False" in refused(path)
        assert ek.load(path, header=False).rows == [{"column 1": a, "column 2": b} for a, b in lines]
        assert ek.load(path, header=True).columns == lines[0]


def test_the_command_takes_rows_and_no_header(evalkit):
    assert "2 rows; columns column 1" in evalkit("check", saved("Where is the pier?,A\nWhen?,B\n"), "--no-header")[1]
    assert "4 rows" in evalkit("check", saved(json.dumps({"a": rows(), "b": rows()})), "--rows", "b")[1]


@pytest.mark.parametrize("cells", [['"Dune" is long.', "No."], ['"Opens', 'and closes"'], ['"Dune"', "No."]])
def test_a_plain_tsvs_quotes_are_text(cells):
    path = saved("question\tanswer\n" + "".join(f"Why?\t{cell}\n" for cell in cells))
    assert list(ek.load(path).values("answer")) == cells


# A cell with a line break and then a tab can read as two whole rows, and no reader could tell.
CELLS = (st.text('a",\t ', max_size=6) | st.text('a",\n ', max_size=6)).map("x{}x".format)


@given(st.lists(CELLS, min_size=1), st.booleans())
def test_a_tsv_that_a_program_quoted_is_read_back(cells, quotes_all):
    data = [{"question": "Why?", "answer": cell} for cell in cells]
    content = table(data, delimiter="\t", quoting=csv.QUOTE_ALL if quotes_all else csv.QUOTE_MINIMAL)
    assert ek.load(saved(content)).rows == data


def test_an_mlflow_trace_gives_its_reference_and_passages():
    found = {"mlflow.spanType": '"RETRIEVER"', "mlflow.spanOutputs": json.dumps([{"page_content": "At noon."}])}
    assessments = [
        {"assessment_name": "expected_response", "expectation": {"value": value}, "valid": value == "Noon"}
        for value in ("Noon", "Overruled")
    ]
    data = ek.load(
        [{"request": "When?", "response": "Noon", "spans": [{"attributes": found}], "assessments": assessments}]
    )

    assert [data.value(0, data.roles[role]) for role in ("ground_truth", "context")] == ["Noon", ["At noon."]]


@pytest.mark.parametrize("turns", ["last", "each"])
def test_a_reference_is_not_held_against_the_turn_before_its_question(turns):
    steps = [("user", "First ferry?"), ("say", "Six"), ("user", "Thanks. Name the last one.")]
    unanswered = {"messages": written(steps), "ground_truth": "Nine"}
    answered = {"messages": written(steps[:2]), "ground_truth": "Six"}

    assert "last question, which has no answer" in problem(ek.load([unanswered], turns=turns), ["f1_score"])
    assert outcomes(ek.load([unanswered, answered], turns=turns), ["f1_score"]) == ["skipped", "pass"]
    assert outcomes([unanswered], ["f1_score"], variant=ek.Variant(lambda query: "Nine")) == ["pass"]


def test_a_conversations_expected_calls_are_not_held_against_its_last_turn():
    steps = [("user", "Book."), ("tool", "book", {}, "ok"), ("say", "Done."), ("user", "Sure?"), ("say", "Yes.")]
    data = [{"messages": written(steps), "expected_tool_calls": ["book"]}]

    for turns in (None, "last", "each"):
        assert 'turns="whole"' in problem(ek.load(data, turns=turns), ["tool_calls_match"])
    assert outcomes(ek.load(data, turns="whole"), ["tool_calls_match"]) == ["pass"]
    history = [{"query": written(steps[:4]), "response": written(steps[4:]), "expected_tool_calls": []}]
    assert outcomes(history, ["tool_calls_match"]) == ["pass"]


@pytest.mark.parametrize("turns", ["last", "each"])
def test_expected_calls_are_never_parted_from_the_calls_that_were_made(turns):
    booked, goodbye = [("user", "Book."), ("tool", "book", {}, "ok"), ("say", "Done.")], ("user", "Thanks, bye.")

    def loaded(steps, expected, **columns):
        return ek.load([{"messages": written(steps), "expected_tool_calls": expected, **columns}], turns=turns)

    for columns in ({}, {"tool_calls": ["book"]}):
        thanked = loaded([*booked, goodbye, ("say", "Bye.")], ["book"], **columns)
        assert outcomes(thanked, ["tool_calls_match"]) == ["pass", *["skipped"] * (turns == "each")]
    closed = loaded([*booked, goodbye, ("tool", "close", {}, "ok"), ("say", "Bye.")], ["book", "close"])
    assert 'turns="whole"' in problem(closed, ["tool_calls_match"])

    goes_on = [*booked, ("user", "And pay?"), ("say", "Paid.")]
    payer = ek.Variant(lambda query: written([("tool", "pay", {}, "ok"), ("say", "Paid.")]))
    assert outcomes(loaded(goes_on, ["pay"]), ["tool_calls_match"], variant=payer)[-1] == "pass"
    with pytest.raises(ek.InputError, match="before the last turn"):
        outcomes(loaded(goes_on, ["book", "pay"]), ["tool_calls_match"], variant=payer)


def chat(*turns, **columns):
    messages = [{"role": ("user", "assistant")[at % 2], "content": said} for at, said in enumerate(turns)]
    return [{"messages": messages, **columns}]


def test_a_reference_never_goes_to_the_reply_to_thanks_or_to_another_turn():
    def outcomes(rows, turns):
        return [result.outcome for result in ek.evaluate(ek.load(rows, turns=turns), ["label_match"]).results]

    thanked = chat("Capital of France?", "Paris", "Thanks!", "You are welcome", ground_truth="Paris")
    assert (outcomes(thanked, "last"), outcomes(thanked, "each")) == (["pass"], ["pass", "skipped"])
    assert outcomes(chat("Capital?", "Paris", "Awesome, thanks! Have a nice day.", ground_truth="Paris"), "last") == [
        "pass"
    ]
    with pytest.raises(ek.InputError, match="only replies to thanks"):
        outcomes(thanked, None)
    with pytest.raises(ek.InputError, match="turn by turn"):
        outcomes(chat("France?", "Paris", "And Italy?", "Paris", ground_truth=["Paris", "Rome"]), "last")


def test_an_answer_column_that_equals_the_reference_is_not_scored_beside_another_that_could_be():
    rows = [{"question": f"Q{n}?", "answer": f"Town {n}", "truth": f"Town {n}", "ours": f"City {n}"} for n in range(4)]
    with pytest.raises(ek.InputError, match="holds the answers to score"):
        ek.evaluate(rows, ["label_match"])
