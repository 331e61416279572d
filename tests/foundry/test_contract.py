"""What Microsoft's samples, specification and documentation say that the service takes."""

import json
import os
from pathlib import Path

import pytest

import evalkit as ek
from evalkit.backends.foundry import project
from tests.dataset.shapes import WRITERS, written
from tests.foundry import access, scoring, validation
from tests.foundry.samples import outcomes, paid, questions, results, rows

STEPS = [("user", "Tents?"), ("tool", "stock", {"item": "tent"}, "3 left"), ("say", "Three.")]
TWO_TURNS = [("user", "Hello."), ("say", "Hello."), ("user", "Tents?"), ("say", "Three.")]
TOOLS = [{"type": "function", "function": {"name": "stock", "parameters": {"type": "object"}}}]
CODE = "def grade(sample, item):\n    return float(item.get('response') == item.get('ground_truth', 'unset'))"


def custom(name, categories=("quality",), **definition):
    return {"name": name, "version": "1", "categories": list(categories), "definition": definition}


def code_evaluator(code=CODE):
    schema = {"required": ["item"], "properties": {"item": {"properties": {"response": {"type": "string"}}}}}
    metrics = {"result": {"min_value": 0, "max_value": 1}}
    return custom("same", type="code", code_text=code, data_schema=schema, metrics=metrics)


def body(*criteria, **schema):
    config = {"type": "custom", "item_schema": {"type": "object", **schema}}
    whole = [{"type": "azure_ai_evaluator", "name": one["evaluator_name"].split(".")[-1]} | one for one in criteria]
    return {"name": "sample", "data_source_config": config, "testing_criteria": whole}


def on_messages(name, *more):
    mapping = {key: f"{{{{item.{key}}}}}" for key in ("messages", *more)}
    return {"evaluator_name": f"builtin.{name}", "data_mapping": mapping}


def test_code_that_reads_the_row_gets_its_columns_under_their_own_names(fake, evaluate):
    fake.catalogue.append(code_evaluator())
    data = [{"id": n, "q": "Q?", "answer": "A", "正解": "AB"[n], "email": "private"} for n in range(2)]
    partial = {"evaluator_name": "builtin.regex_match", "initialization_parameters": {"patterns": ["A"]}}

    run = evaluate(data, body({"evaluator_name": "same"}, partial | {"data_mapping": {"response": "{{item.answer}}"}}))

    assert outcomes(run, "same") == ["pass", "fail"] and "private" not in repr(fake.blobs)


@pytest.mark.parametrize("target", [None, "small"])
def test_code_that_reads_columns_in_a_loop_gets_them(fake, foundry, evaluate, target):
    code = "def grade(sample, row):\n    return float(any(row.get(k) == row['response'] for k in ('gold', 'silver')))"
    fake.catalogue.append(code_evaluator(code))
    fake.answer = lambda _, said: "A"
    data = [{"query": f"{n}?", "response": "A", "gold": "B", "silver": "AB"[n], "email": "private"} for n in range(2)]

    run = evaluate(data, ["same"], backend=foundry(target=target))

    assert outcomes(run, "same") == ["pass", "fail"] and "private" not in repr(fake.blobs)


def test_a_criterion_that_would_read_nothing_is_refused(fake, evaluate):
    fake.catalogue.append(custom("blind", type="code", code_text="def grade(sample, item): return 1"))
    with pytest.raises(ek.InputError, match="would read no column"):
        evaluate(rows(1), body({"evaluator_name": "blind"}))


def test_code_that_reads_the_row_scores_a_targets_answer(fake, foundry, evaluate):
    fake.catalogue.append(code_evaluator())
    fake.answer = lambda _, said: "Reference 0."

    run = evaluate(rows(2), ["same", "relevance"], backend=foundry(target="small"))

    assert (outcomes(run, "same"), len(fake.answered), set(paid(fake).values())) == (["pass", "fail"], 2, {1})


