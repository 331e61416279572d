"""How often the embedded judge agrees with labels, beside a word-overlap baseline.

    python benchmarks/embedded_agreement.py [FOLDER]

FOLDER holds JSONL files whose names start with groundedness, relevance, intent_resolution, similarity or correctness.
A row has the evaluator's inputs and `human_label` (true for pass). The support cases beside this script are always run.
"Cross-validated" refits the judge's weights five times and scores each row with weights that never saw it.
"""

import argparse
import json
import re
import zlib
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

import numpy as np
from scipy.optimize import minimize

from evalkit.evaluators import embedded
from evalkit.evaluators.embedded import answers, groundedness, models, similarity
from tests.embedded.judges import EVALUATORS, judge

Row = dict[str, Any]
FOLDS = 5
HERE = Path(__file__).parent
SCORED_BY = {
    "groundedness": ["groundedness"],
    "relevance": ["relevance", "intent_resolution"],
    "intent_resolution": ["intent_resolution"],
    "similarity": ["similarity"],
    "correctness": ["similarity"],
}
WEIGHTS = {"groundedness": groundedness.WEIGHTS, "relevance": answers.WEIGHTS, "similarity": similarity.WEIGHTS}


def read(path: Path) -> list[Row]:
    rows = [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]
    for row in rows:
        row["label"] = row.get("human_label", row.get("label"))
        row["context"] = [row["context"]] if isinstance(row.get("context"), str) else row.get("context") or []
        # Rows about one document or question stay in one fold.
        row["fold"] = zlib.crc32(str(row["context"] or row.get("query")).encode()) % FOLDS
    return rows


def passes(evaluator: str, row: Row) -> bool:
    return (judge(evaluator).score(**row).score or 0) >= 3


def balanced_accuracy(passed: Any, rows: list[Row]) -> float:
    passed, labels = np.array(passed), np.array([row["label"] for row in rows])
    return float(passed[labels].mean() + (~passed[~labels]).mean()) / 2


def overlap(evaluator: str, row: Row) -> float:
    """The share of the response's words in the context, or of the query's or the ground truth's in the response."""
    if evaluator == "groundedness":
        wanted, source = [row["response"]], " ".join(row["context"])
    else:
        wanted = row["ground_truth"].split(" | ") if evaluator == "similarity" else [row["query"]]
        source = row["response"]
    known, *options = (set(re.findall(r"\w+", text.casefold())) for text in (source, *wanted))
    return max(len(words & known) / max(len(words), 1) for words in options)


def baseline(evaluator: str, rows: list[Row]) -> float:
    """Word overlap at the best threshold for these very rows, which flatters it."""
    shares = np.array([overlap(evaluator, row) for row in rows])
    return max(balanced_accuracy(shares >= mark, rows) for mark in set(shares))


def signals(evaluator: str, row: Row) -> list[dict[str, float]]:
    """What the weights are applied to: a row is as good as its worst entry. Empty if the weights play no part."""
    if embedded.team(row) is not models.ENGLISH:
        return []
    if evaluator == "groundedness":
        entries = [check.signals for check in groundedness.checks(row, models.ENGLISH)[0]]
        return entries if all(entries) else []
    if evaluator == "relevance":
        found = answers.lookup_signals(row["query"], row["response"], models.ENGLISH)
    else:
        found = similarity.short_answer_signals(row, models.ENGLISH)
    return [found] if found else []


def fit(names: list[str], sets: list[list[Row]]) -> dict[str, float]:
    """Logistic regression on each row's worst entry. Each set, and each label within it, counts the same."""
    entries, starts, signs, shares = [], [], [], []
    for rows in sets:
        counts = Counter(row["label"] for row in rows)
        for row in (row for row in rows if row["signals"]):
            starts.append(len(entries))
            entries += [[entry.get(name, 1.0) for name in names] for entry in row["signals"]]
            signs.append(1 if row["label"] else -1)
            shares.append(1 / counts[row["label"]])
    table = np.array(entries)

    def loss(weights: np.ndarray) -> float:
        return float(np.logaddexp(0, -np.array(signs) * np.minimum.reduceat(table @ weights, starts)) @ shares)

    return dict(zip(names, minimize(loss, np.zeros(len(names))).x.round(2).tolist(), strict=True))


def cross_validate(evaluator: str, sets: list[list[Row]]) -> None:
    """Gives each row its verdict under weights fitted on the other folds."""
    weights = WEIGHTS[evaluator]
    shipped, rows = dict(weights), [row for rows in sets for row in rows]
    for row in rows:
        row["signals"] = signals(evaluator, row)
    print(f"{evaluator}, fitted on all rows: {fit(list(weights), sets)}")
    for fold in range(FOLDS):
        weights.update(fit(list(weights), [[row for row in rows if row["fold"] != fold] for rows in sets]))
        for row in (row for row in rows if row["fold"] == fold):
            row[f"unseen {evaluator}"] = passes(evaluator, row)
    weights.update(shipped)


def report_labelled(folder: Path) -> None:
    sets: dict[str, dict[str, list[Row]]] = defaultdict(dict)
    for path in sorted(folder.glob("*.jsonl")):
        rows = read(path)
        for evaluator in next((names for start, names in SCORED_BY.items() if path.name.startswith(start)), []):
            sets[evaluator][path.stem] = rows
    for evaluator, by_name in sets.items():
        if evaluator in WEIGHTS:
            chat = [row for row in read(HERE / "support_cases_dev.jsonl") if row["evaluator"] == evaluator]
            cross_validate(evaluator, [*by_name.values(), *([chat] if evaluator == "groundedness" else [])])
        for name, rows in by_name.items():
            passed = [passes(evaluator, row) for row in rows]
            line = (
                f"  {evaluator} on {name} ({len(rows)} rows): balanced accuracy {balanced_accuracy(passed, rows):.3f}"
            )
            if evaluator in WEIGHTS:
                line += f", cross-validated {balanced_accuracy([row[f'unseen {evaluator}'] for row in rows], rows):.3f}"
            print(f"{line}, word overlap {baseline(evaluator, rows):.3f}", flush=True)


def report_cases(path: Path) -> None:
    cases = read(path)
    for row in cases:
        row["right"] = passes(row["evaluator"], row) == row["label"]
    print(f"{path.name} (model-labelled): {sum(row['right'] for row in cases)} of {len(cases)} right")
    for evaluator in EVALUATORS:
        if rows := [row for row in cases if row["evaluator"] == evaluator]:
            wrong = Counter(
                f"{row['kind']} {'failed' if row['label'] else 'passed'}" for row in rows if not row["right"]
            )
            accuracy = balanced_accuracy([row["right"] == row["label"] for row in rows], rows)
            print(
                f"  {evaluator}: {len(rows) - wrong.total()} of {len(rows)}, balanced accuracy {accuracy:.3f}, "
                f"word overlap {baseline(evaluator, rows):.3f}; wrongly {dict(wrong)}"
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path, nargs="?")
    if labelled := parser.parse_args().folder:
        report_labelled(labelled)
    for cases_file in sorted(HERE.glob("support_cases*.jsonl")):
        report_cases(cases_file)
