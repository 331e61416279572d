"""An unchanged `ek.Foundry()`, with no client handed to it, against the fake over TLS."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import evalkit as ek
from tests.foundry import access
from tests.foundry.fake import SIGNATURE, SUBSCRIPTION, FakeFoundry
from tests.foundry.samples import outcomes, rows

ROOT = Path(__file__).parents[2]


@pytest.fixture
def fake(tmp_path_factory, monkeypatch):
    monkeypatch.setattr("azure.identity.DefaultAzureCredential", access.Credential)
    shutil.copytree(ROOT / "data", "data")
    with FakeFoundry(tls_in=tmp_path_factory.mktemp("access")) as fake:
        for name, value in (fake.environment() | {"AZURE_AI_MODEL_DEPLOYMENT_NAME": "judge"}).items():
            monkeypatch.setenv(name, value)
        yield fake


def test_the_manuals_examples_run(fake):
    manual, names = (ROOT / "docs" / "foundry.md").read_text(encoding="utf-8"), {}

    for example in re.findall(r"```python\n(.*?)```", manual, re.DOTALL):
        exec(example, names)

    assert outcomes(names["imported"], "groundedness") == outcomes(names["finished"], "groundedness")
    assert len(names["finished"].rows) == 500 and len(fake.answered) == 1


def command(line):
    done = subprocess.run([sys.executable, "-m", "evalkit", *line.split()], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


@pytest.mark.slow
def test_500_rows_go_through_the_three_notebooks(fake):
    fake.judge = lambda criterion, inputs: "returns" not in inputs["context"] if "context" in inputs else 4
    data = ek.load("data/prompt_v1.jsonl").rows

    done = command("run data/prompt_v1.jsonl --out out --evaluators intent_resolution,groundedness --backend foundry")

    run, totals = ek.load_run("out"), json.loads(Path("out/results.json").read_bytes())
    assert outcomes(run, "groundedness") == ["fail" if "returns" in row["context"] else "pass" for row in data]
    assert (totals["total_examples"], totals["metrics"]["intent_resolution"], len(fake.runs)) == (500, 4, 1)
    assert run.report_url in done.stderr
    written = {path.name: path.read_text(encoding="utf-8") for path in Path("out").rglob("*") if path.is_file()}
    assert sum(name.endswith(".ipynb") for name in written) == 3 and "Foundry (judge," in written["report.html"]
    assert [name for name, text in written.items() if access.TOKEN in text or SIGNATURE in text] == []
    assert not any(SUBSCRIPTION in written[name] for name in ("report.html", "results.json", "summary.md", "junit.xml"))


def test_the_command_line_cancels_and_imports(fake):
    from typer.testing import CliRunner

    from evalkit.cli import app

    ended, going = (
        ek.evaluate(rows(2), ["fluency"], f"{wait}", backend=ek.Foundry(cache=False), wait=wait)
        for wait in (True, False)
    )

    canceled = CliRunner().invoke(app, ["cancel", str(going.path)])
    CliRunner().invoke(app, ["import", ended.service["eval_id"], ended.service["run_id"], "--out", "imported"])

    assert going.service["run_id"] in canceled.stdout and fake.runs[going.service["run_id"]]["status"] == "canceled"
    assert outcomes(ek.load_run("imported"), "fluency") == ["pass", "pass"]
