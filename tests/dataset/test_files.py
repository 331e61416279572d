import csv
import datetime
import json
import random
import re
import subprocess
import sys
import zipfile
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from evalkit.dataset import load, strict
from evalkit.dataset.readers import xlsx
from evalkit.errors import ServiceError
from tests.dataset.files import jsonl, refused, saved, table, workbook

ROWS = [
    {"id": "001", "query": "Where is the café?", "response": 'Left, by the 44" pole;\nthen up | on'},
    {"id": "002", "query": "Which version costs €15?", "response": "3.10"},
    {"id": "003", "query": "Any fees?", "response": "None"},
]
CSV, JSONL, FRAME = table(ROWS), jsonl(ROWS), pd.DataFrame(ROWS)
GRID = [list(ROWS[0]), *(list(row.values()) for row in ROWS)]
JAPANESE = [
    "受付時間は平日の10:00～18:00です。",
    "送料は5,000円以上で無料です。",
    "返品は購入後30日以内であれば承ります。",
    "①注文番号、②お名前をお知らせください。",
    "テントのポールはサポート窓口で交換できます。",
]
SAME_ROWS = {
    "csv": CSV,
    **{f"separator {name}": table(ROWS, delimiter=name) for name in ";\t|"},
    "all quoted": table(ROWS, quoting=csv.QUOTE_ALL),
    "old Mac line ends": CSV.replace("\r\n", "\r"),
    "sep hint": "sep=;\r\n" + table(ROWS, delimiter=";"),
    "titles": "Answers, second round\r\nPrompt:,v2,\r\n,,\r\n" + CSV,
    "title as wide as the header": "Model,small,April\r\n" + CSV,
    "title in brackets": "[Draft] answers\r\n" + CSV,
    "PowerShell type line": "#TYPE System.Management.Automation.PSCustomObject\r\n" + CSV,
    "spare separator on each row": CSV.replace("\r\n", ",\r\n").replace(",\r\n", "\r\n", 1),
    "header repeated": table(ROWS[:1]) + "\ufeff" + table(ROWS[1:]),
    "dashes under the header": CSV.replace("\r\n", "\r\n---,---,---\r\n", 1),
    "jsonl": JSONL,
    "jsonl with gaps and CRLF": "\r\n" + JSONL.replace("\n", "\r\n\r\n") + "\x1a",
    "jsonl files joined with their marks": "".join("\ufeff" + jsonl([row]) for row in ROWS),
    "array": json.dumps(ROWS, indent=2),
    "objects over lines": "\n".join(json.dumps(row, indent=2) for row in ROWS),
    "under a key": json.dumps({"evaluators": [{"type": "f1"}], "answers": ROWS}),
    "under a key beside a prompt": json.dumps({"prompt": "Be brief.", "data": ROWS}),
    "keyed by id": json.dumps(FRAME.set_index("id").to_dict("index")),
    "item wrappers": jsonl({"item": row} for row in ROWS),
    "lists of columns": json.dumps(FRAME.to_dict("list")),
    **{f"pandas {orient}": FRAME.to_json(orient=orient) for orient in ("columns", "split")},
}


@pytest.mark.parametrize("name", ["data.csv", "data.jsonl"])
@pytest.mark.parametrize("form", SAME_ROWS)
def test_the_container_is_told_by_content_and_changes_nothing(form, name):
    assert load(saved(SAME_ROWS[form], name)).rows == ROWS


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"])
@pytest.mark.parametrize("content", [CSV, JSONL], ids=["csv", "jsonl"])
def test_windows_encodings_give_the_same_rows(content, encoding):
    data = load(saved(content, encoding=encoding))

    assert data.rows == ROWS
    assert any(encoding in note for note in data.notes) == (encoding != "utf-8-sig")


@pytest.mark.parametrize(("encoding", "answer"), [("utf-8", "東京のカフェ"), ("cp1252", "It’s £5 at the café")])
def test_text_that_is_not_ascii_may_come_late(encoding, answer):
    content = "query,response\n" + "Where is the gate?,On the left.\n" * 12_000 + f"And then?,{answer}\n"

    assert load(saved(content, encoding=encoding)).rows[-1]["response"] == answer


@pytest.mark.parametrize("seed", range(20))
def test_what_japanese_excel_saves_is_read_right(seed):
    answers = ["".join(random.Random(seed + row).sample(JAPANESE, 2)) for row in range(1 + seed * 3)]
    content = table([{"query": "ご質問は？", "response": answer} for answer in answers])
    assert list(load(saved(content, encoding="cp932")).values("response")) == answers


