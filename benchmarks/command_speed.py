"""What `evalkit run` adds: on 10 rows beside papermill alone, and on 100,000 beside the same work in the library.

    python -m benchmarks.command_speed

Each contender is a whole process. The small ones take turns, and the median of each counts.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import nbformat

from benchmarks.scale import write_rows

GATE = "pass_rate >= 0"
COMMAND = ["-m", "evalkit", "run", "v2.jsonl", "--evaluators", "f1_score", "--gate", GATE, "--out"]
PAPERMILL = ["-m", "papermill", "--kernel", "python3", "--no-progress-bar", "one_cell.ipynb"]
LIBRARY = f"""
import sys, evalkit as ek
report = ek.Report(ek.evaluate("v2.jsonl", ["f1_score"], sys.argv[1]), gates={json.dumps(GATE)})
report.write()
for section in "verdict themes pass_rates distributions change slices worst_rows rows provenance".split():
    getattr(report, section)()
"""


def seconds(arguments: list[str], folder: Path) -> float:
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])  # for papermill's kernel
    started = time.perf_counter()
    subprocess.run(
        [sys.executable, *arguments], cwd=folder, env=os.environ | {"PATH": path}, capture_output=True, check=True
    )
    return time.perf_counter() - started


def race(rows: int, rival: str, arguments: list[str], turns: int) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        write_rows("v2", rows, folder)
        notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell("import pandas")])
        notebook.metadata.kernelspec = {"name": "python3", "display_name": "Python", "language": "python"}
        nbformat.write(notebook, folder / "one_cell.ipynb")
        times = [
            (seconds([*COMMAND, f"ours-{turn}"], folder), seconds([*arguments, f"theirs-{turn}.ipynb"], folder))
            for turn in range(turns)
        ]
    ours, theirs = map(statistics.median, zip(*times, strict=True))
    print(f"{rows:,} rows: evalkit run {ours:.1f} s, {rival} {theirs:.1f} s, ratio {ours / theirs:.2f}", flush=True)


if __name__ == "__main__":
    race(10, "papermill on one cell that imports pandas", PAPERMILL, turns=5)
    race(100_000, "the library", ["-c", LIBRARY], turns=3)
