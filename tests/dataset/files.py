import csv
import io
import json
from pathlib import Path

import openpyxl
import pytest

from evalkit.dataset import load
from evalkit.errors import InputError

INPUTS = Path(__file__).parents[1] / "inputs"


def saved(content, name="data.txt", encoding="utf-8"):
    path = Path(name)
    path.write_bytes(content if isinstance(content, bytes) else content.encode(encoding))
    return path


def jsonl(rows):
    return "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)


def table(rows, **dialect):
    out = io.StringIO()
    csv.writer(out, **dialect).writerows([list(rows[0]), *([row[name] for name in rows[0]] for row in rows)])
    return out.getvalue()


def workbook(edit=lambda sheet: None, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    edit(book.worksheets[0])
    book.save("data.xlsx")
    return Path("data.xlsx")


def refused(source, **options):
    with pytest.raises(InputError) as caught:
        load(source, **options)
    return str(caught.value)
