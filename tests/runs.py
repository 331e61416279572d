"""Runs with chosen scores, written through the real run folder."""

import itertools
from pathlib import Path

import evalkit as ek
from evalkit.store.folder import Manifest, RunFolder
from evalkit.store.records import Measure, Result

INPUTS = Path(__file__).parent / "inputs"
numbers = itertools.count()

WORKFLOW = {
    "name": "adventure-works-prompt-evaluation",
    "data_source_config": {
        "type": "custom",
        "item_schema": {
            "type": "object",
            "required": ["query", "response"],
            "properties": {name: {"type": "string"} for name in ("query", "response", "context", "ground_truth")},
        },
    },
    "testing_criteria": [
        {
            "type": "azure_ai_evaluator",
            "name": name,
            "evaluator_name": f"builtin.{name}",
            "initialization_parameters": {"deployment_name": "gpt-4.1-mini"},
            "data_mapping": {role: f"{{{{item.{role}}}}}" for role in roles},
        }
        for name, roles in {
            "intent_resolution": ["query", "response"],
            "groundedness": ["query", "response", "context"],
        }.items()
    ],
}


def run_of(scores, *, order=None, judge="a judge", higher_is_better=True, safety=False, out=None, **columns):
    """`scores` is a list, or lists by evaluator, of scores from 1 to 5 (3 passes) or "error", "missing", "skipped"."""
    scores = scores if isinstance(scores, dict) else {"quality": scores}
    measures = [
        Measure(name, name, name, 1, 5, higher_is_better, 3, judge, "1", name, safety=safety) for name in scores
    ]
    order = order or range(len(next(iter(scores.values()))))
    rows = [
        (f"r{at}", {"query": f"Question {at}?", "response": f"Answer {at}.", **{k: v[at] for k, v in columns.items()}})
        for at in order
    ]
    number = next(numbers)
    roles = {"query": "query", "response": "response"}
    manifest = Manifest(
        "test",
        str(number),
        f"2027-01-01T00:00:00.{number:06}+00:00",
        {},
        measures,
        roles,
        "rows",
        "hash",
        "local",
        len(rows),
    )
    folder = RunFolder(out or f"run-{number}")
    with folder.locked():
        folder.begin(manifest, rows)
        folder.record(
            _result(f"r{at}", m, scores[m.name][at])
            for m in measures
            for at in order
            if scores[m.name][at] != "missing"
        )
    return ek.load_run(folder.path)


def _result(row_id, measure, score):
    if isinstance(score, str):
        return Result(row_id, measure.name, measure.name, score, reason="The judge timed out." * (score == "error"))
    return Result(row_id, measure.name, measure.name, "pass" if measure.passes(score) else "fail", score, 3, "Because.")


def paired(both=0, gained=0, lost=0, neither=0):
    """Scores of a baseline and a candidate."""
    return [5] * both + [1] * gained + [5] * lost + [1] * neither, [5] * (both + gained) + [1] * (lost + neither)
