"""An export never replaces a file that was edited."""

from pathlib import Path

import openpyxl
import pandas as pd
import pytest

import evalkit as ek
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
