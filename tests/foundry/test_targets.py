"""Answers that the cloud generates."""

import pytest

import evalkit as ek
from evalkit.dataset.conversation import read
from tests.foundry.samples import outcomes, paid, questions, results
from tests.foundry.test_workflow import CONVERSATION, MAPPING
from tests.local.fake_judge import FakeJudge, completion

NO_APOLOGY = {"type": "string_check", "input": "{{sample.output_text}}", "reference": "Sorry", "operation": "ne"}


def test_a_model_answers_the_question_column_whatever_its_name(fake, foundry, evaluate):
    data = [{"id": "a", "お題": "靴は?", "資料": "在庫あり"}]
    backend = foundry(target="small", prompt="Use only: {{item.資料}}")

    run = evaluate(data, ["fluency", "relevance"], backend=backend, mapping={"query": "お題"})

    assert fake.answered == [["Use only: 在庫あり", "靴は?"]]
    assert run.rows["a"]["response"] == "An answer to: 靴は?" and outcomes(run) == ["pass"]
    assert next(iter(fake.runs.values()))["data_source"]["target"] == {"type": "azure_ai_model", "model": "small"}


def test_a_failed_target_is_an_error_and_an_empty_answer_fails(fake, foundry, evaluate):
    given = {"Question 0?": "Fine.", "Question 1?": RuntimeError("A tool broke."), "Question 2?": " "}
    fake.answer = lambda target, messages: given[messages[-1]]

    run = evaluate(questions(3), [NO_APOLOGY], backend=foundry(target="small"))

    assert outcomes(run, "string_check") == ["pass", "error", "fail"]
    assert "A tool broke" in results(run, "string_check")["r1"].reason
    answering = run.service["runs"][0]
    imported = foundry().import_run(answering["eval_id"], answering["run_id"])
    assert outcomes(imported, "answered") == ["pass", "error", "fail"]
    assert imported.rows["r0"]["response"] == "Fine."


@pytest.mark.parametrize("wait", [True, False])
@pytest.mark.parametrize(("publisher", "prompt"), [("DeepSeek", None), ("OpenAI", "Reason in <thinking> tags first.")])
def test_an_answer_that_may_hold_reasoning_is_judged_once_and_without_it(
    fake, foundry, evaluate, publisher, prompt, wait
):
    given = ["<think>Lyon?</think>Paris", "Rome", "<think>Cut off", " ", RuntimeError("Down.")][: 5 if wait else 4]
    fake.publishers["small"], fake.answer = publisher, lambda _, messages: given[int(messages[-1][-2])]

    for _ in range(1 if wait else 5):
        run = evaluate(questions(len(given)), backend=foundry(target="small", prompt=prompt), wait=wait)

    assert outcomes(run) == ["pass", "pass", "fail", "fail", "error"][: len(given)]
    assert [inputs["response"] for _, name, inputs in fake.judged if name == "relevance"] == ["Paris", "Rome"]
    assert len(fake.answered) == len(given)


@pytest.mark.parametrize("publishers", [("OpenAI", "DeepSeek"), ("DeepSeek", "OpenAI")])
def test_a_run_is_collected_as_it_was_started_whatever_the_project_says_since(fake, foundry, evaluate, publishers):
    for wait, publisher in zip((False, True), publishers, strict=True):
        fake.publishers["small"] = publisher
        run = evaluate(questions(2), backend=foundry(target="small"), wait=wait)

    assert outcomes(run) == ["pass", "pass"] and paid(fake)["r0", "relevance"] == 1


def test_no_answer_fails_also_where_it_would_be_scored_in_a_later_run(fake, foundry, evaluate):
    lenient = {
        "type": "python",
        "name": "lenient",
        "source": "def grade(sample, item):\n    return float('x' not in sample['output_text'])",
    }
    fake.answer = lambda _, messages: ["Paris", "<think>Cut off", " "][int(messages[-1][-2])]

    run = evaluate(questions(3), [NO_APOLOGY, lenient], backend=foundry(target="small"))

    assert outcomes(run, "string_check") == outcomes(run, "lenient") == ["pass", "fail", "fail"]


