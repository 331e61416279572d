"""Options, as the parameters cells and the command take them."""

import dataclasses
import json
import re
from pathlib import Path

import nbformat
import pytest
from papermill.translators import PythonTranslator

import evalkit as ek
from evalkit import notebook as nb
from evalkit.notebook.defining import save_definition
from evalkit.notebook.edits import Parameters, remembered
from evalkit.notebook.options import STAGES, AnalyzeOptions, DefineOptions, RunOptions, bundled
from evalkit.notebook.parameters import convert
from tests.runs import INPUTS, WORKFLOW


def parameters_cell(number):
    [path] = bundled("notebooks").glob(f"0{number}_*.ipynb")
    return next(cell.source for cell in nbformat.read(path, 4).cells if "parameters" in cell.metadata.get("tags", []))


def after_running(*cells):
    namespace = {"In": ["", *cells]}
    for cell in cells:
        exec(cell, namespace)
    return nb.parameters(namespace)


@pytest.mark.parametrize("number", [1, 2, 3])
def test_each_parameters_cell_is_its_class_of_options(number):
    expected = []
    for option in dataclasses.fields(STAGES[number - 1]):
        kind = option.type.__name__ if isinstance(option.type, type) else option.type
        default = option.default_factory()
        written = default if isinstance(default, bool | None) else json.dumps(default)
        declared = option.name if "|" in str(kind) else f"{option.name}: {kind}"  # papermill cannot read a union
        expected.append(f"{declared} = {written}  # {option.metadata['help']}")
    assert parameters_cell(number).splitlines() == expected
    assert len(PythonTranslator.inspect({"source": parameters_cell(number)})) == len(expected)


@pytest.mark.parametrize("number", [1, 2, 3])
def test_a_parameters_cell_needs_no_annotations(number):
    bare = re.sub(r"(?m)^(\w+): .*? = ", r"\1 = ", parameters_cell(number))
    assert STAGES[number - 1].of(after_running(bare)) == STAGES[number - 1]()


def test_an_option_without_its_annotation_is_still_converted():
    p = after_running('data = "a.csv"\ncache = True\nours = 1', '# Parameters\ncache = "false"\nours = "x"')
    assert p.to_dict() == {"data": "a.csv", "cache": False, "ours": "x"}


@pytest.mark.parametrize("also", ["", "; run_dir = 'a'"])
def test_a_cell_of_overrides_loses_no_injected_value(also):
    overrides = f"confidence = 0; max_skipped = 0.2; margin = 0.03; by = []; cluster = ''; portal_link = False{also}"
    p = after_running(parameters_cell(3), '# Parameters\ngates = "mean > 1"', overrides)
    assert (p.gates, p.margin) == (["mean > 1"], 0.03)


def test_every_faulty_parameter_from_papermill_is_refused():
    with pytest.raises(ek.InputError, match=r"(?s)Did you mean 'evaluators'.*must be text"):
        after_running(parameters_cell(1), '# Parameters\nevaluator = "f1_score"\nname = 1.1')


def test_a_teams_variable_may_share_its_name_with_another_notebooks_option():
    assert after_running(parameters_cell(3) + "\nname = 5", "# Parameters\nname = 7").name == 7


def test_a_later_cell_is_not_taken_for_the_parameters_cell():
    p = after_running(parameters_cell(3), 'run_dir: str = "runs/a"\nscratch = 1')
    assert (p.run_dir, p.margin) == ("runs/a", 0.05) and "scratch" not in p.to_dict()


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


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        ("--evaluators groundedness", "needs a context.*--map context="),
        ("--evaluators f1_scor", "Did you mean 'f1_score'"),
        ("--evaluators f1_score --gate f1.mean>=1", "names no evaluator"),
        ("--evaluators f1_score --gate pass_rate>=0.8 --confidence 0.95", "needs 17 rows, and there are 3"),
        ("--evaluators f1_score --baseline nowhere", "not a run folder"),
        ("--evaluators f1_score --cluster dat", "Did you mean 'date'"),
        ("--evaluators f1_score --backend foundy", "Did you mean 'foundry'"),
        ("--evaluators f1_score --backend foundry", "AZURE_AI_PROJECT_ENDPOINT"),
        ("--definition nowhere.json", "Cannot read"),
        ("--evaluators f1_score --margin 5", "share from 0 to 1"),
    ],
)
def test_bad_input_exits_2_before_anything_is_written(evalkit, arguments, advice):
    code, printed = evalkit("check", INPUTS / "01-text-that-looks-typed.jsonl", "--out", "run", *arguments.split())
    assert code == 2 and re.search(advice, printed)
    assert not Path("run").exists()


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        ("--evaluators f1_score --baseline=", "is empty"),
        ("--evaluators f1_score --map response", "NAME=VALUE"),
        ("--evaluators f1_score --threshold f1_score=high", "must be a number"),
        ("--evaluators f1_score --judge m --judge-url http://127.0.0.1:9/v1?api_key=abc", "holds a key"),
        ("--evaluators f1_score --no-wait --gate mean>=1", "no verdict"),
        ("", "Say what to measure"),
        ("--evaluator f1_score", "No such option"),
    ],
)
def test_a_faulty_flag_exits_2(evalkit, arguments, advice):
    code, printed = evalkit("run", "sample:v1", "--out", "run", *arguments.split())
    assert code == 2 and re.search(advice, printed)
    assert not Path("run").exists()


