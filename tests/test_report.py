"""What leaves the project: the report, the CI files and the spreadsheets."""

import csv
import json
from pathlib import Path
from xml.etree import ElementTree

import mistune
import nbformat
import openpyxl
import pandas as pd
import pytest
from bs4 import BeautifulSoup
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook, new_output
from playwright.sync_api import expect

import evalkit as ek
from evalkit.display.blocks import ABSENT
from evalkit.notebook.headless import Notebooks
from evalkit.report.page import notebook_page
from evalkit.report.rows import word_diff
from evalkit.results.labels import AT_RANDOM, save_label
from tests.browser import chromium
from tests.runs import INPUTS, paired, run_of

MARKUP = [row["response"] for row in ek.load(INPUTS / "13-markup-in-text.jsonl").rows]
AWKWARD = [*MARKUP, '<img src="http://127.0.0.1:9/x" onerror="alert(1)"></script>', "  山小屋は\n\n七月に  開きます"]


def page_of(*cells, **options):
    nbformat.write(new_notebook(cells=list(cells)), "any.ipynb")
    return notebook_page("any.ipynb", **options)


def showing(*displays):
    return new_code_cell(
        "secret_code()", outputs=[new_output("display_data", {"text/html": d._repr_html_()}) for d in displays]
    )


@pytest.mark.slow
def test_the_report_is_one_quiet_file_with_a_working_table():
    columns = {"topic": ["<b>odd</b>"] * 7 + ["plain"] * 7}
    baseline = run_of([5] * 14, **columns)
    run = run_of([1, 2, 1.5, 2.5, 1, 1, 1, 3, 4, 5, 5, 5, 5, "error"], response=AWKWARD + ["Fine."] * 7, **columns)
    with Notebooks() as notebooks:
        assert isinstance(notebooks.analyze(run.path, {"baseline": str(baseline.path)}), ek.GateError)
    address = (run.path / "report.html").resolve().as_uri()

    with chromium() as browser:
        page, heard = browser.new_page(), []
        page.on("request", lambda request: heard.append(request.url))
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda what: heard.append(what))
        page.goto(address)
        assert page.locator(".ek").first.inner_text().startswith("Hold")
        rows, status = page.locator(".ek-browse tbody tr:visible"), page.locator("output")
        assert rows.count() == 0 and page.evaluate("document.documentElement.scrollHeight") < 1100

        page.get_by_text("What went wrong?").click()
        page.get_by_role("button", name="7", exact=True).click()
        assert sorted(rows.locator("td:first-child").all_inner_texts()) == [
            f"r{n}\ntopic: <b>odd</b>" for n in range(7)
        ]
        page.emulate_media(media="print")
        expect(status).to_be_visible()
        expect(status).to_contain_text("7 of 14 rows · Other failures · quality")
        expect(page.get_by_text("checksum of the data")).to_be_visible()
        page.emulate_media(media="screen")
        page.get_by_text("What went wrong?").click()
        page.get_by_text("Does one kind of question fare worse?").click()
        page.get_by_role("button", name="7 (1 with no result)").click()
        expect(status).to_have_text("7 of 14 rows · topic: plain · quality")
        expect(rows.first).to_contain_text("plain")

        page.get_by_role("button", name="Show all").click()
        assert set(AWKWARD) <= set(rows.locator("[data-label=answer]").all_inner_texts())
        page.get_by_label("Outcome").select_option("fail")
        expect(rows).to_have_count(7)
        page.get_by_label("Search").fill("WEEK_PASS")
        expect(rows).to_have_count(1)
        page.get_by_label("Outcome").select_option("")
        found = {"fail": 0, "timed out": 1, "topic": 0, "plain 13?": 1, "Answer 3.": 2, "r1": 1, "r1, r12,r3": 3}
        for words, count in found.items():
            page.get_by_label("Search").fill(words)
            expect(rows).to_have_count(count)
        page.get_by_label("Search").fill("")
        page.get_by_label("Outcome").select_option("regressed")
        expect(rows).to_have_count(7)
        expect(rows.first).to_contain_text("pass 5 / 5 → ✗ fail 1 / 5")
        page.get_by_label("Outcome").select_option("")
        page.get_by_label("Slice").select_option("topic: plain")
        for order, expected in {
            "↑": ["3", "4", "5", "5", "5", "5", ""],
            "↓": ["5", "5", "5", "5", "4", "3", ""],
        }.items():
            page.get_by_label("Sort by").select_option(f"quality {order}")
            assert rows.locator("[data-sort]").evaluate_all("cells => cells.map(cell => cell.dataset.sort)") == expected
        assert heard == [address]

        plain = browser.new_context(java_script_enabled=False).new_page()
        plain.goto(address)
        plain.get_by_text("What were the answers?").click()
        assert plain.locator(".ek-browse tbody tr:visible").count() == 14 and plain.locator("figure").is_visible()

        for language in ("en", "ja"):
            page.goto(ek.Report(wide_ranking(), language=language).to_html("wide.html").resolve().as_uri())
            page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
            for media, width in (("screen", 1280), ("screen", 375), ("print", 700)):  # the last is A4, less its margins
                page.emulate_media(media=media)
                page.set_viewport_size({"width": width, "height": 700})
                assert page.evaluate(TOO_WIDE) == [], (language, media, width)


