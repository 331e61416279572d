"""A newcomer's way through the forms, and what must not mislead on it."""

import json
import re
import socket
from pathlib import Path

import ipywidgets as w
import nbformat
import pandas as pd
import pytest

import evalkit as ek
from evalkit.notebook.options import RunOptions, bundled
from evalkit.pipeline.define import checked, usual_evaluators
from evalkit.pipeline.folders import default_folder
from evalkit.results.labels import Labels
from tests.dataset.shapes import written
from tests.forms import Notebook, notebooks, save_answers, shown_in
from tests.local.fake_judge import FakeJudge, failure
from tests.local.helpers import rows
from tests.test_forms import with_chat_judge
from tests.variants.helpers import by_prompt, questions

QUESTION = "How long do I have to return the lantern that I bought from you?"
ROW = {"query": QUESTION, "response": "Thirty days.", "context": "Returns take thirty days.", "ground_truth": "30 days"}
PAIRS = "answer,expected\nyes,yes\nyes,yes\nno,yes\n"
MODEL = ek.ChatJudge("small", "http://127.0.0.1:9/v1")  # it is only planned for


@pytest.fixture(autouse=True)
def project(isolated, monkeypatch):
    with notebooks(monkeypatch):
        yield


def saved_evaluators():
    return [criterion["name"] for criterion in ek.load_definition("definition.json").testing_criteria]


def links(notebook):
    [onward] = [each for each in notebook.form.children[-1:] if isinstance(each, w.Output)]
    return onward.outputs[0]["data"]["text/markdown"]


def test_each_notebook_opens_folded_and_its_button_runs_no_cell_below_the_form():
    for path in bundled("notebooks").glob("*.ipynb"):
        cells = nbformat.read(path, 4).cells
        assert all(cell.metadata.jupyter.source_hidden for cell in cells if cell.cell_type == "code")
        [arguments] = re.findall(r"commandlinker-args='(.*?)'", "".join(cell.source for cell in cells))
        commands = [command.removeprefix("notebook:") for command in json.loads(arguments)["commands"]]
        form = next(at for at, cell in enumerate(cells) if "nb.form(" in cell.source)
        from_the_top = ["extend-marked-cells-top", "deselect-all", *["extend-marked-cells-below"] * form]
        assert commands == [*from_the_top, "run-cell", "deselect-all"]


def test_an_upload_gets_a_verdict_with_nothing_typed():
    first = Notebook(1)
    assert saved_evaluators() == ["groundedness", "intent_resolution"] and "The answer to judge" in first.text
    first.upload("mine.csv", PAIRS)
    assert first["f1_score"].value and not first["groundedness"].value and saved_evaluators() == ["f1_score"]
    second = Notebook(2)
    second.press("Start")
    second.finishes("Done")
    third = Notebook(3)
    third.choose("Target", "60%")
    assert third.names["p"].gates == ["pass_rate >= 0.6"] and "66.7%" in third.text
    third.enter("Gates", "mean > 0.9")
    third.run_to_form()
    third.choose("Target", "80%")
    assert third.names["p"].gates == ["pass_rate >= 0.8", "mean > 0.9"] and "Hold" in third.text
    assert "(02_run.ipynb)" in links(first) and "(03_analyze.ipynb)" in links(second)


def test_the_second_notebook_works_first_and_with_a_file_that_the_saved_definition_does_not_fit():
    second = Notebook(2)
    assert "Ready: 500 rows" in second.text
    Path("mine.csv").write_text(PAIRS)
    second.wait_for(lambda: "mine.csv" in second.captions("File"))
    second.choose("File", "mine.csv")
    assert "3 rows of mine.csv" in second.run_all()
    with pytest.raises(ek.InputError, match="Cannot read"):  # a batch run measures nothing by a guess
        RunOptions().definition(ek.load("mine.csv"))

    ek.define([ROW], ["groundedness"]).save("definition.json")
    second.upload("more.csv", PAIRS + "no,no\n")
    second.enter("measure what this file can feed", True)
    assert "Ready: 4 rows of more.csv" in second.text and saved_evaluators() == ["groundedness"]


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ("query response context ground_truth", ["groundedness", "intent_resolution"]),
        ("query response ground_truth", ["intent_resolution", "similarity"]),
        ("query response", ["intent_resolution"]),
        ("query context", ["groundedness", "intent_resolution"]),
        ("query", ["intent_resolution"]),
        ("response ground_truth", ["f1_score"]),
    ],
)
def test_the_usual_evaluators_are_those_that_the_file_can_feed(columns, expected):
    assert usual_evaluators(ek.load([{column: ROW[column] for column in columns.split()}]), {}) == expected


