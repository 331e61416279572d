"""Give what evalkit uploads, for each vendor's messages, to azure-ai-evaluation's own agent evaluators.

    python -m benchmarks.foundry_shapes PYTHON    # an interpreter that has azure-ai-evaluation

An upload is accepted if the evaluator raises nothing, gives a score, and shows the judge on loopback the tool call.
"""

import json
import os
import re
import subprocess
import sys
import tempfile

import evalkit as ek
from tests.dataset.shapes import WRITERS, written
from tests.foundry.fake import FakeFoundry
from tests.local.fake_judge import FakeJudge, completion

EVALUATORS = {
    "intent_resolution": "IntentResolutionEvaluator",
    "task_adherence": "TaskAdherenceEvaluator",
    "task_completion": "_TaskCompletionEvaluator",
    "groundedness": "GroundednessEvaluator",
    "tool_call_accuracy": "ToolCallAccuracyEvaluator",
    "tool_call_success": "_ToolCallSuccessEvaluator",
    "tool_selection": "_ToolSelectionEvaluator",
    "tool_input_accuracy": "_ToolInputAccuracyEvaluator",
    "tool_output_utilization": "_ToolOutputUtilizationEvaluator",
}
READS_ONLY_TEXT = ("intent_resolution",)
STEPS = [
    ("system", "You book mountain huts."),
    ("user", "Hello."),
    ("say", "How can I help?"),
    ("user", "Any beds at North Hut?"),
    ("think", "I should look."),
    ("tool", "free_beds", {"hut": "North"}, "Seventeen beds."),
    ("say", "There are enough."),
]
TOOL = {"name": "free_beds", "description": "Counts them."}
SCHEMA = {"type": "object", "properties": {"hut": {"type": "string"}}}
TOOLS = [
    [{"type": "function", "function": TOOL | {"parameters": SCHEMA}}],
    [TOOL | {"input_schema": SCHEMA}],
    [{"functionDeclarations": [TOOL | {"parameters": SCHEMA}]}],
    {"tools": [{"toolSpec": TOOL | {"inputSchema": {"json": SCHEMA}}}]},
]
PEER = """
import json, sys
from importlib import import_module

model = {"type": "openai", "model": "judge", "base_url": sys.argv[1], "api_key": "dummy"}
for line in sys.stdin:
    name, kind, inputs = json.loads(line)
    try:
        result = getattr(import_module(f"azure.ai.evaluation._evaluators._{name}"), kind)(model)(**inputs)
        score = result.get(name, result.get(name + "_score"))
        print("RESULT", "scored" if isinstance(score, (int, float)) and score == score else result, flush=True)
    except Exception as error:
        print("RESULT", repr(error), flush=True)
"""
VERDICT = {"score": 1, "reason": "Fine.", "status": "completed", "properties": {}}


def main() -> None:
    rows = [
        {"id": shape, "messages": written(STEPS, shape), "tools": TOOLS[at % 4]} for at, shape in enumerate(WRITERS)
    ]
    with FakeFoundry() as fake, tempfile.TemporaryDirectory() as folder:
        backend = ek.Foundry(client=fake.client(), deployment="judge", cache=False)
        ek.evaluate(rows, list(EVALUATORS), folder, backend=backend, progress=False)
    jobs = "".join(json.dumps([name, EVALUATORS[name], inputs]) + "\n" for _, name, inputs in fake.judged)
    quiet = os.environ | {"OTEL_SDK_DISABLED": "true", "PF_DISABLE_TRACING": "true"}
    with FakeJudge(lambda request: completion(json.dumps(VERDICT))) as judge:
        done = subprocess.run(
            [sys.argv[1], "-c", PEER, judge.url], input=jobs, env=quiet, capture_output=True, text=True
        )
    outcomes = [line.removeprefix("RESULT ") for line in done.stdout.splitlines() if line.startswith("RESULT")]
    if len(judge.paid) != len(fake.judged):
        sys.exit(f"{len(judge.paid)} calls for {len(fake.judged)} uploads: {set(outcomes)} {done.stderr[-2000:]}")
    accepted = 0
    for (shape, name, _), outcome, request in zip(fake.judged, outcomes, judge.paid, strict=True):
        asked = json.dumps(request.body["messages"])
        shows_the_call = name in READS_ONLY_TEXT or bool(re.search(r"Seventeen beds|hut\W{1,8}North", asked))
        shows_the_call |= name == "tool_selection" and asked.count("free_beds") > 1  # it shows names alone
        accepted += outcome == "scored" and shows_the_call
        if outcome != "scored" or not shows_the_call:
            print(f"{shape}, {name}: {outcome}; the call was {'' if shows_the_call else 'not '}shown")
    print(f"{accepted} of {len(rows) * len(EVALUATORS)} uploads were accepted.")


if __name__ == "__main__":
    main()
