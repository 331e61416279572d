"""The forms in real JupyterLab, for what takes a browser. One server serves all, each test in a folder of its own."""

import csv
import json
import os
from pathlib import Path

import openpyxl
import pandas as pd
import pytest
from playwright.sync_api import expect

import evalkit as ek
from evalkit.cli.chores import init
from tests.browser import chromium, enter, jupyterlab, open_form, run_all, show_form
from tests.forms import add_cell, save_answers
from tests.runs import INPUTS

pytestmark = pytest.mark.slow
MARKUP = ek.load(INPUTS / "13-markup-in-text.jsonl").rows


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    root, home = tmp_path_factory.mktemp("lab"), tmp_path_factory.mktemp("home")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("EVALKIT_CACHE_DIR", str(home / "cache"))
        with chromium() as browser, jupyterlab(root, home) as address:
            yield root, browser, address


@pytest.fixture
def lab(server, request, monkeypatch):
    """A page, and a function from a notebook's name to its address. The test works in the notebooks' folder."""
    root, browser, address = server
    init(folder := root / request.node.name[-40:])
    monkeypatch.chdir(folder)
    with browser.new_page(viewport={"width": 1400, "height": 1000}) as page:
        yield page, lambda notebook: address(f"{folder.name}/{notebook}")


def cell_texts(within):
    return within.locator("td, td > span, .ek-field > span").all_text_contents()


def test_from_a_csv_to_a_labelled_row_and_a_report(lab):
    page, address = lab
    with Path("mine.csv").open("w", encoding="utf-8-sig", newline="") as file:
        lines = csv.writer(file)
        lines.writerow(["質問", "回答", "what we expect", "topic"])
        lines.writerows([row["query"], row["response"], "something else entirely", "markup"] for row in MARKUP)
        lines.writerows([f"山小屋{n}はいつ開きますか", "七月に開きます", "七月に開きます", "山小屋"] for n in range(7))
    add_cell("print('my own finding')")  # below the cell that fails on a hold

    form = open_form(page, address("01_define.ipynb"))
    form.get_by_label("File", exact=True).select_option("mine.csv")
    expect(form).to_contain_text("Ready: 12 rows")
    assert {row["response"] for row in MARKUP[:3]} <= set(cell_texts(form))
    form.get_by_label("intent_resolution", exact=True).uncheck()
    form.get_by_text("exact checks").click()
    form.get_by_label("f1_score", exact=True).check()
    expect(form).to_contain_text("needs a ground_truth")
    form.get_by_label("ground_truth", exact=True).select_option("what we expect")
    expect(form).to_contain_text("Ready: 12 rows")
    enter(form.get_by_label("Passes at").filter(visible=True), "70%")
    expect(form).to_contain_text("Not saved")
    enter(form.get_by_label("Passes at").filter(visible=True), "0.7")
    expect(form).to_contain_text("Saved as definition.json")
    saved = Path("definition.json").read_text(encoding="utf-8")
    assert "{{item.what we expect}}" in saved

    run_all(page)
    expect(page.get_by_text("Ready: 12 rows")).to_have_count(2)
    assert Path("definition.json").read_text(encoding="utf-8") == saved
    expect(form.get_by_label("File", exact=True)).to_have_value("mine.csv")
    assert {row["response"] for row in MARKUP} <= set(cell_texts(page.locator(".jp-RenderedHTMLCommon .ek")))

    form.get_by_role("link", name="Next: score the answers").click()
    expect(page.get_by_role("heading", name="Score the answers")).to_be_visible()
    form = show_form(page)
    expect(form).to_contain_text("Ready: 12 rows of mine.csv")
    assert not Path("runs").exists()
    form.get_by_role("button", name="Try 5 rows").click()
    expect(form).to_contain_text("a sample of 5 rows")
    form.get_by_role("button", name="Resume").click()
    expect(form).to_contain_text("Done, in runs")

    form = open_form(page, address("03_analyze.ipynb"))
    form.get_by_label("Target").select_option("90% of answers pass each evaluator")
    expect(form).to_contain_text("Hold: a target is missed")
    form.get_by_label("Outcome").select_option("fail")
    expect(form).to_contain_text("5 of 12 rows")
    enter(form.get_by_label("Search"), "WEEK_PASS")
    expect(form).to_contain_text("1 of 12 rows")
    expect(form.get_by_text(MARKUP[0]["response"], exact=True)).to_be_visible()
    form.get_by_role("button", name="✓ Pass").click()
    expect(form).to_contain_text("1 label saved")
    form.get_by_role("button", name="Export xlsx").click()
    expect(form).to_contain_text("results.xlsx")
    form.get_by_role("button", name="Write the report").click()
    expect(form).to_contain_text("report.html")

    run_all(page)
    expect(page.locator(".jp-OutputArea-output").last).to_contain_text("GateError")
    assert {row["response"] for row in MARKUP} <= set(cell_texts(page.locator(".jp-RenderedHTMLCommon .ek")))

    run = ek.load_run(ek.latest_run())
    assert ek.calibrate(run, "f1_score").confusion.loc["fail", "pass"] == 1
    assert json.loads((run.path / "results.json").read_bytes())["passed"] is False
    report = (run.path / "report.html").read_text(encoding="utf-8")
    assert "Hold: a target is missed" in report and "my own finding" in report
    assert openpyxl.load_workbook(run.path / "results.xlsx").active.max_row == 13


def test_a_large_upload_arrives_whole(lab):
    page, address = lab
    save_answers("big.csv", 12)
    pd.read_csv("big.csv").assign(pad=[os.urandom(500_000).hex() for _ in range(12)]).to_csv("big.csv")
    form = open_form(page, address("01_define.ipynb"))
    with page.expect_file_chooser() as chooser:
        form.get_by_role("button", name="upload").click()
    chooser.value.set_files(Path("big.csv").resolve())
    expect(form.get_by_label("File", exact=True)).to_have_value("data/big.csv")
    expect(form).to_contain_text("big.csv: 12 rows")
    assert Path("data/big.csv").read_bytes() == Path("big.csv").read_bytes()


def test_run_all_stops_at_a_form_that_is_not_finished_and_leaves_it_working(lab):
    page, address = lab
    ek.define("data/prompt_v2.jsonl", ["f1_score"]).save("definition.json")
    form = open_form(page, address("02_run.ipynb"))
    form.get_by_label("Answers").select_option(index=1)
    expect(form).to_contain_text("Name the models")
    run_all(page)
    expect(page.get_by_text("The form is not finished. Name the models")).to_be_visible()
    assert not Path("runs").exists()

    form.get_by_label("Answers").select_option(index=0)
    expect(form).to_contain_text("Ready: 500 rows")
    form.get_by_role("button", name="Start").dblclick()
    expect(form).to_contain_text("Done, in runs")
