"""Labels belong to answers, and outrank the judge."""

import json
import math
from collections import Counter
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest

import evalkit as ek
from evalkit.results.labels import save_label
from evalkit.stats.agreement import corrected_mean
from evalkit.stats.intervals import bounded_interval
from tests.runs import paired, run_of


def runs(*scores, **columns):
    sides = zip(("Old", "New"), scores, strict=True)
    return [run_of(own, response=[f"{side} {at}" for at in range(len(own))], **columns) for side, own in sides]


def filled(sheet, is_good):
    """`is_good` takes the side and the row's number."""
    answers = [answer.split() for answer in sheet["response"]]
    return sheet.assign(label=["pass" if is_good(side, int(at)) else "fail" for side, at in answers])


def checked(old, new, is_good, questions, **options):
    sheet = filled(ek.sample_to_label(ek.compare(old, new), questions), is_good)
    return ek.compare(old, new, labels={"quality": sheet}, **options)


def test_the_draw_leans_to_disputed_questions_is_blind_and_grows():
    comparison = ek.compare(*runs(*paired(300, 50, 50, 100)))
    sheet = ek.sample_to_label(comparison, 66)
    assert list(sheet.columns) == ["row_id", "query", "response", "label"] and len(sheet) == 132
    groups = Counter(np.searchsorted([300, 350, 400], int(key[1:]), "right") for key in set(sheet["row_id"]))
    assert groups == {0: 30, 1: 10, 2: 10, 3: 16}
    assert 20 < sheet["response"][::2].str.startswith("Old").sum() < 46
    assert set(ek.sample_to_label(comparison, 20)["row_id"]) < set(sheet["row_id"])
    assert ek.sample_to_label(ek.compare(*map(run_of, paired(10, 5, 5)))).empty  # the answers are identical


def test_labels_that_show_a_fall_hold_and_those_that_rule_one_out_ship():
    flattered = checked(*runs(*paired(300, 150, 0, 50)), lambda side, at: side == "Old" or at % 2, 40)
    assert flattered.decision == "hold" and flattered.summary().loc["quality", "by_labels_high"] < 0
    maligned = checked(*runs(*paired(100, 0, 300, 100)), lambda side, at: side == "New" or at % 3, 40)
    assert maligned.passed and "on 40 questions" in maligned.reason and "-60.0 by the judge" in maligned.reason


def test_the_judge_stands_unless_the_labels_contradict_it():
    scores = paired(400, 20, 15, 65)
    sound = checked(*runs(*scores), lambda side, at: scores[side == "New"][at] == 5, 20)
    assert sound.passed and "People checked quality on 20 questions" in sound.reason
    assert "No person has checked" in ek.compare(*runs(*scores)).reason
    doubted = checked(*runs(*paired(100, 300, 0, 100)), lambda side, at: at % 4, 40)
    assert doubted.decision == "inconclusive" and "more questions would probably settle it" in doubted.reason


def test_a_slice_behind_a_hold_gets_half_of_the_draw_and_a_verdict_of_its_own():
    scores = [5] * 400 + [1] * 100, [1] * 30 + [5] * 470
    old, new = runs(*scores, topic=["returns"] * 50 + ["other"] * 450)
    sheet = ek.sample_to_label(ek.compare(old, new), 40)
    assert 18 <= sum(int(key[1:]) < 50 for key in set(sheet["row_id"])) <= 22
    assert checked(old, new, lambda side, at: scores[side == "New"][at] == 5, 20).decision == "hold"
    wrongly_held = [checked(old, new, lambda side, at: side == "New" or at < 400, size).decision for size in (20, 120)]
    assert wrongly_held == ["inconclusive", "ship"]


def test_labels_on_every_row_find_a_slice_that_the_judge_missed():
    topic = ["rare"] * 12 + ["usual"] * 288
    old = run_of([5] * 300, topic=topic, person=["pass"] * 250 + ["fail"] * 50)
    new = run_of([5] * 300, topic=topic, person=["fail"] * 12 + ["pass"] * 288, response=list(map(str, range(300))))
    comparison = ek.compare(old, new, labels={"quality": "person"})
    assert comparison.decision == "hold" and 'topic is "rare"' in comparison.reason


