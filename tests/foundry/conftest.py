import functools

import pytest

import evalkit as ek
from evalkit.backends.foundry import session
from tests.foundry.fake import FakeFoundry


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    monkeypatch.setattr(session, "FIRST_PAUSE", 0.005)
    monkeypatch.setattr(session, "LONGEST_PAUSE", 0.02)
    monkeypatch.setattr(session, "SETTLING", 0.3)
    monkeypatch.setattr("openai._base_client.INITIAL_RETRY_DELAY", 0.001)


@pytest.fixture
def lag(fake, monkeypatch):
    """Hides new things from that many listings. The wait for them is long, so that no slow machine outlasts it."""

    def lag(listings):
        fake.lag = listings
        monkeypatch.setattr(session, "SETTLING", 60)

    return lag


@pytest.fixture
def fake():
    with FakeFoundry() as fake:
        yield fake


@pytest.fixture
def foundry(fake):
    """Makes a backend that is aimed at the fake."""
    return functools.partial(ek.Foundry, client=fake.client(), deployment="judge")


@pytest.fixture
def evaluate(foundry):
    """`ek.evaluate` into one folder, with a new backend each time, as after a restart."""

    def evaluate(data, evaluators=("relevance",), out="run", backend=None, **options):
        return ek.evaluate(data, evaluators, out, backend=backend or foundry(), progress=False, **options)

    return evaluate
