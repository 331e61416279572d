"""The part of a report that is for the engineer, and the files that stand beside it."""

import json
from pathlib import Path

import pytest
from bs4 import BeautifulSoup

import evalkit as ek
from evalkit.comparison.ranking import ranking_of
from evalkit.comparison.standard import Standard
from evalkit.notebook.headless import Notebooks
from evalkit.report.row_index import RowIndex
from evalkit.report.rows import whole_row
from tests.dataset.shapes import written
from tests.local.fake_judge import FakeJudge
from tests.runs import paired, run_of
from tests.variants.helpers import by_prompt, questions, variant


def soup(block):
    return BeautifulSoup(block.html, "html.parser")


def test_the_details_name_no_python_and_give_each_score_its_scale():
    old, new = (run_of({"groundedness": scores}, topic=["a", "b"] * 20) for scores in paired(20, 5, 15))
    page = soup(ek.Report(new, old).sections())
    for style in page.select("style"):
        style.extract()
    said = page.get_text(" ")
    assert "groundedness sticks to the source documents" in said and "fail 1 / 5" in said and "A slice is" in said
    assert not [word for word in ("()", "corrected p", "data hash") if word in said] and not page.select(
        "details[open]"
    )


def test_every_failure_is_reached_from_a_theme_even_without_ids():
    scores = {f"check{n}": [1 if at % 7 == n else 5 for at in range(70)] + [5] * 5 for n in range(7)}
    ek.Report(run_of(scores)).to_html("bare.html", row_text=False)
    page = BeautifulSoup(Path("bare.html").read_text(encoding="utf-8"), "html.parser")
    links = [link["data-places"].split() for link in page.select("[data-places]")]
    assert [len(places) for places in links] == [10] * 5 + [20]
    assert {int(place) for places in links for place in places} == set(range(70))


def test_a_link_to_more_rows_than_the_file_holds_says_how_many_there_are():
    [link] = soup(ek.Report(run_of([1] * 1200)).themes()).select("[data-places]")
    assert (link["data-rows"], len(link["data-places"].split())) == ("1200", 1000)


def test_the_forms_search_finds_reasons():
    assert RowIndex(run_of([5, "error", 1])).find(words="timed out") == ["r1"]


def test_a_column_of_ids_is_not_shown_as_kinds_of_question_without_a_hint():
    run = run_of([5, 1, 5] * 8, thread_id=["a", "b", "c", "d"] * 6)
    assert "cluster=" in repr(ek.Report(run).slices()) and "thread_id" not in ek.Report(run).verdict().html
    assert "thread_id" not in repr(ek.Report(run, cluster="thread_id").slices())


def test_each_prompt_stands_beside_its_rank_with_what_differs_marked():
    with FakeJudge(by_prompt) as server:
        long = " Be kind to each customer." * 9
        variants = {"a": variant(server, 50), "b": variant(server, 90), "c": variant(server, 50, words=f"{long} Cite.")}
        ranking = ek.experiment(questions(10), variants, ["relevance"], backend=ek.Local(ek.ChatJudge("j", server.url)))
    for shown in (ranking._view(), ek.Report(ranking).variants()):
        prompts = {line.b.text: line.select("td")[-1] for line in soup(shown).select("tbody tr")}
        assert (prompts["a"].text, prompts["b"].ins.text) == ("Be right 50% of the time.", "90")
        assert prompts["c"].ins.text.endswith("Cite.")
    assert "Be kind" not in ek.Report(ranking).to_html("bare.html", row_text=False).read_text(encoding="utf-8")


def outcomes_in(folder):
    report, results = folder / "report.html", json.loads((folder / "results.json").read_bytes())
    return results["outcome"], report.exists() and BeautifulSoup(report.read_bytes(), "html.parser").select(
        ".ek-headline"
    )[0].text


def test_a_folders_report_and_its_results_never_disagree(evalkit):
    baseline, run = map(run_of, paired(70, 0, 30))
    passing, holding = ek.Report(run, gates=["pass_rate >= 0.5"]), ek.Report(run, baseline)
    passing.to_html(run.path / "report.html")
    ek.Report(run, gates=["pass_rate >= 0.5"], language="ja").write(row_text=False)
    assert outcomes_in(run.path) == ("pass", passing.headline)
    holding.write()
    assert outcomes_in(run.path) == ("hold", False)
    assert evalkit("report", run.path)[0] == 2 and outcomes_in(run.path) == ("hold", False)
    passing.to_html("elsewhere.html")
    assert outcomes_in(run.path) == ("hold", False)
    passing.to_html(run.path / "report.html")
    assert outcomes_in(run.path) == ("pass", passing.headline)