def test_the_ticks_follow_the_columns_until_the_user_ticks():
    ek.load([{"query": QUESTION, "response": "Thirty days.", "found": ROW["context"]}]).to_jsonl("a.jsonl")
    ek.load([{"query": QUESTION}]).to_jsonl("questions.jsonl")
    first = Notebook(1)
    first.choose("File", "a.jsonl")
    assert saved_evaluators() == ["intent_resolution"]
    first.choose("context", "found")
    assert saved_evaluators() == ["groundedness", "intent_resolution"]
    first.choose("File", "questions.jsonl")
    assert saved_evaluators() == ["intent_resolution"]
    first.enter("groundedness", True)
    assert "groundedness" in saved_evaluators() and "It has no context either" in first.text


def test_an_edit_is_saved_at_once_or_both_forms_say_that_it_is_not():
    first, second = Notebook(1), Notebook(2)
    first.upload("mine.csv", PAIRS)
    first.enter("Passes at", "0.7")
    second.shows("runs/mine-f1_score-0.7-")
    first.enter("Passes at", "high")
    assert "Not saved" in first.text
    second.shows("What the first form shows is not saved")

    ek.define("data/mine.csv", ["bleu_score"]).save("definition.json")
    first.enter("Passes at", "0.8")
    assert "holds another definition" in first.text and saved_evaluators() == ["bleu_score"]
    first.press("Replace it with this one")
    assert saved_evaluators() == ["f1_score"]
    second.wait_for(lambda: "not saved" not in second.text)


def test_one_choice_of_language_holds_for_all_forms_and_for_no_stored_run():
    first, second = Notebook(1), Notebook(2)
    first.upload("mine.csv", PAIRS + "no,yes\n")
    first.choose("Language", "日本語")
    second.shows("準備完了：mine.csv")
    second.press("開始")
    second.shows("完了しました")  # from the run's own thread
    third = Notebook(3)
    assert third.names["p"].language == "ja"
    for notebook in (first, second, third):
        labels = [
            getattr(each, "description", "") for each in shown_in(notebook.form) if not isinstance(each, w.Checkbox)
        ]
        assert [label for label in labels if re.fullmatch(r"[A-Z][a-z ']+", label)] == []
    assert Path(ek.latest_run(), "run.json").read_text(encoding="utf-8").isascii()
    third.choose("レポートの言語", "English")
    assert third.names["p"].language == "en" and "共有する" in third.text


def test_quick_clicks_that_are_meant_each_label_a_row():
    save_answers("a.jsonl", 12)
    run, third = ek.evaluate("a.jsonl", ["f1_score"]), Notebook(3)
    third.enter("label 50 random rows", True)
    for label, after in [("✓ Pass", 1), ("✗ Fail", 0.1), ("✓ Pass", 0.1), ("✓ Pass", 0.2), ("✓ Pass", 0.25)]:
        third.press(label, after)  # the fourth is half of a double click
    assert len(Labels([run]).on(run, "f1_score")) == 4


def test_calls_that_hang_can_be_given_up_and_an_error_leaves_no_waiting_line():
    ek.load(rows(20)).to_jsonl("a.jsonl")
    ek.define("a.jsonl", ["relevance"]).save("definition.json")
    with socket.create_server(("127.0.0.1", 0)) as silent:
        silent.settimeout(60)
        second = with_chat_judge(f"http://127.0.0.1:{silent.getsockname()[1]}/v1")
        second.choose("File", "a.jsonl")
        second.press("Start")
        with silent.accept()[0]:
            assert not second.all("Give them up")
            second.press("Stop")
            second.shows("in flight, whose replies will be kept")
            second.press("Give them up")
            second.finishes("Stopped.")

    with FakeJudge(lambda request: failure(401, "Incorrect API key"), latency=0.1) as server:
        second.enter("Server", server.url)
        second.press("Start")
        second.finishes("Incorrect API key")
    assert "in flight" not in second.text and not second.all("Give them up")


