"""The command line and the notebooks, in real kernels."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path
from xml.etree import ElementTree

import nbformat
import pytest

import evalkit as ek
from evalkit.display.wording import Finding
from evalkit.notebook.options import load_data
from tests.browser import chromium
from tests.local.fake_judge import FakeJudge
from tests.local.helpers import everything_in
from tests.runs import INPUTS, WORKFLOW

pytestmark = pytest.mark.slow


def papermill(notebook, *arguments):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    command = [sys.executable, "-m", "papermill", notebook, f"executed-{notebook}", *arguments]
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | {"PATH": path})


def results(folder):
    return json.loads(Path(folder, "results.json").read_bytes())


def test_the_demo_finds_the_weak_category_with_the_embedded_judge(evalkit, monkeypatch):
    """On the weak category and one other, to save time."""
    monkeypatch.setenv("OPENAI_API_KEY", "sk-lying-around-123")
    for version in ("v1", "v2"):
        rows = [row for row in load_data(f"sample:{version}").rows if row["category"] in ("returns", "shipping")]
        ek.load(rows).to_jsonl(f"{version}.jsonl")
    monkeypatch.setattr("evalkit.cli.scoring.SAMPLES", ["v1.jsonl", "v2.jsonl"])

    code, printed = evalkit("demo", "--out", "demo")

    assert code == 0 and f"Report: {Path('demo/report.html').resolve()}" in printed
    assert printed.splitlines()[-1].startswith("Hold")
    assert {found["value"] for found in results("demo")["comparison"]["worse_slices"]} == {"returns"}
    assert passes("demo", "shipping") > passes("demo/prompt-v1", "shipping")
    first = ek.compare("demo/prompt-v1", "demo").themes()["theme"][0]
    assert first.startswith("Gives a number that is not in the source documents") and first.endswith(
        'category is "returns"'
    )
    assert [result.reason for result in ek.load_run("demo").results if not isinstance(result.reason, Finding)] == []
    assert "Scored by embedded judge" in Path("demo/report.html").read_text(encoding="utf-8")
    assert "sk-lying" not in everything_in("demo")
    with chromium() as browser:
        page = browser.new_page()
        page.goto(Path("demo/report.html").resolve().as_uri())
        assert 2 <= len(re.findall(rb"/Type\s*/Page\b", page.pdf(format="A4"))) <= 10


def passes(folder, category):
    run = ek.load_run(folder)
    passed = [result.row_id for result in run.results if (result.evaluator, result.outcome) == ("groundedness", "pass")]
    return sum(run.rows[row_id]["category"] == category for row_id in passed)


def test_the_workflows_definition_runs_unchanged_and_the_report_names_the_judge(evalkit):
    Path("workflow.json").write_text(json.dumps(WORKFLOW))
    ek.load(load_data("sample:v1").rows[:6]).to_jsonl("data.jsonl")
    code, printed = evalkit("check", "data.jsonl", "--definition", "workflow.json")
    assert code == 0 and "embedded judge" in printed
    with FakeJudge() as server:
        judge = ["--judge", "our-judge", "--judge-url", server.url]
        assert evalkit("run", "data.jsonl", "--definition", "workflow.json", *judge, "--out", "run {1}")[0] == 0
    outcome = results("run {1}")
    assert (outcome["passed"], outcome["total_examples"]) == (None, 6)
    assert list(outcome["metrics"]) == ["intent_resolution", "groundedness"]
    report = Path("run {1}/report.html").read_text(encoding="utf-8")
    assert "our-judge" in report and "gpt-4.1-mini" in report and str(Path.cwd()) not in report
    assert len(list(Path("run {1}").glob("0[123]_*.ipynb"))) == 3 and "jupyter.widget" not in everything_in("run {1}")


def test_a_failed_gate_exits_1_after_a_teams_notebook_has_written_everything(evalkit, monkeypatch):
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", "job.md")
    evalkit("init", "team")
    notebook = nbformat.read("team/03_analyze.ipynb", 4)
    notebook.cells.insert(-1, nbformat.v4.new_code_cell('print("our own cell:", len(run.rows))'))
    notebook.metadata.kernelspec.name = "a-kernel-that-is-not-here"
    nbformat.write(notebook, "team/03_analyze.ipynb")
    assert "Left as they are" in evalkit("init", "team")[1]
    ek.evaluate("team/data/prompt_v1.jsonl", ["f1_score"], "v1")

    options = [
        "--evaluators",
        "f1_score",
        "--threshold",
        "f1_score=0.3",
        "--gate",
        "pass_rate >= 0.99",
        "--baseline",
        "v1",
    ]
    code, printed = evalkit("run", "team/data/prompt_v2.jsonl", *options, "--out", "v2", "--notebooks", "team")
    assert code == 1 and "f1_score.pass_rate >= 0.99: fail" in printed and "returns" in printed
    assert Path("v2/report.html").stat().st_size < 2_000_000
    assert results("v2")["passed"] is False
    assert results("v2")["failed_examples"] == ek.load_run("v2").summary().loc["f1_score", "failed"]
    report = Path("v2/report.html").read_text(encoding="utf-8")
    assert "our own cell: 500" in report and "held to this run" in report and "GateError" not in report
    assert ElementTree.parse("v2/junit.xml").getroot().attrib == {"tests": "3", "failures": "2", "errors": "0"}
    assert Path("job.md").read_text(encoding="utf-8").startswith(Path("v2/summary.md").read_text(encoding="utf-8"))
    assert evalkit("report", "v2/03_analyze.ipynb", "--out", "again.html")[0] == 0
    assert Path("again.html").read_text(encoding="utf-8") == report


def test_an_evaluator_that_scores_no_row_exits_3(evalkit):
    Path("broken_checks.py").write_text("def polite(response):\n    raise RuntimeError('no dictionary')\n")
    code, printed = evalkit(
        "run", INPUTS / "13-markup-in-text.jsonl", "--evaluators", "broken_checks:polite", "--out", "latest"
    )
    assert code == 3 and "no dictionary" in printed
    assert "the scoring failed" in Path("latest/report.html").read_text(encoding="utf-8")


def test_a_refused_folder_keeps_its_run_and_report(evalkit):
    ek.evaluate(load_data("sample:v1"), ["f1_score"], "run")
    Path("run/report.html").write_text("last week's")
    before = {path: path.read_bytes() for path in Path("run").iterdir()}
    code, printed = evalkit("run", "sample:v2", "--evaluators", "f1_score", "--out", "run")
    assert code == 2 and "--overwrite" in printed
    assert {path: path.read_bytes() for path in Path("run").iterdir()} == before


def test_plain_papermill_runs_the_notebooks_and_ignores_the_forms_edits(evalkit):
    evalkit("init", ".")
    Path(".evalkit-edits.json").write_text(json.dumps({"data = 'sample:v2'": "a form's edit.csv"}))
    assert (
        papermill(
            "01_define.ipynb", "-p", "evaluators", "f1_score,rouge_score", "-p", "thresholds", "f1_score=0.1"
        ).returncode
        == 0
    )
    assert papermill("02_run.ipynb", "-p", "cache", "false").returncode == 0
    assert papermill("03_analyze.ipynb", "-p", "gates", "f1_score.pass_rate >= 0.8").returncode == 0
    assert results(ek.latest_run())["passed"] is True


RELEASED = INPUTS / "notebooks-released"
TEN_ROWS = [{"id": n, "category": "ab"[n % 2], "query": f"q{n}", "response": "a", "truth": "a"} for n in range(10)]


def edited(folder, name, old, new):
    path = Path(folder, name)
    assert old in path.read_text(encoding="utf-8")
    path.write_text(path.read_text(encoding="utf-8").replace(old, new), encoding="utf-8")


def test_a_typo_in_the_analysis_costs_nothing_with_a_teams_notebooks(evalkit):
    ek.load(TEN_ROWS).to_jsonl("d.jsonl")
    flags = ["--evaluators", "f1_score", "--by", "categry", "--gate", "pass_rate>=0.8", "--confidence", "0.95"]
    code, printed = evalkit("run", "d.jsonl", *flags, "--out", "run", "--notebooks", RELEASED)
    assert code == 2 and re.search("needs 17 rows.*Did you mean 'category'", printed, re.S)
    assert not Path("run").exists()


@pytest.mark.parametrize(
    ("old", "new", "advice"),
    [
        ("pass_marks: dict[str, float] = {}", "pass_marks = {'f1': 0.2}", "names no evaluator"),
        ("margin = 0.05", "", "no parameter 'margin'"),
        ("max_skipped: float = 0.1", "max_skipped: float = 'five'", "must be a number"),
        ('"cells"', "cells", "damaged"),
    ],
)
def test_a_fault_in_a_teams_third_notebook_is_found_before_scoring(evalkit, old, new, advice):
    shutil.copytree(RELEASED, "team")
    edited("team", "03_analyze.ipynb", old, new)
    code, printed = evalkit(
        "run", "sample:v1", "--evaluators", "f1_score", "--out", "run", "--notebooks", "team", "--margin", "0.1"
    )
    assert code == 2 and advice in printed
    assert not Path("run").exists()


def test_a_flag_that_a_teams_notebook_lacks_says_how_to_get_a_newer_one(evalkit):
    code, printed = evalkit("run", "sample:v1", "--resume", "--out", "run", "--notebooks", RELEASED)
    assert code == 2 and "no parameter 'resume'" in printed and "evalkit init" in printed


def test_the_command_uses_one_kernel_and_reads_and_checks_the_data_once(evalkit, monkeypatch):
    Path("spy").mkdir()
    Path("spy/sitecustomize.py").write_text(SPY)
    monkeypatch.setenv("PYTHONPATH", str(Path("spy").resolve()), prepend=os.pathsep)
    ek.load(TEN_ROWS).to_jsonl("d.jsonl")
    assert evalkit("run", "d.jsonl", "--evaluators", "f1_score", "--out", "run")[0] == 0
    assert Path("seen").read_text().split() == ["kernel", "read", "check"]
    executed = [nbformat.read(path, 4) for path in sorted(Path("run").glob("*.ipynb"))]
    assert [notebook.metadata.papermill.exception for notebook in executed] == [None] * 3


SPY = """
import sys