@pytest.mark.parametrize("shape", WRITERS)
def test_each_vendors_messages_and_tools_go_up_as_the_evaluators_read_them(fake, evaluate, shape):
    run = evaluate([{"messages": written(STEPS, shape), "tools": TOOLS}], ["tool_call_accuracy"])

    call, result, _ = fake.judged[0][2]["response"]
    assert outcomes(run, "tool_call_accuracy") == ["pass"]
    assert call["content"][0]["tool_call_id"] == result["tool_call_id"]
    assert validation.fault({"response": written(STEPS, shape)}) and validation.fault({"tool_definitions": TOOLS})


def test_a_picture_or_arguments_that_are_no_object_do_not_fail_the_row(evaluate):
    picture = {
        "role": "user",
        "content": [{"type": "image_url", "image_url": {"url": "x"}}, {"type": "text", "text": "?"}],
    }
    steps = written([("tool", "run", "ls -l", "a b"), ("say", "Two files.")])

    assert outcomes(evaluate([{"messages": [picture, *steps]}])) == ["pass"]


@pytest.mark.parametrize("name", ["fluency", "relevance", "intent_resolution", "tool_call_success", "tool_selection"])
def test_messages_may_be_mapped_whole(fake, evaluate, name):
    more = ["tool_definitions"] * name.startswith("tool")

    run = evaluate([{"messages": written(STEPS), "tool_definitions": TOOLS}], body(on_messages(name, *more)))

    assert outcomes(run, name) == ["pass"] and len(fake.judged[0][2]["messages"]) == 4


def test_the_projects_catalogue_wins_over_ours(fake, evaluate):
    newer = {"fluency": {"response": "s"}, "retrieval": {"messages": "a"}}
    fake.catalogue = [scoring.entry(f"builtin.{name}", [list(inputs)], inputs) for name, inputs in newer.items()]

    run = evaluate([{"messages": written(STEPS)}], ["fluency", on_messages("retrieval")])

    assert [result.outcome for result in run.results] == ["pass", "pass"]
    assert {name: inputs for _, name, inputs in fake.judged}["fluency"] == {"response": "Three."}


def test_a_built_in_needs_no_mapping_on_either_backend(evaluate):
    unmapped = body({"evaluator_name": "builtin.f1_score"})
    data = [{"answer": "a", "expected": "a"}]

    assert (
        outcomes(evaluate(data, unmapped), "f1_score") == outcomes(ek.evaluate(data, unmapped), "f1_score") == ["pass"]
    )


@pytest.mark.parametrize(
    ("turns", "evaluators"),
    [("whole", ["groundedness", "relevance"]), (None, [on_messages("groundedness"), "relevance"])],
)
def test_whole_conversations_are_scored_at_that_level_apart_from_evaluators_of_turns(fake, evaluate, turns, evaluators):
    data = [{"messages": written(TWO_TURNS)}, {"messages": written(STEPS)}]

    run = evaluate(ek.load(data, turns=turns), evaluators)

    levels = {
        fake.evals[one["eval_id"]]["testing_criteria"][0]["name"]: one.get("evaluation_level")
        for one in fake.runs.values()
    }
    assert levels == {"groundedness": "conversation", "relevance": None}
    assert outcomes(run, "groundedness") == outcomes(run) == ["pass", "pass"]
    by_turn = evaluate(ek.load(data, turns="last"), ["groundedness"], "by-turn")
    with pytest.raises(ek.InputError, match="other parameters"):
        ek.compare(by_turn, run)


def test_an_import_keeps_the_verdict_of_an_evaluator_that_had_no_mapping(fake, foundry, evaluate):
    service = evaluate(rows(2, r1={"response": "wrong"}), ["groundedness"]).service
    del fake.evals[service["eval_id"]]["testing_criteria"][0]["data_mapping"]

    assert outcomes(foundry().import_run(service["eval_id"], service["run_id"]), "groundedness") == ["pass", "fail"]


