"""Ranking 20 runs of 100 rows, and an experiment that stops early, in CPU seconds.

    python -m benchmarks.ranking_speed [OTHER_CHECKOUT]

Ranking stands beside the same job in the other checkout or, with none, beside the same job on 2 runs. Stopping early
stands beside the same experiment without it. Each contender is a whole process. They take turns, and the median counts.
"""

import os
import random
import resource
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import evalkit as ek
from evalkit.notebook import load_data

HERE = Path(__file__).parents[1]
RUNS, ROWS, TURNS = 20, 100, 3
# Each script prints the seconds of its last part, which leaves out the imports and the scoring that ranking needs.
RANK = """
import glob, time, evalkit as ek
runs = [ek.evaluate(file, ["f1_score"], progress=False).path for file in sorted(glob.glob("*.jsonl"))]
repr(ek.rank(runs[:2]))
started = time.process_time()
ranking = ek.rank(runs)
ranking.summary(), repr(ranking)
print(time.process_time() - started)
"""
EXPERIMENT = """
import glob, sys, time, evalkit as ek
files = {file: file for file in sorted(glob.glob("*.jsonl"))}
repr(ek.experiment(None, {file: ek.load(file).rows[:40] for file in files}, ["f1_score"], progress=False))
started = time.process_time()
ek.experiment(None, files, ["f1_score"], stop_early=sys.argv[1] == "stop", progress=False)
print(time.process_time() - started)
"""


def write_answers(folder: Path, shares_right: list[float], rows: int) -> list[str]:
    """A file for each share, in which that many of the answers are the reference answer."""
    sample, chance = load_data("sample:v2").rows, random.Random(0)
    questions = [sample[at % len(sample)] | {"id": f"q{at}"} for at in range(rows)]
    for number, share in enumerate(shares_right):
        answers = [row["ground_truth"] if chance.random() < share else "I do not know." for row in questions]
        ek.load(questions).with_column("response", answers).to_jsonl(folder / f"v{number:02}.jsonl")
    return sorted(file.name for file in folder.glob("*.jsonl"))


def python(checkout: Path, folder: str, *arguments: str) -> str:
    environment = os.environ | {"PYTHONPATH": str(checkout), "EVALKIT_CACHE_DIR": str(Path(folder, "cache"))}
    done = subprocess.run([sys.executable, *arguments], cwd=folder, env=environment, capture_output=True, text=True)
    if done.returncode and "Report:" not in done.stdout:  # the command also exits 1 when no variant may ship
        sys.exit(done.stderr)
    return done.stdout


def rank_in_python(checkout: Path, runs: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        write_answers(Path(folder), [0.6 + 0.015 * n for n in range(runs)], ROWS)
        return float(python(checkout, folder, "-c", RANK))


def rank_by_command(checkout: Path, runs: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        files = write_answers(Path(folder), [0.6 + 0.015 * n for n in range(runs)], ROWS)
        before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        python(checkout, folder, "-m", "evalkit", "run", *files, "--evaluators", "f1_score", "--out", "ranked")
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


def experiment(how: str) -> float:
    with tempfile.TemporaryDirectory() as folder:
        write_answers(Path(folder), [0.8, 0.88, 0.78, 0.6], 2000)
        return float(python(HERE, folder, "-c", EXPERIMENT, how))


def race(job: str, ours: Callable[[], float], rival: str, theirs: Callable[[], float]) -> None:
    turns = [(ours(), theirs()) for _ in range(TURNS)]
    seconds, baseline = map(statistics.median, zip(*turns, strict=True))
    print(f"{job}: {seconds:.2f} s, {rival} {baseline:.2f} s, ratio {seconds / baseline:.2f}", flush=True)


if __name__ == "__main__":
    rival, checkout, runs = "2 runs", HERE, 2
    if len(sys.argv) > 1:
        rival, checkout, runs = "the other checkout", Path(sys.argv[1]).resolve(), RUNS
    for way, rank in {"in Python": rank_in_python, "by the command": rank_by_command}.items():
        race(f"Ranking {RUNS} runs {way}", partial(rank, HERE, RUNS), rival, partial(rank, checkout, runs))
    race("4 variants of 2,000 rows, stopping early", partial(experiment, "stop"), "without", partial(experiment, "all"))
