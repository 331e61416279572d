"""Folders that an earlier release wrote open whole. Their experiment.json is of format 1."""

import json
import shutil
from pathlib import Path

import pytest

import evalkit as ek
from tests.runs import INPUTS


@pytest.fixture(autouse=True)
def stored(isolated):
    shutil.copytree(INPUTS / "format-2", "stored")


def test_a_run_keeps_its_generated_answers_their_cost_and_its_labels():
    assert json.loads(Path("stored/run/run.json").read_bytes())["format_version"] == 2
    run = ek.load_run("stored/run")
    assert [row_id for row_id, answer in run.values("response").items() if answer == "no"] == ["q1", "q3", "q5"]
    assert run.summary().loc["f1_score", ["passed", "failed"]].tolist() == [9, 3]
    assert run.spending["cost"].sum() == 6 and "answered by app" in run.headline
    agreement = ek.Report(run).agreements["f1_score"]
    assert (agreement.rows, agreement.accuracy) == (4, 0.5)
    with pytest.raises(ek.InputError, match="not about the answers of app"):
        ek.calibrate(run, "f1_score", "label")


def test_an_experiment_keeps_its_ranking_and_its_stopped_variant():
    assert json.loads(Path("stored/experiment/experiment.json").read_bytes())["format_version"] == 1
    ranking = ek.rank("stored/experiment")
    assert ranking.summary()[["rows", "pass_rate", "decision", "stopped"]].reset_index().values.tolist() == [
        ["good", 60, 1, "ship", False],
        ["old", 60, 0.75, "baseline", False],
        ["bad", 50, 0.22, "hold", True],
    ]
    assert ranking.tied == ["good"] and "it was worse than good on 50 questions" in ranking.runs["bad"].headline


@pytest.mark.parametrize("language", ["en", "ja"])
@pytest.mark.parametrize("folder", ["run", "experiment", "experiment/bad"])
def test_each_has_a_report(folder, language):
    report = ek.Report(f"stored/{folder}", language=language)
    assert report.headline in report.to_html("report.html").read_text(encoding="utf-8")
