"""Settings from the environment, else from the nearest `.env` file. The environment itself is never changed."""

import functools
import io
import os
from collections.abc import Iterator, Mapping
from pathlib import Path

import dotenv

from evalkit.files import read_text


def setting(*names: str) -> str | None:
    """The value of the first of these names that is set."""
    return next((value for source in _sources() for name in names if (value := source.get(name))), None)


def all_settings() -> list[tuple[str, str]]:
    return [(name, value) for source in _sources() for name, value in source.items() if value]


def _sources() -> Iterator[Mapping[str, str | None]]:
    yield os.environ
    if path := dotenv.find_dotenv(usecwd=True):
        status = Path(path).stat()
        yield _env_file(path, status.st_mtime_ns, status.st_size)


@functools.lru_cache(maxsize=1)
def _env_file(path: str, modified: int, size: int) -> Mapping[str, str | None]:
    """Parsed again only when the file has changed."""
    return dotenv.dotenv_values(stream=io.StringIO(read_text(path)))