TOO_WIDE = """[document.documentElement, ...document.querySelectorAll('.ek-scroll')]
    .filter(box => box.scrollWidth > box.clientWidth + 1).map(box => box.textContent.slice(0, 80))"""


def wide_ranking():
    names = ["groundedness", "intent_resolution", "response_completeness", "tool_call_accuracy"]
    columns = {"topic": ["returns", "shipping"] * 10, "response": ["A long answer, of many words. " * 9] * 20}
    scores = ({name: [5] * (20 - n) + [1] * n for name in names} for n in range(6))
    return ek.rank({f"the-prompt-number-{n}": run_of(each, **columns) for n, each in enumerate(scores)})


def test_any_notebook_loses_its_code_logs_secrets_paths_and_requests(monkeypatch):
    monkeypatch.setenv("EVALKIT_JUDGE_API_KEY", "k3y-0123456789")
    remote = '<script src="http://x.test/a.js"></script><img src="//x.test/b.png"><p onclick="go()" style="background:url(http://x.test/c)">kept</p>'
    outputs = [
        new_output(
            "stream", name="stdout", text=f"key k3y-0123456789, read {Path.cwd()}/data.csv and C:\\Users\\me\\a.csv"
        ),
        new_output("stream", name="stderr", text="a warning"),
        new_output("error", ename="Oops", evalue="bad", traceback=["a traceback"]),
        new_output(
            "display_data", {"text/plain": "Password(value='x')", "application/vnd.jupyter.widget-view+json": {}}
        ),
        new_output(
            "display_data", {"text/html": f"{remote}<style>@import 'http://x.test/d';</style><i>{Path.cwd()}</i>"}
        ),
        new_output("display_data", {"image/png": "iVBORw0KGgo=", "text/plain": "a figure"}),
    ]
    page = page_of(
        new_markdown_cell("# Title\nFrom $15 to $60. ![](http://x.test/e.png)"),
        new_code_cell("secret_code()", outputs=outputs),
    )
    for gone in (
        "secret_code",
        "k3y-",
        str(Path.cwd()),
        "Users",
        "a warning",
        "traceback",
        "Password",
        "x.test",
        "onclick",
    ):
        assert gone not in page
    for kept in ("<title>Title</title>", "From $15 to $60.", "data.csv", "kept", "data:image/png"):
        assert kept in page


