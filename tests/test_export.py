"""Exports: what they hold, that they load back, and that none replaces a file that was edited."""

import csv
from pathlib import Path

import openpyxl
import pandas as pd
import pytest

import evalkit as ek
from evalkit.results.labels import save_label
from tests.dataset.shapes import written
from tests.runs import run_of

EDITS = {
    "a score": lambda book: book.active.cell(2, book.active.max_column - 2, 3),
    "a column": lambda book: book.active.cell(1, book.active.max_column + 1, "mine"),
    "a row": lambda book: book.active.delete_rows(2),
    "a sheet": lambda book: book.create_sheet(),
}


@pytest.mark.parametrize("edit", EDITS)
def test_an_edited_workbook_is_never_replaced(edit):
    run = run_of([5, 1])
    path = run.export("results.xlsx")
    book = openpyxl.load_workbook(path)
    EDITS[edit](book)
    book.save(path)
    edited = path.read_bytes()
    for frame in (run.to_wide(reasons=True), run.summary()):
        with pytest.raises(ek.InputError, match=r"was edited.*another name"):
            ek.export(frame, path)
    assert path.read_bytes() == edited


@pytest.mark.parametrize("content", [b"a,b\n1,2\n", b"\xff\x00 no table"])
def test_a_file_that_evalkit_did_not_write_is_never_replaced(content):
    Path("mine.csv").write_bytes(content)
    with pytest.raises(ek.InputError, match="comes from elsewhere"):
        run_of([5]).export("mine.csv")
    assert Path("mine.csv").read_bytes() == content


@pytest.mark.parametrize("name", ["out.xlsx", "out.csv"])
def test_an_export_that_nobody_edited_is_replaced(name):
    first = pd.DataFrame({"query": ["a", "b"], "label": ["pass", "fail"]})
    for frame in (first, first[:1], first.assign(label=None), first[["query"]].assign(more="x")):
        written = ek.load(ek.export(frame, name))
        assert (len(written), written.columns) == (len(frame), list(frame.columns))


@pytest.mark.parametrize("name", ["labels.xlsx", "labels.csv"])
def test_a_notebook_runs_again_once_its_sheet_has_been_labelled(name, capsys):
    sheet = ek.sample_to_label(run_of([5] * 20), 5)
    path = ek.export(sheet, name)
    filled = sheet.assign(label="pass")
    (filled.to_csv if name.endswith("csv") else filled.to_excel)(path, index=False)
    labelled = path.read_bytes()
    assert ek.export(sheet, name) == path and path.read_bytes() == labelled
    assert "left as it is" in capsys.readouterr().err


GUARDED = {
    "-5度": "-5度",
    "-3.5%": "-3.5%",
    "---": "---",
    "'tis": "'tis",
    "- tent\n- stove, 2": " - tent\n- stove, 2",
    "- テント、寝袋": " - テント、寝袋",
    '- HYPERLINK("x")': '\'- HYPERLINK("x")',
    "-2+3+cmd|' /C calc'!A0": "'-2+3+cmd|' /C calc'!A0",
    "-A1": "'-A1",
    "=1+1": "'=1+1",
    "＠me": "'＠me",
    " - spaced": "' - spaced",
    "'=quoted": "''=quoted",
    "\tx": "'\tx",
}


def test_a_csv_guards_only_what_could_be_a_formula_and_loads_back_as_it_was():
    frame = pd.DataFrame({"query": "Why?", "response": list(GUARDED), "=note": None})
    with ek.export(frame, "out.csv").open(encoding="utf-8-sig", newline="") as file:
        assert [line[1] for line in csv.reader(file)][1:] == list(GUARDED.values())
    assert ek.load("out.csv").rows == frame.to_dict("records")


@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL, csv.QUOTE_NONNUMERIC])
def test_the_apostrophes_in_another_programs_csv_are_text(quoting):
    frame = pd.DataFrame({"query": ["Which sign?"], "response": ["'-' is the sign"]})
    frame.to_csv("theirs.csv", index=False, quoting=quoting, encoding="utf-8-sig", lineterminator="\r\n")
    assert ek.load("theirs.csv").rows == frame.to_dict("records")


@pytest.mark.parametrize("name", ["out.xlsx", "out.csv"])
def test_an_export_has_the_labels_and_the_baseline_beside_each_row(name):
    old = run_of([5, 5, 1], response=["Old 0.", "Old 1.", "Old 2."], order=[2, 1, 0])
    new, labels = run_of([5, 1, 5]), {"quality": {"r1": "pass"}}
    save_label(old, "r2", "quality", False)
    assert list(ek.load(new.export(name, labels)).values("quality.label")) == [None, "pass", None]
    table = ek.load(ek.compare(old, new, labels=labels).export(name))
    columns = ["change", "outcome", "baseline_outcome", "label", "baseline_label"]
    assert {row["baseline_response"]: [row[f"quality.{column}"] for column in columns] for row in table.rows} == {
        "Old 0.": [None, "pass", "pass", None, None],
        "Old 1.": ["regressed", "fail", "pass", "pass", None],
        "Old 2.": ["improved", "pass", "fail", None, "fail"],
    }


def test_a_sheet_to_label_has_no_json_and_marks_a_text_that_its_row_cannot_show():
    steps = [("tool", "find", {"huts": [{"id": 7}]}, '{"beds": [2, 4]}'), ("say", "Long. " * 600)]
    rows = [{"query": "Which hut?", "context": [{"price": 30}], "response": written(steps)}]
    run = ek.evaluate(rows, [lambda response: True], progress=False)
    sheet = ek.sample_to_label(run)
    assert sheet["context"][0] == "price = 30"
    assert sheet["response"][0].startswith("called find: huts = ((id = 7))\ntool: beds = (2, 4)\nassistant: Long.")
    page = openpyxl.load_workbook(ek.export(sheet, "sheet.xlsx")).active
    assert [page.column_dimensions[letter].width for letter in "BCD"] == [12, 12, 100]
    assert [bool(cell.comment) for cell in page[2]] == [False, False, False, True, False]
    assert all(cell.alignment.wrap_text for cell in page[2])
    for name in ("filled.xlsx", "filled.csv"):
        labels = {next(iter(run.measures)): ek.export(sheet.assign(label="fail"), name)}
        assert "fail" in ek.load(run.export("labelled.csv", labels)).rows[0].values()


def test_a_report_exports_each_run_with_its_baseline():
    old, new = run_of([5, 5]), run_of([5, 1])
    for report, count in ((ek.Report(new, old), 1), (ek.Report(ek.rank([old, new])), 2)):
        paths = report.export("csv")
        assert len(paths) == count and list(ek.load(paths[-1]).values("quality.change")) == [None, "regressed"]


def test_a_short_prompt_is_not_shown_whole_through_its_name():
    assert ek.Variant("small", "簡潔に答えて。").described()["prompt_name"] == "簡潔に"
