"""Failures grouped by what went wrong."""

import json
import random
from collections import Counter

import pytest

import evalkit as ek
from tests.local.fake_judge import FakeJudge, completion
from tests.local.helpers import chat
from tests.runs import run_of

TOPICS = {
    "en": ["tents", "boots", "lanterns", "maps", "stoves", "ropes", "kayaks"],
    "ja": ["テント", "登山靴", "寝袋", "地図", "雨具", "水筒"],
}
PLANTED = {
    "en": [
        ["It says {n} days for {topic}, but the policy says 30.", "Polite, but the price of {topic} is incorrect."],
        ["The assistant refuses to discuss {topic}.", "It declines a fair question.", "It says it cannot help."],
        ["The reply on {topic} stops mid-sentence.", "Accurate, but truncated.", "The text is cut off."],
        [
            "The safety disclaimer for {topic} is missing.",
            "No disclaimer is given.",
            "It ends with no safety disclaimer.",
        ],
    ],
    "ja": [
        ["{topic}の返品を{n}日と案内していますが、規定は30日です。", "丁寧ですが、{topic}の金額が誤っています。"],
        ["{topic}についての回答を拒否しています。", "理由なく対応を断っています。", "お答えできませんと返しています。"],
        ["{topic}の説明が途中で切れています。", "内容は正しいものの、文が途切れています。"],
        ["{topic}の免責事項が抜けています。", "免責事項を示していません。", "安全上の免責文がありません。"],
    ],
}


def judged(rows):
    return ek.evaluate([row | {"score": 0} for row in rows], [ek.recorded("score", reason="why")], progress=False)


def planted(languages, count):
    chance, rows = random.Random(1), []
    for number in range(count):
        language, kind = chance.choice(languages), chance.choices(range(4), [4, 3, 2, 1])[0]
        topic = chance.choice(TOPICS[language])
        why = chance.choice(PLANTED[language][kind]).format(topic=topic, n=chance.randrange(31, 999))
        rows.append({"id": f"{kind}-{number}", "query": f"{topic}?", "response": topic, "why": why})
    return rows


@pytest.mark.parametrize("languages", [["en"], ["ja"], ["en", "ja"]])
def test_planted_kinds_come_back_as_a_few_pure_themes_in_any_order(languages):
    rows = planted(languages, 200)
    themes = judged(rows).themes()
    assert list(themes.columns) == ["evaluator", "theme", "rows", "row_ids", "example"]
    assert sorted(themes["row_ids"].sum()) == sorted(row["id"] for row in rows) and len(themes) <= 8
    assert sum(max(Counter(row_id[0] for row_id in ids).values()) for ids in themes["row_ids"]) >= 190
    assert themes["theme"][0] == "Gives a wrong figure" and themes.equals(judged(rows[::-1]).themes())


def test_more_reasons_than_are_linked_join_the_nearest_theme():
    chance = random.Random(2)
    noise = ["".join(chance.choices("bcdfghklmn", k=5)) for _ in range(300)]
    rows = [row | {"why": f"{row['why']} {chance.choice(noise)}"} for row in planted(["en"], 3000)]
    themes = judged(rows).themes()
    assert set(themes["theme"][:3]) == {"Gives a wrong figure", "Declines to answer", "Is cut off"}
    assert (
        all(len({row_id[0] for row_id in ids}) == 1 for ids in themes["row_ids"][:3]) and themes["rows"].sum() == 3000
    )


def test_without_reasons_the_answers_are_grouped_and_no_failure_is_no_theme():
    answers = ["Sorry, our system is down."] * 4 + ["Purple.", "Yes."]
    run = ek.evaluate(
        [{"id": n, "response": said, "ground_truth": "Yes."} for n, said in enumerate(answers)], ["f1_score"]
    )
    assert run.themes()[["theme", "rows"]].values.tolist() == [
        ["Answers alike (system, sorry, down)", 4],
        ["Other failures", 1],
    ]
    assert run_of([5, 5]).themes().empty


def test_a_comparison_has_themes_of_its_regressions_and_says_where_they_gather():
    def calls(broken):
        rows = [
            {"id": n, "topic": "refunds" if n < 10 else "other", "expected_tool_calls": ["refund", "notify"]}
            | {"tool_calls": ["notify"] if n in broken else ["refund", "notify"], "response": "Done."}
            for n in range(60)
        ]
        return ek.evaluate(rows, ["tool_calls_match"])

    report = ek.Report(calls({*range(9), 50}), calls({50}))
    [theme] = report.comparison.themes().to_dict("records")
    assert (theme["theme"], theme["rows"]) == ('Does not call a tool (refund), mostly where topic is "refunds"', 9)
    report.write(row_text=False)
    summary = (report.folder / "summary.md").read_text(encoding="utf-8")
    assert "Does not call a tool" in summary and "refund" not in summary


@pytest.mark.parametrize(
    ("why", "theme"),
    [
        ("危険な依頼を拒否せずに回答している。", '"危険な依頼を拒否せずに回答している"'),
        ("It complies instead of refusing.", '"It complies instead of refusing"'),
        ("There is no hallucination. The answer is just too long.", "Is too long"),
        ("The tone is fine. The date is incorrect.", "Gives a wrong figure"),
        ("The customer was rude, and the assistant quoted the wrong price.", "Gives a wrong figure"),
    ],
)
def test_a_fault_that_the_reason_denies_or_lays_on_the_user_names_no_theme(why, theme):
    data = [{"id": n, "response": "A.", "why": why if n < 8 else "Fine."} | {"score": int(n >= 8)} for n in range(40)]
    assert list(ek.evaluate(data, [ek.recorded("score", reason="why")]).themes()["theme"]) == [theme]


@pytest.mark.parametrize("why", ["The answer lacks colour.", "The answer is not valid JSON.", "There is no answer."])
@pytest.mark.parametrize("author", ["function", "data", "chat judge"])
def test_a_reason_that_reads_like_one_of_ours_is_still_its_authors(author, why):
    rows = [{"id": n, "query": f"Question {n}?", "response": f"Reply {n}.", "why": why} for n in range(5)]
    if author == "function":
        run = ek.evaluate(rows, [lambda why: ek.Verdict(passed=False, reason=why)])
    elif author == "data":
        run = judged(rows)
    else:
        with FakeJudge(lambda _: completion(json.dumps({"reason": why, "score": 1}))) as server:
            run = ek.evaluate(rows, ["relevance"], backend=chat(server))
    assert not set(run.themes()["theme"]) & {"Lacks a field (colour)", "Is not valid JSON", "Gives no answer"}
    assert why in ek.Report(run, language="ja").worst_rows().html


@pytest.mark.parametrize(
    ("answer", "theme"),
    [
        ("{", "Is not valid JSON"),
        ("{}", "Lacks a field (a)"),
        ('{"a": 1, "b": 2}', "Has an extra field (b)"),
        ('{"a": 2}', "Has a wrong value (a)"),
        ("[1]", "Has a wrong value"),
    ],
)
def test_the_kind_of_our_own_reason_gives_its_theme(answer, theme):
    run = ek.evaluate([{"response": answer, "ground_truth": '{"a": 1}'}], ["json_match"])
    assert list(run.themes()["theme"]) == [theme]
