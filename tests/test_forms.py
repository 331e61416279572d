"""The forms, driven in real JupyterLab."""

import csv
import json
import re
from pathlib import Path

import openpyxl
import pytest
from playwright.sync_api import expect

import evalkit as ek
from evalkit.cli.chores import init
from evalkit.store.folder import RunFolder
from evalkit.store.labels import save_label
from tests.browser import chromium, enter, jupyterlab, open_form, run_all
from tests.dataset.shapes import written
from tests.foundry.fake import FakeFoundry

pytestmark = pytest.mark.slow
MARKUP = ek.load(Path(__file__).parent / "inputs/13-markup-in-text.jsonl").rows


@pytest.fixture
def project(tmp_path):
    folder = tmp_path / "project"
    init(folder)
    with (folder / "mine.csv").open("w", encoding="utf-8-sig", newline="") as file:
        lines = csv.writer(file)
        lines.writerow(["質問", "回答", "what we expect", "topic"])
        lines.writerows([row["query"], row["response"], "something else entirely", "markup"] for row in MARKUP)
        lines.writerows([f"山小屋{n}はいつ開きますか", "七月に開きます", "七月に開きます", "山小屋"] for n in range(7))
    return folder


def cell_texts(within):
    return within.locator("td, td > span, .ek-field > span").all_text_contents()


def test_from_a_csv_to_a_labelled_row_and_a_report(project, tmp_path):
    with chromium() as browser, jupyterlab(project, tmp_path) as address:
        page = browser.new_page(viewport={"width": 1400, "height": 1000})
        form = open_form(page, address("01_define.ipynb"))
        enter(form.get_by_label("File", exact=True), "mine.cvs")
        expect(form).to_contain_text("Did you mean 'mine.csv'?")
        enter(form.get_by_label("File", exact=True), "mine.csv")
        expect(form).to_contain_text("needs a context")
        assert {row["response"] for row in MARKUP} <= set(cell_texts(form))
        form.get_by_label("groundedness", exact=True).uncheck()
        form.get_by_label("intent_resolution", exact=True).uncheck()
        form.get_by_text("more that run on this machine").click()
        form.get_by_label("f1_score", exact=True).check()
        expect(form).to_contain_text("needs a ground_truth")
        form.get_by_label("ground_truth", exact=True).select_option("what we expect")
        expect(form).to_contain_text("Ready: 12 rows")
        enter(form.get_by_label("Passes at").filter(visible=True), "70%")
        expect(form.get_by_role("button", name="Save definition")).to_be_disabled()
        enter(form.get_by_label("Passes at").filter(visible=True), "0.7")
        expect(form).to_contain_text("thresholds={'f1_score': 0.7}")
        form.get_by_role("button", name="Save definition").click()
        expect(form).to_contain_text("Saved as definition.json")
        saved = (project / "definition.json").read_text(encoding="utf-8")
        assert "{{item.what we expect}}" in saved

        (project / "definition.json").unlink()
        run_all(page)
        expect(page.locator(".jp-CodeCell .jp-InputPrompt").last).to_have_text(re.compile(r"\[\d+\]"))
        assert (project / "definition.json").read_text(encoding="utf-8") == saved
        expect(form.get_by_label("File", exact=True)).to_have_value("mine.csv")
        assert {row["response"] for row in MARKUP} <= set(cell_texts(page.locator(".jp-RenderedHTMLCommon .ek")))

        form = open_form(page, address("02_run.ipynb"))
        expect(form).to_contain_text("Ready: 12 rows of mine.csv")
        form.get_by_role("button", name="Try 5 rows").click()
        expect(form).to_contain_text("a sample of 5 rows")
        form.get_by_role("button", name="Start").click()
        expect(form).to_contain_text("Done, in runs")

        form = open_form(page, address("03_analyze.ipynb"))
        enter(form.get_by_label("Gates"), "pass_rate >= 0.9")
        expect(form).to_contain_text("Hold: a quality bar is not met")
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

    run = ek.load_run(ek.latest_run(project / "runs"))
    assert ek.calibrate(run, "f1_score").confusion.loc["fail", "pass"] == 1
    assert json.loads((run.path / "results.json").read_bytes())["passed"] is False
    assert "Hold: a quality bar is not met" in (run.path / "report.html").read_text(encoding="utf-8")
    assert openpyxl.load_workbook(run.path / "results.xlsx").active.max_row == 13