def test_pictures_and_markdown_that_a_notebook_adds_are_kept():
    pasted = new_markdown_cell("![](attachment:a.png)", attachments={"a.png": {"image/png": "PASTED=="}})
    outputs = [
        new_output("display_data", {"image/png": "DRAWN==="}, metadata={"image/png": {"width": 300}}),
        new_output("display_data", {"image/svg+xml": "<svg><script>go()</script></svg>"}),
        new_output("display_data", {"text/markdown": "**bold** <script>go()</script>"}),
        new_output("stream", name="stdout", text="\x1b[31m<b>red</b>"),
    ]
    page = BeautifulSoup(page_of(pasted, new_code_cell(outputs=outputs)), "html.parser").main
    sources = ["data:image/png;base64,PASTED==", "data:image/png;base64,DRAWN===", "data:image/svg+xml;base64,PHN2"]
    assert [image["src"][:30] for image in page.select("img")] == sources and page.select("img[width='300']")
    assert (page.strong.text, page.pre.text) == ("bold", "<b>red</b>") and not page.select("script")


def test_a_report_from_python_is_as_safe_as_a_notebooks(monkeypatch):
    monkeypatch.setenv("EVALKIT_JUDGE_API_KEY", "k3y-0123456789")
    texts = [*AWKWARD, f"PRIVATE k3y-0123456789 in {Path.cwd()}"]
    report = ek.Report(run_of([1] * len(texts), response=texts), run_of([5] * len(texts)), ["mean >= 4"])
    whole = report.to_html("new/whole.html").read_text(encoding="utf-8")
    page = BeautifulSoup(whole, "html.parser", preserve_whitespace_tags={"td"})
    assert set(AWKWARD) <= {cell.text for cell in page.select("[data-label=answer]")}
    assert not page.main.select("script, img") and "default-src 'none'" in whole
    assert "PRIVATE" in whole and "k3y-" not in whole and str(Path.cwd()) not in whole
    assert "PRIVATE" not in report.to_html("bare.html", row_text=False).read_text(encoding="utf-8")
    with pytest.raises(ek.InputError, match=r"\.html file"):
        report.to_html(report.run.path / "rows.jsonl")


def test_the_command_reports_on_a_folder_by_its_executed_notebook_or_else_without_one(evalkit):
    def report_of(folder, *flags):
        assert evalkit("report", folder, *flags)[0] == 0
        return Path(folder, "report.html").read_text(encoding="utf-8")

    files = {name: [{"id": 1, "response": f"PRIVATE {name}", "truth": "a"}] for name in "ab"}
    ek.experiment(None, files, ["f1_score"], "trial", gates=["mean >= 0.9"])
    assert "Which version is best?" in report_of("trial") and "f1_score.mean &gt;= 0.9" in report_of("trial")
    assert "PRIVATE" in report_of("trial/a") and "PRIVATE" not in report_of("trial/a", "--no-row-text")
    nbformat.write(new_notebook(cells=[new_code_cell("never_run()")]), "trial/a/03_analyze.ipynb")
    assert "How many answers pass?" in report_of("trial/a")
    added = new_code_cell(outputs=[new_output("stream", name="stdout", text="our own cell")])
    nbformat.write(new_notebook(cells=[added]), "trial/a/03_analyze.ipynb")
    assert "our own cell" in report_of("trial/a")
    assert evalkit("report", ".")[0] == 2


@pytest.mark.slow
@pytest.mark.parametrize(("language", "row_text"), [("en", False), ("ja", True)])
def test_python_and_the_notebook_write_the_same_report_and_a_released_notebook_has_all_of_it(language, row_text):
    def cards(path):
        page = BeautifulSoup(path.read_text(encoding="utf-8"), "html.parser")
        return [" ".join(card.get_text(" ").split()) for card in page.select("h1, div.ek")], page.select("h2")

    baseline, run = (run_of(scores, topic=["a", "b"] * 10) for scores in paired(10, 0, 10))
    expected, _ = cards(ek.Report(run, baseline, language=language).to_html("python.html", row_text))
    for folder in (None, INPUTS / "notebooks-released"):
        with Notebooks(folder) as notebooks:
            notebooks.analyze(run.path, {"baseline": str(baseline.path), "language": language}, row_text)
        written, headings = cards(run.path / "report.html")
        assert set(expected) <= set(written) if folder else written == expected
    assert headings and all(heading.text.isascii() == (language == "en") for heading in headings)