@pytest.mark.parametrize("name", ["Shift_JIS", "shift-jis", "SJIS", "Windows-31J", "cp932"])
def test_each_name_of_cp932_reads_the_characters_that_windows_adds(name):
    path = saved("query,response\n手順は？,①㈱山田～\n", encoding="cp932")
    assert load(path, encoding=name).rows[0]["response"] == "①㈱山田～"


def test_a_mostly_english_cp932_file_is_read_right_or_asks_for_its_encoding():
    english, japanese = "How long?,Thirty days.\n", "Where?,返品は30日以内です。\n"
    path = saved("query,response\n" + english * 5 + japanese, encoding="cp932")
    assert load(path).rows[-1]["response"] == "返品は30日以内です。"

    path = saved("query,response\n" + english * 400 + japanese, encoding="cp932")
    assert "ambiguous" in refused(path) and "--encoding" in refused(path)
    assert load(path, encoding="cp932").rows[-1]["response"] == "返品は30日以内です。"


@pytest.mark.parametrize("answer", ["It’s €5 at the café", "返品は30日以内です。", "café"])
@pytest.mark.parametrize("at", [0, 3, 150])
def test_a_damaged_byte_in_utf8_is_refused_and_then_found_by_line(answer, at):
    content = "query,response\n" + "".join(f"q{n}?,{answer}\n" for n in range(200))
    Path("d.csv").write_bytes(content.encode().replace(b"q%d?" % at, b"q\x92"))
    assert "ambiguous, or it is damaged" in refused("d.csv")
    assert f"line {at + 2} is not valid utf-8" in refused("d.csv", encoding="utf-8")


@pytest.mark.parametrize("usual", ["It’s fine and we’ll ship it today.", "The price is 500円 with tax."])
def test_japanese_is_found_after_many_rows_with_one_sign(usual):
    answers = [usual] * 40 + ["返品は購入後30日以内であれば無料で承ります。"]
    content = "query,response\n" + "".join(f"Well?,{answer}\n" for answer in answers)
    assert list(load(saved(content, encoding="cp932")).values("response")) == answers


def test_a_guessed_encoding_is_shown_with_the_text_it_gave():
    assert "the café" in load(saved(CSV, encoding="cp1252")).notes[0]


def test_a_given_encoding_wins_and_a_wrong_one_names_the_line():
    path = saved("query,response\nCapital?,東京\n", encoding="cp932")

    assert load(path, encoding="cp932").rows[0]["response"] == "東京"
    assert "line 2 is not valid utf-8" in refused(path, encoding="utf-8")
    assert "not an encoding" in refused(path, encoding="japanese")


@pytest.mark.parametrize(
    "row",
    [
        {"query": "q", "context": [{"text": "a"}, {"text": "b"}]},
        {"question": "q", "chat_history": [{"question": "earlier", "answer": "a"}]},
        {"messages": [{"role": "user", "content": "q"}]},
        {"query": [{"role": "user", "content": "q"}], "response": [{"role": "assistant", "content": "a"}]},
        {"question_id": 1, "choices": [{"turns": ["a"]}]},
        {"query": "Price?", "item": {"sku": "A1"}},
    ],
)
def test_a_file_of_one_row_is_not_taken_for_a_wrapper(row):
    assert load(saved(jsonl([row]))).rows == [row]


def test_places_are_physical_lines():
    assert [load(saved("Title\n\n" + CSV)).where(at) for at in range(3)] == ["line 4", "line 6", "line 7"]
    assert load(saved(SAME_ROWS["objects over lines"])).where(1) == "line 6"
    assert load(ROWS).where(1) == "row 2"


def test_units_and_totals_are_not_scored_as_unanswered_rows():
    data = load(saved("query,response,latency\n,,(ms)\nTotal,12,30\nTotal,,45\nTotal,,75\n"))

    assert [row["latency"] for row in data.rows] == ["30", "45"]
    assert "line 2, 5" in data.notes[0]
    assert len(load(saved("query,response\n(a),(b)\nTotal,12\n"))) == 2


def test_cells_keep_their_text_and_only_an_empty_one_is_missing():
    cells = ["NA", "null", "nan", " padded ", "a\u2028b\x85c\x0bd", "x" * 300_000]
    limit = csv.field_size_limit()
    data = load(saved(table([{"query": "q", "response": cell} for cell in [*cells, ""]])))

    assert [row["response"] for row in data.rows] == [*cells, None]
    assert csv.field_size_limit() == limit
    assert len(data.to_jsonl("out.jsonl").read_text(encoding="utf-8").splitlines()) == len(data)


def test_values_under_no_name_are_kept():
    assert load(saved(FRAME.to_csv())).rows[1] == {"column 1": "1", **ROWS[1]}


