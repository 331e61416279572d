"""Paths as users type them, bytes as text, and files that appear whole or not at all."""

import contextlib
import hashlib
import os
import re
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

import chardet

from evalkit.errors import InputError

AnyPath = str | os.PathLike[str]
LEAST_CONFIDENCE = 0.025  # chardet gives about 0.01 when it is wrong, and 0.03 to English with one row of Japanese
# Windows means cp932 by these names. Python's own Shift_JIS lacks such common characters as ① and ㈱.
NAMES_OF_CP932 = r"(?i)shift[-_ ]?jis|s[-_]?jis|windows[-_]?31j"
REPLACING_PAUSES = (0.05, 0.2, 0.5, 1)  # seconds; Windows replaces no file that a virus scanner is reading


def user_path(path: AnyPath) -> Path:
    """The path with a leading `~` expanded."""
    return Path(os.path.expanduser(path))  # noqa: PTH111 - Path's own method raises on Excel's "~$data.xlsx"


def decode(content: bytes, encoding: str | None = None) -> tuple[str, str]:
    """The text and its encoding. Raises ValueError with a clause that says what is wrong."""
    encoding = _detected(content) if encoding is None else encoding
    if re.fullmatch(NAMES_OF_CP932, encoding):
        encoding = "cp932"
    try:
        return content.decode(encoding).lstrip("\ufeff"), encoding
    except UnicodeDecodeError as error:
        line = content[: error.start].decode(encoding, "replace").count("\n") + 1
        raise ValueError(f"line {line} is not valid {encoding}") from None


def _detected(content: bytes) -> str:
    guess = chardet.detect(
        content,
        max_bytes=len(content) + 1,
        encoding_era=chardet.EncodingEra.MODERN_WEB,  # what Excel, Notepad and PowerShell write
        prefer_superset=True,
        compat_names=False,
        exclude_encodings=["tis-620", "shift_jis_2004"],  # look-alikes of cp874 and cp932 that garble some text
        no_match_encoding="utf-8",
    )
    if guess["encoding"] is None:
        raise ValueError("it is not text in a usual encoding")
    if guess["confidence"] < LEAST_CONFIDENCE:
        raise ValueError("its encoding is ambiguous, or it is damaged")
    return guess["encoding"]


def read_text(path: AnyPath) -> str:
    """A settings, prompt or definition file, in whatever encoding it was saved: PowerShell writes UTF-16."""
    try:
        return decode(user_path(path).read_bytes())[0]
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except ValueError as problem:
        raise InputError(f"Cannot read {path}: {problem}. Save it as UTF-8.") from None


def content_key(path: Path) -> str:
    """Under this key the cache remembers that evalkit wrote exactly these bytes."""
    return f"export {hashlib.sha256(path.read_bytes()).hexdigest()}"


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a draft to write, which then takes the place of `path` in one step."""
    target = path.resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".{target.name}.{os.getpid()}.part")
    try:
        yield draft
        for pause in REPLACING_PAUSES:
            with contextlib.suppress(PermissionError):
                draft.replace(target)
                return
            time.sleep(pause)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def write_text(path: Path, parts: Iterable[str]) -> None:
    """Replace a file with UTF-8 text, so that a crash leaves either the old content or the new."""
    with replacing(path) as draft, draft.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
        file.writelines(parts)
        file.flush()
        os.fsync(file.fileno())
