"""Workbooks beside CSV files, and themes beside opening their run, in CPU seconds.

python -m benchmarks.analysis_speed
"""

import os
import random
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import evalkit as ek
from evalkit.notebook import load_data

ROWS = 10_000


def seconds(work: Callable[[], object]) -> float:
    started = time.process_time()
    work()
    return time.process_time() - started


def main(folder: Path) -> None:
    sample, chance = load_data("sample:v2").rows, random.Random(0)
    rows = [sample[at % len(sample)] | {"id": str(at), "score": 0} for at in range(ROWS)]
    # No two reasons are alike, which is the most work.
    data = ek.load([row | {"why": " ".join(chance.choice(sample)["response"] for _ in range(2))} for row in rows])
    frame, files = data.to_frame(), [folder / "rows.xlsx", folder / "rows.csv"]
    ek.export(frame[:1], folder / "imports.xlsx")
    for what, work in {"Export": partial(ek.export, frame), "Load": ek.load}.items():
        workbook, text = (seconds(partial(work, file)) for file in files)
        print(f"{what} {ROWS:,} rows: xlsx {workbook:.2f} s, CSV {text:.2f} s, ratio {workbook / text:.1f}")

    run = ek.evaluate(data, [ek.recorded("score", reason="why")], folder / "run", progress=False)
    themes, opening = seconds(run.themes), seconds(lambda: ek.load_run(run.path).summary())
    print(f"Themes of {ROWS:,} failures: {themes:.1f} s, opening the run {opening:.1f} s, ratio {themes / opening:.1f}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["EVALKIT_CACHE_DIR"] = scratch
        main(Path(scratch))
