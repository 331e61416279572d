"""The bill for judging long and short rows, from a loopback mock that charges for prompt caching as OpenAI does.

    python -m benchmarks.chat_cost EPISODES.json MTRAG.jsonl OTHER_CHECKOUT [PYTHON]

EPISODES are tau-bench's historical trajectories. MTRAG has query, response and context. PYTHON is an interpreter that
has azure-ai-evaluation and pydantic-evals. The mock takes 0.5 s a call and admits 16 at once.
"""

import json
import sys
from pathlib import Path
from typing import Any

from benchmarks.chat_speed import measure
from evalkit import load
from evalkit.dataset.conversation import as_azure, read
from evalkit.dataset.inputs import as_text
from evalkit.evaluators.rubric import RUBRICS
from tests.local.billing import PRICES, Bill
from tests.local.fake_judge import FakeJudge, Request, completion

ROOT = Path(__file__).parents[1]
LATENCY, CAPACITY = 0.5, 16
FOR_ANSWERS = ["groundedness", "relevance", "intent_resolution", "coherence"]
EVALKIT = """
import json, sys
url, judges, checkout, prices = sys.argv[1], *map(json.loads, sys.argv[2:])
sys.path.insert(0, checkout)
import evalkit as ek
backend = ek.Local(ek.ChatJudge("judge", url, prices=prices))
[estimate] = ek.define("rows.jsonl", list(judges)).check("rows.jsonl", backend).estimate
run = ek.evaluate("rows.jsonl", list(judges), backend=backend)
print(sum(result.score is not None for result in run.results), run.usage["cost"], estimate.cost)
"""
AZURE = """
import json, sys
import azure.ai.evaluation as azure
model = {"type": "openai", "model": "judge", "base_url": sys.argv[1], "api_key": "dummy"}
judges = {name: getattr(azure, name.title().replace("_", "") + "Evaluator")(model) for name in json.loads(sys.argv[2])}
rows = azure.evaluate(data="rows.jsonl", evaluators=judges)["rows"]
print(sum(row.get(f"outputs.{name}.{name}") == 1 for row in rows for name in judges))
"""
PYDANTIC = """
import json, sys
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider
from pydantic_evals import Case, Dataset
from pydantic_evals.evaluators import LLMJudge
model = OpenAIChatModel("judge", provider=OpenAIProvider(base_url=sys.argv[1], api_key="dummy"))
rows = [json.loads(line) for line in open("rows.jsonl")]
judges = [LLMJudge(rubric, model, include_input=True) for rubric in json.loads(sys.argv[2]).values()]
cases = [Case(inputs={name: row[name] for name in row if name != "response"}) for row in rows]
answers = {id(case.inputs): row["response"] for case, row in zip(cases, rows)}
dataset = Dataset(name="rows", cases=cases, evaluators=judges)
report = dataset.evaluate_sync(lambda inputs: answers[id(inputs)], max_concurrency=3, progress=False)
print(sum(len(case.assertions) for case in report.cases))
"""


def reply(request: Request) -> Any:
    """A 1 is on every scale."""
    verdict = json.dumps({"reason": "As marked.", "score": 1, "pass": True, "status": "completed"})
    if tools := request.body.get("tools"):
        call = {"id": "c", "type": "function", "function": {"name": tools[0]["function"]["name"], "arguments": verdict}}
        return completion(None, "tool_calls", tool_calls=[call])
    return completion(verdict)


def billed(python: str, script: str, rows: list[Any], *arguments: Any) -> tuple[float, str]:
    with FakeJudge(bill := Bill(reply), latency=LATENCY, capacity=CAPACITY, retry_after=0.2) as server:
        *_, words = measure(python, script, rows, server.url, *map(json.dumps, arguments))
    scores, *figures = words[:-1] if script == EVALKIT else words[-2:-1]
    said = f"{len(server.paid)} calls, {scores} scores"
    if figures:
        span = server.paid[-1].at + LATENCY - server.paid[0].at
        said += f", shown {float(figures[0]):.4f}, estimated {float(figures[1]):.4f}"
        said += f", {len(server.paid) * LATENCY / span / CAPACITY:.0%} of the capacity used"
    return bill.cost, said


def for_a_peer(row: dict[str, Any]) -> dict[str, Any]:
    """Conversations as Azure's messages, and passages as one text."""
    texts = {name: as_text(name, value) for name, value in row.items()}
    return texts | {name: as_azure(parts) for name, value in row.items() if (parts := read(value))}


def rows_in(path: Any, **options: Any) -> list[dict[str, Any]]:
    data = load(path, **options)
    roles = [role for role in ("query", "response", "context") if role in data.roles]
    return [{role: data.value(at, data.roles[role]) for role in roles} for at in range(len(data))]


def main() -> None:
    episodes, mtrag, other, *peers = sys.argv[1:]
    jobs = {
        "episodes": (rows_in(episodes, turns="whole"), ["task_adherence", *FOR_ANSWERS]),
        "MTRAG": (rows_in(mtrag), FOR_ANSWERS),
        "short rows": (rows_in(ROOT / "data/prompt_v1.jsonl")[:100], FOR_ANSWERS),
    }
    for job, (rows, names) in jobs.items():
        judges = {name: (RUBRICS / f"{name}.md").read_text(encoding="utf-8") for name in names}
        bills = {
            "other checkout": billed(sys.executable, EVALKIT, rows, judges, other, PRICES[:2]),
            "evalkit": billed(sys.executable, EVALKIT, rows, judges, str(ROOT), PRICES),
        }
        for name, script in {"azure-ai-evaluation": AZURE, "pydantic-evals": PYDANTIC}.items() if peers else ():
            bills[name] = billed(peers[0], script, list(map(for_a_peer, rows)), judges)
        print(f"{job}: {len(rows)} rows, {len(names)} judges")
        for name, (cost, said) in bills.items():
            print(f"  {name}: billed {cost:.4f} ({cost / bills['other checkout'][0]:.1%}), {said}", flush=True)


if __name__ == "__main__":
    main()
