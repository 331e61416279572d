"""How often the embedded judge agrees with labels, beside a word-overlap baseline.

    python -m benchmarks.embedded_agreement [FOLDER] [--save]

FOLDER holds JSONL files named like the keys of SETS. A row has the evaluator's inputs and `human_label` (true: pass).
Each row is scored with weights that were fitted without it and its group. The support cases beside this script always
run. --save writes the figures that reports and the docs quote.
"""

import argparse
import json
import random
import re
import runpy
import zlib
from collections import Counter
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
DATA = HERE.parent / "data"
INPUTS = ("query", "response", "context", "ground_truth")
SETS = {  # real answers first
    "groundedness_mtrag": ("groundedness", "MTRAG's RAG answers"),
    "groundedness_jhars": ("groundedness", "JHARS's Japanese RAG answers"),
    "groundedness_wice": ("groundedness", "WiCE's claims"),
    "groundedness_begin": ("groundedness", "BEGIN's dialogue"),
    "relevance_selqa": ("relevance", "SelQA's answer sentences"),
    "correctness_evouna": ("similarity", "EVOUNA's short answers"),
}
GOOD_ROWS_COUNT = {
    "groundedness_mtrag": 2,
    "groundedness_jhars": 3,
}  # users stop reading a judge that fails good answers


def read(path: Path, evaluator: str = "") -> list[Row]:
    rows = [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]
    for row in rows:
        row["evaluator"], row["label"] = evaluator or row["evaluator"], row.get("human_label", row.get("label"))
        group = row.get("group") or row.get("context") or row.get("query")
        row["fold"], row["set"] = zlib.crc32(str(group).encode()) % FOLDS, path.stem
    return rows


def inputs(row: Row) -> Row:
    wanted = judge(row["evaluator"]).spec.inputs
    return judge(row["evaluator"]).read({name: row[name] for name in INPUTS if name in row and name in wanted})


def passes(row: Row) -> bool:
    return (judge(row["evaluator"]).grade(**inputs(row)).score or 0) >= 3


def rates(passed: Any, rows: list[Row]) -> tuple[float, float]:
    """The share of good rows that passed, and of bad rows that failed."""
    passed, labels = np.array(passed), np.array([row["label"] for row in rows])
    return float(passed[labels].mean()), float((~passed[~labels]).mean())


def overlap(row: Row) -> float:
    """The share of the response's words in the context, or of the query's or the ground truth's in the response."""
    given = inputs(row)
    wanted, source = given.get("ground_truth", given.get("query", "")).split(" | "), given["response"]
    if row["evaluator"] == "groundedness":
        wanted, source = [given["response"]], " ".join(given["context"])
    word = r"(?=([\u3040-\u9fff]{2}))|([^\W\u3040-\u9fff]+)"  # Japanese by pairs of characters
    known, *options = (set(re.findall(word, text.casefold())) for text in (source, *wanted))
    return max(len(words & known) / max(len(words), 1) for words in options)


def baseline(rows: list[Row]) -> float:
    """Word overlap at the best threshold for these very rows, which flatters it."""
    shares = np.array(list(map(overlap, rows)))
    return max(sum(rates(shares >= mark, rows)) / 2 for mark in set(shares))


def weighed_claims(row: Row) -> tuple[dict[str, float], list[tuple[dict[str, float], int]]]:
    """The weights that decide the row, and each claim's signals and size. No claims, if they play no part."""
    given = inputs(row)
    team = embedded.team(given)
    if row["evaluator"] == "groundedness":
        found = [(check.signals, check.size) for check in groundedness.checks(given, team)[0]]
        return groundedness.WEIGHTS[team], found if all(signals for signals, _ in found) else []
    if row["evaluator"] == "relevance":
        weights, signals = answers.WEIGHTS, answers.lookup_signals(given["query"], given["response"], team)
    else:
        weights, signals = similarity.WEIGHTS, similarity.short_answer_signals(given, team)
    return weights, [(signals, 1)] if signals and team is models.ENGLISH else []


def fit(present: dict[str, float], rows: list[Row]) -> dict[str, float]:
    """Logistic regression. Each set counts the same, and each label within it, but for GOOD_ROWS_COUNT."""
    # JHARS's faults are all additions, which teach nothing about a contradiction, so the model's weight is set by hand.
    fixed = {name: present[name] for name in ("second_opinion", "bias") if "long_and_newest" in present}
    free = [name for name in present if name not in fixed]
    names = [*free, *fixed]
    counts = Counter((row["set"], row["label"]) for row in rows)
    rows = [row for row in rows if row["claims"]]
    tables = [np.array([[signals.get(name, 1.0) for name in names] for signals, _ in row["claims"]]) for row in rows]
    sizes = [np.array([size for _, size in row["claims"]]) for row in rows]
    signs = np.array([1 if row["label"] else -1 for row in rows])
    shares = [(GOOD_ROWS_COUNT.get(r["set"], 1) if r["label"] else 1) / counts[r["set"], r["label"]] for r in rows]

    def loss(weights: np.ndarray) -> float:
        every = np.array([*weights, *fixed.values()])
        odds = [groundedness.pooled(table @ every, size) for table, size in zip(tables, sizes, strict=True)]
        shrunk = weights[[name != "bias" for name in free]]
        return float(np.logaddexp(0, -signs * odds) @ shares + 0.002 * shrunk @ shrunk)

    return fixed | dict(zip(free, minimize(loss, np.zeros(len(free)), tol=1e-3).x.round(2).tolist(), strict=True))


