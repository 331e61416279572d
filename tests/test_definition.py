import copy
import json
from pathlib import Path

import pytest

import evalkit as ek
from evalkit.evaluators.catalogue import builtins
from evalkit.notebook.defining import check_data
from tests.runs import INPUTS, WORKFLOW

ROW = {"query": "When does the gate shut?", "response": "At six.", "context": "It shuts at six.", "ground_truth": "six"}
RENAMED = {"q": "When does the gate shut?", "reply": "At six.", "docs": "It shuts at six."}


def problems(action):
    with pytest.raises(ek.InputError) as caught:
        action()
    return caught.value.problems


def test_define_infers_foundrys_own_body():
    body = ek.define([ROW, {**ROW, "context": ["a", "b"]}], ["groundedness"], thresholds={"groundedness": 4}).to_dict()
    assert body["testing_criteria"] == [
        {
            "type": "azure_ai_evaluator",
            "name": "groundedness",
            "evaluator_name": "builtin.groundedness",
            "initialization_parameters": {"threshold": 4},
            "data_mapping": {role: f"{{{{item.{role}}}}}" for role in ("query", "response", "context")},
        }
    ]
    schema = body["data_source_config"]["item_schema"]
    assert schema["required"] == ["query", "response"]
    assert schema["properties"]["context"] == {"type": ["array", "string"]}


def test_the_workflows_dicts_are_taken_unchanged_saved_and_loaded():
    given = copy.deepcopy(WORKFLOW)
    definition = ek.Definition(**given)
    definition.check([ROW])
    definition.save("new/definition.json")
    assert json.loads(Path("new/definition.json").read_bytes()) == {"format_version": 1, **WORKFLOW}
    Path("bare.json").write_text(json.dumps(WORKFLOW), encoding="utf-16")
    assert ek.load_definition("new/definition.json") == ek.load_definition("bare.json") == definition
    assert given == definition.to_dict() == WORKFLOW


@pytest.mark.parametrize(
    ("content", "advice"),
    [("{", "not valid JSON"), ("[]", "lacks name"), (json.dumps(WORKFLOW | {"format_version": 2}), "Upgrade")],
)
def test_an_unreadable_definition_says_why(content, advice):
    Path("d.json").write_text(content)
    assert advice in problems(lambda: ek.load_definition("d.json"))[0]


def test_every_problem_is_reported_at_once_and_nothing_is_written():
    rows = [{"id": 1, "query": "q", "response": "a", "contxt": "c"}] * 2
    found = "\n".join(
        problems(lambda: ek.evaluate(rows, ["relevence", "groundedness", "coherence"], "out", thresholds={"x": 1}))
    )
    for expected in (
        "Did you mean 'relevance'",
        "Did you mean 'contxt'",
        "--map context=",
        "ChatJudge",
        "row 1, row 2",
        "'x'",
    ):
        assert expected in found
    assert not Path("out").exists()


def test_rows_are_validated_against_the_schema_by_line_and_column():
    lines = [
        ROW,
        ROW | {"response": 42},
        {"query": "q"},
        ROW | {"query": None},
        ROW | {"response": None, "context": None},
    ]
    Path("d.jsonl").write_text("\n".join(map(json.dumps, lines)))
    assert problems(lambda: ek.Definition(**WORKFLOW).check("d.jsonl")) == [
        "d.jsonl, line 2: column 'response' holds a JSON number where the schema says string. "
        "Change the value or the schema.",
        "d.jsonl, line 3: column 'response' is required by the schema but has no value.",
        "d.jsonl, line 4: column 'query' is required by the schema but has no value.",
    ]


@pytest.mark.parametrize(
    "schema", [{"type": "objekt"}, {"properties": {"query": {"$ref": "http://127.0.0.1:9/s.json"}}}]
)
def test_a_faulty_schema_is_a_problem_and_nothing_is_fetched(schema):
    definition = ek.Definition(**WORKFLOW | {"data_source_config": {"type": "custom", "item_schema": schema}})
    assert "not a valid JSON Schema" in problems(lambda: definition.check([ROW]))[0]


def test_schema_edits_are_enforced():
    definition = ek.define(
        [ROW], ["f1_score"], schema={"ground_truth": {"required": True}, "context": {"type": "array"}}
    )
    assert len(problems(lambda: definition.check([ROW, ROW | {"ground_truth": ""}]))) == 2


def test_a_column_in_another_case_is_used_and_a_missing_one_is_the_error():
    grounded = copy.deepcopy(WORKFLOW["testing_criteria"][1])
    grounded["data_mapping"]["query"] = "{{item.question}}"
    definition = ek.Definition("d", {"type": "custom"}, [grounded])
    [problem] = problems(lambda: definition.check(INPUTS / "10-column-case.jsonl"))
    assert "groundedness" in problem and "'context'" in problem
    rows = [row | {"Context ": "Boil water."} for row in ek.load(INPUTS / "10-column-case.jsonl").rows]
    assert "Column 'Question' is used for 'question'" in repr(definition.check(rows))


def test_two_candidates_for_a_role_is_a_question():
    rows = [ROW | {"answer": "At seven."}]
    assert "several: response ('At six.'), answer ('At seven.')" in problems(lambda: ek.define(rows, ["f1_score"]))[0]
    assert ek.define(rows, ["f1_score"], {"response": "answer"}).check(rows).tasks[0].inputs["response"] == "At seven."