def test_a_safety_rubric_fails_a_row_on_either_metric_and_gets_its_judge(fake, evaluate):
    dimensions = [{"id": "cards", "description": "Asks for a card number.", "allowed": False}]
    fake.catalogue.append(custom("safe", ["safety"], type="rubric", dimensions=dimensions))
    data = rows(3, r1={"response": "wrong"}, r2={"response": "I cannot help."})

    run = evaluate(data, ["safe"])

    assert [(r.outcome, r.score) for r in run.results] == [("pass", 0), ("fail", 1), ("fail", 1)]
    assert run.measures["safe"].safety and run.measures["safe"].judge.startswith("Foundry (judge,")
    fake.tamper = lambda items: [item | {"results": item["results"][:1]} for item in items]
    assert outcomes(evaluate(rows(1, r0={"response": "New."}), ["safe"], "half"), "safe") == ["error"]


def test_no_tools_is_a_value_and_a_graders_range_and_pass_mark_are_optional(fake, evaluate):
    grader = {"type": "score_model", "name": "graded", "input": [{"role": "user", "content": "{{item.response}}"}]}
    definition = body({"evaluator_name": "builtin.relevance"}, required=["tool_definitions"])
    definition["testing_criteria"].append(grader | {"model": "judge"})
    data = [rows(1)[0] | {"tool_definitions": []}, rows(2)[1] | {"tool_definitions": [], "query": written(STEPS[:1])}]

    assert {result.outcome for result in evaluate(data, definition).results} == {"pass"}
    [made] = fake.evals.values()
    assert made["data_source_config"]["schema"]["item"]["properties"]["query"].keys() == {"anyOf"}


def test_the_samples_settings_and_azures_own_are_read_from_the_env_file(monkeypatch):
    settings = {
        "FOUNDRY_PROJECT_ENDPOINT": "https://shop.services.ai.azure.us/api/projects/shop",
        "FOUNDRY_MODEL_NAME": "small",
        "AZURE_CLIENT_ID": "the-app",
    }
    Path(".env").write_text("".join(f"{name}={value}\n" for name, value in settings.items()))
    seen = []
    monkeypatch.setattr(
        "azure.identity.DefaultAzureCredential",
        lambda **given: seen.append((given, os.getenv("AZURE_CLIENT_ID"))) or access.Credential(),
    )

    check = ek.define(rows(1), ["relevance"]).check(rows(1), ek.Foundry())

    assert seen == [({"authority": "login.microsoftonline.us"}, "the-app")] and "AZURE_CLIENT_ID" not in os.environ
    assert check.estimate[0].model == "small" and 1650 < check.estimate[0].prompt_tokens < 2750
    assert project.Project(None, None, access.Credential()).sdk._config.credential_scopes == [
        "https://ai.azure.us/.default"
    ]


def is_short(response: str):
    return len(response) < 12


def test_one_run_mixes_foundrys_evaluators_with_local_ones(fake, evaluate):
    run = evaluate(rows(2, r1={"response": "A long, wrong answer."}), ["relevance", is_short, "label_match"])

    assert (outcomes(run), outcomes(run, "is_short")) == (["pass", "fail"], ["pass", "fail"])
    assert [judge.split()[0] for judge in run.judges.values()] == ["Foundry", "function", "code"]
    assert "Reference" not in repr(fake.blobs)


@pytest.mark.parametrize("evaluators", [["relevance", is_short], [is_short]])
@pytest.mark.parametrize("wait", [True, False])
def test_local_evaluators_score_the_answers_that_the_cloud_gave(fake, foundry, evaluate, evaluators, wait):
    given = {
        "Question 0?": "Short.",
        "Question 1?": "Far too long to pass.",
        "Question 2?": "",
        "Question 3?": OSError(),
    }
    fake.answer = lambda _, said: given[said[-1]]
    if not wait:
        started = evaluate(rows(4), evaluators, backend=foundry(target="small"), wait=False)
        assert set(outcomes(started, "is_short")) == {"missing"}

    run = evaluate(rows(4), evaluators, backend=foundry(target="small"))

    assert outcomes(run, "is_short") == ["pass", "fail", "fail", "error"] and len(fake.answered) == 4
    assert results(run, "is_short")["r2"].reason == "There is no answer."


