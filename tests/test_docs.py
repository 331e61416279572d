import re
from pathlib import Path

import pytest

from evalkit.cli.chores import init

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize("page", ["data.md", "runs.md", "decisions.md"])
def test_the_examples_that_need_no_judge_run(page):
    init(Path())
    examples = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text(encoding="utf-8"), re.S)
    names = {}
    for example in examples:
        exec(example, names)
    assert "ek" in names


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