def test_a_report_can_leave_out_all_row_text():
    def quoting(response):
        if "7" in response:
            raise ValueError(response)
        return ek.Verdict(passed="old" in response, reason=f"It says {response}", details={"unsupported": [response]})

    old, new = (
        ek.evaluate(
            [
                {
                    "id": n,
                    "query": f"PRIVATE {n}",
                    "context": "PRIVATE",
                    "name": f"PRIVATE {n}",
                    "mail": f"PRIVATE {n % 4}",
                    "response": f"PRIVATE {side} {n}",
                }
                for n in range(9)
            ],
            [quoting],
            side,
        )
        for side in ("old", "new")
    )
    report = ek.Report(new, old, ["pass_rate >= 0.5"])
    report.write()
    sections = "verdict themes pass_rates distributions change slices regressed_rows worst_rows rows provenance"
    cell = showing(
        *(getattr(report, name)() for name in sections.split()),
        new,
        report.gate,
        ek.load(list(new.rows.values())),
        ek.show(new.to_wide()),
        new.to_wide(),
    )
    assert "PRIVATE" in page_of(cell)
    page = page_of(cell, row_text=False)
    assert "PRIVATE" not in page and "fell from 100% to 0%" in page
    assert not any(
        "PRIVATE" in (new.path / name).read_text(encoding="utf-8")
        for name in ("results.json", "junit.xml", "summary.md")
    )


@pytest.mark.parametrize("lost", [5, 20], ids=["inconclusive", "hold"])
@pytest.mark.parametrize(
    ("column", "value", "by", "in_ci_files", "without_row_text"),
    [
        ("category", "returns", [], True, False),
        ("category", "returns", ["category"], True, True),
        ("customer", "Some Name", [], False, False),
        ("category", "someone@example.test", [], False, False),
        ("mail", "someone@example.test", ["mail"], False, False),
        ("topic", "My card was charged twice.", [], False, False),
        ("note", "The customer, of 12 Elm St, is ill and asked for a refund", ["note"], False, False),
        ("complaint", "I am ill. Call me back", ["complaint"], False, False),
    ],
)
def test_ids_and_slice_names_are_row_text(lost, column, value, by, in_ci_files, without_row_text):
    def scored(broken):
        rows = [
            {
                "id": f"ticket-{n}",
                column: value if n < lost else "other",
                "response": "no" if broken and n < lost else "yes",
            }
            for n in range(60)
        ]
        return ek.evaluate([row | {"truth": "yes"} for row in rows], ["f1_score"])

    def ci_files(**options):
        report.write(**options)
        return [
            (report.run.path / name).read_text(encoding="utf-8") for name in ("results.json", "junit.xml", "summary.md")
        ]

    report = ek.Report(scored(True), scored(False), by=by)
    cell = showing(
        *(getattr(report, name)() for name in ("verdict", "themes", "change", "slices", "regressed_rows", "rows")),
        report.comparison,
    )
    whole = page_of(cell)
    assert value in whole and "data-neutral" not in whole
    assert [value in text for text in ci_files()] == [in_ci_files] * 3
    for text in [page_of(cell, row_text=False), *ci_files(row_text=False)]:
        assert (value in text, "group 1" in text) == (without_row_text, not without_row_text) and "ticket-" not in text


@pytest.mark.parametrize(("key", "row_text"), [("someone@example.test", True), ("Some Name", False)])
def test_the_key_of_an_object_can_be_row_text(key, row_text):
    reviews = [{key: "approved" if at < 80 else "rejected"} for at in range(100)]
    old, new = (run_of(scores, reviews=reviews) for scores in paired(80, 0, 20))
    report = ek.Report(new, old)
    report.write(row_text)
    shared = [(new.path / name).read_text(encoding="utf-8") for name in ("results.json", "junit.xml", "summary.md")]
    shared.append(page_of(showing(report.verdict(), report.slices(), report.rows()), row_text=False))
    assert key in report.reasons[0] and all(key not in text and "column 4" in text for text in shared)


def test_results_can_be_exported_again():
    labels = ["cat", "dog"]
    run_of({"a": [5, 1]}, label=labels).export("r.xlsx")
    run_of({"b": [1, "error"]}, label=labels).export("r.xlsx")
    assert "b.score" in ek.load("r.xlsx").columns


