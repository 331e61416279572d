"""Whatever is cut short, no result is lost and nothing is bought twice."""

import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import evalkit as ek
from evalkit.backends.foundry import session
from evalkit.backends.foundry.batches import plan, rows_of
from tests.foundry import access
from tests.foundry.access import TOKEN
from tests.foundry.fake import SIGNATURE, FakeFoundry, refusal
from tests.foundry.samples import outcomes, paid, results, rows

BOTH = ["relevance", "groundedness"]
BUSY = refusal(500, "Something broke")


def failing_once(pairs):
    left = set(pairs)

    def judge(criterion, inputs):
        pair = int(inputs["query"].split()[1][:-1]), criterion["name"]
        return True if pair not in left else left.remove(pair) or RuntimeError("The judge answered 429.")

    return judge


def test_a_retry_buys_only_the_errored_and_missing_pairs(fake, evaluate):
    fake.judge = failing_once([(1, "relevance"), (2, "groundedness")])
    fake.tamper = lambda items: [item for item in items if item["datasource_item"]["row_id"] != "r3"]
    first = evaluate(rows(5), BOTH)
    assert outcomes(first) == ["pass", "error", "pass", "missing", "pass"]
    assert "quota" in results(first)["r1"].reason
    fake.judged.clear()
    fake.tamper = list

    second = evaluate(rows(5), BOTH)

    assert {result.outcome for result in second.results} == {"pass"}
    assert paid(fake) == dict.fromkeys([("r1", BOTH[0]), ("r2", BOTH[1]), ("r3", BOTH[0]), ("r3", BOTH[1])], 1)
    assert second.report_url == first.report_url
    fake.requests.clear()
    assert evaluate(rows(5), BOTH).usage == second.usage and not fake.requests


UNUSED_CLIENT = access.client("http://127.0.0.1:9/api/projects/none")


@given(st.lists(st.tuples(*[st.booleans()] * 4), min_size=1, max_size=12))
def test_any_gaps_are_planned_so_that_each_pair_is_sent_once_with_its_inputs(gaps):
    data = rows(len(gaps) + 1)
    for row, (no_context, no_reference, no_query, _) in zip(data[1:], gaps, strict=True):
        lacking = {"context": no_context, "ground_truth": no_reference, "query": no_query}
        row |= {name: None for name in lacking if lacking[name]}
    backend = ek.Foundry(client=UNUSED_CLIENT, deployment="judge")
    tasks = ek.define(data, [*BOTH, "f1_score", "fluency"]).check(data, backend).tasks
    tasks = [task for at, task in enumerate(tasks) if not gaps[at % len(gaps)][3]]

    sent = []
    for batch in plan(tasks, {}):
        for row in rows_of(batch.columns):
            for step, sources in zip(batch.steps, batch.sources, strict=True):
                inputs = {name: row[source.removeprefix("item.")] for name, source in sources.items()}
                sent.append((row["row_id"], step.measure.name, inputs))

    assert sorted(sent, key=str) == sorted(((t.row_id, t.step.measure.name, t.inputs) for t in tasks), key=str)


def test_a_sample_is_kept_by_the_full_run_even_while_it_is_still_running(fake, evaluate):
    assert outcomes(evaluate(rows(10), sample=3, wait=False)) == ["missing"] * 3

    assert outcomes(evaluate(rows(10))) == ["pass"] * 10
    assert sorted(paid(fake).values()) == [1] * 10


def test_a_sample_after_a_full_start_collects_all_of_it(fake, evaluate):
    evaluate(rows(10), wait=False)

    assert outcomes(evaluate(rows(10), sample=3)) == ["pass"] * 10
    assert len(fake.runs) == 1


def test_without_waiting_each_call_looks_once(fake, evaluate):
    statuses = [evaluate(rows(2), wait=False).service["status"] for _ in range(3)]

    assert statuses == ["queued", "in_progress", "completed"]
    assert outcomes(ek.load_run("run")) == ["pass", "pass"] and len(fake.runs) == 1


@pytest.mark.parametrize("reply", [None, BUSY, refusal(504, "Gateway timeout"), (200, "<html>")])
@pytest.mark.parametrize("was_made", [True, False])
def test_a_lost_reply_to_run_creation_makes_one_run(fake, lag, evaluate, reply, was_made):
    if was_made:
        lag(3)
    fake.fail("create_run", reply, after=was_made)

    assert outcomes(evaluate(rows(2))) == ["pass", "pass"]
    assert len(fake.runs) == 1