def test_a_cloud_run_can_be_left_cancelled_and_reattached_from_the_form(project, tmp_path, monkeypatch):
    ek.define(project / "data/prompt_v2.jsonl", ["fluency"]).save(project / "definition.json")
    with FakeFoundry(tls_in=tmp_path / "access") as fake, chromium() as browser:
        for name, value in fake.environment().items():
            monkeypatch.setenv(name, value)
        with jupyterlab(project, tmp_path) as address:
            form = open_form(browser.new_page(), address("02_run.ipynb"))
            expect(form).to_contain_text("beyond the embedded judge")
            form.get_by_label("Score on").select_option("This machine: a chat model as judge")
            enter(form.get_by_label("Server"), "http://me:hunter2@127.0.0.1:9/v1")
            expect(form.get_by_label("Server")).to_have_value("")
            form.get_by_label("Score on").select_option("Microsoft Foundry")
            enter(form.get_by_label("Judge", exact=True), "judge")
            expect(form).to_contain_text("Estimate for judge: 500 calls")

            def start_and_leave(button):
                form.get_by_role("button", name=button).click()
                expect(form).to_contain_text("in progress in Foundry")
                form.get_by_role("button", name="Stop").click()
                expect(form).to_contain_text("goes on until you cancel it")

            fake.polls = 10**6
            start_and_leave("Start")
            form.get_by_role("button", name="Cancel the cloud run").click()
            expect(form).to_contain_text("Cancelled 1 cloud run")
            start_and_leave("Reattach")
            form.get_by_role("button", name="Reattach").click()
            expect(form).to_contain_text("in progress in Foundry")
            form.page.locator(".jp-CodeCell .jp-InputPrompt").nth(1).click()
            form.page.keyboard.press("Control+Enter")  # the new form must not leave the old one's run going
            expect(form.get_by_role("button", name="Reattach")).to_be_enabled()
            fake.polls = 0
            form.get_by_role("button", name="Reattach").click()
            expect(form).to_contain_text("Done, in runs")
            expect(form.get_by_role("link", name="Foundry portal")).to_be_visible()

    assert [run["status"] for run in fake.runs.values()] == ["canceled", "completed"]
    assert "hunter2" not in (project / ".evalkit-edits.json").read_text()


def test_turns_are_chosen_and_a_better_threshold_is_applied_in_the_forms(project, tmp_path):
    chat = written([("user", "Beds?"), ("say", "Three."), ("user", "Dogs?"), ("say", "No."), ("user", "Thanks")])
    ek.load([{"traj": chat, "context": "Three beds. No dogs."}]).to_jsonl(project / "chats.jsonl")
    run = ek.evaluate([{"id": n, "score": n / 80} for n in range(80)], [ek.recorded("score")], project / "runs/rated")
    for row_id, row in run.rows.items():
        save_label(RunFolder(run.path), row_id, row, "score", "pass" if row["score"] > 0.755 else "fail", True)

    with chromium() as browser, jupyterlab(project, tmp_path) as address:
        page = browser.new_page(viewport={"width": 1400, "height": 1500})
        form = open_form(page, address("01_define.ipynb"))
        enter(form.get_by_label("File", exact=True), "chats.jsonl")
        expect(form).to_contain_text("Choose under Conversations")
        form.get_by_label("Conversations").select_option("each: score every answered turn")
        expect(form).to_contain_text("Ready: 2 rows")

        form = open_form(page, address("03_analyze.ipynb"))
        enter(form.get_by_label("Gates"), "pass_rate >= 0.4")
        expect(form).to_contain_text("Passed: every quality bar is met")
        form.get_by_role("button", name="Pass score at 0.76").click()
        expect(form).to_contain_text("Hold: a quality bar is not met")
        expect(form.get_by_role("button", name="which agrees better")).to_be_hidden()
        expect(form).to_contain_text("Here score passes at 0.76")

        ek.evaluate(run.data.rows, [ek.recorded("score", threshold=0.1)], project / "runs/lenient")
        expect(form).to_contain_text("Passed: every quality bar is met")
        expect(form).to_contain_text("80 labels saved")
        expect(form.get_by_role("button", name="own thresholds")).to_be_hidden()
