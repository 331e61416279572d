"""What people do in the forms besides the plain path. One JupyterLab serves all, each test in a folder of its own."""

import json
import os
import re
from pathlib import Path

import nbformat
import pandas as pd
import pytest
from playwright.sync_api import expect

import evalkit as ek
from evalkit.cli.chores import init
from evalkit.store.folder import RunFolder
from evalkit.store.labels import saved_labels
from tests.browser import chromium, enter, jupyterlab, open_form, run_all
from tests.local.fake_judge import FakeJudge
from tests.local.helpers import rows

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    root, home = tmp_path_factory.mktemp("lab"), tmp_path_factory.mktemp("home")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("EVALKIT_CACHE_DIR", str(home / "cache"))
        with chromium() as browser, jupyterlab(root, home) as address:
            yield root, browser.new_context(viewport={"width": 1400, "height": 1500}), address


@pytest.fixture
def form(lab, request, monkeypatch):
    """Opens a notebook's form by its number. The test works in that notebook's folder, where a.jsonl is chosen."""
    root, context, address = lab
    init(folder := root / request.node.name[-40:])
    monkeypatch.chdir(folder)
    save("a.jsonl", 12)
    ek.define("a.jsonl", ["f1_score"]).save("definition.json")
    edits = {"data = 'sample:v2'": "a.jsonl", "evaluators = ['groundedness', 'intent_resolution']": ["f1_score"]}
    Path(".evalkit-edits.json").write_text(json.dumps(edits))
    yield lambda number: open_form(
        context.new_page(), address(f"{folder.name}/{next(folder.glob(f'0{number}_*')).name}")
    )
    for session in context.request.get(address("").replace("lab/workspaces//tree/", "api/sessions")).json():
        context.request.delete(address("").replace("lab/workspaces//tree/", f"api/sessions/{session['id']}"))
    for page in context.pages:
        page.close()


def save(path, count, **columns):
    lines = [{"query": f"Q{n}?", "response": "yes" if n % 3 else "no", "ground_truth": "yes"} for n in range(count)]
    frame = pd.DataFrame(lines).rename(columns=columns)
    frame.to_csv(path, index=False) if path.endswith(".csv") else frame.to_json(path, orient="records", lines=True)


def press(form, name):
    form.get_by_role("button", name=name).click()


def upload(form, path):
    with form.page.expect_file_chooser() as chooser:
        press(form, "upload")
    chooser.value.set_files(Path(path).resolve())


def test_what_is_shown_is_what_runs_and_changed_inputs_get_a_new_folder(form):
    second = form(2)
    enter(second.get_by_label("Run folder"), "runs/mine")
    expect(second).to_contain_text("go in runs/mine")
    press(second, "Start")
    expect(second).to_contain_text("Done, in runs/mine")
    save("b.jsonl", 7)
    upload(form(1), "b.jsonl")
    expect(second).to_contain_text("Ready: 7 rows of b.jsonl")
    expect(second).to_contain_text("runs/mine holds a different run")
    press(second, "Start")
    expect(second).to_contain_text("Done, in runs/b-")

    save("data/b.jsonl", 9)
    press(second, re.compile("Resume|Start"))
    expect(second).to_contain_text("Ready: 9 rows")
    assert len(ek.load_run("runs/mine").rows) == 12 and len(ek.load_run(next(Path("runs").glob("b-*"))).rows) in (7, 9)


