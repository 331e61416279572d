"""How well themes recover known kinds of failure.

    python -m benchmarks.theme_purity FILE...

A file has a row for each failure: its true `kind` and a judge's `reason`, and optionally `query` and `response`.
Purity is the share of rows that are of their theme's commonest kind.
"""

import os
import sys
import tempfile
from collections import Counter

import evalkit as ek


def measure(path: str, folder: str) -> None:
    rows = ek.load(path).rows
    data = [
        {"id": at, "query": row.get("query"), "response": row.get("response") or "-", "score": 0, "why": row["reason"]}
        for at, row in enumerate(rows)
    ]
    run = ek.evaluate(data, [ek.recorded("score", reason="why")], folder, overwrite=True, progress=False)
    themes = [Counter(rows[int(at)]["kind"] for at in ids) for ids in run.themes()["row_ids"]]
    print(f"{path}: purity {sum(max(kinds.values()) for kinds in themes) / len(rows):.2f} in {len(themes)} themes")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["EVALKIT_CACHE_DIR"] = scratch
        for file in sys.argv[1:]:
            measure(file, f"{scratch}/run")
