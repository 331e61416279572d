"""Evaluating into a run folder: accounting, resuming, and what the disk can do to it."""

import json
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import pytest

import evalkit as ek
from evalkit.store.folder import OUTPUTS
from tests.runs import INPUTS

ROWS = [
    {"id": f"r{n}", "query": f"Question {n}?", "response": f"word{n % 3}", "ground_truth": "word0"} for n in range(30)
]
FRESH = {"backend": ek.Local(cache=False), "progress": False}


@ek.evaluator(version=1)
def logged(response, id):
    with Path("calls").open("a") as calls:
        print(id, file=calls)
    if Path(f"break-{id}").exists():
        raise RuntimeError("broken")
    return response == "word0"


def calls():
    made = Path("calls").read_text().split() if Path("calls").exists() else []
    Path("calls").unlink(missing_ok=True)
    return made


def test_rows_without_a_reference_are_skipped_and_an_empty_answer_fails():
    path = INPUTS / "09-partial-ground-truth.jsonl"
    assert "line 2, line 3, line 4, line 5). The row has no ground_truth" in repr(
        ek.define(path, ["string_check"]).check(path)
    )
    run = ek.evaluate(path, ["string_check"])
    assert run.to_frame()["outcome"].tolist() == ["pass", *["skipped"] * 4, "fail"]
    assert run.summary().loc["string_check", ["passed", "failed", "skipped", "errored", "pass_rate"]].tolist() == [
        1,
        1,
        4,
        0,
        0.5,
    ]
    assert "nan" not in (run.path / "rows.jsonl").read_text().lower()


def test_values_reach_the_evaluator_and_the_wide_frame_unchanged():
    data = ek.load(INPUTS / "01-text-that-looks-typed.jsonl")
    wide = ek.load_run(ek.evaluate(data, ["string_check"]).path).to_wide()
    assert wide["string_check.outcome"].tolist() == ["pass", "fail", "fail"]
    assert wide[data.columns].to_dict("records") == data.rows


def test_the_long_frame_says_who_scored_and_by_what_mark():
    line = ek.evaluate(ROWS, ["f1_score"], thresholds={"f1_score": 0.9}).to_frame().iloc[1]
    assert line[["row_id", "evaluator", "metric", "outcome", "score", "threshold"]].tolist() == [
        "r1",
        "f1_score",
        "f1_score",
        "fail",
        0,
        0.9,
    ]
    assert line["judge"] and line["version"] and line["reason"] and line["details"]


def test_the_same_call_redoes_only_errors():
    Path("break-r4").touch()
    first = ek.evaluate(ROWS, [logged], **FRESH)
    assert (len(calls()), first.summary().loc["logged", "errored"]) == (30, 1)
    Path("break-r4").unlink()
    second = ek.evaluate(ROWS, [logged], **FRESH)
    assert (calls(), second.path, second.summary().loc["logged", "errored"]) == (["r4"], first.path, 0)
    assert ek.runs()["path"].tolist() == [str(first.path)]


def test_a_trial_is_kept_by_the_full_run_and_never_shrinks_it():
    trial = ek.evaluate(ROWS, [logged], "run", sample=5, **FRESH)
    assert sorted(calls()) == sorted(trial.rows) and "a sample of 5 rows" in repr(trial)
    assert set(ek.evaluate(ROWS[::-1], ["f1_score"], sample=5).rows) == set(trial.rows)
    assert len(ek.evaluate(ROWS, [logged], "run", **FRESH).rows) == 30 and len(calls()) == 25
    assert len(ek.evaluate(ROWS, [logged], "run", sample=5, **FRESH).rows) == 30 and not calls()


def test_stopping_keeps_what_is_done_and_counts_the_rest_as_missing():
    stop = threading.Event()
    run = ek.evaluate(
        ROWS, [logged], "run", backend=FRESH["backend"], stop=stop, progress=lambda p: p.done and stop.set()
    )
    done = len(calls())
    assert 0 < done < 30 and run.summary().loc["logged", "missing"] == 30 - done
    ek.evaluate(ROWS, [logged], "run", **FRESH)
    assert len(calls()) == 30 - done


