"""The top of a report, for someone who has never heard of evalkit."""

import ast
import random
import re
import string
from pathlib import Path

import pytest
from bs4 import BeautifulSoup

import evalkit as ek
from evalkit.display.wording import SENTENCES
from evalkit.evaluators.catalogue import builtins
from evalkit.report.briefing import CHECKS, EVERYDAY
from evalkit.store.records import LOST
from tests.catalogue import ROOT
from tests.runs import paired, run_of

OUR_WORDS = (
    r"evaluator|groundedness|\brows?\b|slice|baseline|candidate|variant|margin|gate|context|points|judge|\(\)|_|--"
)


def screen(report):
    """The text of each part, without what is folded."""
    page = BeautifulSoup(report.verdict().html, "html.parser")
    what_to_do, people = (paragraph.text for paragraph in page.select(".ek-first p"))
    return {
        "banner": page.select_one(".ek-banner").get_text(" "),
        "why": [reason.text for reason in page.select(".ek-first li")],
        "next": what_to_do,
        "people": people,
        "bars": [" ".join(bar.get_text(" ").split()) for bar in page.select(".ek-bar")],
    }


def by_category(**kinds):
    """A baseline and a candidate, from each category's counts for `paired`."""
    sides = [paired(*counts) for counts in kinds.values()]
    category = [name for name, (old, _) in zip(kinds, sides, strict=True) for _ in old]
    scores = ([score for side in sides for score in side[at]] for at in (0, 1))
    answers = ([f"Answer {side}."] * len(category) for side in "AB")
    return [run_of({"groundedness": next(scores)}, category=category, response=response) for response in answers]


def test_a_hold_says_why_what_to_do_and_shows_the_harmed_category_with_the_same_figures():
    old, new = by_category(shipping=(60, 35, 0, 5), returns=(45, 2, 31, 22))
    shown = screen(ek.Report(new, old))
    assert shown["banner"].startswith("Hold: do not ship") and "“sticks to the source documents”" in shown["banner"]
    assert shown["why"] == [
        "Fewer answers pass the check “sticks to the source documents” for the category “returns”: "
        "47% with the new version, down from 76%.",
        "A fall this large is not chance.",
        "The total hides it: over all the answers, the share that pass went from 68% to 71%.",
    ]
    assert shown["next"].startswith("Keep the current version") and "“returns”" in shown["next"]
    assert shown["people"].startswith("No.")
    assert shown["bars"] == [
        "All questions 200 answers 68% 71%",
        "returns ✗ worse 100 answers 76% 47%",
        "shipping 100 answers 60% 95%",
    ]


def test_the_themes_say_what_they_add_up_to_and_a_total_that_did_not_clearly_rise_is_not_said_to():
    old, new = by_category(shipping=(55, 40, 5, 0), returns=(45, 2, 31, 22))
    report = ek.Report(new, old)
    assert "Answers that got worse: 36 rows, over all categories" in repr(report.themes())
    assert "no clear change" in repr(report.change()) and "rose" not in report.verdict().html


def test_a_missed_target_is_the_first_reason_and_is_never_rounded_into_a_hit():
    scores = [5] * 2999 + [1]
    shown = screen(ek.Report(run_of(scores), run_of(scores, response=["Old."] * 3000), ["pass_rate >= 1"]))
    assert shown["why"] == [
        "Of all the answers, 99.967% pass the check “quality”. The target is at least 100%.",
        "The current version misses a target too, and the new version is not noticeably worse. "
        "Whoever set the target may want to switch anyway.",
    ]
    assert shown["bars"][0].endswith("misses a target 3,000 answers 99.967%")


def test_a_target_on_one_category_marks_it():
    run = run_of([5] * 20 + [1] * 2, suite=["wide"] * 18 + ["Must-Pass"] * 4)
    shown = screen(ek.Report(run, gates=["pass_rate >= 1 where suite = must-pass"]))
    assert (
        shown["why"][0].startswith("Of all the answers for the suite “must-pass”, 50% pass")
        and shown["bars"][1] == "Must-Pass ✗ misses a target 4 answers 50%"
    )


def test_people_who_checked_are_counted_and_another_judge_is_no_person():
    run = run_of([5] * 8 + [1] * 2, person=["pass"] * 7 + ["fail"] * 3)
    assert "10 answers and agreed on 90%" in screen(ek.Report(run, labels={"quality": "person"}))["people"]
    assert screen(ek.Report(run, labels={"quality": run_of([5] * 10, judge="other")}))["people"].startswith("No.")


