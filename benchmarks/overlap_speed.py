"""The overlap metrics through `evaluate`: evalkit beside azure-ai-evaluation, in speed and in scores.

    python -m benchmarks.overlap_speed PYTHON [PAIRS.jsonl]...

PYTHON has azure-ai-evaluation. Each file holds response and ground_truth; all five scores of its pairs are compared,
for which both interpreters need NLTK's data.
"""

import json
import random
import sys
from pathlib import Path

from benchmarks.chat_speed import measure

ROWS = 5000
WORDS = "the a tent pack ships returns within 30 days free, order isn't your boots size we refund $15 and in"
EVALKIT = """
import json, sys, time
import evalkit as ek
evaluate, started = ek.evaluate, time.perf_counter()
run = evaluate("rows.jsonl", [f"{name}_score" for name in sys.argv[1:]])
print(time.perf_counter() - started, json.dumps([result.score for result in run.results], separators=",:"))
"""
AZURE = """
import json, sys, time
import azure.ai.evaluation as az
made = {"f1": az.F1ScoreEvaluator, "bleu": az.BleuScoreEvaluator, "gleu": az.GleuScoreEvaluator,
        "rouge": lambda: az.RougeScoreEvaluator(az.RougeType.ROUGE_L), "meteor": az.MeteorScoreEvaluator}
started = time.perf_counter()
rows = az.evaluate(data="rows.jsonl", evaluators={name: made[name]() for name in sys.argv[1:]})["rows"]
scores = [row[f"outputs.{name}.{name}_score"] for row in rows for name in sys.argv[1:]]
print(time.perf_counter() - started, json.dumps(scores, separators=",:"))
"""


def compare(title: str, rows: list[dict[str, str]], metrics: list[str]) -> None:
    print(f"{title}: {len(rows):,} pairs")
    scores = []
    for name, python, script in (("evalkit", sys.executable, EVALKIT), ("azure-ai-evaluation", sys.argv[1], AZURE)):
        wall, cpu, (seconds, found, peak) = measure(python, script, rows, *metrics)
        scores.append(json.loads(found))
        rate = f"{len(rows) / float(seconds):,.0f} rows/s in evaluate"
        print(f"  {name}: {rate}; whole process {wall:.1f} s, {cpu:.1f} CPU s, {int(peak) / 1024:.0f} MB")
    for at, metric in enumerate(metrics):
        ours, theirs = (side[at :: len(metrics)] for side in scores)
        gaps = [abs(a - b) for a, b in zip(ours, theirs, strict=True)]
        print(f"  {metric}: {sum(gap < 1e-6 for gap in gaps):,} equal to 1e-6; largest gap {max(gaps):.3f}")


def main() -> None:
    choose = random.Random(0).choices
    rows = [
        {name: " ".join(choose(WORDS.split(), k=14)).capitalize() + "." for name in ("response", "ground_truth")}
        for _ in range(ROWS)
    ]
    compare("Made-up sentences", rows, ["f1", "rouge"])
    for path in map(Path, sys.argv[2:]):
        entries = map(json.loads, path.read_bytes().splitlines())
        pairs = [{name: entry[name] for name in ("response", "ground_truth")} for entry in entries]
        compare(path.name, [pair for pair in pairs if all(pair.values())], ["f1", "bleu", "gleu", "rouge", "meteor"])


if __name__ == "__main__":
    main()