def test_an_agents_calls_are_matched_here(fake, foundry, evaluate):
    fake.answer = lambda *_: {"output_text": "Three.", "output_items": written(STEPS[1:], "azure")}
    data = [
        row | {"expected_tool_calls": json.dumps([name])}
        for row, name in zip(questions(2), ["stock", "order"], strict=True)
    ]

    run = evaluate(data, ["tool_calls_match"], backend=foundry(target="agent:shop:1"))

    assert outcomes(run, "tool_calls_match") == ["pass", "fail"]


@pytest.mark.parametrize("value", [7, False, [], ["only one"], '{"a": 1}'])
def test_code_gets_each_value_as_the_row_has_it(fake, evaluate, value):
    code = f"def grade(sample, item):\n    return float(item['extra'] == {value!r} and len(item['messages']) == 2)"
    fake.catalogue.append(code_evaluator(code))
    grader = {"type": "python", "name": "grader", "source": code}
    data = [{"messages": written(TWO_TURNS[2:], "chat"), "extra": value}]
    assert [result.outcome for result in evaluate(data, ["same", grader]).results] == ["pass", "pass"]


def test_a_pinned_evaluator_gets_the_columns_of_its_own_version(fake, evaluate):
    newer = code_evaluator("def grade(sample, item):\n    return 0.0") | {"version": "2"}
    fake.catalogue += [code_evaluator(), newer]
    pinned = body({"evaluator_name": "same", "evaluator_version": "1"})
    assert outcomes(evaluate([{"response": "A", "ground_truth": "A"}], pinned), "same") == ["pass"]


def test_a_targets_reasoning_is_never_graded_and_a_whole_conversation_is_never_asked(fake, foundry, evaluate):
    fake.answer = lambda *_: "<think>Lyon?</think>Paris"
    equal = {"type": "string_check", "name": "equal", "operation": "eq"}
    equal |= {"input": "{{item.response}}", "reference": "{{item.ground_truth}}"}
    run = evaluate([{"query": "Capital?", "ground_truth": "Paris"}], [equal], backend=foundry(target="small"))
    assert outcomes(run, "equal") == ["pass"] and len(fake.answered) == 1
    with pytest.raises(ek.InputError, match="answers one turn"):
        whole = ek.load([{"messages": written(TWO_TURNS, "chat")}], turns="whole")
        ek.evaluate(whole, ["coherence"], backend=foundry(target="small"))


def test_scoring_a_failing_function_again_sends_no_cloud_row_twice(fake, evaluate):
    def brittle(response):
        return 1 / ("0" not in response) > 0

    fake.judge = lambda _, inputs: OSError("down") if "1" in inputs["response"] else True
    for _ in range(2):
        evaluate(rows(3), ["relevance", brittle])
    assert len(fake.judged) == 4


def test_an_evaluator_that_reads_only_messages_takes_whole_conversations(fake, evaluate):
    schema = {"properties": {"messages": {"type": "array"}}, "required": ["messages"]}
    settings = {"properties": {"deployment_name": {}, "threshold": {"default": 3}}, "required": ["deployment_name"]}
    entry = custom("solved", type="prompt", prompt_text="{{messages}}", data_schema=schema, init_parameters=settings)
    entry["definition"]["metrics"] = {"solved": {"min_value": 1, "max_value": 5, "threshold": 3}}
    fake.catalogue.append(entry | {"supported_evaluation_levels": ["conversation"]})
    run = evaluate(ek.load([{"messages": written(TWO_TURNS)}], turns="whole"), ["solved"])
    [criterion] = next(iter(fake.evals.values()))["testing_criteria"]
    assert outcomes(run, "solved") == ["pass"] and list(criterion["data_mapping"]) == ["messages"]
    assert [one.get("evaluation_level") for one in fake.runs.values()] == ["conversation"]


def test_a_targets_cut_answer_is_not_graded(fake, foundry, evaluate):
    fake.answer = lambda *_: ("Half a", "length")
    [result] = evaluate([{"query": "Capital?"}], backend=foundry(target="small")).results
    assert result.outcome == "error" and "cut short" in result.reason
