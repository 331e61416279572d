import json
import time
from pathlib import Path

import pytest

import evalkit as ek
from evalkit.backends.foundry import batches
from evalkit.evaluators.catalogue import builtins
from tests.foundry import scoring
from tests.foundry.samples import outcomes, paid, results, rows
from tests.runs import WORKFLOW

MAPPING = {"query": "{{item.query}}", "response": "{{item.response}}"}
CONVERSATION = [
    {"role": "assistant", "content": [{"type": "tool_call", "tool_call_id": "1", "name": "stock", "arguments": {}}]},
    {"role": "tool", "tool_call_id": "1", "content": [{"type": "tool_result", "tool_result": "3 left"}]},
    {"role": "assistant", "content": [{"type": "text", "text": "Three are left."}]},
]


def criteria(fake):
    return {c["name"]: c for definition in fake.evals.values() for c in definition["testing_criteria"]}


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_the_plain_sdk_workflow_runs_on_the_fake_and_can_be_imported(fake, foundry):
    from azure.core.exceptions import ResourceExistsError

    data = rows(45, r1={"response": "wrong"})
    del data[2]["context"]
    Path("rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in data))
    project = fake.client()
    client = project.get_openai_client()
    dataset = project.datasets.upload_file(name="shop", version="1", file_path="rows.jsonl")
    with pytest.raises(ResourceExistsError):
        project.datasets.upload_file(name="shop", version="1", file_path="rows.jsonl")
    definition = client.evals.create(**WORKFLOW)
    run = client.evals.runs.create(
        definition.id, data_source={"type": "jsonl", "source": {"type": "file_id", "id": dataset.id}}
    )
    while run.status not in ("completed", "failed"):
        time.sleep(0.005)
        run = client.evals.runs.retrieve(run.id, eval_id=definition.id)
    items = list(client.evals.runs.output_items.list(run.id, eval_id=definition.id))
    assert (len(items), run.result_counts.passed, run.result_counts.failed) == (45, 44, 1)

    imported = foundry().import_run(definition.id, run.id)

    assert list(imported.rows.values()) == data
    assert outcomes(imported, "intent_resolution") == ["pass", "fail", *["pass"] * 43]
    assert outcomes(imported, "groundedness")[:4] == ["pass", "fail", "skipped", "pass"]
    assert imported.measures["groundedness"].judge.startswith("Foundry (gpt-4.1-mini, project ")
    assert imported.report_url == run.report_url
    assert foundry().import_run(definition.id, run.id).usage == imported.usage


def test_shuffled_pages_are_joined_by_id_in_one_cloud_run(fake, foundry, evaluate, capsys):
    fake.judge = lambda criterion, inputs: 1 + int(inputs["query"].split()[1][:-1]) % 5

    run = evaluate(rows(250), WORKFLOW, backend=foundry(deployment=None))

    assert [r.score for r in results(run, "groundedness").values()] == [1 + n % 5 for n in range(250)]
    assert (len(fake.datasets), len(fake.evals), len(fake.runs)) == (1, 1, 1)
    assert run.result_counts == {"total": 250, "passed": 150, "failed": 100, "errored": 0}
    assert run.service["per_testing_criteria_results"][0]["passed"] == 150
    assert (run.usage["calls"], run.usage["prompt_tokens"]) == (500, 450_000)
    said = capsys.readouterr()
    assert run.report_url in said.err and not said.out


def test_only_columns_that_are_read_leave_and_under_plain_names(fake, evaluate):
    evaluate([{"id": "一", "質問": "靴は?", "回答": "あります\u2028よ", "email": "private"}])

    assert fake.rows_of(*fake.runs.values()) == [{"row_id": "一", "query": "靴は?", "response": "あります\u2028よ"}]


def test_two_files_share_an_eval_and_one_file_is_uploaded_once(fake, foundry, evaluate):
    evaluate(rows(3), out="v1")
    evaluate(rows(3, r0={"response": "Another."}), out="v2", backend=foundry(cache=False))
    evaluate(rows(3), out="v1-again", backend=foundry(cache=False))

    assert (len(fake.blobs), len(fake.evals)) == (2, 1)
    assert [run["name"] for run in fake.runs.values()] == ["v1", "v2", "v1-again"]


def test_an_eval_is_reused_before_listings_show_it_and_remade_once_deleted(fake, foundry, evaluate):
    fake.lag, backend = 9, foundry()
    evaluate(rows(1), out="v1", backend=backend)
    evaluate(rows(2), out="v2", backend=backend)
    assert len(fake.evals) == 1
    fake.evals.clear()
    assert outcomes(evaluate(rows(1), out="v3", backend=backend)) == ["pass"]


def test_a_row_never_reaches_an_evaluator_whose_input_it_lacks(fake, evaluate):
    run = evaluate(rows(5, r1={"context": " "}, r2={"response": ""}), ["relevance", "groundedness"])

    assert outcomes(run, "groundedness") == ["pass", "skipped", "fail", "pass", "pass"]
    assert outcomes(run) == ["pass", "pass", "fail", "pass", "pass"]
    assert sorted(row for row, name in paid(fake).elements() if name == "groundedness") == ["r0", "r3", "r4"]
    assert run.result_counts["total"] == 4


def test_a_column_that_one_evaluator_leaves_unmapped_does_not_fail_the_run(fake, evaluate):
    data = [row | {"tool_definitions": '[{"name": "stock"}]', "response": CONVERSATION} for row in rows(2)]
    partial = {"evaluator_name": "builtin.intent_resolution", "data_mapping": MAPPING}

    run = evaluate(data, [partial, "tool_call_accuracy", "f1_score"])

    assert {result.outcome for result in run.results} == {"pass"}
    given = {name: inputs for _, name, inputs in fake.judged}
    assert given["tool_call_accuracy"]["tool_definitions"][0]["name"] == "stock"
    assert (given["tool_call_accuracy"]["response"], given["f1_score"]["response"]) == (CONVERSATION, "Three are left.")


def test_every_evaluator_of_the_catalogue_runs(fake, evaluate):
    specs = [spec for spec in builtins().values() if spec.kind != "grader" and spec.on_foundry]
    more = {name: [{"name": name}] for spec in specs for name in spec.needs[0]}
    data = [more | rows(1, r0={"context": ["One.", "Two."]})[0]]
    patterns = {"evaluator_name": "builtin.regex_match", "initialization_parameters": {"patterns": ["A"]}}

    run = evaluate(data, [patterns if spec.name == "regex_match" else spec.name for spec in specs])

    assert [(r.outcome, r.score) for r in run.results] == [("pass", m.best) for m in run.measures.values()]
    assert len(run.results) == len(specs) and len(fake.runs) == 2  # a recording is scored as a conversation
    assert next(inputs for _, name, inputs in fake.judged if name == "retrieval")["context"] == "One.\n\nTwo."
    assert [m["metric"] for m in results(run, "output_quality")["r0"].other_metrics] == ["coherence", "fluency"]
    assert run.measures["violence"].judge == "Foundry" and run.measures["fluency"].judge.startswith("Foundry (judge,")


def test_graders_and_rubrics_read_renamed_columns(fake, evaluate):
    data = [
        {"id": "a", "質問": "Q", "回答": "yes", "正解": "yes"},
        {"id": "b", "質問": "Q", "回答": "wrong", "正解": "no"},
    ]
    prompt = [{"role": "user", "content": "Is {{item.回答}} fine?"}]
    source = "def grade(sample, item):\n    return float(item['回答'] == item.get(\"正解\"))"
    graders = [
        "string_check",
        "text_similarity",
        {"type": "label_model", "model": "other", "input": prompt, "labels": ["y", "n"], "passing_labels": ["y"]},
        {"type": "score_model", "model": "other", "input": prompt, "range": [0, 10], "pass_threshold": 6},
        {"type": "python", "source": source, "pass_threshold": 1},
        {"type": "rubric", "name": "polite", "initialization_parameters": {"rubric": "Is it polite?", "threshold": 4}},
    ]

    run = evaluate(data, graders)

    assert [outcomes(run, name) for name in run.measures] == [["pass", "fail"]] * 6
    assert ("a", "label_model", {"input": ["Is yes fine?"]}) in fake.judged
    polite = criteria(fake)["polite"]
    assert (polite["model"], polite["range"], polite["pass_threshold"]) == ("judge", [1, 5], 4)


def test_the_backends_deployment_wins_and_the_setting_is_the_fallback(fake, foundry, evaluate, monkeypatch):
    with pytest.raises(ek.InputError, match="AZURE_AI_MODEL_DEPLOYMENT_NAME"):
        evaluate(rows(1), backend=foundry(deployment=None))
    measure = evaluate(rows(1), WORKFLOW).measures["groundedness"]
    assert criteria(fake)["groundedness"]["initialization_parameters"] == {"deployment_name": "judge"}
    assert measure.judge.startswith("Foundry (judge,") and "gpt-4.1-mini" in measure.note

    monkeypatch.setenv("MODEL_NAME", "fallback")
    run = evaluate(rows(1), ["fluency", WORKFLOW["testing_criteria"][0]], "other", foundry(deployment=None))
    assert [m.judge.split(",")[0] for m in run.measures.values()] == ["Foundry (fallback", "Foundry (gpt-4.1-mini"]


def test_a_newer_evaluator_takes_its_inputs_and_scale_from_the_live_catalogue(fake, evaluate):
    fake.catalogue.append(
        scoring.entry("builtin.rambling", [["response", "context"]], scale=(0, 9), lower=True, threshold=2)
    )

    run = evaluate(rows(4, r1={"response": "wrong"}, r2={"context": None}, r3={"response": ""}), ["rambling"])

    assert [(r.outcome, r.score) for r in run.results] == [("pass", 0), ("fail", 9), ("skipped", None), ("fail", 9)]
    with pytest.raises(ek.InputError, match=r"Did you mean 'builtin\.rambling'"):
        evaluate(rows(1), ["builtin.ramblin"])
    with pytest.raises(ek.InputError, match="outside its scale of 0 to 9"):
        evaluate(rows(1), ["rambling"], thresholds={"rambling": 10})


def test_a_registered_prompt_is_usable_at_once_and_versioned_only_when_changed(fake, lag, foundry, evaluate):
    lag(2)
    backend = foundry()
    for _ in range(2):
        name = backend.register_prompt_evaluator("tone", "How friendly is {{response}}?", threshold=4)
        run = evaluate(rows(2, r1={"response": "wrong"}), [name])
    assert (outcomes(run, "tone"), run.measures["tone"].threshold, len(fake.runs)) == (["pass", "fail"], 4, 1)

    backend.register_prompt_evaluator("tone", "How warm is {{response}}?", threshold=4)
    assert backend.evaluators().loc["tone", ["version", "inputs", "scale"]].tolist() == ["2", "response", "1 to 5"]
    with pytest.raises(ek.InputError, match="different run"):
        evaluate(rows(2, r1={"response": "wrong"}), ["tone"])
    with pytest.raises(ek.InputError, match="bare slots"):
        backend.register_prompt_evaluator("tone", "How warm is {{item.response}}?")


def test_the_project_lists_its_evaluators_and_deployments(fake, foundry):
    assert len(foundry().evaluators()) == len(fake.catalogue)
    assert foundry().deployments().loc["judge", "model"] == "gpt-4.1-mini"


def test_rows_past_the_limit_of_a_run_are_split(fake, evaluate, monkeypatch):
    monkeypatch.setattr(batches, "MOST_ROWS", 4)

    run = evaluate(rows(10))

    assert [len(fake.rows_of(cloud)) for cloud in fake.runs.values()] == [4, 4, 2]
    assert (outcomes(run), run.result_counts["total"], len(fake.evals)) == (["pass"] * 10, 10, 1)


@pytest.mark.parametrize(
    ("changes", "evaluator", "message"),
    [
        ({"response": "長" * 400_000}, "relevance", r"2 MB a row.* \w+ 1\b"),
        ({"tool_definitions": "stock, orders"}, "tool_call_accuracy", "must hold a JSON list"),
        ({"ground_truth": "送料は無料になります"}, "rouge_score", "does not split Japanese"),
        ({}, {"type": "python", "source": "def grade(sample, item): return 1"}, "reads no column"),
        ({}, {"type": "python", "source": "return item['response'] == item.get(key)"}, r"`item.get\(key\)`"),
        (
            {},
            {"evaluator_name": "builtin.coherence", "data_mapping": MAPPING | {"messages": "{{item.query}}"}},
            "one or the other",
        ),
    ],
)
def test_what_would_fail_in_the_cloud_is_refused_before_any_request(fake, evaluate, changes, evaluator, message):
    with pytest.raises(ek.InputError, match=message):
        evaluate(rows(1, r0=changes), [evaluator])
    assert not fake.requests


def test_the_check_estimates_the_calls_without_a_request(fake, foundry):
    data = rows(5, r0={"context": None})

    check = ek.define(data, ["relevance", "groundedness", "f1_score"]).check(data, foundry())

    assert [(usage.model, usage.calls) for usage in check.estimate] == [("judge", 9)]
    assert "2 cloud runs" in repr(check) and not fake.requests
