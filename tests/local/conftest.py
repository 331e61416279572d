import pytest

from evalkit.chat import pacing


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    monkeypatch.setattr(pacing, "BACKOFF", 0.002)