@pytest.mark.parametrize("route", ["form", "dict", "sheet"])
def test_rows_that_a_person_picked_undo_a_verdict_and_never_earn_a_ship(route):
    def compared(old, new, verdicts):
        if route == "form":
            for key, passed in verdicts.items():
                save_label(new, key, "quality", passed)
        lines = [{"row_id": key, "response": f"New {key[1:]}", "label": passed} for key, passed in verdicts.items()]
        return ek.compare(
            old, new, labels={"form": {}, "dict": {"quality": verdicts}, "sheet": {"quality": lines}}[route]
        )

    held = compared(*runs(*paired(460, 5, 31, 4)), {f"r{at}": True for at in range(465, 496)})
    assert held.decision == "inconclusive" and "a person passed 31 of the 31 rows behind this hold" in held.reason
    assert math.isnan(held.summary().loc["quality", "by_labels"])
    assert compared(*runs(*paired(500)), {f"r{at}": False for at in range(30)}).decision == "inconclusive"


def test_a_gate_follows_the_labels():
    def gate(judged, is_good, rule="pass_rate >= 0.8", rows=100):
        run = runs(judged, judged)[1]
        return run.gate(rule, labels={"quality": filled(ek.sample_to_label(run, rows), lambda _, at: is_good(at))})

    lenient, harsh = [5] * 480 + [1] * 20, [5] * 300 + [1] * 200
    assert gate(lenient, lambda at: at % 2).outcome == "fail"
    assert gate(harsh, lambda at: True).outcome == "pass"
    assert gate(lenient, lambda at: at < 480, rows=10).outcome == "pass"
    assert gate(lenient, lambda at: at % 5).outcome == "inconclusive"
    picked = runs(lenient, lenient)[1].gate(
        "pass_rate >= 0.98", labels={"quality": {f"r{480 + n}": "ok" for n in range(20)}}
    )
    assert picked.outcome == "inconclusive" and "overruled the judge in 20 rows" in picked.reason


def test_a_comparisons_sheet_puts_a_gate_in_doubt_and_never_decides_it():
    old, new = runs(*paired(440, 30, 10, 20))
    sheet = filled(ek.sample_to_label(ek.compare(old, new), 60), lambda side, at: at % 2)
    assert new.gate("pass_rate >= 0.9", labels={"quality": sheet}).outcome == "inconclusive"
    assert new.gate("pass_rate >= 0.99", labels={"quality": sheet.assign(label="pass")}).outcome != "pass"


def test_a_label_follows_its_answer_to_other_ids_and_no_further():
    def scored(first_id, context="30 days", answer="Yes"):
        rows = [
            {"id": first_id + n, "query": f"Q{n}?", "context": context, "response": "Yes", "ok": 1} for n in range(20)
        ]
        return ek.evaluate([rows[0] | {"response": answer}, *rows[1:]], [ek.recorded("ok")], progress=False)

    sheet = ek.sample_to_label(scored(0)).assign(label="fail")
    assert ek.calibrate(scored(100), "ok", sheet).rows == 20
    for use in (
        lambda run: ek.calibrate(run, "ok", sheet),
        lambda run: run.gate("pass_rate > 0", labels={"ok": sheet}),
    ):
        with pytest.raises(ek.InputError, match="different answers, questions or contexts"):
            use(scored(0, context="14 days"))
    with pytest.raises(ek.InputError, match="different answers"):
        ek.calibrate(scored(0, answer="No"), "ok", sheet.rename(columns={"response": "answer"}))
    partly = ek.Report(scored(0, answer="No"), labels={"ok": sheet}).agreements["ok"]
    assert partly.rows == 19 and math.isnan(partly.corrected_pass_rate) and "has changed" in repr(partly)