def test_a_value_that_is_a_role_name_does_not_make_its_row_the_header():
    assert load(saved("Frage,Antwort,\nWo?,Hier,question\nWas?,Das,x\n")).columns == ["Frage", "Antwort", "column 3"]


def test_a_space_after_each_comma_belongs_to_the_separator():
    assert load(saved('query, response\nWhy?, "Rain, mostly"\n')).rows == [
        {"query": "Why?", "response": "Rain, mostly"}
    ]


def test_a_list_of_questions_is_one_column_whatever_it_holds():
    assert load(saved("question\nIf it rains, what then?\nWhy?\n")).rows[0] == {"question": "If it rains, what then?"}


def test_what_json_cannot_hold_is_mended_and_noted():
    data = load(saved('{"a": "cut \\ud83d", "b": [NaN, -Infinity, 1e999], "c": 123456789012345678901234567890}'))

    assert data.rows == [{"a": "cut \ufffd", "b": [None, "-Infinity", "Infinity"], "c": 123456789012345678901234567890}]
    assert len(data.notes) == 2


@pytest.mark.parametrize(
    ("content", "lines", "cause"),
    [
        (JSONL[:-12], [3], "cut off"),
        ('{"query": "a",\n' + JSONL + "oops\n", [1, 5], "not valid JSON"),
        ('["a"]\n' + JSONL + "{'query': 'a'}\n", [1, 5], "not an object"),
        ("// exported\n" + SAME_ROWS["objects over lines"], [1], "comment"),
        ("```json\n" + SAME_ROWS["array"] + "\n```\n", [1, 19], "code fence"),
        (SAME_ROWS["array"].replace('"002",', '"002"'), [9], "not valid JSON"),
        (SAME_ROWS["objects over lines"].replace('?",', '?"'), [4, 9, 14], "not valid JSON"),
        (JSONL + '{"response": "a", "response": "b"}\n', [4], "'response' twice"),
        (JSONL + '{"n": ' + "9" * 5000 + "}\n" + '{"n": ' + "9" * 400 + "}\n", [4, 5], "digits"),
        (JSONL + '{"n": ' + "[" * 100_000 + "\n", [4], "nested"),
        (JSONL + '{"n": ' + "[" * 70 + "]" * 70 + "}\n", [4], "nested"),
        ('query,response\na,"never closed\nb,c\n', [2], "not closed"),
        ('query,response\na,"not closed\nb,"c"\nd,e\n', [2], "not closed"),
        ("query,response,note\na,b,c\nd,e", [3], "2 fields"),
        ("query,response,note\na,b,c\nd,one, two,\n", [3], "4 fields"),
        ("query,response\na,one, two\nb,three, four\n", [2, 3], "3 fields"),
    ],
    ids=range(16),
)
def test_each_bad_line_is_named_with_its_cause(content, lines, cause):
    message = refused(saved(content, "data.jsonl"))

    assert sorted(int(line) for line in re.findall(r"line (\d+)", message)) == lines
    assert cause in message


def test_after_twenty_bad_lines_the_rest_are_counted():
    message = refused(saved('{"query": oops}\n' * 5_000))

    assert "line 20 " in message and "line 21 " not in message and "4,980 more" in message


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "no rows"),
        ("query,response\n", "no rows"),
        ('{"data": []}', "no rows"),
        ("query,response,response\na,b,c\n", "more than one column is named 'response'"),
        ('{"question": ["a", "b"], "answer": ["c"]}', "one length"),
        (json.dumps({"train": ROWS, "test": ROWS}), "each of train, test"),
        (",".join(map(str, range(2_001))) + "\n", "limit is 2,000"),
        (b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1", "password-protected"),
        (b"PK\x03\x04 cut off", "not a readable xlsx"),
        (b"PAR1\x15 cut off", "not a readable Parquet"),
        (b"\x89PNG\r\n\x1a\n" + bytes(range(256)), "not text"),
    ],
    ids=range(11),
)
def test_an_unusable_file_is_refused_with_the_cause(content, cause):
    assert cause in refused(saved(content))


def test_a_wrong_source_says_what_to_give():
    saved(JSONL, "answers.jsonl")

    assert "Did you mean 'answers.jsonl'?" in refused("answer.jsonl")
    assert "no file" in refused("~$answers.xlsx")
    assert "not a file" in refused(".")
    assert "list of dicts" in refused({"query": ["a"]})
    assert "row 2 holds a value of type set" in refused([{"a": 1}, {"a": {1}}])