def test_a_folder_with_another_run_is_refused_unless_overwritten():
    ek.evaluate(ROWS, ["f1_score"], "run")
    Path("run/report.html").write_text("stale")
    Path("run/my-notes.txt").write_text("mine")
    for data, thresholds in ((ROWS[:5], None), (ROWS, {"f1_score": 0.9})):
        with pytest.raises(ek.InputError, match="different run"):
            ek.evaluate(data, ["f1_score"], "run", thresholds=thresholds)
    assert len(ek.evaluate(ROWS[:5], ["f1_score"], "run", overwrite=True).results) == 5
    assert not Path("run/report.html").exists() and Path("run/my-notes.txt").exists()


def test_files_in_a_folder_that_is_no_run_are_never_replaced():
    ek.load(ROWS).to_jsonl("rows.jsonl")
    with pytest.raises(ek.InputError, match=r"its own rows\.jsonl"):
        ek.evaluate(ROWS, ["f1_score"], ".", overwrite=True)


@pytest.mark.parametrize("name", ["rows.jsonl", "generated.jsonl", "results.json"])
def test_overwrite_never_deletes_the_file_being_scored(name):
    ek.evaluate(ROWS, ["f1_score"], "run")
    path = ek.load(ROWS[:5]).to_jsonl(f"run/{name}")
    with pytest.raises(ek.InputError, match="which is its data"):
        ek.evaluate(path, ["f1_score"], "./run/../run", overwrite=True)
    assert len(ek.load(path)) == 5


@pytest.mark.parametrize("always_failing", [[], ["r4"]])
def test_a_function_without_a_version_is_scored_again_when_its_run_is_repeated(always_failing):
    def allowed(response, id):
        return 1 / (id not in always_failing) and response not in Path("banned").read_text()

    Path("banned").write_text("")
    ek.evaluate(ROWS, [allowed, "f1_score"], "run")
    Path("banned").write_text("word0")
    assert ek.evaluate(ROWS, [allowed, "f1_score"], "run").summary().loc["allowed", "failed"] == 10


def test_a_function_without_a_version_retries_only_its_errors_if_it_is_resumed():
    Path("break-r4").touch()
    ek.evaluate(ROWS, [logged.function], "run")
    Path("break-r4").unlink()
    calls()
    ek.evaluate(ROWS, [logged.function], "run", resume=True)
    assert calls() == ["r4"]


@pytest.mark.parametrize(("first", "then"), [({"sample": 10}, {}), ({}, {"overwrite": True})])
def test_neither_a_sample_nor_an_error_keeps_the_stale_scores_of_a_function(first, then):
    def allowed(id):
        return 1 / (id != "r4" or bool(first) or Path("banned").exists()) and not Path("banned").exists()

    ek.evaluate(ROWS, [allowed], "run", **first)
    Path("banned").touch()
    assert ek.evaluate(ROWS, [allowed], "run", **then).summary().loc["allowed", "failed"] == 30


def test_a_report_of_replaced_scores_is_not_written():
    report = ek.Report(ek.evaluate(ROWS, ["f1_score"], "run"), gates="pass_rate >= 0")
    ek.evaluate(ROWS[:5], ["f1_score"], "run", overwrite=True)
    with pytest.raises(ek.InputError, match="have changed since"):
        report.write()
    assert not Path("run/results.json").exists()


def test_the_command_never_deletes_its_data(evalkit):
    ek.evaluate(ROWS, ["f1_score"], "run")
    path = ek.load(ROWS[:5]).to_jsonl("run/results.json")
    assert evalkit("run", str(path), "--evaluators", "f1_score", "--out", "run", "--overwrite")[0] == 2
    assert len(ek.load(path)) == 5


def test_a_verdict_never_outlives_its_scores():
    def verdicts():
        return sorted(path.name for path in Path("run").iterdir() if path.name in OUTPUTS)

    ek.Report(ek.evaluate(ROWS, ["f1_score"], "run", sample=20), gates="pass_rate >= 0").write()
    ek.evaluate(ROWS, ["f1_score"], "run", sample=20)
    assert verdicts() == ["junit.xml", "results.json", "summary.md"]
    Path("run/03_analyze.ipynb").write_text('{"metadata": {}}')  # the user's own, not an executed copy
    ek.evaluate(ROWS, ["f1_score"], "run")
    assert verdicts() == [] and Path("run/03_analyze.ipynb").exists()