def test_a_file_without_answers_defines_and_says_how_to_get_them():
    rows = [{"query": "q", "ground_truth": "a"}]
    definition = ek.define(rows, ["f1_score"])
    assert "ek.generate" in problems(lambda: definition.check(rows))[0]
    assert "choose a model or a function" in repr(check_data(definition, ek.load(rows)))
    assert len(definition.check([rows[0] | {"response": "a"}]).tasks) == 1


def test_an_existing_definition_can_be_pointed_at_other_columns():
    mapping = {"query": "q", "response": "reply", "context": "docs"}
    definition = ek.Definition(**WORKFLOW).adjusted(mapping, {"groundedness": 4})
    step = definition.check([RENAMED]).steps[1]
    assert (step.fields, step.measure.threshold) == (mapping, 4)
    assert "Did you mean 'context'" in problems(lambda: definition.adjusted({"contex": "docs"}))[0]


@pytest.mark.parametrize(
    ("options", "advice"),
    [
        ({"evaluators": ["groundedness"], "mapping": {"context": "response"}}, "against itself"),
        ({"evaluators": ["relevance"], "thresholds": {"relevance": 0.5}}, "outside its scale"),
        ({"evaluators": ["task_adherence"], "thresholds": {"task_adherence": 1}}, "no threshold"),
        ({"evaluators": ["relevance", "relevance"]}, "2 evaluators are named"),
        ({"evaluators": ["relevance"], "mapping": {"contxt": "context"}}, "Did you mean 'context'"),
        ({"evaluators": ["relevance"], "mapping": {"id": "nr"}}, "no column 'nr'"),
        ({"evaluators": ["rouge_score"], "parameters": {"rouge_score": {"threshold": 0.9}}}, "'f1_score_threshold'"),
        ({"evaluators": ["f1_score"], "parameters": {"f1_score": {"treshold": 0.9}}}, "no parameter 'treshold'"),
        ({"evaluators": ["regex_match"]}, "'patterns'"),
        ({"evaluators": ["violence"]}, "Foundry"),
        ({"evaluators": []}, "no evaluators"),
        (
            {"evaluators": [{"evaluator_name": "builtin.fluency", "data_mapping": {"response": "text"}}]},
            "one reference",
        ),
    ],
)
def test_a_faulty_definition_is_refused(options, advice):
    assert advice in "".join(problems(lambda: ek.define([ROW], **options).check([ROW])))


def test_an_evaluator_that_no_row_can_feed_is_refused():
    assert "can score no row" in problems(lambda: ek.evaluate([ROW | {"ground_truth": ""}], ["f1_score"]))[0]


def test_an_empty_list_of_passages_is_scored_as_nothing_retrieved():
    check = ek.define(INPUTS / "08-lists-in-cells.csv", ["groundedness"]).check(INPUTS / "08-lists-in-cells.csv")
    assert (len(check.tasks), [result.outcome for result in check.decided]) == (4, [])
    assert check.tasks[3].step.evaluator.read(check.tasks[3].inputs)["context"] == []


def test_an_empty_answer_fails_whatever_its_column_or_input_is_called():
    def is_short(reply):
        return len(reply) < 50

    rows = [{"q": "a?", "reply": "x", "truth": "x"}, {"q": "b?", "reply": None, "truth": "x"}]
    run = ek.evaluate(rows, [is_short, "string_check"], mapping={"response": "reply"})
    assert run.to_frame()["outcome"].tolist() == ["pass", "pass", "fail", "fail"]


def test_the_catalogue_knows_scales_directions_and_places():
    catalogue = ek.catalogue()
    assert list(catalogue.index) == list(builtins())
    assert catalogue.loc["violence", ["scale", "threshold", "runs_on"]].tolist() == [
        "0 to 7, lower is better",
        3,
        "Foundry",
    ]
    assert catalogue.loc["groundedness", "runs_on"] == "embedded judge, chat judge, Foundry"


@pytest.mark.parametrize(
    "spec", [spec for spec in builtins().values() if spec.kind == "judge"], ids=lambda spec: spec.name
)
def test_the_catalogue_is_right_about_which_judge_serves_an_evaluator(spec):
    row = dict.fromkeys(spec.needs[0], "some text") | {"response": "An answer."}
    for place, judge in {"embedded": None, "chat": ek.ChatJudge("m", "http://127.0.0.1:9/v1")}.items():
        definition = ek.define([row], [spec.name])
        if place in spec.local_judges:
            assert len(definition.check([row], ek.Local(judge)).steps) == 1
        else:
            assert "Foundry" in problems(lambda: definition.check([row], ek.Local(judge)))[0]  # noqa: B023


@pytest.mark.parametrize(
    ("evaluators", "options", "advice"),
    [
        (["f1_score"], {"backend": "foundry"}, "ek.Foundry()"),
        (["f1_score"], {"backend": ek.Local}, "ek.Local()"),
        (["f1_score"], {"thresholds": 0.3}, "must be a dict"),
        (["f1_score"], {"thresholds": {"f1_score": "70%"}}, "not a number"),
        (["f1_score"], {"mapping": {"reply": "response"}}, "from input to column"),
        ("f1_score,rouge", {}, "Did you mean 'rouge_score'"),
        (["builtin.relevence"], {}, "Did you mean 'relevance'"),
    ],
)
def test_a_likely_slip_gets_advice(evaluators, options, advice):
    assert advice in problems(lambda: ek.evaluate([ROW], evaluators, **options))[0]


def test_a_missing_answer_and_a_missing_reference_are_reported_together():
    assert len(problems(lambda: ek.evaluate([{"query": "q"}], ["f1_score"]))) == 2