def test_a_report_of_long_rows_stays_small_and_says_what_it_cut():
    report = ek.Report(run_of([1] * 500, response=["長い答え。" * 2000] * 500))
    page = page_of(showing(report.rows(), report.worst_rows()))
    assert len(page.encode()) < 2_000_000 and "Texts are cut" in page and page.count('data-outcome="fail"') == 508


def test_a_large_run_shows_a_stated_sample_with_failures_first():
    table = ek.Report(run_of([5] * 1500 + ["error", 2, 1])).rows().html
    assert [cell.text for cell in BeautifulSoup(table, "html.parser").select("td:first-child", limit=4)] == [
        "r1502",
        "r1501",
        "r1500",
        "r0",
    ]
    assert "1,000 of 1,503 rows" in table


@pytest.mark.parametrize(
    ("scores", "gates", "with_baseline", "outcome", "passed"),
    [
        ([5] * 80, [], False, "scored", None),
        ([5] * 80, ["mean >= 4"], True, "ship", True),
        ([3] * 80, ["mean >= 4"], True, "fail", False),
        ([5] * 70 + ["error"] * 10, ["mean >= 4"], True, "inconclusive", False),
        (["error"] * 80, ["pass_rate >= 0"], False, "broken", False),
    ],
)
def test_the_verdict_is_the_worst_of_gate_and_comparison(scores, gates, with_baseline, outcome, passed):
    report = ek.Report(run_of(scores), run_of([5] * 80) if with_baseline else None, gates)
    report.write()
    written = json.loads((report.run.path / "results.json").read_bytes(), parse_constant=pytest.fail)
    assert (written["outcome"], written["passed"]) == (outcome, passed)
    totals = ElementTree.parse(report.run.path / "junit.xml").getroot().attrib
    assert (totals["failures"] == totals["errors"] == "0") is (passed is not False)


@pytest.mark.parametrize("value", [*MARKUP, "@team [a](http://x.test) __b__ \x07"])
def test_users_text_stays_text_in_markdown_and_xml(value):
    value = " ".join(value.split()).rstrip(".")  # a passage would be withheld
    old, new = paired(10, 0, 10)
    topics = ["plain"] * 10 + [value] * 10
    report = ek.Report(run_of(new, topic=topics), run_of(old, topic=topics), by=["topic"])
    report.write()
    source = (report.run.path / "summary.md").read_text(encoding="utf-8")
    page = BeautifulSoup(mistune.create_markdown(escape=False, plugins=["table", "math"])(source), "html.parser")
    assert page.select("table")[-1].td.text == f"topic: {value}"
    assert not page.select("a, code, b, strong, .math") and "@team" not in source
    assert "topic" in ElementTree.parse(report.run.path / "junit.xml").find(".//failure").text


def test_show_keeps_text_that_pandas_would_change():
    page = BeautifulSoup(ek.show(pd.DataFrame({"answer": AWKWARD})).html, "html.parser")
    assert [cell.text for cell in page.select(".mathjax_ignore td")] == AWKWARD


def test_the_word_diff_marks_only_what_changed():
    assert word_diff("Within 30 days <b>", "Within 90 days <b>") == (
        "Within <del>30</del> days &lt;b&gt;",
        "Within <ins>90</ins> days &lt;b&gt;",
    )
    assert word_diff("七月に開きます", "八月に開きます")[1] == "<ins>八</ins>月に開きます"


def test_a_score_is_never_shown_rounded_across_its_threshold():
    assert "fail 2.999" in ek.Report(run_of([2.999])).rows().html


def test_xlsx_keeps_every_text_and_makes_no_formula():
    texts = [*AWKWARD, "0420", "+1", "@me", "#N/A"]
    path = run_of([5] * len(texts), response=texts, **{"=big": [9007199254740993] * len(texts)}).export("out/r.xlsx")
    sheet = openpyxl.load_workbook(path).active
    assert [cell.value for cell in sheet["C"]] == ["response", *texts]
    assert {cell.data_type for line in sheet for cell in line} == {"s", "n"}
    assert [cell.value for cell in sheet[2]][3:6] == ["9007199254740993", 5, "pass"]


