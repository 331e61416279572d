"""The report in Japanese, and the catalogue that it comes from."""

import re
import string

import pytest
from bs4 import BeautifulSoup

import evalkit as ek
from evalkit.display import stored
from evalkit.display.language import catalogue, speaking
from tests.catalogue import messages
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
def test_our_evaluators_reasons_are_read_back_and_translated(evaluator, columns):
    data = [{"response": "あ"} | dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    options = {"string_check": {"operation": "eq"}} if evaluator == "string_check" else None
    results = ek.evaluate(data, ek.define(data, [evaluator], parameters=options)).results
    with speaking("ja"):
        said = " ".join(stored.restated(result.reason) for result in results)
    assert set(re.findall(r"[A-Za-z]{2,}", said)) <= {"find", "JSON"} and said.strip()


def test_anyone_elses_reason_and_quoted_text_stay_as_they_are():
    ours = '"A {b}. "c" d" conflicts with the context. Closest evidence: "There is no answer."'
    ours += " (2 of 3 claims are unsupported.)"
    with speaking("ja"):
        assert stored.restated(ours).startswith(
            '「A {b}. "c" d」はコンテキストと矛盾しています。最も近い根拠：「There is no answer.」'
        )
        assert stored.restated("There is no answer. It only greets.") == "There is no answer. It only greets."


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
    assert ["in Japanese" in request.body["messages"][0]["content"] for request in server.paid] == [False, True]