def cross_validate(rows: list[Row], others: list[Row]) -> None:
    """Gives each row its verdict as `unseen`. `others` get one too, and nothing is fitted on them."""
    fitted: dict[int, tuple[dict[str, float], list[Row]]] = {}
    for row in rows:
        weights, row["claims"] = weighed_claims(row)
        fitted.setdefault(id(weights), (weights, []))[1].append(row)
    shipped = [dict(weights) for weights, _ in fitted.values()]
    for weights, own in fitted.values():
        print(f"{own[0]['evaluator']}, fitted on all rows: {fit(weights, own)}", flush=True)
    for fold in range(FOLDS):
        for weights, own in fitted.values():
            weights.update(fit(weights, [row for row in own if row["fold"] != fold]))
        for row in (row for row in rows + others if row["fold"] == fold):
            row["unseen"] = passes(row)
    for (weights, _), before in zip(fitted.values(), shipped, strict=True):
        weights.update(before)


def planted(rows: list[Row], pattern: str, changed: Any) -> list[Row]:
    """Each answer with one match of the pattern changed."""
    draw, made = random.Random(0), []
    for row in rows:
        if found := list(re.finditer(pattern, text := row["response"])):
            match = draw.choice(found)
            made.append(row | {"response": text[: match.start()] + changed(match[0], draw) + text[match.end() :]})
    return made


def trials(mtrag: list[Row]) -> dict[str, list[Row]]:
    """Rows made from MTRAG's, each set with one right verdict."""
    good = [row for row in mtrag if row["label"]]
    apt = [row for row in mtrag if row["human_appropriateness"] >= 3 and row["answerability"] == "answerable"]
    apt = [row | {"evaluator": "intent_resolution"} for row in apt]
    draw = random.Random(0)
    others = [draw.choice([other for other in apt if other["group"] != row["group"]]) for row in apt]
    figure = r"(?<![\w.,\[])\d+(?![\w\],]|\.\s|\))|(?<![\w.,\[])\d{3,}(?=\.\s)"
    verb = r"\b(?:is|are|was|were|can|will|does|do|should|must|may)\b(?! ?not|n.t|.t\b| no\b)"
    return {
        "the longest third of the good answers": sorted(good, key=lambda row: len(row["response"]))[-len(good) // 3 :],
        "good answers with a changed figure": planted(good, figure, lambda n, d: str(int(n) + d.choice([1, 3, 7, 10]))),
        "good answers with a negated sentence": planted(good, verb, lambda word, _: f"{word} not"),
        "intent of appropriate answers": apt,
        "intent of those for another question": [a | {"query": b["query"]} for a, b in zip(apt, others, strict=True)],
    }


def sample(version: str) -> list[Row]:
    """The bundled answers, which reword a short context freely. The mistakes in them are known."""
    mistakes = runpy.run_path(str(DATA / "generate.py"))["mistakes"](version)
    rows = read(DATA / f"prompt_{version}.jsonl", "groundedness")
    return [row | {"label": row["id"] not in mistakes} for row in rows if mistakes.get(row["id"]) != "dodge"]


def report_labelled(folder: Path) -> dict[str, list[Row]]:
    sets = {name: read(folder / f"{name}.jsonl", evaluator) for name, (evaluator, _) in SETS.items()}
    made = trials(sets["groundedness_mtrag"])
    chat = [row for row in read(HERE / "support_cases_dev.jsonl") if row["evaluator"] == "groundedness"]
    chat += sample("v1")
    proxy = [row | {"evaluator": "intent_resolution"} for row in sets["relevance_selqa"]]
    cross_validate([row for rows in [*sets.values(), chat] for row in rows], sum(made.values(), proxy))
    measured: dict[str, list[Row]] = {}
    named = [(SETS[name][1], rows) for name, rows in sets.items()] + [("SelQA's answer sentences, a proxy", proxy)]
    for name, rows in named:
        good, bad = rates([row["unseen"] for row in rows], rows)
        figures = {"judge": (good + bad) / 2, "good_passed": good, "bad_failed": bad, "overlap": baseline(rows)}
        entry = {"set": name, "rows": len(rows)} | {key: round(figure, 3) for key, figure in figures.items()}
        measured.setdefault(rows[0]["evaluator"], []).append(entry)
        print(
            rows[0]["evaluator"], entry, "with the shipped weights", np.round(rates(list(map(passes, rows)), rows), 3)
        )
    for name, rows in made.items():
        unseen, shipped = np.mean([row["unseen"] for row in rows]), np.mean(list(map(passes, rows)))
        print(f"MTRAG, {name} ({len(rows)}): {unseen:.1%} pass; {shipped:.1%} with the shipped weights")
    unseen = sample("v2")
    print("The sample v2, good passed and bad failed:", np.round(rates(list(map(passes, unseen)), unseen), 3))
    return measured


def report_cases(path: Path) -> None:
    cases = read(path)
    wrong = [row for row in cases if passes(row) != row["label"]]
    print(f"{path.name} (model-labelled): {len(cases) - len(wrong)} of {len(cases)} right")
    for evaluator in EVALUATORS:
        kinds = [f"{r['kind']} {'failed' if r['label'] else 'passed'}" for r in wrong if r["evaluator"] == evaluator]
        print(f"  {evaluator} wrongly: {dict(Counter(kinds))}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path, nargs="?")
    parser.add_argument("--save", action="store_true")
    arguments = parser.parse_args()
    if arguments.folder and (figures := report_labelled(arguments.folder)) and arguments.save:
        lines = [f'"{name}": [\n' + ",\n".join(map(json.dumps, sets)) + "]" for name, sets in figures.items()]
        Path(embedded.__file__).with_name("agreement.json").write_text("{" + ",\n".join(lines) + "}\n")
    for cases_file in sorted(HERE.glob("support_cases*.jsonl")):
        report_cases(cases_file)