def interrupt():
    signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)


def test_a_slow_start_that_was_interrupted_is_waited_for_and_not_bought_again(fake, evaluate):
    def interrupt_late():
        time.sleep(session.SETTLING)
        interrupt()

    fake.lag = 2
    fake.fail("create_run", after=True, then=interrupt_late)
    with pytest.raises(KeyboardInterrupt):
        evaluate(rows(2))

    assert outcomes(evaluate(rows(2))) == ["pass", "pass"]
    assert len(fake.runs) == 1


def test_a_run_that_was_slow_to_start_and_is_not_there_yet_is_not_taken_for_deleted(fake, lag, evaluate, monkeypatch):
    def take_two_minutes(items, now=time.time):
        monkeypatch.setattr(time, "time", lambda: now() + 120)
        return items

    lag(2)
    fake.tamper = take_two_minutes
    fake.fail("get_run", refusal(404, "Not there yet"))

    assert outcomes(evaluate(rows(2))) == ["pass", "pass"]


def test_a_run_in_doubt_is_not_resent_while_it_cannot_be_looked_for(fake, evaluate):
    fake.fail("create_run", after=True)
    fake.fail("list_runs", BUSY, times=3)
    with pytest.raises(ek.ServiceError, match="list the runs"):
        evaluate(rows(2))

    assert outcomes(evaluate(rows(2))) == ["pass", "pass"]
    assert len(fake.runs) == 1


@pytest.mark.parametrize(
    ("route", "reply", "times"),
    [
        ("begin_upload", BUSY, 2),
        ("begin_upload", refusal(409, "The asset exists"), 1),
        ("create_eval", BUSY, 2),
        ("create_run", refusal(429, "Too many runs"), 3),
        ("get_run", refusal(503, "Unavailable"), 7),
        ("get_run", refusal(404, "Not there yet"), 2),
        ("get_run", None, 7),
        ("list_items", refusal(429, "Slow down"), 4),
        ("list_items", (200, {"data": [], "has_more": False}), 2),
    ],
)
def test_passing_faults_are_ridden_out(fake, evaluate, route, reply, times):
    fake.fail(route, reply, times=times)

    assert outcomes(evaluate(rows(2))) == ["pass", "pass"]
    assert len(fake.runs) == 1


@pytest.mark.parametrize("how", ["interrupt", "stop", "timeout", "outage"])
def test_when_waiting_ends_early_it_says_so_and_the_same_call_reattaches(fake, foundry, evaluate, capsys, how):
    fake.polls, stop = 10**6, threading.Event()
    if how == "stop":
        fake.fail("get_run", BUSY, then=stop.set)
        assert outcomes(evaluate(rows(2), stop=stop)) == ["missing", "missing"]
    else:
        if how == "interrupt":
            fake.fail("get_run", BUSY, then=interrupt)
        if how == "outage":
            fake.fail("get_run", BUSY, times=12)
        with pytest.raises(KeyboardInterrupt if how == "interrupt" else ek.ServiceError):
            evaluate(rows(2), backend=foundry(timeout=0.05 if how == "timeout" else 30))
    assert "evalkit cancel run" in capsys.readouterr().err
    fake.polls = 0

    assert outcomes(evaluate(rows(2))) == ["pass", "pass"]
    assert len(fake.runs) == 1


def test_cancel_ends_the_cloud_run_and_the_next_call_starts_afresh(fake, foundry, evaluate):
    fake.polls = 2
    run = evaluate(rows(2), wait=False)

    assert foundry().cancel(run) == [run.service["run_id"]]
    assert ek.load_run("run").service["status"] == fake.runs[run.service["run_id"]]["status"] == "canceled"
    assert outcomes(evaluate(rows(2))) == ["pass", "pass"]
    with pytest.raises(ek.InputError, match="not a run folder"):
        foundry().cancel("elsewhere")


def test_cancel_keeps_a_run_that_has_completed(fake, foundry, evaluate):
    fake.polls = 0
    evaluate(rows(2), wait=False)

    assert foundry().cancel("run") == []
    assert outcomes(evaluate(rows(2))) == ["pass", "pass"] and len(fake.runs) == 1


@pytest.mark.parametrize("fate", ["canceled", "Cancelled", "deleted"])
def test_a_run_ended_in_the_portal_raises_before_another_is_bought(fake, evaluate, fate):
    run_id = evaluate(rows(2), wait=False).service["run_id"]
    fake.runs[run_id]["status"] = fate
    if fate == "deleted":
        del fake.runs[run_id]

    with pytest.raises(ek.ServiceError, match=r"was canceled|been deleted"):
        evaluate(rows(2))
    assert len(fake.items) == 1
    assert outcomes(evaluate(rows(2))) == ["pass", "pass"]


