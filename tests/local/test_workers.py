import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from distributed import Client, LocalCluster

import evalkit as ek
from evalkit.evaluators.embedded.reading import plain_inputs
from tests.local.helpers import INPUTS, outcomes, rows, scores

ANSWERS = [
    {"query": "When does the hut open?", "response": "The hut opens in July."},
    {"query": "When does the hut open?", "response": "Bananas are rich in potassium."},
]


@pytest.mark.slow
def test_a_dask_cluster_gives_the_same_scores_and_survives_losing_a_worker(tmp_path):
    marker = str(tmp_path / "died")

    def fragile(id):
        if id == 150 and not Path(marker).exists():
            Path(marker).touch()
            os._exit(1)
        return ek.Verdict(id / 300, details={"process": os.getpid()})

    data = [row | {"ground_truth": "Answer 7."} for row in rows(300)]
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(**options) as cluster, Client(cluster) as client:
        backend = ek.Local(executor=client.get_executor(), cache=False)
        run = ek.evaluate(data, [fragile, "f1_score"], backend=backend)
        judged = ek.evaluate(ANSWERS, ["relevance"], backend=backend)
    assert Path(marker).exists()
    assert scores(run)[::2] == [n / 300 for n in range(300)]
    assert scores(run)[1::2] == scores(ek.evaluate(data, ["f1_score"]))
    assert len({result.details["process"] for result in run.results[::2]} - {os.getpid()}) >= 2
    assert scores(judged) == pytest.approx(scores(ek.evaluate(ANSWERS, ["relevance"], "here")))


@pytest.mark.parametrize(("losses", "outcome"), [(2, "pass"), (3, "error")])
def test_a_batch_that_the_executor_loses_is_sent_again(losses, outcome):
    class Losing(ThreadPoolExecutor):
        sent = 0

        def submit(self, work):
            self.sent += 1
            return super().submit(work if self.sent > losses else lambda: 1 / 0)

    with Losing() as executor:
        run = ek.evaluate([{"response": "yes", "truth": "yes"}], ["f1_score"], backend=ek.Local(executor=executor))
    assert outcomes(run) == {outcome: 1}


@pytest.mark.slow
def test_the_embedded_judge_is_the_default_and_is_cached():
    first, second = (ek.evaluate(ANSWERS, ["relevance"], out) for out in "ab")
    assert [(result.outcome, result.judge) for result in first.results] == [
        ("pass", "embedded judge"),
        ("fail", "embedded judge"),
    ]
    assert scores(second) == scores(first)
    assert all(result.reused for result in second.results)
    assert outcomes(ek.evaluate(INPUTS / "15-agent-messages.jsonl", ["relevance"])).keys() <= {"pass", "fail"}


def test_rows_beyond_the_embedded_judge_are_refused_by_place():
    with pytest.raises(ek.InputError, match=r"cannot score row 3: .*ChatJudge"):
        ek.evaluate([*ANSWERS, {"query": "Long?", "response": "word " * 300_000}], ["relevance"])


def test_a_conversation_becomes_plain_text_with_tool_results_as_context():
    row = ek.load(INPUTS / "15-agent-messages.jsonl").rows[0]
    expected = {
        "query": "Any beds at North Hut?",
        "response": "Three beds are free.",
        "context": ["count beds, where the hut is north: the free is 3"],
    }
    assert plain_inputs(row) == expected
    assert plain_inputs(row | {"context": "Given"})["context"] == ["Given"]


@pytest.mark.slow
def test_an_agents_answer_is_checked_against_the_call_that_each_result_answers():
    def row(answer):
        calls = [
            {"type": "tool_call", "tool_call_id": city, "name": "fetch_weather", "arguments": {"location": city}}
            for city in ("Oslo", "Rome")
        ]
        results = [
            {"role": "tool", "tool_call_id": city, "content": f'{{"weather": "{sky}"}}'}
            for city, sky in (("Rome", "sunny"), ("Oslo", "snow"))
        ]
        return {
            "query": "Weather?",
            "response": [{"role": "assistant", "content": calls}, *results, {"role": "assistant", "content": answer}],
        }

    run = ek.evaluate([row("It is sunny in Rome."), row("It is sunny in Oslo.")], ["groundedness"])
    assert [result.outcome for result in run.results] == ["pass", "fail"]
    assert outcomes(ek.evaluate(INPUTS / "15-agent-messages.jsonl", ["groundedness"])) == {"pass": 2, "skipped": 1}


def test_a_follow_up_is_read_with_the_question_before_it():
    conversation = ek.load(INPUTS / "15-agent-messages.jsonl").rows[2]["conversation"]["messages"]
    read = plain_inputs({"messages": conversation})
    assert (read["earlier"], read["query"]) == ("Do you rent skis?", "And helmets?")
