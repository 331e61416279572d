"""Files that other tools write are scored with no mapping. Each holds one right answer and then a wrong one."""

import json
import sys

import pytest

import evalkit as ek
from evalkit.dataset.conversation import tool_calls
from tests.dataset.files import jsonl, saved
from tests.dataset.shapes import written

if sys.version_info >= (3, 14):
    import zipfile
else:
    from backports.zstd import zipfile

CASES = [("Peru?", "Lima", "Lima"), ("Kenya?", "Mombasa", "Nairobi")]


def each(record):
    return [record(*case) for case in CASES]


def inspect_sample(question, answer, target, epoch=1):
    messages = written([("user", f"Be brief. {question}"), ("tool", "look", {}, target), ("say", answer)])
    output = {"model": "m", "choices": [{"message": messages[-1]}], "completion": answer}
    sample = {"id": question, "epoch": epoch, "input": question, "target": target, "messages": messages}
    return sample | {"output": output, "scores": {"match": {"value": "IC"[answer == target]}}, "events": [{}]}


def bedrock_turn(question, answer, target):
    found = {"retrievalResults": [{"content": {"text": "A passage."}}]}
    turn = {"prompt": {"content": [{"text": question}]}, "referenceResponses": [{"content": [{"text": target}]}]}
    return turn | {"output": {"text": answer, "retrievedPassages": found}}


FILES = {
    "azure-ai-evaluation": {
        "rows": each(lambda q, a, t: {"inputs.query": q, "inputs.response": t, "inputs.truth": t, "outputs.answer": a}),
        "metrics": {},
    },
    "mlflow table": {"columns": ["inputs", "outputs", "targets"], "data": CASES},
    "mlflow records": each(
        lambda q, a, t: {"inputs": {"question": q}, "outputs": a, "expectations": {"expected_response": t}}
    ),
    "bedrock": each(
        lambda q, a, t: {
            "prompt": q,
            "referenceResponse": t,
            "modelResponses": [{"response": a, "modelIdentifier": "m"}],
        }
    ),
    "bedrock results": each(
        lambda q, a, t: {
            "inputRecord": {"prompt": q, "referenceResponse": t},
            "modelResponses": [{"response": a, "modelIdentifier": "m"}],
        }
    ),
    "bedrock rag": each(lambda *case: {"conversationTurns": [bedrock_turn("Hi?", "Hi", "Yo"), bedrock_turn(*case)]}),
    "inspect": {"version": 2, "results": {"scores": [{}]}, "samples": each(inspect_sample), "reductions": [{}]},
    "promptfoo": {
        "results": {
            "prompts": [{"raw": "{{question}}"}],
            "results": each(
                lambda q, a, t: {
                    "id": a,
                    "testIdx": 0,
                    "prompt": {"raw": f"Be brief. {q}"},
                    "vars": {"question": q, "expected": t},
                    "response": {"output": a},
                }
            ),
        }
    },
    "japanese": each(lambda q, a, t: {"質問文": q, "回答文": a, "正解": t, "検索結果": "A passage."}),
}


@pytest.mark.parametrize("tool", FILES)
def test_a_tools_file_pairs_with_the_same_rows_in_a_plain_one(tool):
    run = ek.evaluate(saved(json.dumps(FILES[tool]), "file.json"), ["string_check"])

    assert [result.outcome for result in run.results] == ["pass", "fail"]
    if tool not in ("inspect", "bedrock rag"):  # these have ids, or a history
        assert list(run.rows) == ek.load(each(lambda q, a, t: {"query": q, "truth": t})).row_ids(
            {"ground_truth": "truth"}
        )


@pytest.mark.parametrize("tool", FILES)
def test_new_answers_replace_a_tools_old_ones(tool):
    new = ek.generate(saved(json.dumps(FILES[tool]), "file.json"), lambda query: "Nairobi", out="new.jsonl")

    for data in (new, "new.jsonl"):
        run = ek.evaluate(data, ["string_check"], "run", overwrite=True)
        assert [result.outcome for result in run.results] == ["fail", "pass"]


def test_an_apps_output_under_an_unknown_name_is_not_passed_over():
    row = {"inputs.response": "At six.", "inputs.truth": "At six.", "outputs.text_out": "Sorry, I cannot say."}

    with pytest.raises(ek.InputError, match=r"Which column .* inputs.response .* outputs.text_out"):
        ek.evaluate([row], ["f1_score"])


