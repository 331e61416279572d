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
_lending, _borrowers, _lent = threading.Lock(), list[None](), dict[str, str]()


def setting(*names: str) -> str | None:
    """The value of the first of these names that is set."""
    return next((value for source in _sources() for name in names if (value := source.get(name))), None)


def all_settings() -> list[tuple[str, str]]:
    return [(name, value) for source in _sources() for name, value in source.items() if value]


@contextlib.contextmanager
def exported() -> Iterator[None]:
    """Lend the environment what `.env` says of Azure's sign-in and of proxies, which SDKs read only there."""
    with _lending:
        if not _borrowers:
            _lent.update(
                {name: value for name, value in all_settings() if FOR_SDKS.fullmatch(name) and name not in os.environ}
            )
            os.environ.update(_lent)
        _borrowers.append(None)
    try:
        yield
    finally:
        with _lending:
            _borrowers.pop()
            while _lent and not _borrowers:
                os.environ.pop(_lent.popitem()[0], None)


def _sources() -> Iterator[Mapping[str, str | None]]:
    yield os.environ
    if path := dotenv.find_dotenv(usecwd=True):
        status = Path(path).stat()
        yield _env_file(path, status.st_mtime_ns, status.st_size)


@functools.lru_cache(maxsize=1)
def _env_file(path: str, modified: int, size: int) -> Mapping[str, str | None]:
    """Parsed again only when the file has changed."""
    return dotenv.dotenv_values(stream=io.StringIO(read_text(path)))
