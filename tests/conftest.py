import gc
import os
import signal
import sys

import pytest
from hypothesis import settings

from evalkit.cli import main

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")

# A shell starts background jobs with Ctrl-C ignored, and the tests of interrupting would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

SETTINGS = ("AZURE_", "OPENAI_", "EVALKIT_JUDGE", "EVALKIT_TARGET", "FOUNDRY_", "MODEL_NAME", "GITHUB_")


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    """Each test has its own working folder and score cache, and none of the developer's settings."""
    for name in [name for name in os.environ if name.startswith(SETTINGS)]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("EVALKIT_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)
    gc.callbacks.clear()  # hypothesis leaves one, and an interrupt that lands in it is lost


@pytest.fixture
def evalkit(monkeypatch, capsys):
    """Run the command, and return its exit code and all that it printed."""

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["evalkit", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            main()
        printed = "".join(reversed(capsys.readouterr()))  # progress on stderr, then the outcome
        assert "Traceback" not in printed
        return ended.value.code, printed

    return run