def test_a_variant_that_misses_a_gate_is_not_said_to_ship_and_the_reason_comes_first():
    runs = {"old": run_of([5] * 50 + [1] * 50), "new": run_of([5] * 80 + [1] * 20)}
    report = ek.Report(ek.rank(runs, ["pass_rate >= 0.9"]))
    shown = screen(report)
    assert shown["bars"][0] == "new ✗ misses a target 100 answers 80%" and "80%" in shown["why"][0]
    assert "✓" not in report.variants().html and "Not met" in report.reasons[0]


def test_a_cheaper_variant_that_was_passed_over_is_explained():
    def costing(cost, scores):
        return run_of(scores, cost_usd=[cost] * len(scores))

    runs = {
        "old": costing(0.01, [5] * 40 + [1] * 60),
        "dear": costing(0.05, [5] * 90 + [1] * 10),
        "cheap": costing(0.01, [5] * 80 + [1] * 10 + [5] * 7 + [1] * 3),
    }
    report = ek.Report(ek.rank(runs))
    assert (report.ranking.best, report.ranking.tied) == ("dear", ["dear", "cheap"])
    assert "cheapest" not in " ".join(report.reasons)
    assert any("cost less to run" in reason and "“cheap”" in reason for reason in screen(report)["why"])


def random_report(rng, language):
    size, names = rng.choice([3, 12, 90]), rng.sample(["groundedness", "relevance", "violence"], rng.randint(1, 2))

    has_gaps = rng.random() < 0.5

    def run(number):
        weights = [rng.choice([0, 0, 9, 30]), 30, *(rng.choice([0, 2, 60]) * has_gaps for _ in range(3))]
        scores = {name: rng.choices([1, 5, "error", "missing", "skipped"], weights, k=size) for name in names}
        columns = {"topic": ["tents", "boots", "boots"] * size, "latency_s": [rng.choice([1, 3])] * size}
        columns |= {"person": rng.choices(["pass", "fail"], k=size), "response": [f"Answer {number}."] * size}
        order = range(size if rng.random() < 0.8 else size * 2 // 3)
        return run_of(scores, order=order, safety=rng.random() < 0.2, **columns)

    rules = [
        "pass_rate >= 0.7",
        "mean > 3",
        "latency.p95 <= 2",
        "pass^1 >= 0.5",
        "pass_rate >= 0.9 where topic = boots",
    ]
    options = {
        "gates": rng.sample(rules, rng.randint(0, 2)),
        "confidence": rng.choice([None, 0.95]),
        "language": language,
    }
    runs = [run(number) for number in range(rng.randint(1, 3))]
    if len(runs) == 3:
        return ek.Report(ek.rank(dict(zip("abc", runs, strict=True))), **options)
    return ek.Report(*reversed(runs), labels={names[0]: "person"} if rng.random() < 0.3 else None, **options)


def test_any_outcome_has_a_reason_and_a_next_step_in_everyday_words():
    outcomes = set()
    for seed in range(40, 90):
        language = "ja" if seed % 3 == 0 else "en"
        report = random_report(random.Random(seed), language)
        shown = screen(report)
        said = " ".join([shown["banner"], *shown["why"], shown["next"], shown["people"], *shown["bars"]])
        english = set(re.findall(r"[a-z]{3,}", said)) - {"topic", "tents", "boots"}
        assert shown["why"] and shown["next"] and "nan" not in said, seed
        assert not (english if language == "ja" else re.findall(OUR_WORDS, said)), seed
        outcomes.add(report.outcome)
    assert outcomes >= {"ship", "hold", "fail", "inconclusive", "broken", "scored"}


@pytest.mark.parametrize("source", ["comparison/decision.py", "comparison/doubts.py", "comparison/evidence.py"])
def test_each_reason_for_a_decision_has_everyday_words(source):
    nodes = ast.walk(ast.parse(Path(ROOT, "evalkit", source).read_text(encoding="utf-8")))
    kinds = {node.value for node in nodes if isinstance(node, ast.Constant)} & SENTENCES.keys()
    assert kinds - EVERYDAY.keys() <= {
        "ship",
        "hold",
        "inconclusive",
        "margin",
        "margin_of",
        "no_slices",
        *LOST,
        "skipped",
    }


def test_everyday_words_use_only_facts_that_their_finding_has():
    def facts(sentence):
        return {name.partition(".")[0] for _, name, _, _ in string.Formatter().parse(sentence) if name}

    for kind in EVERYDAY.keys() & SENTENCES.keys():
        known = facts(SENTENCES[kind]) | {"new", "New", "where"}
        known |= {"check"} if known & {"subject", "evaluator"} else set()
        known |= {mine for mine, theirs in (("checks", "evaluators"), ("versions", "names")) if theirs in known}
        assert facts(" ".join(EVERYDAY[kind].values())) <= known, kind
    assert all("target" in kind for kind in EVERYDAY.keys() - SENTENCES.keys())


def test_each_built_in_evaluator_is_explained_unless_the_user_says_what_it_checks():
    assert builtins().keys() ^ CHECKS.keys() == {"recorded", "label_model", "score_model", "python_grader"}


def test_a_baseline_that_is_held_to_another_pass_mark_is_said_to_be():
    old, new = run_of([4] * 40), run_of([4] * 40, response=["New."] * 40).with_thresholds(quality=5)
    shown = screen(ek.Report(new, old))
    assert "Hardly any answer" in shown["why"][0] and "pass mark" in shown["why"][1] and "pass mark" in shown["next"]


def test_a_check_that_only_one_version_got_is_said_to_be_left_out():
    old = run_of({"quality": [5] * 90}, response=["Old."] * 90)
    new = run_of({"quality": [5] * 90, "polite": [1] * 90})
    report = ek.Report(new, old)
    assert "Only one version got the check “polite”, so the decision leaves it out." in screen(report)["why"]
    assert "every check that the versions share" in report.verdict().html
    safe = run_of({"quality": [5] * 90, "safe": [5] * 90}, safety=True, response=["Old."] * 90)
    assert "safety check “safe”" in screen(ek.Report(run_of([5] * 90), safe))["why"][0]


def test_a_gate_that_decides_is_drawn_on_its_own_rows_with_each_group_that_misses():
    suite = ["old"] * 90 + ["a", "b"] * 3
    old, new = run_of([5] * 90, suite=suite), run_of([5] * 90 + [1, 1, "error", 5, 5, 5], suite=suite)
    shown = screen(ek.Report(new, old, ["pass_rate >= 1 where suite = a", "pass_rate >= 1 where suite = b"]))
    assert shown["bars"][1:3] == [
        "a ✗ misses a target 3 answers, of which 1 could not be checked 33.3%",
        "b ✗ misses a target 3 answers 66.7%",
    ]


def test_where_people_overrule_the_judge_they_choose_the_best_and_the_screen_says_so():
    def marked(name, by_judge, by_people):
        person = ["pass"] * by_people + ["fail"] * (200 - by_people)
        return run_of([5] * by_judge + [1] * (200 - by_judge), person=person, response=[name] * 200)

    runs = {"old": marked("Old.", 120, 120), "fair": marked("Fair.", 30, 130), "good": marked("Good.", 10, 190)}
    report = ek.Report(ek.rank(runs, labels={"quality": "person"}))
    shown = screen(report)
    assert (report.ranking.best, report.ranking.tied) == ("good", ["good"]) and "not chance" in shown["why"][1]
    assert "they count for more" in shown["why"][0] and "These are the automatic marks" in report.verdict().html
    assert "400 answers and agreed on 55%" in shown["people"]


def test_a_candidate_with_fewer_trials_is_reported_and_exported_by_its_own_rows():
    def tried(trials, failing):
        rows = [
            {"task_id": f"t{n}", "trial": k, "query": f"Q{n}?", "response": f"A{trials}{k}", "ok": int(n >= failing)}
            for n in range(40)
            for k in range(trials)
        ]
        return ek.evaluate(rows, [ek.recorded("ok")])

    new = tried(2, failing=10)
    report = ek.Report(new, tried(4, failing=0))
    assert screen(report)["bars"] == ["All questions ✗ worse 80 answers 100% 75%"]
    assert "got worse: 20 rows" in repr(report.themes()) and report.rows().html.count('data-flip="regressed"') == 20
    assert "20 rows passed an evaluator before" in repr(report.regressed_rows())
    exported = ek.load(report.export("csv")[0])
    assert (
        list(exported.values("row_id")) == list(new.rows)
        and list(exported.values("ok.change")).count("regressed") == 20
    )


@pytest.mark.parametrize("condition", ["test level = 1.0", "Test Level = '1'"])
def test_a_target_may_spell_its_column_and_value_otherwise_than_the_data(condition):
    run = run_of([5] * 6 + [1] * 6, **{"Test Level": [2] * 6 + [1] * 6})
    assert screen(ek.Report(run, gates=[f"pass_rate >= 1 where {condition}"]))["bars"][1].startswith("1 ✗ misses")


def test_a_ranking_whose_variants_had_other_questions_is_reported_and_says_so():
    def tried(name, questions):
        rows = [
            {"task_id": n, "trial": k, "query": f"Q{n}?", "response": name, "ok": 1}
            for n in range(questions)
            for k in (0, 1)
        ]
        return ek.evaluate(rows, [ek.recorded("ok")], name)

    report = ek.Report(ek.rank([tried("a", 100), tried("b", 98), tried("c", 100)]))
    assert "not all asked the same questions" in report.to_html("r.html", row_text=False).read_text(encoding="utf-8")
    assert "not tested on 4 test cases" in screen(ek.Report("b", "a"))["why"][0]
