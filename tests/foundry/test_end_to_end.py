"""An unchanged `ek.Foundry()`, with no client handed to it, against the fake over TLS."""

import re
import shutil
from pathlib import Path

import pytest

from tests.foundry import access
from tests.foundry.fake import FakeFoundry
from tests.foundry.samples import outcomes

ROOT = Path(__file__).parents[2]


@pytest.fixture
def fake(tmp_path_factory, monkeypatch):
    monkeypatch.setattr("azure.identity.DefaultAzureCredential", access.Credential)
    shutil.copytree(ROOT / "data", "data")
    with FakeFoundry(tls_in=tmp_path_factory.mktemp("access")) as fake:
        for name, value in (fake.environment() | {"AZURE_AI_MODEL_DEPLOYMENT_NAME": "judge"}).items():
            monkeypatch.setenv(name, value)
        yield fake


def test_the_manuals_examples_run(fake):
    manual, names = (ROOT / "docs" / "foundry.md").read_text(encoding="utf-8"), {}

    for example in re.findall(r"```python\n(.*?)```", manual, re.DOTALL):
        exec(example, names)

    assert outcomes(names["imported"], "groundedness") == outcomes(names["finished"], "groundedness")
    assert len(names["finished"].rows) == 500 and len(fake.answered) == 2
