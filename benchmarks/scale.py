"""Time and memory at 100,000 rows beside 10,000, each in its own process: score, compare, and report.

python benchmarks/scale.py
"""

import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

SIZES = (10_000, 100_000)


def write_rows(version: str, rows: int, folder: Path) -> None:
    from evalkit.notebook.options import load_data

    sample = load_data(f"sample:{version}").rows
    with (folder / f"{version}.jsonl").open("w", encoding="utf-8") as file:
        for at in range(rows):
            row = sample[at % len(sample)]
            print(json.dumps(row | {"id": str(at), "query": f"{row['query']} (order {at})"}), file=file)


def measure(step: str, folder: Path) -> None:
    import scipy.stats  # noqa: F401  (imports are left out of the time, where they would flatter the ratio)

    import evalkit as ek
    from evalkit.notebook import headless

    ek.Report, ek.evaluate  # noqa: B018
    started = time.perf_counter()
    if step in ("v1", "v2"):
        ek.evaluate(
            folder / f"{step}.jsonl", ["f1_score"], folder / step, thresholds={"f1_score": 0.3}, progress=False
        ).summary()
    elif step == "compare":
        ek.compare(folder / "v1", folder / "v2").regressions()
    else:
        with headless.Notebooks() as notebooks:
            notebooks.analyze(folder / "v2", {"baseline": str(folder / "v1")})
    print(json.dumps([time.perf_counter() - started, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024]))


def main() -> None:
    figures = {}
    for rows in SIZES:
        with tempfile.TemporaryDirectory() as scratch:
            for version in ("v1", "v2"):
                write_rows(version, rows, Path(scratch))
            for step in ("v1", "v2", "compare", "report"):
                figures[step, rows] = json.loads(subprocess.check_output([sys.executable, __file__, step, scratch]))
            size = Path(scratch, "v2/report.html").stat().st_size / 1e6
            print(f"Report of {rows:,} rows: {size:.1f} MB, in {figures['report', rows][0]:.0f} s")
    for step, label in (("v2", "Load, check, score with f1_score, summarise"), ("compare", "Open two runs, compare")):
        (small, _), (large, memory) = (figures[step, rows] for rows in SIZES)
        print(f"{label}: {small:.2f} s and {large:.2f} s, ratio {large / small:.1f}, peak {memory:.0f} MB")


if __name__ == "__main__":
    measure(sys.argv[1], Path(sys.argv[2])) if sys.argv[1:] else main()