def test_a_failed_start_leaves_no_folder_and_a_double_click_leaves_stop_working(form):
    ek.load(rows(40)).to_jsonl("a.jsonl")
    ek.define("a.jsonl", ["relevance"]).save("definition.json")
    with FakeJudge() as gone:
        closed = gone.url
    second = form(2)
    second.get_by_label("Score on").select_option("This machine: a chat model as judge")
    enter(second.get_by_label("Judge", exact=True), "judge")
    enter(second.get_by_label("Server", exact=True), closed)
    expect(second).to_contain_text("40 calls")
    enter(second.get_by_label("Timeout"), "soon")
    enter(second.get_by_label("Run folder"), "runs/mine")
    expect(second).to_contain_text("Edits that override the parameters cell: run_dir")
    expect(second.get_by_role("button", name="Start")).to_be_disabled()
    enter(second.get_by_label("Timeout"), "30")
    press(second, "Start")
    expect(second).to_contain_text("Cannot reach")
    assert not list(Path().glob("runs/*"))

    with FakeJudge(latency=0.5, one_at_a_time=True) as server:
        enter(second.get_by_label("Server", exact=True), server.url)
        expect(second).not_to_contain_text("Cannot reach")
        second.get_by_role("button", name="Start").dblclick()
        expect(second).to_contain_text(re.compile(r"Scoring: [1-9]"))
        expect(second.get_by_role("button", name="Discard edits")).to_be_disabled()
        press(second, "Stop")
        expect(second).to_contain_text("Stopped.")
        assert len(server.paid) < 40


def test_a_double_click_labels_one_row_and_a_drawn_row_stays_in_the_sample(form):
    run = ek.evaluate("a.jsonl", ["f1_score"])
    third = form(3)
    third.get_by_label("random rows").check()
    expect(third).to_contain_text("12 random rows")
    third.get_by_role("button", name="✓ Pass").dblclick()
    expect(third).to_contain_text("1 label saved")
    third.get_by_label("random rows").uncheck()
    expect(third).to_contain_text("12 of 12 rows")
    [row_id] = saved_labels(RunFolder(run.path), run.rows, "f1_score")

    third.locator("select[size='7'] option", has_text=row_id).click()
    expect(third).to_contain_text("This row: pass")
    press(third, "✗ Fail")
    expect(third).to_contain_text("This row: fail")
    assert ek.calibrate(run, "f1_score").pass_rates().loc["labels alone", "rows"] == 1


def test_labelling_goes_through_the_whole_sample_and_stays_on_its_run(form):
    save("a.jsonl", 3)
    run, third = ek.evaluate("a.jsonl", ["f1_score"]), form(3)
    listed = third.locator("select[size='7']")
    listed.select_option(index=2)
    third.get_by_label("random rows").check()
    expect(listed).to_have_js_property("selectedIndex", 0)
    listed.select_option(index=2)
    for label, saved in (("✓ Pass", "1 label saved"), ("✗ Fail", "2 labels saved"), ("✓ Pass", "sample is complete")):
        press(third, label)
        expect(third).to_contain_text(saved)

    save("b.jsonl", 7)
    ek.evaluate("b.jsonl", ["f1_score"])
    run_all(third.page)
    expect(third.page.locator(".jp-CodeCell .jp-InputPrompt").last).to_have_text(re.compile(r"\[\d+\]"))
    expect(third).to_contain_text("2 of 3 answers passed")
    assert len(saved_labels(RunFolder(run.path), run.rows, "f1_score")) == 3


def test_after_labelling_the_form_follows_the_latest_run_and_lists_and_exports_each_variant(form):
    ek.evaluate("a.jsonl", ["f1_score"])
    third = form(3)
    third.get_by_label("random rows").check()
    expect(third).to_contain_text("override the parameters cell: run_dir")
    save("b.jsonl", 7)
    ranking = ek.experiment(None, {"before": "a.jsonl", "after": "b.jsonl"}, ["f1_score"], progress=False)
    third.get_by_label("random rows").uncheck()
    expect(third).to_contain_text("after against before")
    expect(third.get_by_label("Baseline").locator("option", has_text="before: runs")).to_have_count(1)
    press(third, "Export csv")
    expect(third).to_contain_text("Wrote")
    assert [len(pd.read_csv(run.path / "results.csv")) for run in ranking.runs.values()] == [12, 7]


