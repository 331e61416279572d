"""Settings from the environment, else from the nearest `.env` file. The environment itself is never changed."""

import io
import os
import re
from pathlib import Path

import dotenv
import platformdirs

from evalkit.errors import InputError


def setting(*names: str) -> str | None:
    """The value of the first of these names that is set."""
    for source in (os.environ, _env_file()):
        for name in names:
            if value := source.get(name):
                return value
    return None


def cache_dir() -> Path:
    return Path(setting("EVALKIT_CACHE_DIR") or platformdirs.user_cache_dir("evalkit")).expanduser()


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


def read_text(path: str | os.PathLike[str]) -> str:
    """A settings, prompt or definition file, in whatever encoding it was saved: PowerShell writes UTF-16."""
    import chardet

    try:
        content = Path(path).expanduser().read_bytes()
        return content.decode(chardet.detect(content)["encoding"] or "utf-8")
    except (OSError, UnicodeDecodeError) as error:
        raise InputError(f"Cannot read {path}: {getattr(error, 'strerror', 'it is not text')}.") from error


def _env_file() -> dict[str, str | None]:
    path = dotenv.find_dotenv(usecwd=True)
    return dict(dotenv.dotenv_values(stream=io.StringIO(read_text(path)))) if path else {}
