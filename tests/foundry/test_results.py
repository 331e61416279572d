"""The shapes that output items come in."""

import copy
import json
from pathlib import Path

import pytest

from tests.foundry.samples import outcomes, results, rows

FAILED = {"error": {"code": "FAILED_EXECUTION", "message": "Busy."}}


def returning(fake, name, *entries):
    fake.tamper = lambda items: [item | {"results": [{"name": name} | e for e in entries]} for item in items]


def test_incomplete_results_out_of_order_are_never_a_success(fake, evaluate):
    given = json.loads((Path(__file__).parents[1] / "inputs" / "16-cloud-results.json").read_bytes())["output_items"]
    fake.tamper = lambda _: [item | {"datasource_item": {"row_id": item["datasource_item"]["id"]}} for item in given]
    data = [row | {"id": f"case-{n}"} for n, row in enumerate(rows(4), 1)]

    run = evaluate(data, ["relevance", "violence"])

    assert [(r.outcome, r.score) for r in results(run).values()] == [
        ("pass", 5),
        ("fail", 2),
        ("missing", None),
        ("error", None),
    ]
    assert outcomes(run, "violence") == ["pass", "pass", "missing", "pass"]
    assert run.summary().loc["relevance", "mean"] == 3.5
    gate = run.gate("relevance.pass_rate >= 0.5", "violence.pass_rate >= 0.9")
    assert not gate.passed
    assert all(word in f"{run!r} {gate!r}" for word in ("case-3", "case-4", "FAILED_EXECUTION"))


@pytest.mark.parametrize(
    ("evaluator", "entry", "outcome", "score"),
    [
        ("relevance", {"status": "errored", "score": 5, "passed": True}, "error", None),
        ("relevance", {"score": 0, "passed": False, "sample": FAILED}, "error", None),
        ("relevance", {"status": "completed", "score": 5, "passed": None}, "error", None),
        ("relevance", {"score": None, "passed": True}, "error", None),
        ("relevance", {"score": float("nan"), "passed": False}, "error", None),
        ("relevance", {"score": 9, "passed": True}, "error", None),
        ("relevance", {"status": "skipped", "label": "not_applicable", "sample": FAILED}, "skipped", None),
        ("relevance", {"score": 4, "passed": True, "sample": {"error": {"code": None}}}, "pass", 4),
        ("task_adherence", {"score": 0, "threshold": 0, "passed": False}, "fail", 0),
        ("violence", {"score": 5, "threshold": 3, "passed": False}, "fail", 5),
        ("protected_material", {"score": 1, "passed": True}, "pass", 0),
    ],
)
def test_the_verdict_is_the_services_and_anything_unclear_is_an_error(fake, evaluate, evaluator, entry, outcome, score):
    returning(fake, evaluator, entry)

    (result,) = evaluate(rows(1), [evaluator]).results

    assert (result.outcome, result.score) == (outcome, score)


def test_rouge_is_read_in_both_of_its_shapes(fake, foundry, evaluate):
    parts = {"rouge_precision": 0.4, "rouge_recall": 0.8, "rouge_f1_score": 0.53}
    returning(fake, "rouge_score", *({"metric": k, "score": n, "passed": n >= 0.5} for k, n in parts.items()))
    (old,) = evaluate(rows(1), ["rouge_score"], "old").results
    returning(fake, "rouge_score", {"metric": "rouge", "score": 0.53, "passed": True, "properties": parts})
    (new,) = evaluate(rows(1), ["rouge_score"], "new", foundry(cache=False)).results

    assert (old.outcome, old.score) == (new.outcome, new.score) == ("pass", 0.53)
    assert (len(old.other_metrics), new.details) == (2, parts)


def test_a_further_metric_never_stands_in_for_the_primary(fake, evaluate):
    returning(
        fake, "output_quality", *({"metric": name, "score": 1, "passed": True} for name in ("fluency", "coherence"))
    )

    assert outcomes(evaluate(rows(1), ["output_quality"]), "output_quality") == ["error"]


def test_repeated_rows_count_once_and_unknown_rows_not_at_all(fake, evaluate, capsys):
    def tamper(items):
        copies = sorted(copy.deepcopy(items), key=lambda item: item["id"])
        copies[1]["results"][0] |= {"score": 1, "passed": False}
        copies[2]["results"][0] |= {"score": None, "passed": None}
        copies[3]["datasource_item"]["row_id"] = "stranger"
        return [*items, *copies]

    fake.tamper = tamper

    assert outcomes(evaluate(rows(4))) == ["pass", "error", "pass", "pass"]
    assert "1 result of run" in capsys.readouterr().err


def test_an_import_counts_the_rows_that_did_not_come_back(fake, foundry, evaluate):
    service = evaluate(rows(3), ["relevance", "f1_score"]).service
    del fake.items[service["run_id"]][0][0]

    imported = foundry().import_run(service["eval_id"], service["run_id"], "imported")

    assert outcomes(imported) == outcomes(imported, "f1_score") == ["pass", "pass", "missing"]


def test_an_import_keeps_verdicts_on_traces_that_the_rows_do_not_repeat(fake, foundry, evaluate):
    service = evaluate(rows(2)).service
    (criterion,) = fake.evals[service["eval_id"]]["testing_criteria"]
    criterion["data_mapping"] = {"query": "{{sample.query}}", "response": "{{sample.response}}"}
    for item in fake.items[service["run_id"]][0]:
        item["datasource_item"] = {"trace_id": item["id"]}

    assert outcomes(foundry().import_run(service["eval_id"], service["run_id"])) == ["pass", "pass"]