def test_check_describes_and_estimates_without_scoring(evalkit):
    code, printed = evalkit("check", INPUTS / "04-excel-cp932.csv")
    assert code == 0 and "query = '質問'" in printed and "cp932" in printed
    judge = ["--judge", "m", "--judge-url", "http://127.0.0.1:9/v1", "--prices", "1,4"]
    code, printed = evalkit("check", "sample:v1", "--evaluators", "relevance,fluency", "--sample", "10", *judge)
    assert code == 0 and re.search(r"20 calls.*costing", printed)
    assert not Path("runs").exists()


def cell_of(stage, **values):
    return Parameters(stage, vars(stage(**values)))


def test_the_second_notebook_follows_the_firsts_cell_and_shares_no_edit_with_the_third():
    first = cell_of(DefineOptions)
    second, third = cell_of(RunOptions, run_dir="v2"), cell_of(AnalyzeOptions, run_dir="v2")
    first.edit(data="a.jsonl")
    first.hand_on("data")
    third.edit(run_dir="v1")
    assert (second.data, second.run_dir) == ("a.jsonl", "v2")
    second.edit(data="own.jsonl")
    first.hand_on()
    assert (first.data, second.data) == ("a.jsonl", "own.jsonl")
    second.reset("data")
    assert second.data == "a.jsonl"

    second.edit(data="own.jsonl")
    cell_of(DefineOptions, data="b.jsonl").hand_on()
    assert second.data == "b.jsonl" and cell_of(RunOptions, data="c.jsonl").data == "c.jsonl"


def test_an_edit_gives_way_to_a_changed_cell():
    cell_of(RunOptions).edit(judge="edited", repeats=2)
    changed = cell_of(RunOptions, judge="typed")
    assert (changed.judge, changed.repeats, changed.edited) == ("typed", 2, ["repeats"])


def test_an_option_that_a_copy_lacks_has_its_default_and_cannot_be_edited():
    p = Parameters(RunOptions, {"data": "a.csv"})
    p.edit(repeats=1)
    assert (p.repeats, p.to_dict()) == (1, {"data": "a.csv"})
    with pytest.raises(ek.InputError, match=r"no parameter 'repeats'.*evalkit init"):
        p.edit(repeats=2)
    with pytest.raises(AttributeError, match="evalkit init"):
        nb.make_backend()


def test_edits_of_format_1_are_kept():
    stored = {
        "data = 'sample:v2'": "a.csv",
        "define: data": "a.csv",
        "define: sheet": "from the first cell",
        "run: run_dir = 'auto'": "runs/second",
        "run_dir = 'latest'": "runs/third",
        "judge = ''": "m",
        "with the rows' text": False,
    }
    Path(".evalkit-edits.json").write_text(json.dumps(stored))
    first, second, third = map(cell_of, STAGES)
    third.edit(language="ja")  # which writes the file anew
    assert (first.data, third.run_dir, third.language) == ("a.csv", "runs/third", "ja")
    assert (second.data, second.sheet) == ("a.csv", "from the first cell")
    assert (second.run_dir, second.judge) == ("runs/second", "m")
    assert remembered("with the rows' text", True) is False


def test_the_latest_run_is_the_last_one_asked_for_even_if_it_was_finished():
    for name in ("a", "b", "a"):
        ek.evaluate([{"query": "Q?", "response": name, "ground_truth": "a"}], ["f1_score"], f"runs/{name}")
    assert AnalyzeOptions().run().name == "a"


def test_ranked_runs_are_held_to_the_thresholds_of_the_one_analysed():
    data = [{"query": "Q?", "response": "red fox", "ground_truth": "red hen"}]
    for name, mark in {"old": 0.4, "new": 0.8, "third": 0.8}.items():
        ek.evaluate(data, ["f1_score"], name, thresholds={"f1_score": mark})
    options = AnalyzeOptions("new", "old", ["third"])

    report = options.report(options.run())

    assert set(report.ranking.summary()["pass_rate"]) == {0} and "Here f1_score passes at 0.8" in report.reasons[-2]