def test_xlsx_takes_control_characters_and_says_where_it_cuts():
    ek.export(pd.DataFrame({"response": ["bell\x07 _x0041_", "x" * 40_000]}), "r.xlsx")
    bell, long = (row["response"] for row in ek.load("r.xlsx").rows)
    assert bell == "bell\x07 _x0041_" and len(long) == 32_767 and long.endswith("has it whole]")


def test_csv_has_excels_byte_order_mark_and_defuses_formulas():
    ek.export(pd.DataFrame({"a": ["=SUM(B2:B9)", " @x", "-5", "山小屋", None], "b": [-1.5, 1, 1, 1, 1]}), "r.csv")
    assert Path("r.csv").read_bytes().startswith(b"\xef\xbb\xbf")
    with Path("r.csv").open(encoding="utf-8-sig", newline="") as file:
        assert list(csv.reader(file))[1:] == [
            ["'=SUM(B2:B9)", "-1.5"],
            ["' @x", "1.0"],
            ["-5", "1.0"],
            ["山小屋", "1.0"],
            ["", "1.0"],
        ]


def test_labels_show_beside_the_judges_own_rate():
    run = run_of([5] * 78 + [1] * 22, person=["pass"] * 57 + ["fail"] * 43)
    assert ek.Report(run).agreement().html.startswith(ABSENT)
    for row_id, row in run.rows.items():
        save_label(run, row_id, "quality", row["person"] == "pass", AT_RANDOM)
    for report in ek.Report(run), ek.Report(run, labels={"quality": "person"}):
        assert "quality is 57%" in report.reasons[0] and "the judge gives 78%" in report.reasons[0]
        assert all(figure in repr(report.pass_rates()) for figure in ("78.0%", "57.0%", "79% of 100"))
        assert report.to_dict()["labels"]["quality"]["pass_rate"] == pytest.approx(0.57)


def test_a_column_of_labels_is_no_slice_and_one_sided_labels_correct_nothing():
    old, new = paired(74, 114, 6, 6)
    person = ["pass" if score == 5 else "fail" for score in new]
    baseline, run = run_of(old), run_of(new, person=person, some=[label.replace("pass", "") for label in person])
    assert ek.Report(run_of(new, person=person), baseline, labels={"quality": "person"}).outcome == "ship"
    assert ek.Report(run, labels={"quality": "some"}).to_dict()["labels"]["quality"]["pass_rate"] is None
    with pytest.raises(ek.InputError, match="whose answers"):
        ek.Report(ek.rank([baseline, run, run_of(new)]), labels={"quality": {"r0": "pass"}})


def test_a_sampled_row_is_numbered_by_its_place_in_the_file():
    run = ek.evaluate([{"id": n + 1, "response": "a", "truth": "b"} for n in range(100)], ["f1_score"], sample=5)
    page = page_of(showing(ek.Report(run).rows()), row_text=False)
    assert all(f">row {row_id}<" in page for row_id in run.rows)


def test_a_large_table_keeps_the_rows_that_improved():
    old, new = paired(both=50, gained=3, lost=2, neither=1200)
    table = ek.Report(run_of(new), run_of(old)).rows().html
    assert (table.count('data-flip="improved"'), table.count('data-flip="regressed"')) == (3, 2)


def test_the_verdict_never_counts_a_skipped_row_as_passed():
    verdict = repr(ek.Report(run_of([5, 1, "skipped", "skipped"])))
    assert "1 of 4 answers passed" in verdict and "Every evaluator skipped 2 rows" in verdict


def test_the_headline_of_a_trial_says_so():
    run = ek.evaluate([{"id": n, "response": "yes", "ground_truth": "yes"} for n in range(9)], ["f1_score"], sample=2)
    assert ek.Report(run, gates=["pass_rate >= 1"]).headline.endswith("on a sample of only 2 answers")