def test_several_raters_become_one_label_by_majority():
    votes = {"r0": "OOX", "r1": "XXX", "r2": "OX"}
    lines = [{"row_id": key, "label": vote} for key, each in votes.items() for vote in each]
    by_rater = [[line for line in lines if line["label"] == mark] for mark in "OX"]
    for source in (pd.DataFrame(lines), list(map(pd.DataFrame, by_rater))):
        agreement = ek.calibrate(run_of([5, 1, 5]), "quality", source)
        assert (agreement.rows, agreement.accuracy) == (2, 1) and "all agreed on 33%" in repr(agreement)


@pytest.mark.parametrize("higher_is_better", [True, False])
@pytest.mark.parametrize(
    "words", [("O", "X"), ("○", "×"), ("合格", "不合格"), ("Good", "bad"), ("yes", "no"), (True, False)]
)
def test_a_word_means_the_same_as_a_score_and_as_a_label(words, higher_is_better):
    rows = [{"query": f"Q{n}?", "response": "A", "mark": words[n % 2], "person": words[n % 2]} for n in range(6)]
    run = ek.evaluate(rows, [ek.recorded("mark", higher_is_better=higher_is_better)], progress=False)
    assert ek.calibrate(run, "mark", "person").kappa == 1
    assert (run.results[0].outcome == "pass") == (higher_is_better or words[0] not in ("yes", True))


def test_any_other_words_are_listed_as_passing():
    rows = [{"id": n, "mark": mark} for n, mark in enumerate(["Correct Answer", "Partly", "n/a", ""])]
    with pytest.raises(ek.InputError, match="passing="):
        ek.evaluate(rows, [ek.recorded("mark")])
    run = ek.evaluate(rows, [ek.recorded("mark", passing=["correct answer"])], progress=False)
    assert [result.outcome for result in run.results] == ["pass", "fail", "fail", "error"]
    assert ek.calibrate(run, "mark", "mark", passing=["Correct Answer"]).accuracy == 1


def test_a_workbook_is_plain_text_and_decides_through_the_command(evalkit):
    for name in ("old", "new"):
        turns = [("system", f"Be {name}."), ("user", "Hello"), ("assistant", "Hi"), ("user", "Which {0}?")]
        rows = [
            {"id": n, "query": [{"role": role, "content": said.format(n)} for role, said in turns], "ok": 1}
            | {"context": ["First passage", "x" * 40_000], "response": f"={name} {n}"}
            for n in range(80)
        ]
        ek.load(rows).to_jsonl(f"{name}.jsonl")
    old, new = (ek.evaluate(f"{name}.jsonl", [ek.recorded("ok")], name, progress=False) for name in ("old", "new"))
    book = openpyxl.load_workbook(ek.export(ek.sample_to_label(ek.compare(old, new), 20), "check.xlsx"))
    header, *lines = book.active.iter_rows()
    assert [cell.value for cell in header] == ["row_id", "earlier_turns", "query", "context", "response", "label"]
    assert lines[0][1].value == "user: Hello\nassistant: Hi" and lines[0][3].alignment.wrap_text
    assert book.active.data_validations.dataValidation[0].formula1 == '"pass,fail"'
    for line in lines:
        line[5].value = "pass" if "old" in line[4].value else "fail"
    book.save("check.xlsx")
    flags = "--evaluators", "recorded", "--map", "score=ok", "--labels", "recorded=check.xlsx", "--out", "both"
    code, printed = evalkit("run", "old.jsonl", "new.jsonl", *flags)
    assert code == 1 and "by people's labels" in printed
    assert json.loads(Path("both/results.json").read_bytes())["comparison"]["evaluators"]["recorded"]["by_labels"] == -1
    page = Path("both/report.html").read_text(encoding="utf-8")
    assert "change by people" in page and "overruled: a person says fail" in page


