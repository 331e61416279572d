"""Replay the runs of Microsoft's evaluation samples through evalkit, and see whether the service would get the same.

    pip download --no-deps --no-binary azure-ai-projects azure-ai-projects && tar xzf azure_ai_projects-*.tar.gz
    python -m benchmarks.foundry_samples azure_ai_projects-*/samples/evaluations

Each run goes to the fake project twice: as its sample sent it, and through `ek.evaluate`. It is the same if every
evaluator reads the same inputs for every row, with the same parameters, level and target. Samples that read a file need
the repository's `data_folder`, which the source distribution lacks.
"""

import contextlib
import io
import json
import sys
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any

import evalkit as ek
from benchmarks.sample_recorder import Json, recorded_runs
from evalkit.backends.foundry.target import FREE_CRITERION
from tests.foundry.fake import FakeFoundry

JUDGE_KEYS = ("model", "deployment_name")
FREE = FREE_CRITERION["name"]  # it stands in the run in which a target answers, and costs nothing


def content(value: Any) -> Any:
    """What a judge would learn from an input, whichever of the accepted ways it is written in."""
    items = [value] if isinstance(value, dict) else value
    if not isinstance(items, list) or not all(isinstance(item, dict) for item in items):
        return value
    found: list[Any] = []
    for item in items:
        if "role" not in item:
            found.append(_block(item))
            continue
        said = item.get("content") or []
        for block in [*([{"text": said}] if isinstance(said, str) else said), *item.get("tool_calls", ())]:
            found.append([item["role"].replace("developer", "system"), _block(block)])
    return found


def _block(block: Json) -> Any:
    block = block.get("function", block)
    if "arguments" in block:
        return [block["name"], _parsed(block["arguments"])]
    if "name" in block:
        return [block["name"], block.get("description"), block.get("parameters")]
    return _parsed(block.get("text", block.get("tool_result", block)))


def _parsed(value: Any) -> Any:
    with contextlib.suppress(ValueError, TypeError):
        return json.loads(value)
    return value


def received(fake: FakeFoundry) -> dict[str, Any]:
    """What the project was asked to do."""
    inputs = [
        (name, {key: content(value) for key, value in given.items() if value and key != "row_id"})
        for _, name, given in fake.judged
        if name != FREE
    ]
    parameters = {}
    criteria = [criterion for made in fake.evals.values() for criterion in made["testing_criteria"]]
    for criterion in [criterion for criterion in criteria if criterion["name"] != FREE]:
        given = criterion.get("initialization_parameters") or {k: v for k, v in criterion.items() if "{{" not in str(v)}
        ignored = (*JUDGE_KEYS, "id", "evaluator_version", "data_mapping")
        parameters[criterion["name"]] = {key: value for key, value in given.items() if key not in ignored}
    sources = [run["data_source"] for run in fake.runs.values()]
    return {
        "inputs": Counter(json.dumps(each, sort_keys=True) for each in inputs),
        "parameters": parameters,
        "level": {run.get("evaluation_level", "turn") for run in fake.runs.values()},
        "target": {json.dumps(source["target"], sort_keys=True) for source in sources if "target" in source},
        "questions": sorted(map(json.dumps, fake.answered)),
    }


def project(recorded: Json) -> FakeFoundry:
    fake = FakeFoundry()
    fake.polls = 0
    fake.catalogue += recorded["evaluators"]
    fake.answer = lambda *_: {"output_text": "Yes.", "output_items": [{"role": "assistant", "content": "Yes."}]}
    return fake


def replay(recorded: Json) -> str:
    source, rows = recorded["run"]["data_source"], recorded["rows"]
    if source["type"] == "completions":  # OpenAI's way to write a model target
        model = {"type": "azure_ai_model", "model": source["model"], "sampling_params": source["sampling_params"]}
        source = source | {"type": "azure_ai_target_completions", "target": model}
    with project(recorded) as ours:
        target = source.get("target") and source["target"] | {"input_messages": source["input_messages"]}
        backend = ek.Foundry(deployment="judge", client=ours.client(), target=target, cache=False)
        try:
            with contextlib.redirect_stderr(io.StringIO()), tempfile.TemporaryDirectory() as folder:
                run = ek.evaluate(rows, recorded["eval"], folder, backend=backend, progress=False)
        except ek.EvalkitError as error:
            return f"refused: {error}"
    with project(recorded) as theirs:
        inline = source | {"source": {"type": "file_content", "content": [{"item": row} for row in rows]}}
        theirs.lenient = True
        client = theirs.client().get_openai_client()
        made = client.post("/evals", cast_to=object, body=recorded["eval"])
        body = {"data_source": inline, **recorded["run"].get("extra_body", {})}
        client.post(f"/evals/{made['id']}/runs", cast_to=object, body=body)
    wanted, got = received(theirs), received(ours)
    differing = [f"{key}: {wanted[key]!r:.1500} became {got[key]!r:.1500}" for key in wanted if wanted[key] != got[key]]
    differing += [f"an error: {result.reason}" for result in run.results if result.outcome == "error"]
    return f"altered: {'; '.join(differing)}" if differing else "same"


def main() -> None:
    totals: Counter[str] = Counter()
    for recorded in list(recorded_runs(Path(sys.argv[1]).resolve())):
        totals[(outcome := replay(recorded)).partition(":")[0]] += 1
        if outcome != "same":
            print(f"{recorded['sample']}: {outcome}")
    print(dict(totals))


if __name__ == "__main__":
    main()
