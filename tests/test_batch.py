"""The command line and the notebooks, in real kernels."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import nbformat
import pytest

import evalkit as ek
from evalkit.cli import main
from evalkit.notebook.options import bundled, load_data, save_definition
from evalkit.notebook.parameters import convert
from tests.runs import INPUTS, WORKFLOW


@pytest.fixture
def evalkit(monkeypatch, capsys):
    """Run the command, and return its exit code and all that it printed."""

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["evalkit", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            main()
        printed = "".join(reversed(capsys.readouterr()))  # progress on stderr, then the outcome
        assert "Traceback" not in printed
        return ended.value.code, printed

    return run


def papermill(notebook, *arguments):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    command = [sys.executable, "-m", "papermill", notebook, f"executed-{notebook}", *arguments]
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | {"PATH": path})


def results(folder):
    return json.loads(Path(folder, "results.json").read_bytes())


def test_the_demo_finds_the_weak_category_with_the_embedded_judge(evalkit):
    code, printed = evalkit("demo", "--out", "demo")
    assert code == 0 and f"Report: {Path('demo/report.html').resolve()}" in printed
    assert printed.splitlines()[-1].startswith("Hold")
    comparison = results("demo")["comparison"]
    assert {found["value"] for found in comparison["worse_slices"]} == {"returns"}
    assert comparison["evaluators"]["groundedness"]["change"] > 0
    assert Path("demo/report.html").stat().st_size < 2_000_000


def test_the_workflows_definition_runs_unchanged_and_the_report_names_the_judge(evalkit, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-lying-around-123")
    Path("workflow.json").write_text(json.dumps(WORKFLOW))
    ek.load(load_data("sample:v1").rows[:6]).to_jsonl("data.jsonl")
    assert evalkit("run", "data.jsonl", "--definition", "workflow.json", "--out", "run {1}")[0] == 0
    outcome = results("run {1}")
    assert (outcome["passed"], outcome["total_examples"], list(outcome["metrics"])) == (
        None,
        6,
        ["intent_resolution", "groundedness"],
    )
    report = Path("run {1}/report.html").read_text(encoding="utf-8")
    assert "Scored by embedded judge" in report and "gpt-4.1-mini" in report and str(Path.cwd()) not in report
    written = {path.name: path.read_text(encoding="utf-8") for path in Path("run {1}").iterdir()}
    assert {"01_define.ipynb", "02_run.ipynb", "03_analyze.ipynb"} <= written.keys()
    assert not any("jupyter.widget" in text or "sk-lying" in text for text in written.values())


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
    assert code == 1 and "f1_score.pass_rate >= 0.99: fail" in printed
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


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        ("--evaluators groundedness", "needs a context.*--map context="),
        ("--evaluators f1_scor", "Did you mean 'f1_score'"),
        ("--evaluators f1_score --gate f1.mean>=1", "names no evaluator"),
        ("--evaluators f1_score --gate pass_rate>=0.8 --confidence 0.95", "needs 17 rows, and there are 3"),
        ("--evaluators f1_score --baseline nowhere", "not a run folder"),
        ("--evaluators f1_score --baseline=", "is empty"),
        ("--evaluators f1_score --cluster dat", "Did you mean 'date'"),
        ("--evaluators f1_score --map response", "NAME=VALUE"),
        ("--evaluators f1_score --threshold f1_score=high", "must be a number"),
        ("--evaluators f1_score --backend foundy", "Did you mean 'foundry'"),
        ("--evaluators f1_score --backend foundry", "AZURE_AI_PROJECT_ENDPOINT"),
        ("--evaluators f1_score --judge m --judge-url http://127.0.0.1:9/v1?api_key=abc", "holds a key"),
        ("--evaluators f1_score --no-wait --gate mean>=1", "no verdict"),
        ("--definition nowhere.json", "Cannot read"),
        ("", "Say what to measure"),
        ("--evaluator f1_score", "No such option"),
    ],
)
def test_bad_input_exits_2_before_anything_is_written(evalkit, arguments, advice):
    code, printed = evalkit("run", INPUTS / "01-text-that-looks-typed.jsonl", "--out", "run", *arguments.split())
    assert code == 2 and re.search(advice, printed)
    assert not Path("run").exists()


def test_a_refused_folder_keeps_its_run_and_report(evalkit):
    ek.evaluate(load_data("sample:v1"), ["f1_score"], "run")
    Path("run/report.html").write_text("last week's")
    before = {path: path.read_bytes() for path in Path("run").iterdir()}
    code, printed = evalkit("run", "sample:v2", "--evaluators", "f1_score", "--out", "run")
    assert code == 2 and "--overwrite" in printed
    assert {path: path.read_bytes() for path in Path("run").iterdir()} == before


def test_check_describes_and_estimates_without_scoring(evalkit):
    code, printed = evalkit("check", INPUTS / "04-excel-cp932.csv")
    assert code == 0 and "query = '質問'" in printed and "cp932" in printed
    judge = ["--judge", "m", "--judge-url", "http://127.0.0.1:9/v1", "--prices", "1,4"]
    code, printed = evalkit("check", "sample:v1", "--evaluators", "relevance,fluency", "--sample", "10", *judge)
    assert code == 0 and re.search(r"20 calls.*costing", printed)
    assert not Path("runs").exists()


def test_plain_papermill_runs_the_notebooks_and_refuses_faulty_parameters(evalkit):
    evalkit("init", ".")
    Path(".evalkit-edits.json").write_text(json.dumps({"data = 'sample:v2'": "a form's edit.csv"}))
    faulty = papermill("01_define.ipynb", "-p", "evaluator", "f1_score", "-p", "name", "1.10")
    assert faulty.returncode == 1 and "Did you mean 'evaluators'" in faulty.stderr and "must be text" in faulty.stderr
    assert (
        papermill(
            "01_define.ipynb", "-p", "evaluators", "f1_score,rouge_score", "-p", "thresholds", "f1_score=0.1"
        ).returncode
        == 0
    )
    assert papermill("02_run.ipynb", "-p", "cache", "false").returncode == 0
    assert papermill("03_analyze.ipynb", "-p", "gates", "f1_score.pass_rate >= 0.8").returncode == 0
    assert results(ek.latest_run())["passed"] is True


@pytest.mark.parametrize(
    ("value", "declared", "expected"),
    [
        ("false", bool, False),
        ("a, b", list[str], ["a", "b"]),
        ('["a,b"]', list[str], ["a,b"]),
        ("a=1", dict[str, float], {"a": 1}),
        (1, float, 1.0),
        ("", list[str], []),
    ],
)
def test_parameters_are_converted_by_their_declared_type(value, declared, expected):
    assert convert(value, declared) == expected


@pytest.mark.parametrize(
    ("value", "declared"),
    [("maybe", bool), (1.1, str), (2.5, int), (True, float), ("a", dict[str, str]), (None, str), (3, list[str])],
)
def test_a_parameter_of_the_wrong_type_is_refused(value, declared):
    with pytest.raises(ValueError, match="must be"):
        convert(value, declared)


def test_notebooks_are_stored_without_outputs_and_with_one_parameters_cell():
    notebooks = [nbformat.read(path, 4) for path in bundled("notebooks").glob("*.ipynb")]
    assert [sum("parameters" in cell.metadata.get("tags", []) for cell in nb.cells) for nb in notebooks] == [1, 1, 1]
    assert not any(cell.get("outputs") for notebook in notebooks for cell in notebook.cells)


def test_the_notebook_leaves_a_handwritten_definition_alone():
    Path("definition.json").write_text(json.dumps(WORKFLOW))
    with pytest.raises(ek.InputError, match="left alone"):
        save_definition(ek.Definition(**WORKFLOW), "definition.json")
