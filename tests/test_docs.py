import contextlib
import io
import re
from pathlib import Path

import pytest
from distributed import Client

import evalkit as ek
from evalkit.cli.chores import init
from tests.local.fake_judge import FakeJudge, completion

ROOT = Path(__file__).parents[1]


def run_examples(page):
    """Run the page's Python, and return its names. A text block straight after an example is what it must print."""
    init(Path())
    names = {}
    manual = (ROOT / page).read_text(encoding="utf-8")
    for example, shown in re.findall(r"```python\n(.*?)```(?:\n\n```text\n(.*?)```)?", manual, re.S):
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            exec(example, names)
        if shown:
            assert printed.getvalue() == shown
    return names


@pytest.mark.parametrize(
    ("page", "claim"),
    [
        ("docs/first-steps.md", "comparison.decision == 'hold'"),
        ("docs/data.md", "ek.load('answers.jsonl').rows == data.rows"),
        ("docs/runs.md", "len(ek.load('first.xlsx')) == len(run.rows) == 500"),
        ("docs/decisions.md", "comparison.decision == 'hold' and len(history) == 2"),
        ("docs/labels.md", "comparison.summary()['by_labels'].item() == 0 and agreement.rows == 50"),
        ("docs/reuse.md", "len(run.rows) == 30 and sum(not result.reused for result in run.results) == 10"),
        ("docs/evaluators.md", "len(ek.runs()) == 4"),
        pytest.param("docs/local.md", "len(run.rows) == 500", marks=pytest.mark.slow),
        ("docs/variants.md", "len(ranking.runs) == 3 and preference.ties == 120"),
        pytest.param(
            "docs/embedded-judge.md", "ek.runs()['judges'].item() == 'embedded judge'", marks=pytest.mark.slow
        ),
    ],
)
def test_the_examples_run_and_print_what_is_shown(page, claim, monkeypatch):
    def cluster(**options):  # the page's own would serve a dashboard on every address
        return Client(**options, host="127.0.0.1", dashboard_address="127.0.0.1:0")

    monkeypatch.setattr("distributed.Client", cluster)
    with FakeJudge() as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        assert eval(claim, run_examples(page))


def test_the_page_on_test_sets_runs_and_its_recipe_gives_each_passage_a_question(monkeypatch):
    def writer(request):
        subject = "tents" if "Tents" in request.body["messages"][0]["content"] else "returns"
        is_asked = request.text.startswith("What about")
        return completion(f"All about {subject}." if is_asked else f"What about {subject}?")

    with FakeJudge(writer) as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        names = run_examples("docs/test-sets.md")

    assert names["comparison"].passed and names["gate"].passed and names["reliable"].passed
    made = [(row["id"], row["query"], row["ground_truth"]) for row in ek.load("questions.xlsx").rows]
    assert made == [
        ("returns-1", "What about returns?", "All about returns."),
        ("warranty-1", "What about tents?", "All about tents."),
    ]
    assert len(server.paid) == 4


def test_links_between_pages_lead_somewhere():
    for page in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]:
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
            linked = page.parent / target if target else page
            assert linked.exists(), (page.name, target)
            if anchor:
                headings = re.findall(r"^#+ (.*)", linked.read_text(encoding="utf-8"), re.M)
                assert anchor in [re.sub(r"[^\w-]", "", h.lower().replace(" ", "-")) for h in headings], (
                    page.name,
                    anchor,
                )
