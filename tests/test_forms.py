"""The forms, worked in this process. What takes a browser is in test_jupyterlab.py."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
from bs4 import BeautifulSoup

import evalkit as ek
from evalkit.display.wording import ADVICE, SENTENCES
from evalkit.notebook.forms import base
from evalkit.notebook.options import RunOptions
from evalkit.results.labels import AT_RANDOM, Labels, save_label
from tests.catalogue import calls_of, sources, spelt_out
from tests.dataset.shapes import written
from tests.forms import CLOCK, Notebook, add_cell, notebooks, save_answers
from tests.foundry import access
from tests.foundry.fake import FakeFoundry
from tests.local.fake_judge import FakeJudge
from tests.local.helpers import rows
from tests.runs import INPUTS
from tests.variants.helpers import answers_paid, by_prompt, is_answering, questions

RANDOM_ROWS = "label 50 random rows"


@pytest.fixture(autouse=True)
def project(isolated, monkeypatch):
    """A folder of notebooks, in which a.jsonl and f1_score have been chosen."""
    save_answers("a.jsonl", 12)
    ek.define("a.jsonl", ["f1_score"]).save("definition.json")
    edits = {"data = 'sample:v2'": "a.jsonl", "evaluators = ['groundedness', 'intent_resolution']": ["f1_score"]}
    Path(".evalkit-edits.json").write_text(json.dumps(edits))
    with notebooks(monkeypatch):
        yield


def with_chat_judge(url):
    second = Notebook(2)
    second.choose("Score on", "This machine: a chat model")
    second.enter("Judge", "judge")
    second.enter("Server", url)
    return second


def test_a_sheet_is_not_applied_to_another_file():
    with pd.ExcelWriter("book.xlsx") as book:
        for sheet in ("old", "new"):
            ek.load("a.jsonl").to_frame().to_excel(book, sheet_name=sheet, index=False)
    save_answers("b.csv", 7)
    first, second = Notebook(1), Notebook(2)
    first.enter("Path", "book.xlsx")
    first.shows("Type one under Sheet.")
    first.enter("Sheet", "new")
    second.shows("Ready: 12 rows of book.xlsx")
    second.enter("Path", "b.csv")
    second.shows("Ready: 7 rows of b.csv")
    assert (first["Sheet"].value, second["Sheet"].value) == ("new", "")


def test_a_like_file_keeps_the_choice_of_columns():
    save_answers("b.csv", 12, ground_truth="what we expect")
    pd.read_csv("b.csv").assign(id=0).to_csv("b.csv", index=False)
    first = Notebook(1)
    first.enter("Path", "b.csv")
    first.shows("needs a ground_truth")
    first.choose("ground_truth", "what we expect")
    assert "Not saved" in first.text and "needs a ground_truth" not in first.text  # every id is 0
    first.choose("id", "none")
    first.shows("Ready: 12 rows of b.csv")

    save_answers("like it.csv", 7, ground_truth="what we expect")
    first.enter("Path", '"like it.csv"')
    first.shows("Ready: 7 rows of like it.csv")


def test_advice_names_the_forms_fields_and_leaves_the_users_words_alone():
    name = "pass overwrite=True (--overwrite).jsonl"
    shutil.copy("a.jsonl", name)
    ek.define(name, ["violence"]).save("definition.json")
    first, second = Notebook(1), Notebook(2)
    second.shows("Evaluator 'violence' runs only on Foundry. Use Microsoft Foundry, under Score on.")
    first.enter("Path", name)
    first.enter("Sheet", "x")
    first.shows(f"{name}: Sheet is set to 'x', but this is not an xlsx workbook.")
    with pytest.raises(ek.InputError, match="sheet='x' was given"):
        ek.load(name, sheet="x")


def test_all_advice_is_given_somewhere_with_its_facts():
    calls = [call for nodes in sources() for call in calls_of("advised", nodes)]
    given = {kind: {fact.arg: "x" for fact in call.keywords} for call in calls for kind in spelt_out(call)}
    assert given.keys() == ADVICE.keys() - SENTENCES.keys()
    for kind, facts in given.items():
        assert ADVICE[kind]["code"].format_map(facts) != ADVICE[kind]["form"].format_map(facts)


def test_turns_are_chosen_in_the_form():
    chat = written([("user", "Beds?"), ("say", "Three."), ("user", "Dogs?"), ("say", "No."), ("user", "Thanks")])
    ek.load([{"traj": chat, "ground_truth": "Three beds. No dogs."}]).to_jsonl("chats.jsonl")
    first = Notebook(1)
    first.enter("Path", "chats.jsonl")
    first.shows("Choose under Conversations")
    first.choose("Conversations", "each")
    first.shows("Ready: 2 rows")


def test_the_form_asks_about_a_first_line_deeper_rows_and_rival_answers():
    Path("quiz.csv").write_text("Where is the pier?,A\nWhere is the inn?,B\n")
    cases = [{"question": f"Q{n}?", "truth": "Noon.", "answer": "Noon.", "gpt-4o": f"At {n}."} for n in range(3)]
    Path("sets.json").write_text(json.dumps({"dev": cases[:1], "test": cases}))
    first = Notebook(1)
    first.enter("Path", "quiz.csv")
    first.shows("Say which it is, under First line")
    first.choose("First line", "is data")
    first.shows("quiz.csv: 2 rows")
    first.enter("Path", "sets.json")
    first.shows("Type dev or another of them under Rows")
    assert first["First line"].label == "automatic"
    first.enter("Rows at", "test")
    first.shows("answer ('Noon.'), gpt-4o ('At 0.')")
    first.choose("response", "answer")
    first.shows("Ready: 3 rows")


def test_an_unmapped_answer_is_asked_for_and_later_forms_notice_what_is_saved():
    save_answers("a.jsonl", 12, response="what the bot wrote")
    Path("definition.json").unlink()
    first, second, third = Notebook(1), Notebook(2), Notebook(3)
    first.shows("Which column holds the answers: what the bot wrote?")
    assert "Ready" not in first.text and "There is no run" in third.text
    first.choose("response", "what the bot wrote")
    first.shows("Ready: 12 rows")
    second.shows("Ready: 12 rows")
    second.press("Start")
    third.shows("8 of 12 answers passed")
    assert len(third.captions("Baseline")) == 2


def test_discarding_asks_and_spares_the_other_notebook_and_the_saved_definition():
    first, second, saved = Notebook(1), Notebook(2), Path("definition.json").read_bytes()
    first.press("Discard edits")
    first.shows("Drop your edits of data, evaluators?")
    first.press("Yes, drop them")
    assert first["File"].value == "sample:v2"
    assert "definition.json is left as it is" in first.run_all()
    assert Path("definition.json").read_bytes() == saved
    second.run_to_form()
    second.shows("Ready: 12 rows of a.jsonl")


def test_what_is_shown_is_what_runs_and_changed_inputs_get_a_new_folder(monkeypatch):
    second = Notebook(2)
    second.enter("Run folder", "runs/mine")
    second.shows("go in runs/mine")
    second.press("Start")
    second.finishes("Done, in runs/mine")
    save_answers("b.jsonl", 7)
    Notebook(1).enter("Path", "b.jsonl")
    second.shows("Ready: 7 rows of b.jsonl")
    second.shows("runs/mine holds a different run")
    second.press("Start")
    second.finishes("Done, in runs/b-")

    monkeypatch.setattr(base, "LOOK_EVERY", 600)  # so that the press comes before the form has noticed
    second.run_to_form()
    save_answers("b.jsonl", 9)
    second.press("Try 5 rows")
    assert "Ready: 9 rows" in second.text and "The inputs have changed" in second.text
    assert sorted(len(ek.load_run(path).rows) for path in Path("runs").iterdir()) == [7, 12]


@pytest.mark.parametrize("variants", ["", "b.jsonl"])
def test_only_its_own_button_replaces_a_run(variants):
    save_answers("b.jsonl", 11)
    save_answers("c.jsonl", 7)
    if variants:
        ek.experiment(None, {"a": "c.jsonl", "b": "c.jsonl"}, ["f1_score"], "runs/mine")
    else:
        ek.evaluate("c.jsonl", ["f1_score"], "runs/mine")
    second = Notebook(2)
    second.enter("More files", variants)
    assert not second.all("Replace it")
    second.enter("Run folder", "runs/mine")
    second.shows("holds a different run")

    def rows_held():
        return len(ek.load_run(Path("runs/mine", "a" if variants else "")).rows)

    second.press("Try 5 rows")
    second.finishes("Tried.")
    second.press("Resume")
    second.finishes("Done, in runs/a-")
    second.run_all()
    assert rows_held() == 7
    second.press("Replace it and start")
    second.finishes("Done, in runs/mine")
    assert rows_held() == 12


def test_the_form_warns_of_a_cell_that_lets_run_all_replace_a_run():
    save_answers("b.jsonl", 7)
    ek.evaluate("b.jsonl", ["f1_score"], "runs/mine")
    set_in_cell("overwrite")
    second = Notebook(2)
    second.enter("Run folder", "runs/mine")
    second.shows("Run All would replace that run")
    second.press("Start")
    second.finishes("Done, in runs/a-")
    second.run_all()
    assert len(ek.load_run("runs/mine").rows) == 12


def set_in_cell(option):
    path = Path("02_run.ipynb")
    path.write_text(path.read_text(encoding="utf-8").replace(f"{option}: bool = False", f"{option} = True"), "utf-8")


APP = """
from pathlib import Path

