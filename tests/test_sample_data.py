import json
import re
import shutil
import subprocess
import sys
from collections import Counter

import pytest

from data import generate

CATEGORIES = ["returns", "shipping", "warranty", "products", "membership"]
TOPICS = [topic for topics in generate.read_text()["topics"].values() for topic in topics]
each_version = pytest.mark.parametrize("version", generate.VERSIONS)


def read(version, folder=generate.FOLDER):
    return [json.loads(line) for line in (folder / f"prompt_{version}.jsonl").read_text("utf-8").splitlines()]


def count_sentences(text):
    return len(re.split(r"(?<=[.!?])(?<![ap]\.m\.) (?=[A-Z])", text))


def test_the_generator_reproduces_the_committed_files(tmp_path):
    for name in ("generate.py", "topics.toml"):
        shutil.copy(generate.FOLDER / name, tmp_path)
    subprocess.run([sys.executable, tmp_path / "generate.py"], check=True)

    for version in generate.VERSIONS:
        assert read(version, tmp_path) == read(version)


def test_both_versions_answer_the_same_500_distinct_questions():
    v1, v2 = read("v1"), read("v2")

    assert [row | {"response": ""} for row in v1] == [row | {"response": ""} for row in v2]
    assert len({row["id"] for row in v1}) == len({row["query"].lower() for row in v1}) == 500
    assert Counter(row["category"] for row in v1) == dict.fromkeys(CATEGORIES, 100)
    assert len({topic["context"] for topic in TOPICS}) == 50


@each_version
def test_rows_have_the_stated_columns_and_lengths(version):
    for row in read(version):
        assert list(row) == ["id", "category", "query", "context", "ground_truth", "response"]
        assert not re.search("[{}]", "".join(row.values())), row
        assert 3 <= count_sentences(row["context"]) <= 5, row
        assert 50 <= len(row["context"].split()) <= 80, row
        assert count_sentences(row["ground_truth"]) == 1, row
        assert 2 <= count_sentences(row["response"]) <= 4, row


def test_answers_name_only_the_product_or_place_that_was_asked_about():
    for topic in TOPICS:
        answers = " ".join([topic["truth"], *topic["v1"].values(), *topic["v2"].values(), *topic["more"]])
        for slot in re.findall(r"{\w+}", answers):
            assert all(slot in wording for wording in topic["ask"]), topic["subject"]


@pytest.mark.parametrize(("version", "counts"), [("v1", [25, 25, 25, 25, 25]), ("v2", [50, 8, 8, 8, 8])])
def test_v2_is_better_overall_and_worse_in_returns(version, counts):
    wrong = generate.mistakes(version)

    found = Counter(row["category"] for row in read(version) if row["id"] in wrong)

    assert [found[category] for category in CATEGORIES] == counts
    assert set(wrong.values()) == {"number", "perk", "policy", "dodge"}


@each_version
def test_the_listed_mistakes_are_exactly_the_rows_without_the_right_answer(version):
    questions = generate.draw_questions(generate.read_text())
    right = {row_id: asked.topic[version]["right"].format_map(asked.slots) for row_id, asked in questions.items()}

    lacking = {row["id"] for row in read(version) if right[row["id"]] not in row["response"]}

    assert lacking == set(generate.mistakes(version))


def test_the_versions_tend_to_go_wrong_on_the_same_rows():
    v1, v2 = generate.mistakes("v1").keys(), generate.mistakes("v2").keys()
    by_chance = len(v1) * len(v2) / 500

    assert 2 * by_chance < len(v1 & v2) < len(v2)