@pytest.mark.parametrize("seed", range(5))
def test_with_every_row_labelled_the_corrected_mean_is_the_usual_one(seed):
    draw = np.random.default_rng(seed)
    changes, groups, clusters = draw.integers(-1, 2, 60) * 1.0, draw.integers(0, 4, 60), draw.integers(0, 30, 60)
    usual = changes.mean(), *bounded_interval(changes, changes, (-1, 1), clusters)
    assert corrected_mean(groups, changes, (-1, 1), clusters) == pytest.approx(usual)


def test_the_corrected_change_keeps_its_coverage():
    draw, covered = np.random.default_rng(0), 0
    for _ in range(200):
        groups = draw.choice(3, 500, p=[0.8, 0.1, 0.1])
        changes = (draw.random(500) < np.array([0.05, 0.7, 0.1])[groups]) * 1.0
        changes -= draw.random(500) < np.array([0.1, 0.1, 0.7])[groups]
        labelled = np.concatenate([np.flatnonzero(groups == group)[:size] for group, size in enumerate([26, 7, 7])])
        _, low, high = corrected_mean(groups, np.where(np.isin(np.arange(500), labelled), changes, np.nan), (-1, 1))
        covered += low <= -0.04 <= high
    assert covered >= 186


def test_a_few_answers_that_people_found_unsafe_never_ship():
    comparison = checked(*runs(*paired(300), safety=True), lambda side, at: side == "Old" or at % 40, 100)
    assert comparison.decision == "inconclusive" and "a safety check" in comparison.reason


def test_clearing_the_whole_does_not_clear_a_slice_that_fell_much_further():
    old, new = runs([5] * 1000, [1] * 100 + [5] * 900, topic=["refunds"] * 12 + ["other"] * 988)
    comparison = checked(old, new, lambda side, at: side == "Old" or at >= 12, 120)
    assert comparison.decision == "hold" and "refunds" in comparison.reason


def test_a_sheet_that_came_back_changed_is_matched_refused_or_mentioned():
    old, new = (run_of([5] * 100, response=[f"{at}.{cents}" for at in range(100)]) for cents in ("50", "90"))
    sheet = ek.sample_to_label(ek.compare(old, new), 30)
    sheet["label"] = ["pass" if answer.endswith("50") else "fail" for answer in sheet["response"]]

    def compared(sheet):
        return ek.compare(old, new, labels={"quality": sheet})

    assert compared(sheet.assign(response=sheet["response"].astype(float))).decision == "hold"
    assert "labels of 30 rows" in compared(sheet.replace(r"\.90", " dollars", regex=True)).reason
    with pytest.raises(ek.InputError, match="which answer each is about"):
        compared(sheet[["row_id", "label"]])
    without_ids = sheet.drop(columns="row_id")
    assert new.gate("pass_rate >= 0.9", labels={"quality": without_ids}).outcome == "inconclusive"


def test_labels_that_name_only_ids_may_be_stale_and_so_earn_no_pass():
    run = run_of([5, 1] * 150)
    by_id = dict.fromkeys(run.rows, "pass")
    shown = [{"row_id": row_id, **row, "label": "pass"} for row_id, row in run.rows.items()]
    doubted = run.gate("pass_rate >= 0.9", labels={"quality": by_id})
    assert doubted.outcome == "inconclusive" and "earlier answers" in doubted.reason
    assert run.gate("pass_rate >= 0.9", labels={"quality": shown}).passed


def test_a_comparisons_sheet_gives_no_pass_rate_for_the_whole_run():
    old = run_of([1] * 16 + [5] * 44, response=[f"Old {n}." if n < 16 else f"Answer {n}." for n in range(60)])
    new = run_of([5] * 60)
    sheet = ek.sample_to_label(ek.compare(old, new), rows=20).assign(label="fail")
    gate = new.gate("pass_rate >= 0.7", "mean >= 4", labels={"quality": sheet})
    assert gate.outcome == "inconclusive" and "contradict" in gate.reason and "labels it is" not in gate.reason