def test_a_retry_scores_the_saved_answer_and_generates_only_those_that_failed(fake, foundry, evaluate):
    source = "def grade(sample, item):\n    return float(sample['output_text'].startswith('Try'))"
    evaluators = ["relevance", "fluency", {"type": "python", "source": source}]
    fake.answer = lambda _, messages: RuntimeError("Down.") if "2" in messages[-1] else f"Try {len(fake.answered)}"
    fake.judge = lambda c, inputs: (
        RuntimeError("Busy.") if (c["name"], inputs["response"]) == ("fluency", "Try 1") else 5
    )
    fake.tamper = lambda items: [i | {"results": i["results"][1:]} if i["id"] == "1" else i for i in items]
    evaluate(questions(3), evaluators, backend=foundry(target="small"))
    fake.answer, fake.judge, fake.tamper = lambda *_: "Try again", lambda *_: 5, list
    fake.judged.clear()

    run = evaluate(questions(3), evaluators, backend=foundry(target="small"))

    assert {result.outcome for result in run.results} == {"pass"}
    assert [row["response"] for row in run.rows.values()] == ["Try 1", "Try 2", "Try again"]
    assert ("r0", "fluency", {"response": "Try 1"}) in fake.judged
    assert (len(fake.answered), paid(fake).total()) == (4, 5)


