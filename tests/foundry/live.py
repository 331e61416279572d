"""Against a real project, at the cost of a few judge calls. pytest runs this file only when it is named:

AZURE_AI_PROJECT_ENDPOINT=... AZURE_AI_MODEL_DEPLOYMENT_NAME=... pytest tests/foundry/live.py
"""

import pytest

import evalkit as ek
from evalkit.settings import setting

# Read on import, before the suite's fixture hides the developer's settings.
ENDPOINT, DEPLOYMENT = setting("AZURE_AI_PROJECT_ENDPOINT"), setting("AZURE_AI_MODEL_DEPLOYMENT_NAME", "MODEL_NAME")
FACTS = {"query": "How long is the warranty?", "context": "Every tent has a warranty of two years."}


@pytest.fixture(autouse=True)
def short_waits():
    """The real waits."""


def test_a_run_is_scored_and_can_be_imported():
    data = [FACTS | {"response": "Two years."}, FACTS | {"response": "Forty years, and we send you a free boat."}]
    foundry = ek.Foundry(ENDPOINT, DEPLOYMENT)

    run = ek.evaluate(data, ["groundedness"], backend=foundry)

    assert [result.outcome for result in run.results] == ["pass", "fail"]
    assert run.report_url and run.usage["prompt_tokens"]
    imported = foundry.import_run(run.service["eval_id"], run.service["run_id"])
    assert [result.score for result in imported.results] == [result.score for result in run.results]


def test_a_deployment_generates_the_answer():
    foundry = ek.Foundry(ENDPOINT, DEPLOYMENT, target=DEPLOYMENT, prompt="Answer from this alone: {{item.context}}")

    run = ek.evaluate([FACTS], ["groundedness"], backend=foundry)

    assert run.results[0].outcome == "pass" and all(row["response"] for row in run.rows.values())