def answer(query):
    if query == "Q7?" and Path("broken").exists():
        raise RuntimeError("down")
    return "yes"
"""


@pytest.fixture
def trusted(monkeypatch):
    """The `resume` that each run was started with."""
    given, plan_of = [], RunOptions._plan

    def watched_plan(*arguments):
        plan = plan_of(*arguments)
        run = plan.run
        plan.run = lambda **options: given.append(options["resume"]) or run(**options)
        return plan

    monkeypatch.setattr(RunOptions, "_plan", watched_plan)
    return given


def test_resume_trusts_a_function_after_a_trial_or_errors_and_never_on_a_finished_run(trusted):
    Path("form_app.py").write_text(APP)
    second = Notebook(2)
    second.choose("Answers", "Generate")
    second.enter("Models", "form_app:answer")

    def is_trusted_by(button, outcome):
        second.press(button)
        second.finishes(outcome)
        return trusted.pop()

    Path("broken").touch()
    assert not is_trusted_by("Try 5 rows", "Tried.")
    assert not is_trusted_by("Try 5 rows", "Tried.")
    assert is_trusted_by("Resume", "1 score errored or went missing. Resume retries only those.")
    Path("broken").unlink()
    assert is_trusted_by("Resume", "Done")
    assert not is_trusted_by("Start", "Done")


def test_run_all_passes_the_resume_of_the_cell_and_start_does_not(trusted):
    second = Notebook(2)
    second.run_all()
    set_in_cell("resume")
    second.run_all()
    second.press("Start")
    second.finishes("Done")
    assert trusted == [False, True, False]


def test_the_forms_work_in_the_released_notebooks():
    shutil.copytree(INPUTS / "notebooks-released", ".", dirs_exist_ok=True)
    save_answers("b.jsonl", 9)
    first, second = Notebook(1), Notebook(2)
    first.enter("Path", "b.jsonl")
    second.shows("Ready: 9 rows of b.jsonl")
    second.press("Try 5 rows")
    second.finishes("Tried.")
    second.press("Resume")
    second.finishes("Done, in runs/b-")
    assert "9 rows" in second.run_all()
    third = Notebook(3)
    third.enter("Gates", "pass_rate >= 0.5")
    third.shows("66.7% on 9 rows")
    assert "every target is met" in third.run_all()


def test_a_failed_start_leaves_no_folder_and_a_double_click_leaves_stop_working():
    ek.load(rows(40)).to_jsonl("a.jsonl")
    ek.define("a.jsonl", ["relevance"]).save("definition.json")
    with FakeJudge() as gone:
        second = with_chat_judge(gone.url)
    second.shows("40 calls")
    second.enter("Timeout", "soon")
    second.enter("Run folder", "runs/mine")
    second.shows("Edits that override the parameters cell: run_dir")
    assert second["Start"].disabled
    second.enter("Timeout", "30")
    second.press("Start")
    second.finishes("Cannot reach")
    assert not list(Path().glob("runs/*"))

    with FakeJudge(latency=0.2, one_at_a_time=True) as server:
        second.enter("Server", server.url)
        assert "Cannot reach" not in second.text
        start = second["Start"]
        second.press("Start")
        start.click()
        second.wait_for(lambda: server.paid)
        second.shows("Scoring: ")
        assert second["Discard edits"].disabled
        second.press("Stop")
        second.finishes("Stopped. What was scored is kept, and Resume goes on")
        assert len(server.paid) < 40


def test_a_cloud_run_can_be_left_cancelled_and_reattached(tmp_path_factory, monkeypatch):
    monkeypatch.setattr("azure.identity.DefaultAzureCredential", access.Credential)
    ek.define("a.jsonl", ["coherence"]).save("definition.json")
    with FakeFoundry(tls_in=tmp_path_factory.mktemp("access")) as fake:
        for name, value in fake.environment().items():
            monkeypatch.setenv(name, value)
        second = Notebook(2)
        second.shows("beyond the embedded judge")
        second.choose("Score on", "Microsoft Foundry")
        second.enter("Judge", "judge")
        second.shows("Estimate for judge: 12 calls")

        def start_and_leave(button):
            second.press(button)
            second.shows("in progress in Foundry")
            second.press("Stop")
            second.finishes("goes on until you cancel it")

        fake.polls = 10**6
        start_and_leave("Start")
        second.press("Cancel the cloud run")
        second.shows("Cloud runs cancelled: 1")
        start_and_leave("Reattach")
        second.press("Reattach")
        second.shows("in progress in Foundry")
        second.run_to_form()  # the new form must not leave the old one's run going
        fake.polls = 0
        second.press("Reattach")
        second.finishes("Done, in runs")
        second.shows("Open it in the Foundry portal")
    assert [run["status"] for run in fake.runs.values()] == ["canceled", "completed"]


def test_a_password_is_kept_in_no_field_and_no_file():
    second = with_chat_judge("http://me:hunter2@127.0.0.1:9/v1")
    second.shows("holds a key or password")
    assert second["Server"].value == ""
    second.choose("Score on", "This machine: embedded")
    assert "hunter2" not in Path(".evalkit-edits.json").read_text()


def test_run_all_stops_at_a_choice_that_is_not_finished():
    second = Notebook(2)
    second.choose("Answers", "Generate")
    second.shows("Name the models")
    with pytest.raises(ek.InputError, match=r"The form is not finished\. Name the models"):
        second.run_all()
    assert not Path("runs").exists()

    second.enter("Prompt 1", "Be brief.")
    second.choose("Answers", "Those in the file")
    second.shows("Ready: 12 rows")
    assert "Run a-" in second.run_all()
    second.choose("Answers", "Generate")
    assert second["Prompt 1"].value == "Be brief."


def test_a_prompt_keeps_the_number_of_its_variant_when_another_is_emptied():
    second = Notebook(2)
    second.choose("Answers", "Generate")
    second.press("Add a prompt")
    for number, prompt in ((1, "Be brief."), (2, "Be kind."), (1, "")):
        second.enter(f"Prompt {number}", prompt)
    assert second["Prompt 1"].value == "Be kind." and not second.all("Prompt 2")


@pytest.mark.slow
def test_questions_and_two_typed_prompts_become_a_ranked_report_with_no_code():
    prompts = ["Be right 60% of the time.", "Be right 95% of the time, <b>please</b>."]
    ek.load(questions(120)).to_jsonl("questions.jsonl")
    first = Notebook(1)
    first.enter("Path", "questions.jsonl")
    first.enter("f1_score", False)
    first.enter("intent_resolution", True)
    first.shows("120 rows of questions.jsonl, 1 evaluator")

    with FakeJudge(by_prompt) as server:
        second = with_chat_judge(server.url)
        second.choose("Answers", "Generate")
        second.enter("Models", "small")
        second.enter("Prompt 1", prompts[0])
        second.press("Add a prompt")
        second.enter("Prompt 2", prompts[1])
        second.shows("Ready: 2 variants")
        assert not server.requests
        second.press("Try 5 rows")
        second.finishes("Tried.")
        second.press("Resume")
        second.finishes("Done, in runs")
    asked = {request.body["messages"][0]["content"] for request in server.paid if is_answering(request)}
    assert asked == set(prompts) and answers_paid(server) == 240

    third = Notebook(3)
    third.shows("Ship: small + prompt-2")
    third.press("Write the report")
    third.finishes("report.html")
    [report] = Path().glob("runs/*/report.html")
    page = BeautifulSoup(report.read_bytes(), "html.parser")
    assert "clearly better than the baseline, small + prompt-1" in page.main.get_text()
    assert len(page.select(".ek-sides tbody tr")) == 120


def test_a_better_threshold_is_applied_to_its_own_run_only():
    run = ek.evaluate([{"id": n, "score": n / 80} for n in range(80)], [ek.recorded("score")], "runs/rated")
    for row_id, row in run.rows.items():
        save_label(run, row_id, "score", row["score"] > 0.755, AT_RANDOM)
    third = Notebook(3)
    third.enter("Gates", "pass_rate >= 0.4")
    third.shows("the judge gives 50%")
    adopt = third["Pass score at 0.76"]
    for _ in range(2):  # the second click is slow, and finds the button gone
        CLOCK.now += 0.5
        adopt.click()
    third.shows("the judge gives 24%")
    assert not third.all("Pass score at") and "Here score passes at 0.76" in third.text

    ek.evaluate(run.data.rows, [ek.recorded("score", threshold=0.1)], "runs/lenient")
    third.shows("the judge gives 90%")
    third.shows("80 labels saved")
    third.wait_for(lambda: not third.all("Go back to the run's own thresholds"))


def test_a_double_click_labels_one_row_and_a_drawn_row_stays_in_the_sample():
    run, third = ek.evaluate("a.jsonl", ["f1_score"]), Notebook(3)
    third.enter(RANDOM_ROWS, True)
    third.shows("12 rows at random")
    third.press("✓ Pass")
    third.press("✓ Pass", after=0.15)
    third.enter(RANDOM_ROWS, False)
    third.shows("12 of 12 rows")
    [row_id] = Labels([run]).on(run, "f1_score")

    third.rows.value = row_id
    third.shows("This row: pass")
    third.press("✗ Fail")
    third.shows("This row: fail")
    assert ek.calibrate(run, "f1_score").pass_rates().loc["labels alone", "rows"] == 1


def test_labelling_goes_through_the_whole_sample_and_stays_on_its_run():
    save_answers("a.jsonl", 3)
    run, third = ek.evaluate("a.jsonl", ["f1_score"]), Notebook(3)
    third.rows.index = 2
    third.enter(RANDOM_ROWS, True)
    assert third.rows.index == 0
    third.rows.index = 2
    for label, saved in (("✓ Pass", "1 label saved"), ("✗ Fail", "2 labels saved"), ("✓ Pass", "sample is complete")):
        third.press(label)
        third.shows(saved)

    save_answers("b.jsonl", 7)
    ek.evaluate("b.jsonl", ["f1_score"])
    third.run_all()
    third.shows("2 of 3 answers passed")
    assert len(Labels([run]).on(run, "f1_score")) == 3


def test_after_labelling_the_form_follows_the_latest_run_and_lists_and_exports_each_variant():
    ek.evaluate("a.jsonl", ["f1_score"])
    third = Notebook(3)
    third.enter(RANDOM_ROWS, True)
    third.shows("override the parameters cell: run_dir")
    save_answers("b.jsonl", 7)
    ranking = ek.experiment(None, {"before": "a.jsonl", "after": "b.jsonl"}, ["f1_score"], progress=False)
    third.enter(RANDOM_ROWS, False)
    third.shows("after against before")
    assert sum(caption.startswith("before: runs") for caption in third.captions("Baseline")) == 1
    third.press("Export csv")
    third.shows("Wrote")
    assert [len(pd.read_csv(run.path / "results.csv")) for run in ranking.runs.values()] == [12, 7]


@pytest.mark.slow
def test_a_run_that_scored_nothing_gets_its_report_unless_a_cell_fails():
    def crashes(response):
        raise ValueError(response)

    ek.evaluate("a.jsonl", ["f1_score", crashes])
    third = Notebook(3)
    third.press("Write the report")
    third.finishes("Wrote")
    add_cell("1 / 0")
    third.press("Write the report")
    third.finishes("ZeroDivisionError")


@pytest.mark.slow
def test_a_failed_cell_is_told_beside_the_button_and_keeps_the_earlier_report():
    run, third = ek.evaluate("a.jsonl", ["f1_score"]), Notebook(3)
    (run.path / "report.html").write_text("last week's")
    add_cell("1 / 0")
    third.press("Write the report")
    third.finishes("ZeroDivisionError")
    assert "ZeroDivisionError" in third.text.partition("as it was last saved")[2].partition("every row, with")[0]
    assert "Wrote" not in third.text and (run.path / "report.html").read_text() == "last week's"


@pytest.mark.slow
def test_leaving_out_the_rows_text_outlasts_run_all_and_has_a_file_of_its_own():
    run, third = ek.evaluate("a.jsonl", ["f1_score"]), Notebook(3)
    third.enter("with the rows' text", False)
    third.run_all()
    full = ek.Report(run).to_html(run.path / "report.html").read_bytes()
    third.choose("Report in", "日本語")
    third.shows("判定なし")
    third.press("Write the report")
    third.finishes("report-without-text.html")
    page = (run.path / "report-without-text.html").read_text(encoding="utf-8")
    assert "Q1?" not in page and "判定なし" in page and (run.path / "report.html").read_bytes() == full


def test_a_verdict_is_checked_blind_and_moves_as_it_is_marked():
    for name in ("old", "new"):
        rows = [{"id": n, "query": f"Q{n}?", "response": f"{name} words {n}", "ok": 1} for n in range(80)]
        ek.evaluate(rows, [ek.recorded("ok")], f"runs/{name}")
    third = Notebook(3)
    third.choose("Baseline", "runs/old")
    assert "Ship:" in third.text and "0 of 20 questions marked" in third.text

    def mark(times):
        for _ in range(times):
            third.press("Only A" if "ABanswerold" in third.text.replace(" ", "") else "Only B")

    mark(12)
    assert "Hold:" in third.text and "People checked ok on 12 questions" in third.text
    third = Notebook(3)
    mark(8)
    assert "20 of 20 questions marked" in third.text and not third.all("Only A")
    third.press("20 more")
    third.press("Export as a workbook")
    sheet = ek.load("runs/new/ok-to-label-40.xlsx").to_frame()
    third.upload("filled.csv", sheet.assign(label="pass").to_csv(index=False))
    assert "Took 40 labels" in third.text and "40 of 40 questions marked" in third.text
    assert ek.compare("runs/old", "runs/new").summary().loc["ok", "by_labels"] == -0.5

    for rater in ("second", "third"):
        labels = ["pass" if "old" in said else "fail" for said in sheet["response"]]
        third.upload(f"{rater}.csv", sheet.assign(label=labels).to_csv())
    assert ek.compare("runs/old", "runs/new").summary().loc["ok", "by_labels"] == -1