def test_input_past_a_limit_is_refused(monkeypatch):
    with Path("huge.jsonl").open("wb") as file:
        file.truncate(strict.MAX_FILE_BYTES + 1)
    with zipfile.ZipFile(workbook(data=GRID), "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("padding.xml", " " * 200_000)
    monkeypatch.setattr(xlsx, "MAX_FILE_BYTES", 100_000)

    assert "limit" in refused("huge.jsonl")
    assert "unpacks to more than" in refused("data.xlsx")
    assert "limit for a row" in refused([{"query": ["x" * 1_000_000] * 21}])


def test_a_frame_gives_plain_values():
    frame = pd.DataFrame(
        {
            "id": [7, 8],
            "count": pd.array([2**53 + 1, None], dtype="Int64"),
            "score": np.array([0.1, np.nan], dtype="float32"),
            "when": pd.to_datetime(["2031-04-05", None]),
            "context": [np.array(["a", "b"]), ("c",)],
            "flag": [np.True_, np.False_],
            "kind": pd.Categorical(["x", None]),
            3: [Decimal("3.10"), np.str_("s")],
        }
    ).set_index("id")
    first = {"id": 7, "count": 2**53 + 1, "score": 0.1, "when": "2031-04-05", "context": ["a", "b"], "flag": True}
    second = {"id": 8, "count": None, "score": None, "when": None, "context": ["c"], "flag": False}

    expected = [first | {"kind": "x", "3": "3.10"}, second | {"kind": None, "3": "s"}]
    assert json.dumps(load(frame).rows) == json.dumps(expected)
    assert "more than one column" in refused(pd.DataFrame([[1, 2]], columns=["a", "a"]))


def test_parquet_keeps_lists_and_text():
    rows = [row | {"context": ["a", "b"]} for row in ROWS]
    pd.DataFrame(rows).to_parquet("data.bin")

    assert load("data.bin").rows == rows


def test_the_sheet_with_the_data_is_found_and_two_are_a_question():
    data = load(workbook(notes=[["Owner", "Team"], ["Date", "April"]], answers=[["Round 2"], [], *GRID]))
    assert (data.rows, data.where(0)) == (ROWS, "row 4")
    assert "'answers'" in data.notes[0]

    both = workbook(old=GRID, new=GRID[:2])
    assert "sheet='old'" in refused(both)
    assert len(load(both, sheet="new")) == len(load(both, sheet=1)) == 1
    assert "Did you mean 'new'?" in refused(both, sheet="neww")


def test_workbook_cells_read_as_they_were_typed():
    def formats(sheet):
        sheet["B2"].number_format, sheet["B3"].number_format = "0000", "0%"

    cells = [420, 0.07, datetime.datetime(2031, 4, 5), datetime.time(9, 30), 3, 2.5, True, "a_x000D_\nb"]
    data = load(workbook(formats, data=[["query", "response"], *(["q", cell] for cell in cells)]))

    assert [row["response"] for row in data.rows] == ["0420", "7%", "2031-04-05", "09:30:00", 3, 2.5, True, "a\r\nb"]


def test_a_cell_merged_down_belongs_to_each_row():
    rows = [["category", "query"], ["gear", "a"], [], [], [], [], [None, "b"], [None, "c"]]
    data = load(workbook(lambda sheet: sheet.merge_cells("A2:A7"), data=rows))

    assert [row["category"] for row in data.rows] == ["gear", "gear", None]


def rewritten(path, old, new):
    with zipfile.ZipFile(path) as source, zipfile.ZipFile("changed.xlsx", "w") as target:
        for name in source.namelist():
            target.writestr(name, re.sub(old, new, source.read(name)) if "worksheets/" in name else source.read(name))
    return "changed.xlsx"


def test_a_formula_gives_its_saved_result_and_is_refused_without_one():
    path = workbook(data=[["query", "response"], ["Sum?", "=1+1"]])

    assert "row 2 has a formula with no saved result in column B" in refused(path)
    assert load(rewritten(path, rb"<v ?/>|<v></v>", b"<v>2</v>")).rows == [{"query": "Sum?", "response": 2}]


def test_a_sheet_that_understates_its_size_loses_no_row():
    assert load(rewritten(workbook(data=GRID), rb'ref="A1:C4"', b'ref="A1"')).rows == ROWS


def test_a_failed_export_says_so_and_leaves_nothing_behind():
    Path("out/taken").mkdir(parents=True)

    with pytest.raises(ServiceError, match="Could not write"):
        load(ROWS).to_jsonl("out/taken")
    assert [path.name for path in Path("out").iterdir()] == ["taken"]


def test_text_files_load_no_heavy_library():
    code = (
        "import sys, evalkit.dataset as d; d.load('data.txt'); print({'pandas', 'numpy', 'openpyxl'} & {*sys.modules})"
    )
    saved(CSV)

    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
