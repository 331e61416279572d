"""The report in Japanese, and the catalogue that it comes from."""

import re
import string
from pathlib import Path

import pytest
from bs4 import BeautifulSoup

import evalkit as ek
from evalkit.display.wording import SENTENCES, Finding, catalogue, listed, packed, restated, sentences, speaking
from evalkit.results.themes import FAULTS
from tests.catalogue import calls_of, kinds_used, messages, sources, spelt_out
from tests.local.fake_judge import FakeJudge
from tests.local.helpers import chat, judge, rows

CALL = {"name": "find", "arguments": {"a": 1}}


def slots(message):
    return {(name, spec) for _, name, spec, _ in string.Formatter().parse(message) if name}


def test_the_catalogue_has_every_message_with_its_slots_and_no_other():
    japanese = catalogue("ja")
    assert japanese.keys() == set(messages())
    assert [message for message in japanese if slots(message) != slots(japanese[message])] == []
    assert [message for message in japanese if not japanese[message]] == [" "]


def test_every_kind_of_finding_that_the_source_makes_has_a_sentence_and_is_given_its_facts():
    assert kinds_used() - SENTENCES.keys() == set()
    calls = [call for nodes in sources() for call in calls_of("Finding", nodes)]
    lacking = [
        (kind, name)
        for call in calls
        for kind in spelt_out(call)
        for name, _ in slots(SENTENCES[kind])
        if not {name.partition(".")[0], None} & {fact.arg for fact in call.keywords}  # None stands for **facts
    ]
    assert lacking == []


def test_every_sentence_is_of_a_kind_that_the_source_makes():
    assert SENTENCES.keys() - kinds_used() == set()


def test_every_theme_is_of_a_kind_that_has_its_detail():
    for kind, fault in FAULTS.items():
        assert fault.get("detail") in {None, *(name for name, _ in slots(SENTENCES[kind]))}


@pytest.mark.parametrize(
    ("evaluator", "columns"),
    [
        ("f1_score", {"ground_truth": ["あ", "い"]}),
        ("rouge_score", {"ground_truth": ["あい", "い"]}),
        ("label_match", {"ground_truth": ["あ", "い"]}),
        ("string_check", {"ground_truth": ["あ", "い"]}),
        (
            "json_match",
            {
                "response": ["あ", "[1]", '{"あ": 1}', '{"い": 1}', '{"あ": 2}', '{"あ": 2, "う": 1}'],
                "ground_truth": ['{"あ": 2}'] * 6,
            },
        ),
        ("recall_at_k", {"retrieved_ids": [["1"], ["2"]], "relevant_ids": [["1"]] * 2}),
        ("ndcg_at_k", {"retrieved_ids": [["2", "1"], ["2"]], "relevant_ids": [["1"]] * 2}),
        (
            "tool_calls_match",
            {
                "tool_calls": [[CALL], ["x"], [CALL | {"arguments": {"a": 2}}], [CALL | {"arguments": {"b": 2}}]],
                "expected_tool_calls": [[CALL]] * 4,
            },
        ),
    ],
)
def test_our_evaluators_reasons_are_stored_as_facts_and_translated(evaluator, columns):
    data = [{"response": "あ"} | dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    options = {"string_check": {"operation": "eq"}} if evaluator == "string_check" else None
    results = ek.evaluate(data, ek.define(data, [evaluator], parameters=options)).results
    with speaking("ja"):
        said = " ".join(restated(result.reason) for result in results)
    assert set(re.findall(r"[A-Za-z]{2,}", said)) <= {"find", "JSON"} and said.strip()


def test_anyone_elses_text_and_quoted_text_stay_as_they_are():
    conflict = Finding("conflicts_with_context", claim='A {b}. "c" d')
    ours = sentences(conflict, "", Finding("closest_evidence", text="There is no answer."), "It {only} greets.")
    with speaking("ja"):
        assert restated(ours) == (
            '「A {b}. "c" d」はコンテキストと矛盾しています。最も近い根拠：「There is no answer.」It {only} greets.'
        )
        assert restated(str(conflict)) == conflict


def test_a_long_list_keeps_only_what_it_shows():
    places = listed([Finding("at_line", number=number) for number in range(1, 1001)], 2)
    assert places == "line 1, line 2 and 998 more" and len(str(packed(places))) < 300
    with speaking("ja"):
        assert restated(places) == "1行目、2行目ほか998件"


def test_reasons_stay_findings_on_their_way_through_tables():
    data = [{"id": n, "response": "あ", "ground_truth": "い", "人": "合格"} for n in range(3)]
    report = ek.Report(ek.evaluate(data, ["label_match"]), labels={"label_match": "人"}, language="ja")
    for section in (report.themes, report.agreement, report.worst_rows):
        assert "ではなく" in section().html and "The label" not in section().html


def test_notes_on_the_data_are_translated():
    lines = ["質問,回答,正解", *["返品の期限は何日ですか,三十日以内です,三十日以内です"] * 9, ",,", "送料は,無料です,"]
    Path("表.csv").write_text("\n".join(lines), encoding="cp932")
    run = ek.evaluate("表.csv", ["f1_score"])
    assert len(run.manifest.notes) >= 4
    with speaking("ja"):
        said = " ".join(map(restated, run.manifest.notes))
    assert set(re.findall(r"[A-Za-z]{3,}", said)) <= {"UTF", "encoding", "score"}


def test_a_report_on_japanese_data_holds_no_english():
    def scored(name, wrong):
        data = [
            {"id": n, "質問": f"問{n}", "回答": "いいえ" if n in wrong else "はい", "正解": "はい" * (n != 59)}
            | {"分類": "返品" if n < 20 else "配送", "人": "合格" if n % 4 else "不合格"}
            for n in range(60)
        ]
        ek.load(data).to_jsonl(f"{name}.jsonl")
        return ek.evaluate(f"{name}.jsonl", ["f1_score"], name)

    new, old = scored("新", range(15)), scored("旧", [30])
    report = ek.Report(new, old, ["pass_rate >= 0.9"], labels={"f1_score": "人"}, language="ja")
    report.write()
    sections = (
        "verdict themes pass_rates agreement distributions change slices regressed_rows worst_rows rows provenance"
    )
    page = BeautifulSoup("".join(getattr(report, name)().html for name in sections.split()), "html.parser")
    said = page.get_text(" ") + (new.path / "summary.md").read_text(encoding="utf-8")
    names = {"score", "pass", "rate", "jsonl", "evalkit", "python", "UTC", "HTML", "run", "with", "thresholds"}
    assert set(re.findall(r"\b[A-Za-z]{3,}\b", said.replace("_", " "), re.ASCII)) <= names
    assert report.headline.startswith("見送り") and ek.Report(new, old).headline.startswith("Hold")
    with pytest.raises(ek.InputError, match="en or ja"):
        ek.Report(new, language="jp")


def test_a_chat_judge_is_asked_for_its_reasons_in_japanese_and_its_english_ones_are_not_reused():
    with FakeJudge() as server:
        judge(rows(1), server)
        judge(rows(1), server, backend=chat(server, language="ja"), out="ja")
    assert ["in Japanese" in request.text for request in server.paid] == [False, True]