def test_overwriting_names_the_run_it_leaves_behind_and_takes_nothing_from_it(fake, evaluate, capsys):
    old = evaluate(rows(2), wait=False).service

    run = evaluate(rows(2, r0={"response": "wrong"}, r1={"response": "New."}), overwrite=True)

    assert outcomes(run) == ["fail", "pass"]
    assert f"evalkit import {old['eval_id']} {old['run_id']}" in capsys.readouterr().err


@pytest.mark.parametrize(("evaluator", "refusal"), [("f1_score", "another Foundry project"), ("relevance", "judges")])
def test_another_projects_endpoint_does_not_forget_a_started_run(evaluate, foundry, evaluator, refusal):
    evaluate(rows(2), [evaluator], wait=False)

    with FakeFoundry() as other, pytest.raises(ek.InputError, match=refusal):
        evaluate(rows(2), [evaluator], backend=foundry(client=other.client()))
    assert not other.requests and evaluate(rows(2), [evaluator]).summary().loc[evaluator, "missing"] == 0


def test_results_that_were_listed_late_are_not_bought_again(fake, evaluate):
    run_id, late = evaluate(rows(6), wait=False).service["run_id"], []
    fake.fail("list_items", (500, {}), then=lambda: late.extend(fake.items[run_id][0].pop() for _ in range(2)))
    assert outcomes(evaluate(rows(6))).count("missing") == 2

    fake.items[run_id][0].extend(late)
    assert outcomes(evaluate(rows(6))) == ["pass"] * 6 and len(fake.runs) == 1


# Importing the SDKs is most of a job's time, so one process does that and forks a job for each line that it reads.
JOBS = """
import os, sys
import azure.ai.projects, azure.storage.blob, openai
import evalkit as ek
from evalkit.backends.foundry import session
from tests.foundry import access, samples

session.FIRST_PAUSE, session.SETTLING = 0.005, 0.5
for line in sys.stdin:
    endpoint, out = line.split()
    if not os.fork():
        print(os.getpid(), flush=True)
        backend = ek.Foundry(client=access.client(endpoint), deployment="judge")
        ek.evaluate(samples.rows(150), ["relevance", "groundedness"], out, backend=backend, progress=False)
        os._exit(0)
    print(os.waitstatus_to_exitcode(os.wait()[1]), flush=True)
"""
STAGES = ["begin_upload", "put_blob", "commit_dataset", "create_eval", "create_run", "get_run", "list_items"]


@pytest.mark.slow
def test_killed_at_any_stage_and_rerun_it_makes_one_cloud_run_and_writes_no_secret(foundry, evaluate, monkeypatch):
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", JOBS], env=environment, **pipes) as jobs:
        for stage, after in [*((stage, True) for stage in STAGES), ("create_run", False)]:
            out, job = f"{stage}-{after}", []
            with FakeFoundry() as fake:
                fake.lag, known = 2, threading.Event()
                fake.fail(stage, after=after, then=lambda j=job, k=known: k.wait() and os.kill(j[0], signal.SIGKILL))
                print(fake.endpoint, out, file=jobs.stdin, flush=True)
                job.append(int(jobs.stdout.readline()))
                known.set()
                assert int(jobs.stdout.readline()) == -signal.SIGKILL
                # A run that was never made is looked for until the time is up.
                monkeypatch.setattr(session, "LONGEST_REQUEST", 120 if after else 0)

                run = evaluate(rows(150), BOTH, out, foundry(client=fake.client()))

            assert [result.outcome for result in run.results] == ["pass"] * 300, out
            assert (len(fake.runs), run.usage["calls"]) == (1, 300), out
    written = b"".join(path.read_bytes() for path in Path().rglob("*") if path.is_file())
    assert b"evalrun_" in written and TOKEN.encode() not in written and SIGNATURE.encode() not in written


@pytest.mark.parametrize("step", ["spend"])
def test_a_crash_while_results_are_saved_loses_none(fake, evaluate, monkeypatch, step):
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(f"evalkit.store.folder.RunFolder.{step}", lambda *_: 1 / 0)
        evaluate(rows(3))

    run = evaluate(rows(3))

    assert (outcomes(run), run.usage["calls"], len(fake.runs)) == (["pass"] * 3, 3, 1)
