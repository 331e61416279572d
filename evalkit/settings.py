"""Settings from the environment, else from the nearest `.env` file. The environment itself is never changed."""

import io
import os
import re
from pathlib import Path

import chardet
import dotenv
import platformdirs


def setting(*names: str) -> str | None:
    """The value of the first of these names that is set."""
    for source in (os.environ, _env_file()):
        for name in names:
            if value := source.get(name):
                return value
    return None


def cache_dir() -> Path:
    return Path(setting("EVALKIT_CACHE_DIR") or platformdirs.user_cache_dir("evalkit")).expanduser()


def _env_file() -> dict[str, str | None]:
    path = dotenv.find_dotenv(usecwd=True)
    if not path:
        return {}
    content = Path(path).read_bytes()  # PowerShell writes UTF-16
    text = content.decode(chardet.detect(content)["encoding"] or "utf-8")
    return dict(dotenv.dotenv_values(stream=io.StringIO(text)))


def secrets() -> list[str]:
    """Values of settings named like secrets, longest first, so that a report can be cleared of them."""
    named = re.compile(r"KEY|TOKEN|SECRET|PASSWORD|CONNECTION_STRING|SUBSCRIPTION", re.IGNORECASE)
    values = {
        value for source in (os.environ, _env_file()) for name, value in source.items() if value and named.search(name)
    }
    # A short or wordlike value, such as "true" or "ollama", is no secret and may well occur in users' text.
    return sorted(
        (value for value in values if len(value) >= 8 and not (value.isalpha() and len(value) < 16)),
        key=len,
        reverse=True,
    )
