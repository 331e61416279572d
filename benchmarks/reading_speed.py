"""Reading data, each job beside a baseline, in CPU seconds.

python -m benchmarks.reading_speed
"""

import contextlib
import json
import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pandas as pd

import evalkit as ek
from benchmarks.analysis_speed import seconds

ROWS, CONVERSATIONS = 100_000, 5
QUESTION, ANSWER = "Where is my order, and when will it come? " * 4, "It left the depot today and comes soon. " * 5
Work = Callable[[], object]


def compare(title: str, work: Work, baseline_title: str, baseline: Work) -> None:
    ours, other = (min(seconds(each) for _ in range(3)) for each in (work, baseline))
    print(f"{title}: {ours:.2f} s; {baseline_title}: {other:.2f} s; ratio {ours / other:.1f}")


def saved(rows: list[dict[str, Any]], name: str) -> Path:
    if name.endswith(".csv"):
        pd.DataFrame(rows).to_csv(name, index=False)  # which writes a list as Python text
        return Path(name)
    return ek.load(rows).to_jsonl(name)


def scoring(path: Path, turns: str | None = None) -> Work:
    return lambda: ek.evaluate(ek.load(path, turns=turns), ["f1_score"], tempfile.mkdtemp(dir="."), progress=False)


def conversations(turns: int) -> list[dict[str, Any]]:
    def exchange(mark: str) -> list[dict[str, str]]:
        answer = {"role": "assistant", "content": f"{mark} {ANSWER}", "ground_truth": "It comes soon."}
        return [{"role": "user", "content": f"{mark} {QUESTION}"}, answer]

    return [
        {"messages": [message for turn in range(turns) for message in exchange(f"{number}.{turn}")]}
        for number in range(CONVERSATIONS)
    ]


def table(rows: int, columns: int) -> list[dict[str, Any]]:
    return [
        {"query": f"What is {at}?", "response": f"It is {at}.", "ground_truth": f"Number {at}"}
        | {f"column {column}": f"value {at * column % 3}" for column in range(3, columns)}
        for at in range(rows)
    ]


def main() -> None:
    plain = saved(table(ROWS, 4), "plain.jsonl")
    lines = plain.read_bytes().splitlines()
    compare(f"Load {ROWS:,} rows", lambda: ek.load(plain), "json.loads", lambda: list(map(json.loads, lines)))

    wide, tall = saved(table(30, 2000), "wide.csv"), saved(table(3000, 20), "tall.csv")
    compare("Score 30 rows of 2,000 columns", scoring(wide), "3,000 rows of 20", scoring(tall))

    for kind in ("jsonl", "csv"):
        for few in (10, 20):
            short, long = (saved(conversations(turns), f"{turns}.{kind}") for turns in (few, 10 * few))
            compare(
                f"Score each of {10 * few} turns, {kind}", scoring(long, "each"), f"of {few}", scoring(short, "each")
            )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        os.environ["EVALKIT_CACHE_DIR"] = scratch
        main()
