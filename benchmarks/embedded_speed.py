"""CPU time of the embedded judge's groundedness on real answers, beside another checkout's.

    python -m benchmarks.embedded_speed ANSWERS.jsonl OTHER_CHECKOUT

Each scores every third row, twice and in turns, in a process and with a cache of its own. Loading the models counts.
"""

import os
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

SCORE = "import sys, evalkit as ek; ek.evaluate(ek.load(sys.argv[1]).rows[::3], ['groundedness'], progress=False)"


def cpu_seconds(checkout: Path, answers: Path) -> float:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    with tempfile.TemporaryDirectory() as folder:
        settings = os.environ | {"PYTHONPATH": str(checkout), "EVALKIT_CACHE_DIR": folder}
        subprocess.run([sys.executable, "-c", SCORE, answers], cwd=folder, env=settings, check=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


if __name__ == "__main__":
    answers, other = (Path(argument).resolve() for argument in sys.argv[1:])
    rows = len(answers.read_text(encoding="utf-8").splitlines()[::3])
    times = [[cpu_seconds(checkout, answers) for checkout in (Path(__file__).parents[1], other)] for _ in range(2)]
    ours, theirs = (min(each) / rows for each in zip(*times, strict=True))
    print(f"{rows} rows: {ours:.2f} CPU seconds a row, against {theirs:.2f}: a ratio of {ours / theirs:.2f}")
