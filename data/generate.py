"""Write the sample data from topics.toml: `python data/generate.py`."""

import json
import random
import tomllib
from pathlib import Path
from typing import Any, NamedTuple

FOLDER = Path(__file__).parent
SEED = 1
VERSIONS = ("v1", "v2")
ROWS_PER_TOPIC = 10
MISTAKES_PER_CATEGORY = {
    "v1": {"returns": 25, "shipping": 25, "warranty": 25, "products": 25, "membership": 25},
    "v2": {"returns": 50, "shipping": 8, "warranty": 8, "products": 8, "membership": 8},
}
DODGE_SHARE = 0.2
OPENERS = ("",) * 16 + ("Hi, ", "Hello, ", "Hey, ", "Quick question: ")


class Question(NamedTuple):
    category: str
    topic: dict[str, Any]
    slots: dict[str, str]
    query: str
    context: str
    difficulty: float  # shared by both versions, so that they tend to go wrong on the same rows


def draw_questions(text: dict[str, Any]) -> dict[str, Question]:
    """The questions by id, with the categories mixed as in real traffic."""
    rng = random.Random(SEED)
    by_query: dict[str, Question] = {}
    for category, topics in text["topics"].items():
        for topic in topics:
            topic_difficulty = rng.gauss(0, 0.4)
            for turn in range(ROWS_PER_TOPIC):
                wording = topic["ask"][turn % len(topic["ask"])]
                query = ""
                while not query or query in by_query:
                    slots = {name: rng.choice(values) for name, values in text["slots"].items()}
                    query = with_opener(rng.choice(OPENERS), wording.format_map(slots))
                context = f"{topic['context']} {rng.choice(text['asides'][category])}"
                by_query[query] = Question(category, topic, slots, query, context, rng.gauss(topic_difficulty, 1))
    shuffled = rng.sample(list(by_query.values()), len(by_query))
    return {f"q{number:03}": question for number, question in enumerate(shuffled, 1)}


def with_opener(opener: str, query: str) -> str:
    if not opener or query.startswith(("hi", "hey")):
        return query
    keeps_capital = query.startswith(("I ", "I'", "GPS"))
    return opener + (query if keeps_capital else query[0].lower() + query[1:])


def draw_mistakes(questions: dict[str, Question], version: str) -> dict[str, str]:
    rng = random.Random(f"{SEED} {version} mistakes")
    hardest_first = sorted(questions, key=lambda row_id: -rng.gauss(questions[row_id].difficulty, 0.6))
    kinds = {}
    for category, count in MISTAKES_PER_CATEGORY[version].items():
        over_promises = (version, category) == ("v2", "returns")
        for row_id in [row_id for row_id in hardest_first if questions[row_id].category == category][:count]:
            (kind,) = questions[row_id].topic[version].keys() - {"right"}
            kinds[row_id] = "dodge" if not over_promises and rng.random() < DODGE_SHARE else kind
    return kinds


def read_text() -> dict[str, Any]:
    return tomllib.loads((FOLDER / "topics.toml").read_text(encoding="utf-8"))


def mistakes(version: str) -> dict[str, str]:
    """The ids that "v1" or "v2" answers wrongly, each with its kind: number, perk, policy or dodge."""
    return draw_mistakes(draw_questions(read_text()), version)


def rows(version: str) -> list[dict[str, str]]:
    """The rows of prompt_v1.jsonl or prompt_v2.jsonl."""
    text = read_text()
    questions = draw_questions(text)
    wrong = draw_mistakes(questions, version)
    voice = text["voice"][version]
    rng = random.Random(f"{SEED} {version} answers")
    answered = []
    for row_id, (category, topic, slots, query, context, _) in questions.items():
        kind = wrong.get(row_id, "right")
        body = [rng.choice(text["dodges"])] if kind == "dodge" else [topic[version][kind], rng.choice(topic["more"])]
        greeting = [rng.choice(voice["greetings"])] if rng.random() < 0.3 else []
        closing = [rng.choice(voice["closings"])] if rng.random() < 0.3 else []
        answered.append(
            {
                "id": row_id,
                "category": category,
                "query": query,
                "context": context,
                "ground_truth": topic["truth"].format_map(slots),
                "response": " ".join(greeting + body + closing).format(subject=topic["subject"], **slots),
            }
        )
    return answered


if __name__ == "__main__":
    for version in VERSIONS:
        lines = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows(version))
        (FOLDER / f"prompt_{version}.jsonl").write_text(lines, encoding="utf-8", newline="\n")
