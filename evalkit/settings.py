"""Settings from the environment, else from the nearest `.env` file. The environment itself is never changed."""

import io
import os
from pathlib import Path

import dotenv
import platformdirs

from evalkit.errors import InputError


def setting(*names: str) -> str | None:
    """The value of the first of these names that is set."""
    return next((value for source in (os.environ, _env_file()) for name in names if (value := source.get(name))), None)


def all_settings() -> list[tuple[str, str]]:
    return [(name, value) for source in (os.environ, _env_file()) for name, value in source.items() if value]


def cache_dir() -> Path:
    return Path(setting("EVALKIT_CACHE_DIR") or platformdirs.user_cache_dir("evalkit")).expanduser()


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