def test_a_ranking_has_a_folder_of_its_own_and_takes_a_rival_that_is_named_already():
    old, own, rival = (run_of([5] * count + [1] * (100 - count), out=f"runs/{count}") for count in (60, 80, 95))
    ek.Report(own, gates=["pass_rate >= 0.9"]).write()
    chosen = ranking_of(own.path, old.path, [rival.path, own.path], Standard())
    for ranking in (chosen, ek.rank([old, own, rival])):
        report = ek.Report(ranking)
        report.write()
        assert report.folder == chosen.path and report.folder.parent == Path("runs") and len(ranking.runs) == 3
    assert outcomes_in(own.path)[0] == "fail" and not (rival.path / "results.json").exists()
    assert Notebooks().folder_for(own.path, {"baseline": str(old.path), "rivals": [str(rival.path)]}) == chosen.path


def episode(*calls):
    steps = [("tool", name, arguments, "ok") for name, arguments in calls]
    return written([*steps, ("say", "Done.")])


@pytest.mark.parametrize(
    ("made", "expected", "reason", "marked"),
    [
        ([1, 2], [1, 2, 3, 4, 5], "change was called only 2 of the 5 times expected.", []),
        ([1, 7], [1], "change was called 2 times, with only 1 expected.", [7]),
        ([7, 2], [1, 2], 'change has 7 for id instead of 1, has "D7" for day instead of "D1".', [7]),
    ],
)
def test_an_agents_failure_names_the_arguments_and_marks_the_step(made, expected, reason, marked):
    def call(number):
        return "change", {"id": number, "day": f"D{number}"}

    def scored(numbers):
        wanted = [{"name": name, "arguments": arguments} for name, arguments in map(call, expected)]
        row = {"query": "Move it.", "response": episode(*map(call, numbers)), "expected_tool_calls": wanted}
        return ek.evaluate([row], ["tool_calls_match"])

    run = scored(made)
    index = RowIndex(run, ek.compare(scored(expected), run))
    page = soup(whole_row(index.view(next(iter(run.rows)), paired=True)))
    assert run.results[0].reason == reason
    wrong = {mark.text for mark in page.select("mark") if "wrong call" in mark.parent.parent.text}
    assert wrong == {f"change({json.dumps(call(number)[1])})" for number in marked}
    assert all('change({"id": ' in side.text for side in page.select("tbody td"))


def test_a_wrong_call_is_held_against_the_nearest_expected_one():
    made = episode(("fly", {"to": "B", "day": 2, "seat": 9}), ("fly", {"to": "A", "day": 1, "seat": 9}))
    wanted = [{"name": "fly", "arguments": {"to": to, "day": day, "seat": 1}} for to, day in (("A", 1), ("B", 2))]
    [result] = ek.evaluate([{"response": made, "expected_tool_calls": wanted}], ["tool_calls_match"]).results
    assert result.reason == "fly has 9 for seat instead of 1; fly has 9 for seat instead of 1."


def test_an_agents_report_in_japanese_holds_no_english_and_sets_a_runs_name_apart():
    row = {"query": "予約", "response": episode(("予約", {})), "expected_tool_calls": [], "context": []}
    report = ek.Report(ek.evaluate([row], ["tool_calls_match"], "実験"), language="ja")
    assert "実行「実験」" in repr(report.verdict())
    cells = soup(report.rows()).select("td")[1:3]
    assert {word for cell in cells for word in cell.get_text(" ").split() if word.isascii()} <= {"Done.", "ok"}


def test_a_recorded_score_is_not_sliced_by_its_own_copies():
    rows = [
        {"reward": n % 2, "info": {"reward_info": {"steps": n % 2}, "reward": n % 2, "kind": "ab"[n // 10]}}
        for n in range(20)
    ]
    assert set(ek.evaluate(rows, [ek.recorded("reward")]).slices()["column"]) == {"info.kind"}
