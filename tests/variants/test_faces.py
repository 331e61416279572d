"""A grid from the command."""

import json
from pathlib import Path

import nbformat
import pytest

import evalkit as ek
from tests.foundry.fake import FakeFoundry
from tests.local.fake_judge import FakeJudge
from tests.variants.helpers import answers_paid, by_prompt, questions

PROMPTS = {"old": "Be right 60% of the time.", "new": "Be right 95% of the time, <b>please</b>."}
GRID = [
    "questions.jsonl",
    "--target",
    "small",
    "large",
    "--prompt-file",
    "old.txt",
    "new.txt",
    "--evaluators",
    "relevance",
]


@pytest.fixture(autouse=True)
def files(isolated):
    ek.load(questions(120)).to_jsonl("questions.jsonl")
    for name, prompt in PROMPTS.items():
        Path(f"{name}.txt").write_text(prompt, encoding="utf-16")


def results(folder="trial"):
    return json.loads(Path(folder, "results.json").read_bytes())


@pytest.mark.slow
def test_a_grid_runs_from_the_command_against_a_chat_server(evalkit, monkeypatch):
    monkeypatch.setenv("EVALKIT_JUDGE_API_KEY", "for-the-judge-1")
    with FakeJudge(by_prompt) as models, FakeJudge(key="for-the-judge-1") as judge:
        where = ["--target-url", models.url, "--judge", "judge", "--judge-url", judge.url, "--out", "trial"]
        prices = ["--target-prices", "1,2", "--target-prices", "10,20"]
        code, printed = evalkit("run", *GRID, *where, *prices, "--stop-early", "--no-row-text")
        assert code == 0 and "Ship: " in printed and results()["best"].endswith(" new")
        assert results()["variants"]["large + old"]["stopped"] and answers_paid(models) < 480
        report = Path("trial/report.html").read_text(encoding="utf-8")
        assert "Which version is best?" in report and "Pass rate against cost" in report
        assert not any(text in report for text in ("Question 7?", " says ", "pass only sometimes", "<b>please"))
        paid = len(models.paid)
        assert evalkit("run", *GRID, *where, *prices, "--stop-early", "--gate", "cost.mean < 0")[0] == 1
        assert len(models.paid) == paid and results()["best"] == "small + old"
    assert not any("Authorization" in request.headers for request in models.requests)


@pytest.mark.slow
def test_the_same_grid_runs_on_foundry(evalkit, monkeypatch, tmp_path):
    with FakeFoundry(tls_in=tmp_path / "access") as fake:
        for name, value in fake.environment().items():
            monkeypatch.setenv(name, value)
        fake.answer = lambda target, said: f"{target['model']}: {'right' if '95%' in said[0] else 'wrong'}"
        assert evalkit("run", *GRID, "--backend", "foundry", "--judge", "judge", "--out", "trial")[0] == 0
    assert results()["best"] == "small + new" and len(fake.answered) == 480
    assert results()["variants"]["large + new"]["latency_p50"] == 0.859


@pytest.mark.slow
def test_a_function_is_a_target(evalkit):
    Path("shop.py").write_text("def answer(query):\n    return {'response': query, 'context': [query]}")
    with FakeJudge() as server:
        judge = ["--evaluators", "groundedness", "--judge", "judge", "--judge-url", server.url]
        target = ["--target", "shop:answer", "--repeats", "2", "--resume"]
        assert evalkit("run", "questions.jsonl", *target, *judge, "--out", "run")[0] == 0
    assert nbformat.read("run/02_run.ipynb", 4).metadata.papermill.parameters["resume"] is True
    assert results("run")["evaluators"]["groundedness"]["passed"] == 240 and len(server.paid) == 120


@pytest.mark.parametrize(
    ("flags", "code", "said"),
    [
        (["--target", "llama3:latest", "--prompt", "Be brief, please."], 0, "llama3:latest"),
        (["--target", "a", "b", "--target-prices", "1,2"], 2, "two prices for each"),
        (["--target", "a", "--gate", "cost.total < 1"], 2, "--target-prices"),
        (["missing.jsonl"], 2, "missing.jsonl"),
        (["--prompt-file", "old.txt"], 2, "needs a target"),
        (["--target", "a", "--prompt-file", "gone.txt"], 2, "Cannot read gone.txt"),
    ],
)
def test_the_check_of_a_grid_spends_nothing(evalkit, flags, code, said):
    with FakeJudge() as server:
        judge = ["--evaluators", "relevance", "--judge", "judge", "--judge-url", server.url]
        ended, printed = evalkit("check", "questions.jsonl", *flags, *judge)
    assert (ended, said in printed, server.requests) == (code, True, [])


def labelled(name, answers, order=range(100), **more):
    rows = [
        {"id": at, "query": f"{n}?", "response": answers(n), "ground_truth": "yes", "tier": 9 - n // 10}
        for at, n in enumerate(order)
    ]
    return ek.load([row | {key: cell(row["id"]) for key, cell in more.items()} for row in rows]).to_jsonl(name)


def test_ids_that_stand_for_other_questions_are_refused_before_anything_is_scored(evalkit):
    old, new = labelled("old.jsonl", lambda n: "yes"), labelled("new.jsonl", lambda n: "yes", range(100, 0, -1))
    ek.evaluate(old, ["label_match"], "base")
    flags = "--evaluators", "label_match", "--out", "trial"

    for files in [(old, new), (new, "--baseline", "base")]:
        code, printed = evalkit("check", *files, *flags)
        assert code == 2 and "Of 100 rows of new.jsonl, 99 differ" in printed and "--map id=" in printed
    assert evalkit("check", old, new, *flags, "--map", "id=", "--no-row-text")[0] == 0 and not Path("trial").exists()
    assert "two values" in evalkit("check", old, *flags, "--map", "response=a", "--map", "response=b")[1]


@pytest.mark.slow
def test_the_command_prints_no_rate_or_ship_that_misleads(evalkit):
    files = [
        labelled("old.jsonl", lambda n: "no" if n == 50 else "yes"),
        labelled("same.jsonl", lambda n: "No" if n == 50 else "Yes"),
        labelled("blanks.jsonl", lambda n: "yes", ground_truth=lambda n: "yes" if n % 4 else ""),
    ]
    flags = "--evaluators", "label_match", "--out", "trial"

    code, printed = evalkit("run", *files, *flags, "--gate", "pass_rate >= 1")
    assert code == 1 and "same: 99.0% of 100 rows pass; a gate is not met" in printed and "Ship" not in printed
    assert "blanks: 100.0% of 75 rows pass, and 25 have no score" in printed


@pytest.mark.slow
def test_several_files_are_one_command_and_a_refusal_withdraws_its_verdict(evalkit):
    old = labelled("old.jsonl", lambda n: "yes")
    harmed = labelled("harmed.jsonl", lambda n: "no" if n < 10 else "yes")
    flags = "--evaluators", "label_match", "--out", "trial"

    code, printed = evalkit("run", old, harmed, *flags)
    assert code == 1 and 'tier is "group 1"' in printed and "--by COLUMN names them" in printed
    assert (results()["best"], results()["variants"]["harmed"]["decision"]) == ("old", "hold")
    assert evalkit("run", old, harmed, *flags, "--margin", "wide")[0] == 2
    assert not Path("trial/results.json").exists()
