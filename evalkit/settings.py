"""Settings from the environment, else from the nearest `.env` file. The environment is left as it was found."""

import contextlib
import functools
import io
import os
import re
import threading
from collections.abc import Iterator, Mapping
from pathlib import Path

import dotenv

from evalkit.files import read_text

FOR_SDKS = re.compile(r"AZURE_\w+|(?i:(https?|all|no)_proxy)|REQUESTS_CA_BUNDLE|SSL_CERT_(FILE|DIR)")
# Calls on several threads may overlap. The first one exports the settings, and the last one takes them back.
_lock = threading.Lock()
_open_calls = 0
_exported: dict[str, str] = {}


def setting(*names: str) -> str | None:
    """The value of the first of these names that is set."""
    return next((value for source in _sources() for name in names if (value := source.get(name))), None)


def all_settings() -> list[tuple[str, str]]:
    return [(name, value) for source in _sources() for name, value in source.items() if value]


@contextlib.contextmanager
def exported() -> Iterator[None]:
    """Lend the environment what `.env` says of Azure's sign-in and of proxies, which SDKs read only there."""
    global _open_calls, _exported
    with _lock:
        if not _open_calls:
            only_in_file = {name: value for name, value in all_settings() if name not in os.environ}
            _exported = {name: value for name, value in only_in_file.items() if FOR_SDKS.fullmatch(name)}
            os.environ.update(_exported)
        _open_calls += 1
    try:
        yield
    finally:
        with _lock:
            _open_calls -= 1
            if not _open_calls:
                for name in _exported:
                    os.environ.pop(name, None)


def env_files() -> list[Path]:
    """The nearest `.env`, if there is one."""
    return [Path(path)] if (path := dotenv.find_dotenv(usecwd=True)) else []


def _sources() -> Iterator[Mapping[str, str | None]]:
    yield os.environ
    for path in env_files():
        status = path.stat()
        yield _env_file(path, status.st_mtime_ns, status.st_size)


@functools.lru_cache(maxsize=1)
def _env_file(path: Path, modified: int, size: int) -> Mapping[str, str | None]:
    """Parsed again only when the file has changed."""
    return dotenv.dotenv_values(stream=io.StringIO(read_text(path)))
