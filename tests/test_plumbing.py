"""Paths, text, settings and redaction, which every part of the package shares."""

import os
import re
from pathlib import Path

import pytest

import evalkit as ek
from evalkit.files import read_text, write_text
from evalkit.pipeline.folders import slug
from evalkit.privacy import describe
from evalkit.settings import setting
from tests.runs import run_of

ROWS = [{"id": n, "response": "a", "ground_truth": "a", "label": "pass"} for n in range(3)]


def test_a_tilde_means_home_in_every_path(evalkit, monkeypatch, tmp_path):
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path / "home"))
    ek.load(ROWS).to_jsonl("~/d.jsonl")
    ek.define("~/d.jsonl", ["f1_score"]).save("~/d.json")
    run = ek.evaluate("~/d.jsonl", ek.load_definition("~/d.json"), "~/runs/a")
    run.export("~/r.csv")
    assert ek.runs("~/runs")["path"].tolist() == [ek.latest_run("~/runs")] == [str(tmp_path / "home/runs/a")]
    assert len(ek.history(root="~/runs")) == 1 and ek.calibrate(run, "f1_score", "~/d.jsonl").rows == 3
    assert evalkit("init", "~/team")[0] == 0
    assert evalkit("check", "~/d.jsonl", "--definition", "~/d.json", "--baseline", "~/runs/a")[0] == 0
    assert not Path("~").exists()
    assert {path.name for path in Path("home").iterdir()} == {"d.jsonl", "d.json", "runs", "r.csv", "team"}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp932"])
def test_a_prompt_or_definition_is_decoded_as_data_is(encoding):
    prompt = "Answer briefly.\n" * 5 + "丁寧な日本語で答えてください。\n"
    Path("prompt.txt").write_bytes(prompt.encode(encoding))
    assert read_text("prompt.txt") == prompt


def test_a_write_that_fails_leaves_the_old_file_and_no_draft():
    Path("kept.txt").write_text("old")
    with pytest.raises(ZeroDivisionError):
        write_text(Path("kept.txt"), (str(1 / n) for n in (1, 0)))
    assert os.listdir() == ["kept.txt"] and Path("kept.txt").read_text() == "old"  # noqa: PTH208


def test_an_edit_to_the_env_file_is_seen_and_the_environment_wins(monkeypatch):
    for value in ("one", "three"):
        Path(".env").write_text(f"EVALKIT_TRIAL={value}\n")
        assert setting("EVALKIT_TRIAL") == value
    monkeypatch.setenv("EVALKIT_TRIAL", "set")
    assert setting("EVALKIT_TRIAL") == "set"


@pytest.mark.parametrize(
    "message",
    [
        "404 for POST /v1/chat/completions",
        "Max retries exceeded with url: /api/v2/search.json",
        "No route for '/openai/deployments/judge/chat'",
        "405 for POST /run/predict",
        "Cannot reach https://example.test/v1/models",
        "Nothing found for return policy in subscriptions/monthly",
        "bert-base-uncased has no [SEP]",
    ],
)
def test_an_error_keeps_web_paths_and_ordinary_words(message, monkeypatch):
    monkeypatch.setenv("SEARCH_KEYWORDS", "return policy")
    monkeypatch.setenv("SORT_KEY", "return policy")
    monkeypatch.setenv("TOKENIZER_NAME", "bert-base-uncased")
    assert describe(ValueError(message)) == f"ValueError: {message}"


@pytest.mark.parametrize(
    ("message", "left"),
    [
        ("Cannot list /home/me/project/data", "Cannot list data"),
        ("Cannot open /srv2/acme/client/data", "Cannot open data"),
        (r"Cannot open C:\Users\A Name\Drive - Some Firm\Project X\terms.txt now", "Cannot open terms.txt now"),
        (r"No file \\server\A Share\a.txt or C:/Users/A Name/b.txt", "No file a.txt or b.txt"),
        (r"No file C:\Users\me\Drive - Firm.com, Inc\Plan v1.2 new\a.txt", "No file a.txt"),
        ("No file /Users/A Name/My Work/a.txt", "No file a.txt"),
        (r"Access denied: C:\Users\A Name", "Access denied: ~"),
        ("Locked: sqlite:////home/me/db.sqlite", "Locked: db.sqlite"),
        ("No route to postgres://me:hunter2@db/x", "No route to postgres://[secret]@db/x"),
        ("Bad key sk-abcdefghij0123456789", "Bad key [secret]"),
        ("Denied: Bearer abcdefghij0123456789", "Denied: Bearer [secret]"),
        ("https://x.test/a?sv=1&sig=abc failed", "https://x.test/a[secret] failed"),
        ("Wrong password correct horse battery", "Wrong password [secret]"),
    ],
)
def test_an_error_loses_folders_and_credentials(message, left, monkeypatch):
    monkeypatch.setenv("DB_PASSWORD", "correct horse battery")
    assert describe(ValueError(message)) == f"ValueError: {left}"


def test_an_answer_cannot_make_the_report_say_that_texts_were_cut():
    assert "Texts are cut" not in ek.Report(run_of([1], response=["The week-cutoff is Friday."])).rows().text


def test_a_file_that_another_process_holds_for_a_moment_is_still_replaced(monkeypatch):
    refusals, replace = [PermissionError()] * 2, Path.replace

    def as_on_windows(draft, target):
        if refusals:
            raise refusals.pop()
        return replace(draft, target)

    monkeypatch.setattr(Path, "replace", as_on_windows)
    write_text(Path("held.txt"), ["new"])
    assert Path("held.txt").read_text() == "new"


def test_no_folder_is_named_after_a_device_of_windows():
    assert [slug(name) for name in ("aux", "NUL.v2", "com1", "console")] == ["aux_", "NUL_.v2", "com1_", "console"]


def test_no_example_names_a_model_that_the_sdk_lists_as_ending():
    from openai.types.chat import completion_create_params

    listing = Path(completion_create_params.__file__).read_text(encoding="utf-8").partition("Deprecated values:")[2]
    ending = set(re.findall(r'"([\w.-]+)"', listing.partition('"""')[0]))
    root = Path(__file__).parents[1]
    patterns = ("README.md", ".env.example", "docs/*.md", "notebooks/*.ipynb", "evalkit/**/*.py", "evalkit/**/*.toml")
    text = "".join(path.read_text(encoding="utf-8") for pattern in patterns for path in root.glob(pattern))
    named = set(re.findall(r"gpt-[\w.-]*\w", text))
    assert named and named.isdisjoint(ending)