@pytest.mark.parametrize("flags", ["--evaluator f1_score", "--evaluators f1_score --no-wait --gate mean>0", ""])
def test_a_command_that_fails_leaves_no_pass_for_ci_to_read(evalkit, flags):
    ek.Report(ek.evaluate(ROWS, ["f1_score"], "run"), gates="pass_rate >= 0").write()
    assert evalkit("run", "sample:v1", *flags.split(), "--out=run")[0] == 2
    assert not Path("run/results.json").exists() and not Path("run/junit.xml").exists()
    assert len(ek.load_run("run").rows) == 30


@pytest.mark.parametrize("cut", [1, 2, 40])
def test_a_torn_last_line_costs_at_most_that_result(cut):
    whole = ek.evaluate(ROWS, [logged], "run", **FRESH).results
    calls()
    scores = Path("run/scores.jsonl")
    scores.write_bytes(scores.read_bytes()[:-cut])
    assert ek.load_run("run").summary().loc["logged", "missing"] == (cut > 1)
    assert ek.evaluate(ROWS, [logged], "run", **FRESH).results == whole
    assert len(calls()) == (cut > 1)


def test_lost_rows_are_an_error_and_come_back_on_a_rerun():
    ek.evaluate(ROWS, [logged], "run", **FRESH)
    calls()
    rows = Path("run/rows.jsonl")
    rows.write_text("".join(rows.read_text().splitlines(keepends=True)[:20]))
    with pytest.raises(ek.InputError, match="damaged"):
        ek.load_run("run")
    assert len(ek.evaluate(ROWS, [logged], "run", **FRESH).rows) == 30 and not calls()


@pytest.mark.parametrize("room", [500, 2000, 5000], ids=["manifest", "rows", "scores"])
def test_a_full_disk_gives_a_clear_message_and_then_resumes(room):
    ek.load(ROWS).to_jsonl("data.jsonl")
    script = f"""
import resource, sys, evalkit as ek
resource.setrlimit(resource.RLIMIT_FSIZE, ({room}, {room}))  # the system refuses to grow any file past this
try:
    ek.evaluate("data.jsonl", ["f1_score"], "run", backend=ek.Local(cache=False))
except ek.ServiceError as error:
    sys.exit(str(error))
"""
    failed = subprocess.run([sys.executable, "-B", "-c", script], capture_output=True, text=True)
    assert "Cannot write in run" in failed.stderr and "Traceback" not in failed.stderr
    assert ek.evaluate("data.jsonl", ["f1_score"], "run").summary().loc["f1_score", ["passed", "failed"]].tolist() == [
        10,
        20,
    ]


def test_a_second_process_on_the_folder_is_turned_away():
    ek.load(ROWS).to_jsonl("data.jsonl")
    second = []

    def start_another(progress):
        script = "import evalkit as ek; ek.evaluate('data.jsonl', ['f1_score'], 'run')"
        second.append(second or subprocess.run([sys.executable, "-c", script], capture_output=True, text=True))

    run = ek.evaluate("data.jsonl", ["f1_score"], "run", progress=start_another)
    assert "Another process is running in run" in second[0].stderr
    assert len((run.path / "scores.jsonl").read_text().splitlines()) == 30


def test_a_folder_and_a_definition_of_format_1_open_whole():
    shutil.copytree(INPUTS / "format-1", "stored")
    run = ek.load_run("stored/run")
    assert run.to_frame()[["row_id", "outcome"]].values.tolist() == [["a", "pass"], ["b", "fail"], ["c", "skipped"]]
    assert run.rows["b"]["response"] == "赤" and ek.calibrate(run, "f1_score").rows == 1
    # The same call brings the overlap metric up to its new version, in place.
    again = ek.evaluate(list(run.rows.values()), ek.load_definition("stored/definition.json"), "stored/run")
    assert [(r.outcome, r.score, r.version) for r in again.results] == [(r.outcome, r.score, "3") for r in run.results]
    assert ek.calibrate(again, "f1_score").rows == 1


