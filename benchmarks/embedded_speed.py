"""CPU time and memory of the embedded judge on the sample data, and which of its mistakes each evaluator fails.

    python benchmarks/embedded_speed.py

The baseline is the plain way to use the larger model: every sentence of a response against the whole context.
"""

import json
import resource
import runpy
import time
from collections import Counter
from pathlib import Path

from evalkit.evaluators.embedded import models
from evalkit.evaluators.embedded.text import sentences
from tests.embedded.judges import judge

SAMPLE = 50
DATA = Path(__file__).parents[1] / "data"


def main() -> None:
    mistakes, rows = runpy.run_path(str(DATA / "generate.py"))["mistakes"], []
    for version in ("v1", "v2"):
        wrong = mistakes(version)
        for row in map(json.loads, (DATA / f"prompt_{version}.jsonl").read_text(encoding="utf-8").splitlines()):
            rows.append(row | {"context": [row["context"]], "kind": wrong.get(row["id"], "right")})
    seconds, kinds = {}, Counter(row["kind"] for row in rows)
    for evaluator in ("groundedness", "intent_resolution", "similarity"):
        judge(evaluator).prepare(rows)
        start = time.process_time()
        failed = Counter(row["kind"] for row in rows if (judge(evaluator).score(**row).score or 0) < 3)
        seconds[evaluator] = time.process_time() - start
        print(f"{evaluator}: {seconds[evaluator]:.0f} CPU seconds for {len(rows)} rows, loading included")
        print("  failed:", ", ".join(f"{failed[kind]} of {count} {kind}" for kind, count in kinds.items()))
    print(f"peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:.0f} MB")

    larger, start = models.load(models.SECOND_OPINION), time.process_time()
    for row in rows[:SAMPLE]:
        for sentence in sentences(row["response"]):
            larger(row["context"][0], sentence.text)
    plain = (time.process_time() - start) / SAMPLE
    ratio = plain * len(rows) / seconds["groundedness"]
    print(f"baseline: {plain:.2f} CPU seconds a row on {SAMPLE} rows; groundedness is {ratio:.1f} times as fast")


if __name__ == "__main__":
    main()