def test_batch_output_pairs_on_custom_id_and_a_failed_request_fails():
    def batch(name, status):
        body = (
            {"choices": [{"message": {"role": "assistant", "content": "Yes"}}]}
            if status == 200
            else {"error": {"code": 1}}
        )
        rows = [
            {"id": f"{name}{n}", "custom_id": f"c{n}", "response": {"status_code": status, "body": body}}
            for n in range(9)
        ]
        return ek.evaluate(rows, ek.define(rows, ["regex_match"], parameters={"regex_match": {"patterns": "."}}), name)

    assert ek.compare(batch("a", 200), batch("b", 500)).decision == "hold"


def test_an_inspect_archive_gives_a_row_for_each_epoch_with_its_scores_and_calls():
    with zipfile.ZipFile("log.eval", "w", zipfile.ZIP_ZSTANDARD) as log:
        log.writestr("_journal/start.json", "{}")
        for n, (case, epoch) in enumerate((case, epoch) for case in CASES for epoch in (1, 2)):
            log.writestr(f"samples/{n}.json", json.dumps(inspect_sample(*case, epoch)))

    run = ek.evaluate("log.eval", [ek.recorded("scores.match.value")])

    assert list(run.rows) == ["Peru?/1", "Peru?/2", "Kenya?/1", "Kenya?/2"] and run.clusters(None).nunique() == 2
    assert [(r.evaluator, r.outcome) for r in run.results[1:3]] == [("match", "pass"), ("match", "fail")]
    assert [call.name for call in tool_calls(run.values("response")["Peru?/1"])] == ["look"]


def spans(with_agent):
    steps = written([("user", "Beds?"), ("tool", "look", {"hut": "north"}, "3"), ("say", "Three.")], "opentelemetry")

    def said(asked, answer):
        return {"gen_ai.input.messages": json.dumps(asked), "gen_ai.output.messages": json.dumps(answer)}

    tool = {
        "gen_ai.tool.name": "look",
        "gen_ai.tool.call.arguments": '{"hut": "north"}',
        "gen_ai.tool.call.result": "3",
    }
    agent = said(steps[:1], steps[3:]) if with_agent else {"http.method": "GET"}
    return [
        ("2", "1", said(steps[:1], steps[1:2])),
        ("3", "1", tool),
        ("4", "1", said(steps[:3], steps[3:])),
        ("1", None, agent),
    ]


def otlp(found):
    def span(key, parent, said):
        pairs = [{"key": name, "value": {"stringValue": value}} for name, value in said.items()]
        return {"traceId": "t", "spanId": key, "parentSpanId": parent, "attributes": pairs}

    return [{"resourceSpans": [{"scopeSpans": [{"spans": [span(*one) for one in found]}]}]}]


@pytest.mark.parametrize("with_agent", [True, False])
@pytest.mark.parametrize(
    "export",
    [
        otlp,
        lambda found: [
            {"context": {"trace_id": "t", "span_id": k}, "parent_id": p, "attributes": a} for k, p, a in found
        ],
        lambda found: [
            {"operation_Id": "t", "id": k, "operation_ParentId": p, "customDimensions": json.dumps(a)}
            for k, p, a in found
        ],
    ],
)
def test_the_spans_of_one_answer_are_one_row_with_its_calls(export, with_agent):
    data = ek.load(saved(jsonl(export(spans(with_agent))), "spans.jsonl"))
    data = data.with_column("truth", ["Three."]).with_column(
        "expected_tool_calls", [[{"name": "look", "args": {"hut": "north"}}]]
    )

    assert [result.outcome for result in ek.evaluate(data, ["string_check", "tool_calls_match"]).results] == [
        "pass"
    ] * 2


def test_spans_without_their_text_say_where_it_is():
    with pytest.raises(ek.InputError, match="AppGenAIContent"):
        ek.load([{"customDimensions": {"gen_ai.input.messages": "see the content table"}}])
    with pytest.raises(ek.InputError, match=r"CAPTURE_MESSAGE_CONTENT.*span_only.*gen_ai_latest_experimental"):
        ek.load([{"attributes": {"gen_ai.operation.name": "chat"}}])


def test_a_column_that_may_be_a_category_stays_one_until_it_is_read():
    rows = [{"query": f"q{n}", "response": "a", "target": "ab"[n % 2]} for n in range(20)]

    run = ek.evaluate(rows, [lambda response: True])

    assert run.slice_columns() == ["target"]
    assert list(run.rows) == ek.load([{"query": row["query"]} for row in rows]).row_ids()


def test_a_saved_definition_does_not_score_the_older_answers():
    row = {"inputs.response": "Lima", "inputs.truth": "Lima"}
    definition, answered = ek.define([row], ["label_match"]), [row | {"outputs.response": "Quito"}]

    with pytest.raises(ek.InputError, match="the app's answers"):
        ek.evaluate(answered, definition)
    assert ek.evaluate(answered, definition, mapping={"response": "outputs.response"}).results[0].outcome == "fail"