def test_a_safety_check_in_a_folder_of_format_1_is_known_as_one():
    stored = json.loads((shutil.copytree(INPUTS / "format-1/run", Path("run")) / "run.json").read_bytes())
    assert not ek.load_run("run").measures["f1_score"].safety
    stored["backend"], stored["measures"][0]["evaluator"] = "Foundry", "self_harm"
    Path("run/run.json").write_text(json.dumps(stored))
    assert ek.load_run("run").measures["f1_score"].safety


def test_a_newer_format_or_a_stray_folder_is_refused():
    manifest = ek.evaluate(ROWS, ["f1_score"], "runs/new").path / "run.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_bytes()) | {"format_version": 99}))
    with pytest.raises(ek.InputError, match="Upgrade evalkit"):
        ek.load_run("runs/new")
    assert "Upgrade evalkit" in ek.runs()["note"].item()
    with pytest.raises(ek.InputError, match="not a run folder"):
        ek.load_run("runs")


def test_importing_evalkit_loads_no_heavy_library():
    script = "import sys, evalkit as ek; ek.evaluate, ek.Foundry, ek.ChatJudge; print(*sys.modules)"
    loaded = set(
        subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    )
    assert "evalkit.pipeline.evaluate" in loaded
    assert not loaded & {"scipy.special", "openai", "azure", "onnxruntime", "ipywidgets", "matplotlib", "papermill"}


def rudeness(response):
    return 0.9


def test_a_saved_definition_keeps_a_functions_direction_and_threshold():
    ek.define(ROWS, [ek.evaluator(rudeness, higher_is_better=False, threshold=0.2, name="rude")]).save("d.json")
    assert ek.evaluate(ROWS, ek.load_definition("d.json")).summary().loc["rude", "failed"] == 30


@pytest.mark.parametrize(("options", "passed"), [({}, 20), ({"version": 1}, 30)])
def test_another_run_reuses_a_functions_scores_only_if_it_has_a_version(options, passed):
    allowed = ek.evaluator(lambda response: response not in Path("banned").read_text(), name="allowed", **options)
    Path("banned").write_text("")
    ek.evaluate(ROWS, [allowed], "first")
    Path("banned").write_text("word0")
    assert ek.evaluate(ROWS, [allowed], "second").summary().loc["allowed", "passed"] == passed


def test_a_stated_verdict_outlives_a_new_threshold():
    run = ek.evaluate(ROWS, [ek.evaluator(lambda response: ek.Verdict(score=0.9, passed=False), name="strict")])
    assert run.with_thresholds(strict=0.1).summary().loc["strict", "failed"] == 30


def test_a_key_in_an_error_never_reaches_the_folder(monkeypatch):
    monkeypatch.setenv("SEARCH_API_KEY", "k3y-0123456789")

    def searches(response):
        raise OSError("403 for ?key=k3y-" + "0123456789")

    scores = (ek.evaluate(ROWS[:1], [searches]).path / "scores.jsonl").read_text()
    assert "key=[secret]" in scores and "k3y" not in scores


def test_a_failure_of_the_system_under_test_is_never_a_skip():
    def called_a_tool(tool_calls):
        return bool(tool_calls)

    def cites(response, context):
        return True

    good = {"query": "a", "response": "Yes.", "context": ["Yes."], "tool_calls": [{"name": "f"}]}
    rows = [good, {"query": "b", "response": "", "context": [], "tool_calls": []}]
    assert ek.evaluate(rows, [called_a_tool, cites]).to_frame()["outcome"].tolist() == ["pass", "pass", "fail", "fail"]
    check = ek.define(rows, ["retrieval"]).check(rows, ek.Local(ek.ChatJudge("m", "http://127.0.0.1:9/v1")))
    assert [(result.outcome, result.score) for result in check.decided] == [("fail", 1)]


def test_new_answers_do_not_keep_the_old_ones_tool_calls():
    rows = [{"query": "a", "response": "Old.", "tool_calls": [{"name": "old"}]}]
    assert ek.generate(rows, lambda query: "New.").rows == [{"query": "a", "response": "New.", "tool_calls": None}]