def test_a_prompt_keeps_the_number_of_its_variant_when_another_is_emptied(form):
    second = form(2)
    second.get_by_label("Answers").select_option(index=1)
    press(second, "Add a prompt")
    for number, prompt in ((1, "Be brief."), (2, "Be kind."), (1, "")):
        second.get_by_label(f"Prompt {number}").fill(prompt)
        second.get_by_label(f"Prompt {number}").blur()
    expect(second.get_by_label("Prompt 1")).to_have_value("Be kind.")
    expect(second.get_by_label("Prompt 2")).to_have_count(0)


def test_the_report_has_a_cell_added_last_and_a_failed_cell_is_told_beside_the_button(form):
    def add(source):
        book = nbformat.read("03_analyze.ipynb", 4)
        book.cells.append(nbformat.v4.new_code_cell(source))
        nbformat.write(book, "03_analyze.ipynb")

    run = ek.evaluate("a.jsonl", ["f1_score"])
    third = form(3)
    enter(third.get_by_label("Gates"), "pass_rate >= 0.9")
    expect(third).to_contain_text("Hold")
    add("print('my own finding')")
    press(third, "Write the report")
    expect(third).to_contain_text(f"Wrote {run.path / 'report.html'}")
    assert "my own finding" in (run.path / "report.html").read_text(encoding="utf-8")

    written = (run.path / "report.html").read_bytes()
    add("1 / 0")
    press(third, "Write the report")
    error, button = third.get_by_text("ZeroDivisionError"), third.get_by_role("button", name="Write the report")
    assert 0 < error.bounding_box()["y"] - button.bounding_box()["y"] < 120
    assert "Wrote" not in third.inner_text() and (run.path / "report.html").read_bytes() == written


def test_leaving_out_the_rows_text_outlasts_run_all_and_has_a_file_of_its_own(form):
    run = ek.evaluate("a.jsonl", ["f1_score"])
    third = form(3)
    third.get_by_label("with the rows' text").uncheck()
    run_all(third.page)
    expect(third.page.locator(".jp-CodeCell .jp-InputPrompt").last).to_have_text(re.compile(r"\[\d+\]"))
    (run.path / "report.html").write_text("the full one")
    third.get_by_label("Language").select_option("日本語")
    expect(third).to_contain_text("採点完了")
    press(third, "Write the report")
    expect(third).to_contain_text("report-without-text.html")
    page = (run.path / "report-without-text.html").read_text(encoding="utf-8")
    assert "Q1?" not in page and "採点完了" in page and (run.path / "report.html").read_text() == "the full one"


def test_permission_to_replace_a_run_is_for_one_start_and_never_for_a_trial(form):
    save("b.jsonl", 7)
    ek.evaluate("b.jsonl", ["f1_score"], "runs/mine")
    second = form(2)
    enter(second.get_by_label("Run folder"), "runs/mine")
    expect(second).to_contain_text("holds a different run")
    run_all(second.page)
    expect(second.page.get_by_text(re.compile("Run a-.*: 12 rows"))).to_be_visible()
    second.get_by_label("replace a different run").check()
    expect(second).to_contain_text("The results go in runs/mine")
    run_all(second.page)
    expect(second.page.get_by_text("The form is not finished. Run All replaces no run")).to_be_visible()
    press(second, "Try 5 rows")
    expect(second).to_contain_text("Done, in runs/a-")
    assert len(ek.load_run("runs/mine").rows) == 7
    press(second, re.compile("Resume|Start"))
    expect(second).to_contain_text("Done, in runs/mine")
    expect(second.get_by_label("replace a different run")).not_to_be_checked()
    assert len(ek.load_run("runs/mine").rows) == 12