def note(word):
    with open("seen", "a") as seen:
        print(word, file=seen)

def called(frame, event, argument):
    if event == "call" and frame.f_code.co_name == "check_body":
        note("check")

if "ipykernel_launcher" in sys.orig_argv:
    note("kernel")
    sys.setprofile(called)
    sys.addaudithook(lambda event, given: event == "open" and str(given[0]) == "d.jsonl" and note("read"))
"""


def test_an_edited_notebook_cannot_disturb_the_next_and_a_cell_that_fails_leaves_no_pass(evalkit):
    shutil.copytree(RELEASED, "team")
    Path("team/02_run.ipynb").unlink()
    meddling = "nb.save_definition(definition, p.definition_file); dataset.rows.clear(); import os; os.chdir('team')"
    edited("team", "01_define.ipynb", "nb.save_definition(definition, p.definition_file)", meddling)
    edited("team", "03_analyze.ipynb", "report.pass_rates()", "1 / 0")
    flags = ["--evaluators", "f1_score", "--gate", "pass_rate >= 0", "--notebooks", "team"]
    code, printed = evalkit("run", "sample:v1", *flags, "--out", "run")
    assert code == 3 and "ZeroDivisionError" in printed and len(ek.load_run("run").rows) == 500
    assert not any(Path("run", name).exists() for name in ("results.json", "junit.xml", "report.html"))


def test_the_released_notebooks_run_unchanged_and_take_margins_by_evaluator_and_no_row_text(evalkit):
    ek.evaluate(load_data("sample:v1"), ["f1_score"], "v1")
    flags = ["--evaluators", "f1_score", "--threshold", "f1_score=0.3", "--baseline", "v1", "--margin", "f1_score=0.02"]
    assert evalkit("run", "sample:v2", *flags, "--no-row-text", "--out", "v2", "--notebooks", RELEASED)[0] == 1
    written = [Path("v2", name).read_text(encoding="utf-8") for name in ("report.html", "results.json", "summary.md")]
    assert results("v2")["outcome"] == "hold"
    assert results("v2")["failed_examples"] == ek.load_run("v2").summary().loc["f1_score", "failed"] > 0
    assert "2 points for f1_score" in written[0] and not any("returns" in text for text in written)


def test_interrupting_the_command_keeps_the_calls_in_flight():
    ek.load(TEN_ROWS).to_jsonl("d.jsonl")
    with FakeJudge(latency=7) as server:  # longer than a kernel is given to shut down
        flags = ["--evaluators", "relevance", "--judge", "m", "--judge-url", server.url, "--out", "run"]
        process = subprocess.Popen([sys.executable, "-m", "evalkit", "run", "d.jsonl", *flags])
        while len(server.requests) < 8:
            assert process.poll() is None
            time.sleep(0.05)
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 130
    assert ek.load_run("run").summary().loc["relevance", "passed"] == len(server.requests) == 8


@pytest.mark.parametrize("files", [["a.jsonl"], ["a.jsonl", "b.jsonl"]])
def test_an_interrupt_says_how_to_resume_and_prints_no_traceback(files):
    Path("checks.py").write_text("import time\ndef slow(response):\n    open('begun', 'w')\n    time.sleep(60)\n")
    for name in files:
        ek.load(TEN_ROWS).to_jsonl(name)
    command = [sys.executable, "-m", "evalkit", "run", *files, "--evaluators", "checks:slow", "--out", "run"]
    process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    while not Path("begun").exists():
        assert process.poll() is None
        time.sleep(0.05)
    process.send_signal(signal.SIGINT)
    printed = process.communicate(timeout=60)[0]
    assert process.returncode == 130 and "Traceback" not in printed
    assert "--resume" in printed and "`version`" in printed
