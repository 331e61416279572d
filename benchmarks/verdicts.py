"""Verdicts against people: how often a harmful candidate ships, and how often a fine one does.

    python -m benchmarks.verdicts SYSTEMS.jsonl [TRIALS]

Each line has a `query`, and either `answers` and `human_labels` by system with a `ground_truth` (as from EVOUNA), or
one system's `model`, `response`, `context`, `human_label` and `ragas_faithfulness` (as from MTRAG). A trial draws 500
questions, with replacement, for an ordered pair of systems. By people's labels on all the questions, a harmful
candidate is 5 points worse or more, and a fine one is no worse. Equal prompts share out two systems' answers at
random. Where `ppi-python` and `cje-eval` are installed, each
gets as many labels, on random questions.
"""

import contextlib
import itertools
import json
import logging
import os
import random
import sys
import tempfile
import warnings
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import evalkit as ek
from evalkit.comparison.answers import KINDS
from evalkit.evaluators.tokens import f1_words

QUESTIONS, LOOKS, SHOWN = 500, (20, 40, 80, 160), (40, 100)
Row = dict[str, Any]
Figures = tuple[float, float, float]


def systems_in(path: str) -> dict[str, list[Row]]:
    """Each system's rows, with people's label and each judge's score."""
    systems = defaultdict(list)
    for line in map(json.loads, Path(path).read_text(encoding="utf-8").splitlines()):
        asked = {role: line[role] for role in ("query", "context", "ground_truth") if role in line}
        if "answers" in line:
            for name, answer in line["answers"].items():
                wanted = [set(f1_words(one)) - {"a", "an", "the"} for one in line["ground_truth"]]
                found = max(len(words & set(f1_words(answer))) / max(len(words), 1) for words in wanted)
                systems[name].append(asked | {"response": answer, "people": line["human_labels"][name], "sound": found})
        else:
            judged = {"people": line["human_label"], "sound": line["ragas_faithfulness"]}
            systems[line["model"]].append(asked | {"response": line["response"], **judged})
    for rows in systems.values():
        for row, result in zip(rows, score(rows, "f1_score").results, strict=True):
            row["f1"] = result.score
    return systems


def score(rows: list[Row], evaluator: Any) -> ek.Run:
    """The number keeps a question that was drawn twice apart, and the other columns are no slices."""
    kept = ("context", "ground_truth", "response", *([] if evaluator == "f1_score" else ["score"]))
    data = [
        {"id": at, "query": f"{at}. {row['query']}", **{name: row[name] for name in kept if name in row}}
        for at, row in enumerate(rows)
    ]
    return ek.evaluate(data, [evaluator], tempfile.mkdtemp(dir="."), progress=False)


def labelled(comparison: Any, sides: list[list[Row]], questions: int) -> Any:
    sheet = ek.sample_to_label(comparison, questions)
    truth = [{row["response"].strip(): row["people"] for row in pair} for pair in zip(*sides, strict=True)]
    sheet["label"] = [truth[int(line.row_id)].get(line.response.strip()) for line in sheet.itertuples()]
    return ek.compare(comparison.baseline, comparison.candidate, labels={"score": sheet})


def by_labels(comparison: Any) -> Figures:
    return tuple(comparison.summary().loc["score", ["by_labels", "by_labels_low", "by_labels_high"]])


def decides(figures: Figures) -> bool:
    _, low, high = figures
    return high < 0 or low > -0.05


def by_peers(sides: list[list[Row]], passes: list[np.ndarray], questions: int) -> Iterator[tuple[str, Figures]]:
    """The rows are in random order already."""
    old, new = (np.array([row["people"] for row in rows], float) for rows in sides)
    with contextlib.suppress(ImportError):
        from ppi_py import ppi_mean_ci, ppi_mean_pointestimate

        judged = passes[1] - passes[0]
        given = (new - old)[:questions], judged[:questions], judged[questions:]
        low, high = ppi_mean_ci(*given, alpha=0.05)
        yield "ppi-python", (float(ppi_mean_pointestimate(*given)[0]), float(low[0]), float(high[0]))
    with contextlib.suppress(ImportError):
        import cje

        draws = {
            name: [
                {"prompt_id": str(at), "judge_score": float(passed), "oracle_label": label if at < questions else None}
                for at, (passed, label) in enumerate(zip(verdicts, labels, strict=True))
            ]
            for name, verdicts, labels in zip(("old", "new"), passes, (old, new), strict=True)
        }
        found = cje.analyze_dataset(fresh_draws_data=draws).compare_policies("new", "old")
        yield "cje-eval", (found["difference"], found["ci_lower"], found["ci_upper"])