def test_run_all_stops_at_a_choice_that_is_not_finished(form):
    second = form(2)
    second.get_by_label("Answers").select_option(index=1)
    expect(second).to_contain_text("Name the models")
    run_all(second.page)
    expect(second.page.get_by_text("The form is not finished. Name the models")).to_be_visible()
    assert not Path("runs").exists()

    enter(second.get_by_label("Prompt 1"), "Be brief.")
    second.get_by_label("Answers").select_option(index=0)
    expect(second).to_contain_text("Ready: 12 rows")
    run_all(second.page)
    expect(second.page.get_by_text(re.compile("Run a-.*: 12 rows"))).to_be_visible()
    second.get_by_label("Answers").select_option(index=1)
    expect(second.get_by_label("Prompt 1")).to_have_value(re.compile("Be brief."))


def test_discarding_asks_and_spares_the_other_notebook_and_the_saved_definition(form):
    first, second, saved = form(1), form(2), Path("definition.json").read_bytes()
    press(first, "Discard edits")
    expect(first).to_contain_text("Drop your edits of data, evaluators?")
    press(first, "Yes, drop them")
    expect(first.get_by_label("File", exact=True)).to_have_value("sample:v2")
    run_all(first.page)
    expect(first.page.get_by_text("definition.json is left as it is")).to_be_visible()
    assert Path("definition.json").read_bytes() == saved
    expect(second).to_contain_text("Ready: 12 rows of a.jsonl")


def test_a_large_upload_arrives_whole_and_a_like_file_keeps_the_choice_of_columns(form):
    save("big.csv", 12, ground_truth="what we expect")
    pd.read_csv("big.csv").assign(id=0, pad=[os.urandom(500_000).hex() for _ in range(12)]).to_csv("big.csv")
    first = form(1)
    upload(first, "big.csv")
    expect(first).to_contain_text("needs a ground_truth")
    assert Path("data/big.csv").read_bytes() == Path("big.csv").read_bytes()
    first.get_by_label("ground_truth", exact=True).select_option("what we expect")
    expect(first.get_by_role("button", name="Save definition")).to_be_disabled()  # every id is 0
    expect(first).not_to_contain_text("needs a ground_truth")
    first.get_by_label("id", exact=True).select_option("none")
    expect(first).to_contain_text("Ready: 12 rows of big.csv")

    save("like it.csv", 7, ground_truth="what we expect")
    upload(first, "like it.csv")
    expect(first).to_contain_text("Ready: 7 rows of like it.csv")


def test_a_sheet_is_not_applied_to_another_file(form):
    with pd.ExcelWriter("book.xlsx") as book:
        for sheet in ("old", "new"):
            ek.load("a.jsonl").to_frame().to_excel(book, sheet_name=sheet, index=False)
    save("b.csv", 7)
    first, second = form(1), form(2)
    enter(first.get_by_label("File", exact=True), "book.xlsx")
    expect(first).to_contain_text("Type one under Sheet.")
    enter(first.get_by_label("Sheet"), "new")
    expect(second).to_contain_text("Ready: 12 rows of book.xlsx")
    enter(second.get_by_label("Data", exact=True), "b.csv")
    expect(second).to_contain_text("Ready: 7 rows of b.csv")
    expect(first.get_by_label("Sheet")).to_have_value("new")


def test_an_unmapped_answer_is_asked_for_and_later_forms_notice_what_is_saved(form):
    save("a.jsonl", 12, response="what the bot wrote")
    Path("definition.json").unlink()
    first, second, third = form(1), form(2), form(3)
    expect(first).to_contain_text("Which column holds the answers: what the bot wrote?")
    assert "Ready" not in first.inner_text() and "There is no run" in third.inner_text()
    first.get_by_label("response", exact=True).select_option("what the bot wrote")
    expect(first).to_contain_text("Ready: 12 rows")
    press(first, "Save definition")
    expect(second).to_contain_text("Ready: 12 rows")
    press(second, "Start")
    expect(third).to_contain_text("8 of 12 answers passed")
    expect(third.get_by_label("Baseline").locator("option")).to_have_count(2)