def test_the_second_form_keeps_up_with_run_all_another_file_and_a_new_env():
    save_answers("a.jsonl", 12)
    save_answers("b.jsonl", 7)
    ek.define("a.jsonl", ["f1_score"]).save("definition.json")
    first, second = Notebook(1), Notebook(2)
    first.choose("File", "a.jsonl")
    second.shows("Ready: 12 rows")
    second.press("Try 5 rows")
    second.finishes("Tried. Resume")
    ek.evaluate("a.jsonl", ek.load_definition("definition.json"))
    second.wait_for(lambda: second.all("Start"))
    first.choose("File", "b.jsonl")
    second.shows("Ready: 7 rows")
    assert "a sample of 5 rows" in second.text

    ek.define("a.jsonl", ["relevance"]).save("definition.json")
    second.choose("Score on", "This machine: a chat model")
    second.enter("Judge", "judge")
    assert "OPENAI_API_KEY" in second.text and second["Start"].disabled
    Path(".env").write_text("OPENAI_API_KEY=for-this-test\n")
    second.shows("Ready: 7 rows")


def test_a_rankings_rows_are_those_of_the_variant_chosen_with_its_prompt():
    prompts = {"weak": "Be right 60% of the time.", "strong": "Be right 95% of the time."}
    with FakeJudge(by_prompt) as server:
        model = ek.ChatJudge("small", server.url)
        variants = {name: ek.Variant(model, prompt) for name, prompt in prompts.items()}
        ranking = ek.experiment(questions(12), variants, ["relevance"], backend=ek.Local(model), progress=False)
    third = Notebook(3)
    third.choose("Variant", "weak")
    third.choose("Target", "80%")
    assert third["Variant"].value == "weak" and prompts["weak"] in third.text.partition("Read and label")[2]
    third.press("Export csv")
    assert "Wrote" in third.text
    third.press("✓ Pass")
    assert [len(Labels([run]).on(run, "relevance")) for run in ranking.runs.values()] == [1, 0]
    assert "Wrote" not in third.text


def test_the_plan_says_what_a_model_is_sent_and_where_the_response_comes_from():
    data = ek.load([{"query": QUESTION, "old answer": "No.", "docs": ROW["context"]}])
    definition = ek.define(data, ["groundedness"], {"response": "old answer", "context": "docs"})

    def plan(prompt):
        return repr(checked(data, definition, ek.Local(MODEL), ek.Variant(MODEL, prompt)))

    assert "response as small gives it" in plan("Be brief.") and "is not sent the context" in plan("Be brief.")
    assert "is not sent" not in plan("Use {{context}}.") + plan("Use {{docs}}.")


def test_the_plan_says_which_turn_the_expected_calls_are_held_against():
    chat = written([("user", "Beds?"), ("say", "Three."), ("user", "Thanks, bye"), ("say", "Goodbye.")])
    data = ek.load([{"messages": chat, "expected_tool_calls": ["find"]}], turns="each")
    assert "expected_tool_calls counts for its last question only" in repr(checked(data, ["tool_calls_match"], None))


def test_a_missing_column_is_one_problem_and_no_other_roles_column_is_suggested():
    definition = ek.define([ROW], ["groundedness", "intent_resolution", "similarity"])
    with pytest.raises(ek.InputError, match=r"^4 problems"):
        definition.check([{"a": 1}], ek.Local(MODEL))
    with pytest.raises(ek.InputError, match="needs a column for expected_tool_calls"):
        ek.define([ROW], ["tool_calls_match"])
    with pytest.raises(ek.InputError, match="needs a context") as refused:
        ek.define([{"they said": QUESTION, "response": "No."}], ["groundedness"], {"query": "they said"})
    assert "It may be" not in str(refused.value)


def test_a_folder_is_named_after_its_sheet_and_its_turns():
    with pd.ExcelWriter("book.xlsx") as book:
        for sheet in ("old", "new"):
            pd.DataFrame([ROW]).to_excel(book, sheet_name=sheet, index=False)
    data = ek.load("book.xlsx", sheet="new", turns="last")
    assert default_folder(checked(data, ["f1_score"], None)).name.startswith("book-new-last-")


def test_the_first_form_opened_after_the_second_defines_for_the_seconds_file():
    second = Notebook(2)
    second.upload("mine.csv", PAIRS)
    assert "mine.csv: 3 rows" in Notebook(1).text and saved_evaluators() == ["f1_score"]


def test_runs_of_two_columns_of_answers_are_named_apart():
    data = [{"answer": "yes", "answer_new": "no", "expected": "yes"}]
    run = ek.evaluate(data, ek.define(data, ["f1_score"], mapping={"response": "answer_new"}))
    assert "answer_new" in run.name and "answer_new" in repr(ek.Report(run).provenance())
