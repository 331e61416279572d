from collections import Counter
from pathlib import Path

import evalkit as ek

INPUTS = Path(__file__).parents[1] / "inputs"


def rows(count):
    """Row n deserves n % 5 + 1 from the fake judge."""
    return [{"id": n, "query": f"Question {n}?", "response": f"Answer {n}. grade={n % 5 + 1}"} for n in range(count)]


def chat(server, cache=True, **options):
    return ek.Local(judge=ek.ChatJudge("judge", server.url, **options), cache=cache)


def judge(data, server, evaluators=("relevance",), out=None, backend=None, **options):
    return ek.evaluate(data, evaluators, out, backend=backend or chat(server), **{"progress": False} | options)


def outcomes(run):
    return Counter(result.outcome for result in run.results)


def scores(run):
    return [result.score for result in run.results]


def right_scores(count):
    return [n % 5 + 1 for n in range(count)]


def everything_in(folder):
    return "".join(path.read_text(errors="replace") for path in Path(folder).rglob("*") if path.is_file())