def test_rows_with_gaps_are_each_answered_once(fake, foundry, evaluate):
    data = [row | {"context": "C" * (n % 2), "ground_truth": "G" * (n // 2)} for n, row in enumerate(questions(4))]

    evaluate(data, ["relevance", "groundedness", "similarity"], backend=foundry(target="small"))

    assert len(fake.answered) == 4


def test_an_agents_tool_results_stand_in_for_context(fake, foundry, evaluate):
    plain = [{"role": "assistant", "content": "Some."}]
    fake.answer = lambda _, said: {"output_text": "Some.", "output_items": CONVERSATION if "0" in said[0] else plain}
    grounded = {"evaluator_name": "builtin.groundedness", "data_mapping": MAPPING}

    run = evaluate(questions(2), [grounded, "tool_call_success"], backend=foundry(target="agent:shop:3"))

    assert outcomes(run, "groundedness") == ["pass", "skipped"]
    assert ("r0", "tool_call_success", {"response": CONVERSATION}) in fake.judged
    assert run.rows["r0"]["output_items"] == CONVERSATION


def test_a_new_version_of_an_agent_is_a_different_run(fake, foundry, evaluate):
    fake.agents["shop"] = "1"
    evaluate(questions(1), backend=foundry(target="agent:shop"))
    assert next(iter(fake.runs.values()))["data_source"]["target"]["version"] == "1"
    fake.agents["shop"] = "2"

    with pytest.raises(ek.InputError, match="different run"):
        evaluate(questions(1), backend=foundry(target="agent:shop"))


def test_the_services_own_target_is_passed_on(fake, foundry, evaluate):
    from azure.ai.projects.models import AzureAIModelTarget, ModelSamplingParams

    target = AzureAIModelTarget(model="small", sampling_params=ModelSamplingParams(temperature=0.0))
    evaluate(questions(1), backend=foundry(target=target))

    assert next(iter(fake.runs.values()))["data_source"]["target"] == target.as_dict()


@pytest.mark.parametrize(
    "options", [{"prompt": "Be brief."}, {"target": "agent:"}, {"target": {"model": "m"}}, {"timeout": "1h"}]
)
def test_options_that_make_no_sense_are_refused(foundry, options):
    with pytest.raises(ek.InputError):
        foundry(**options)


def test_what_the_file_says_of_an_older_answer_is_never_scored_as_the_targets(fake, foundry, evaluate):
    data = [
        questions(1)[0]
        | {"tool_definitions": [{"name": "stock"}], "tool_calls": [{"name": "old"}], "log": CONVERSATION}
    ]
    fake.answer = lambda *_: {
        "output_text": "",
        "output_items": CONVERSATION[:1],
        "tool_calls": CONVERSATION[0]["content"],
    }
    backend = foundry(target="agent:shop:1")

    run = evaluate(data, ["tool_call_accuracy", "relevance"], backend=backend)

    assert fake.judged[1][2]["tool_calls"] == CONVERSATION[0]["content"]
    assert [result.outcome for result in run.results] == ["pass", "fail"]
    whole = {"evaluator_name": "builtin.coherence", "data_mapping": {"messages": "{{item.log}}"}}
    fake.answer = lambda *_: "Newer."
    evaluate([{"log": CHAT}], [whole], "other", foundry(target="small"))
    assert "Newer." in str(fake.judged[-1]) and "Gladly." not in str(fake.judged[-1])


def polite(conversation):
    return "Gladly" in str(conversation)


def reading(column):
    return {
        "type": "python",
        "source": f"def grade(sample, item):\n    return float('Glad' in str(item['{column}']))",
    }


CHAT = [{"role": "user", "content": "Q?"}, {"role": "assistant", "content": "Gladly."}]


@pytest.mark.parametrize(
    ("row", "evaluator"), [({"conversation": {"messages": CHAT}}, polite), ({"messages": CHAT}, reading("messages"))]
)
def test_code_that_reads_the_conversation_finds_the_targets_answer_there(foundry, evaluate, row, evaluator):
    assert evaluate([row], [evaluator], "old").results[0].outcome == "pass"
    assert evaluate([row], [evaluator], backend=foundry(target="small")).results[0].outcome == "fail"


@pytest.mark.parametrize("evaluator", [ek.recorded("rating", scale=(1, 5)), reading("tool_calls")])
def test_what_only_the_files_answer_came_with_is_refused_unpaid(fake, foundry, evaluate, evaluator):
    row = {"query": "Q?", "response": "Gladly.", "rating": 5, "tool_calls": [{"name": "old"}]}
    with pytest.raises(ek.InputError, match="the answers of small"):
        evaluate([row], [evaluator], backend=foundry(target="small"))
    assert not fake.runs


def test_the_files_tool_calls_may_be_what_an_agent_is_held_against(fake, foundry, evaluate):
    data = [{"query": "Q?", "tool_calls": CONVERSATION[0]["content"]}]
    fake.answer = lambda *_: {
        "output_text": "Some.",
        "output_items": CONVERSATION,
        "tool_calls": CONVERSATION[0]["content"],
    }

    run = evaluate(
        data,
        ["tool_calls_match"],
        backend=foundry(target="agent:shop:1"),
        mapping={"expected_tool_calls": "tool_calls"},
    )

    assert outcomes(run, "tool_calls_match") == ["pass"]


@pytest.mark.parametrize("thought", ["Step by step.", "\n\n"])
@pytest.mark.parametrize("target", ["small", "agent:shop:1"])
def test_code_and_graders_see_the_answer_without_its_reasoning(fake, foundry, evaluate, target, thought):
    def bare(response):
        return response == "Paris"

    code = {"type": "python", "source": "def grade(sample, item):\n    return float(item['response'] == 'Paris')"}
    fake.answer = lambda *_: f"<think>{thought}</think>\n\nParis"

    run = evaluate(
        questions(1),
        [bare, code, NO_APOLOGY | {"reference": "Paris", "operation": "eq"}],
        backend=foundry(target=target),
    )

    assert [result.outcome for result in run.results] == ["pass"] * 3 and run.rows["r0"]["response"] == "Paris"


@pytest.mark.parametrize("evaluator", ["relevance", lambda response: response != "wrong"])
def test_overwriting_replaces_the_answers_of_a_replaced_model_and_no_others(fake, foundry, evaluate, evaluator):
    def again(**options):
        return [
            r.outcome for r in evaluate(questions(2), [evaluator], backend=foundry(target="small"), **options).results
        ]

    fake.publishers["small"], fake.answer = "OpenAI", lambda *_: "fine" if fake.model_version == "1" else "wrong"
    assert again() == again(overwrite=True) == ["pass"] * 2 and len(fake.answered) == 2
    fake.model_version = "2"

    assert again(overwrite=True) == ["fail"] * 2 and len(fake.answered) == 4


def test_a_cloud_runs_scores_are_never_taken_for_those_of_newer_answers(fake, foundry, evaluate):
    with FakeJudge(lambda _: completion("fine" if server.model == "judge" else "wrong")) as server:
        variant = ek.Variant(ek.ChatJudge("app", server.url))
        evaluate(questions(2), variant=variant, wait=False)
        server.model = "newer"

        assert outcomes(evaluate(questions(2), variant=variant, overwrite=True)) == ["fail"] * 2
        assert outcomes(evaluate(questions(2), out="other", variant=variant)) == ["fail"] * 2


def test_a_question_that_the_target_cannot_answer_is_asked_once_whatever_the_looks(fake, foundry):
    fake.answer = lambda _, messages: RuntimeError("Filtered.") if messages[-1].endswith("0?") else "fine"
    variants = {name: ek.Variant(name) for name in "ab"}

    ek.experiment(questions(120), variants, ["relevance"], "trial", foundry(), stop_early=True, progress=False)

    assert len(fake.answered) == 240


def test_a_target_gets_the_whole_history_and_many_rows_at_once(fake, foundry, evaluate):
    turns = [{"role": role, "content": role.title()} for role in ("system", "user", "assistant", "user")]

    evaluate([{"query": turns}, {"query": "Alone?"}], backend=foundry(target="small"))

    assert [[message["role"] for message in sent] for sent in fake.answered] == [[t["role"] for t in turns], ["user"]]
    assert next(iter(fake.runs.values()))["data_source"]["item_generation_params"]["max_concurrency"] > 1
    own = {"type": "template", "template": [{"role": "user", "content": {"text": "{{item.query}}"}}]}
    backend = foundry(target={"type": "azure_ai_model", "model": "small", "input_messages": own})
    with pytest.raises(ek.InputError, match="earlier turns"):
        evaluate([{"query": turns}], out="other", backend=backend)


def test_a_target_dict_carries_its_own_sampling_and_messages(fake, foundry, evaluate):
    own = {"type": "template", "template": [{"role": "user", "content": {"text": "{{item.資料}}: {{item.query}}"}}]}
    target = {"type": "azure_ai_model", "model": "small", "sampling_params": {"seed": 7}}

    run = evaluate([{"query": "Why?", "資料": "Text"}], backend=foundry(target=target | {"input_messages": own}))

    assert (fake.answered, outcomes(run)) == ([["Text: Why?"]], ["pass"])
    assert next(iter(fake.runs.values()))["data_source"]["target"] == target


@pytest.mark.parametrize(
    ("prompt", "sent"),
    [
        (None, ["Why {{context}}?"]),
        ("Be brief.", ["Be brief.", "Why {{context}}?"]),
        ("Use: {{context}}", ["Use: one\n\ntwo", "Why {{context}}?"]),
        ("{{item.docs}} Q: {{ query }}", ["one\n\ntwo Q: Why {{context}}?"]),
        ("Q: {{question}}", ["Q: Why {{context}}?"]),
    ],
)
def test_a_prompt_means_the_same_on_both_backends(fake, foundry, prompt, sent):
    data, options = [{"question": "Why {{context}}?", "docs": ["one", "two"]}], {"mapping": {"context": "docs"}}
    with FakeJudge() as server:
        here = ek.Variant(ek.ChatJudge("small", server.url), prompt)
        for variant in (here, ek.Variant("small", prompt)):
            ek.evaluate(data, ["groundedness"], backend=foundry(), variant=variant, **options)
    assert [message["content"] for message in server.requests[0].body["messages"]] == sent == fake.answered[0]


def test_variants_in_the_cloud_start_together_and_record_latency_and_cost(fake, foundry):
    variants = {name: ek.Variant("small", name, prices=(1, 10)) for name in ("Old.", "New.")}
    variants["app"] = ek.Variant(lambda query: "wrong", version=1)
    planned = ek.Experiment(questions(100), variants, ["relevance"], "trial", foundry())
    assert {usage.model: usage.calls for usage in planned.estimate} == {"small": 200, "lambda": 100, "judge": 300}

    ranking = planned.run()

    routes = [route for route, _ in fake.requests if route in ("create_run", "list_items")]
    assert routes[:3] == ["create_run"] * 3
    assert ranking.summary().loc["New.", ["cost", "latency_p50"]].tolist() == [0.025, 0.849]
    assert (ranking.best, ranking.summary().loc["app", "decision"]) == ("New.", "hold")
    ek.experiment(questions(100), variants | {"more": ek.Variant("large")}, ["relevance"], "trial", foundry())
    assert (len(fake.answered), paid(fake).total()) == (300, 200)  # the three targets' answers are the same


def test_tools_are_never_dropped_on_the_way_to_a_model_target(foundry, evaluate):
    with pytest.raises(ek.InputError, match="takes no tools"):
        evaluate([{"query": "Q?", "tools": [{"name": "stock"}]}], backend=foundry(target="small"))


def test_an_agent_supplies_its_own_tool_definitions(fake, foundry, evaluate):
    tools = [{"name": "stock", "description": "In stock?", "parameters": {"type": "object"}}]
    fake.answer = lambda *_: {"output_text": "Some.", "output_items": CONVERSATION, "tool_definitions": tools}

    run = evaluate(questions(1), ["tool_call_accuracy"], backend=foundry(target="agent:shop:1"))

    assert [tool["name"] for tool in fake.judged[-1][2]["tool_definitions"]] == ["stock"]
    assert outcomes(run, "tool_call_accuracy") == ["pass"]


def test_joined_columns_and_a_prompts_messages_reach_the_cloud(fake, foundry, evaluate):
    backend = foundry(target="small", prompt="system:\nBe brief.\nuser:\nHi\nassistant:\nHello\nuser:\n{{query}}")

    evaluate(
        [{"instruction": "Translate.", "input": "Hej"}], backend=backend, mapping={"query": ["instruction", "input"]}
    )

    assert [part.content for part in read(*fake.answered)] == ["Be brief.", "Hi", "Hello", "Translate.\n\nHej"]
    assert [inputs["query"] for _, name, inputs in fake.judged if name == "relevance"] == ["Translate.\n\nHej"]