def trial(
    sides: list[list[Row]], judge: str, mark: float, with_peers: bool = True
) -> tuple[dict[str, str], dict[tuple[str, str], Figures]]:
    """The decisions, and the estimates by method and number of labels."""
    recorded = ek.recorded("score", threshold=mark)
    runs = [score([row | {"score": row[judge]} for row in rows], recorded) for rows in sides]
    comparison = ek.compare(*runs)
    decisions = {"the judge alone": ek.compare(*runs, allow=KINDS).decision, "with the signs": comparison.decision}
    if judge == "f1":
        decisions["as f1_score"] = ek.compare(*(score(rows, "f1_score") for rows in sides)).decision
    checked, estimates = {size: labelled(comparison, sides, size) for size in {*LOOKS, *SHOWN}}, {}
    passes = [np.array([result.outcome == "pass" for result in run.results], float) for run in runs]
    for size in SHOWN:
        decisions[f"{size} labelled"] = checked[size].decision
        estimates[str(size), "evalkit"] = by_labels(checked[size])
        estimates |= {
            (str(size), name): figures for name, figures in (by_peers(sides, passes, size) if with_peers else ())
        }
    stop = next((size for size in LOOKS if decides(by_labels(checked[size]))), LOOKS[-1])
    estimates["until they decide", "evalkit"] = by_labels(checked[stop])
    ended = next((size for size in LOOKS if checked[size].decision != "inconclusive"), LOOKS[-1])
    decisions["labelled until they decide"] = checked[stop].decision
    estimates["until any verdict", "evalkit"] = by_labels(checked[ended])
    return decisions, estimates


def measure(systems: dict[str, list[Row]], judge: str, mark: float, trials: int) -> None:
    chance, decided, errors = random.Random(0), defaultdict(list), defaultdict(list)
    for old, new in itertools.permutations(systems.values(), 2):
        truth = np.mean([row["people"] for row in new]) - np.mean([row["people"] for row in old])
        kind = "harmful" if truth <= -0.05 else "fine" if truth >= 0 else ""
        for _ in range(trials):
            drawn = chance.choices(range(len(old)), k=QUESTIONS)
            decisions, estimates = trial([[rows[at] for at in drawn] for rows in (old, new)], judge, mark)
            for how, decision in decisions.items() if kind else ():
                decided[kind, how].append(decision)
            for method, figures in estimates.items():
                errors[method].append(np.array(figures) - truth)
            shared_out = zip(*(chance.sample([old[at], new[at]], 2) for at in drawn), strict=True)
            for how, decision in trial(list(map(list, shared_out)), judge, mark, with_peers=False)[0].items():
                decided["equal", how].append(decision)
    print(f"Judge: {judge}")
    for (kind, how), found in sorted(decided.items(), key=lambda item: item[0][0]):
        ships, holds = (found.count(decision) / len(found) for decision in ("ship", "hold"))
        print(f"  {kind}, {how}: ships {ships:.0%}, holds {holds:.0%} of {len(found)}")
    for (labels, method), found in errors.items():
        error, low, high = np.array(found).T
        figures = f"error {np.sqrt(np.mean(error**2)) * 100:.1f}, width {np.mean(high - low) * 100:.1f} points"
        print(f"  labels {labels}, {method}: {figures}, coverage {np.mean((low <= 0) & (high >= 0)):.1%}", flush=True)


if __name__ == "__main__":
    source, repeats = str(Path(sys.argv[1]).resolve()), int(sys.argv[2]) if sys.argv[2:] else 10
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        os.environ["EVALKIT_CACHE_DIR"] = scratch
        found = systems_in(source)
        is_mtrag = "context" in next(iter(found.values()))[0]
        for name, threshold in {"sound": 0.8}.items() if is_mtrag else {"f1": 0.5, "sound": 0.5}.items():
            measure(found, name, threshold, repeats)
