"""What stopping early saves and risks, and how often luck makes a variant look better, in seeded experiments.

    python -m benchmarks.stopping [EXPERIMENTS]    # on 500 rows; a fifth as many on 5,000

Each is a real `ek.experiment`. A variant passes a question if its difficulty, plus chance, is under the variant's bar.
`shared` is the part of that which all variants share: 0.8 between the two models of MTRAG, and 0 at worst.
"""

import itertools
import os
import random
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from statistics import NormalDist, mean

import evalkit as ek

UNEQUAL, EQUAL = (80, 88, 85, 78, 72, 60), (80,) * 6  # the first is the baseline


def answer(seed: int, shared: float, variant: int, percent: int, query: str) -> str:
    difficulty, chance = (random.Random(f"{seed} {whose} {query}").gauss() for whose in ("all", variant))
    return (
        "yes" if shared**0.5 * difficulty + (1 - shared) ** 0.5 * chance < NormalDist().inv_cdf(percent / 100) else "no"
    )


def experiment(rows: int, percents: tuple[int, ...], shared: float, seed: int) -> dict[str, float]:
    questions = [{"id": n, "query": f"Question {n}?", "ground_truth": "yes"} for n in range(rows)]
    variants = {str(at): ek.Variant(partial(answer, seed, shared, at, percent)) for at, percent in enumerate(percents)}
    with tempfile.TemporaryDirectory() as folder:
        os.environ["EVALKIT_CACHE_DIR"] = folder
        summary = ek.experiment(questions, variants, ["label_match"], folder, stop_early=True, progress=False).summary()
    return {
        "share of the calls": summary["rows"].sum() / (rows * len(percents)),
        "the second variant was dropped": summary.loc["1", "stopped"],
        "some variant was called better": summary["better"].any(),
    }


def main() -> None:
    count = int(sys.argv[1]) if sys.argv[1:] else 200
    with ProcessPoolExecutor() as pool:
        cases = [(500, UNEQUAL, count), (5000, UNEQUAL, count // 5), (500, EQUAL, count)]
        for shared, (rows, percents, times) in itertools.product([0.8, 0], cases):
            found = list(pool.map(partial(experiment, rows, percents, shared), range(times)))
            figures = ", ".join(f"{name} {mean(float(one[name]) for one in found):.1%}" for name in found[0])
            print(f"{times} experiments on {rows:,} rows, passing {percents}, {shared} shared: {figures}", flush=True)


if __name__ == "__main__":
    main()
