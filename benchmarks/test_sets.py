"""Can a fall be hidden by changing the test set, and do clusters keep false holds rare? Seeded, on synthetic scores.

    python benchmarks/test_sets.py [REPEATS]

It uses public names alone, so with another checkout on PYTHONPATH it gives that one's figures.
"""

import contextlib
import os
import sys
import tempfile
from typing import Any

import numpy as np

import evalkit as ek

random = np.random.default_rng(0)


def scored(rows: list[dict[str, Any]]) -> ek.Run:
    return ek.evaluate(rows, [ek.recorded("ok")], tempfile.mkdtemp(dir="."), progress=False)


def row(at: int, ok: Any, wording: str = "") -> dict[str, Any]:
    return {"id": at, "query": f"Question {at}{wording}", "response": "An answer", "ok": bool(ok)}


def ships_after_hiding(how: str, worse: int) -> bool:
    """Of 500 rows, 90% pass and a tenth are judged afresh. `worse` more fail, and are then dropped or reworded."""
    old = random.random(500) < 0.9
    new = np.where(random.random(500) < 0.1, random.random(500) < 0.9, old)
    harmed = set(random.choice(np.flatnonzero(old), worse, replace=False))
    rows = [row(at, ok) for at, ok in enumerate(new) if at not in harmed]
    if how != "dropped":
        rows += [row(int(at), how == "reworded until they pass", ", put another way") for at in harmed]
    return ek.compare(scored([row(at, ok) for at, ok in enumerate(old)]), scored(rows)).passed


def holds(conversations: int, fall: float) -> bool:
    """Eight turns each. A conversation has a difficulty of its own, and luck of its own in each run."""
    difficulty = random.normal(0, 1, conversations)
    runs = []
    for lost in (0, fall):
        chances = 1 / (1 + np.exp(-(2 + difficulty + random.normal(0, 0.7, conversations))))
        passes = random.random((conversations, 8)) < chances[:, None] * (1 - lost)
        runs.append(scored([row(at, ok) | {"chat": at // 8} for at, ok in enumerate(passes.ravel())]))
    return ek.compare(*runs, cluster="chat").decision == "hold"


if __name__ == "__main__":
    repeats = int(sys.argv[1]) if sys.argv[1:] else 200
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        os.environ["EVALKIT_CACHE_DIR"] = scratch
        for size in (20, 50):
            equal, fallen = (np.mean([holds(size, fall) for _ in range(repeats)]) for fall in (0, 0.15))
            print(f"{size} conversations: holds {equal:.1%} when equal, and {fallen:.1%} when 15% of passes are lost")
        for way in ("dropped", "reworded", "reworded until they pass"):
            shares = {n: np.mean([ships_after_hiding(way, n) for _ in range(repeats // 10)]) for n in (30, 50, 60)}
            print(f"Ships when those that got worse are {way}:", {n: f"{share:.0%}" for n, share in shares.items()})
