"""Paths as users type them, bytes as text, and files that appear whole or not at all."""

import contextlib
import io
import itertools
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

import chardet

from evalkit.errors import InputError

AnyPath = str | os.PathLike[str]
SAMPLE_LINES, SAMPLE_STRETCHES = 1000, 50


def user_path(path: AnyPath) -> Path:
    """The path with a leading `~` expanded."""
    return Path(os.path.expanduser(path))  # noqa: PTH111 - Path's own method raises on Excel's "~$data.xlsx"


def decode(content: bytes, encoding: str | None = None) -> tuple[str, str]:
    """The text and its encoding. Raises ValueError with a clause that says what is wrong."""
    if encoding is None:
        if b"\0" in content:  # UTF-16 has no ASCII lines
            sample = content
        else:  # of plain ASCII the start is as good as the whole, but ISO 2022's escapes may come anywhere
            sample = _telling_part(content) or (content if b"\x1b" in content else content[:1000])
        encoding = chardet.detect(
            sample,
            max_bytes=len(sample) + 1,
            encoding_era=chardet.EncodingEra.MODERN_WEB,  # what Excel, Notepad and PowerShell write
            prefer_superset=True,
            compat_names=False,
            exclude_encodings=["tis-620", "shift_jis_2004"],  # look-alikes of cp874 and cp932 that garble some text
            no_match_encoding="utf-8",
        )["encoding"]
    if encoding is None:
        raise ValueError("it is not text in a usual encoding")
    try:
        return content.decode(encoding).lstrip("\ufeff"), encoding
    except UnicodeDecodeError as error:
        line = content[: error.start].decode(encoding, "replace").count("\n") + 1
        raise ValueError(f"line {line} is not valid {encoding}") from None


def _telling_part(content: bytes) -> bytes:
    """Each different stretch that is not ASCII. Left in, English would outweigh them in chardet's statistics."""
    lines = b"".join(itertools.islice((line for line in io.BytesIO(content) if not line.isascii()), SAMPLE_LINES))
    stretches: dict[bytes, bytes] = {}
    for match in re.finditer(rb"[\x80-\xff](?:[^\n]?[\x80-\xff])*+", lines):
        # Only a lone byte needs the words around it. The byte after a stretch may be half of a character.
        before, after = (30, 30) if len(match[0]) == 1 else (0, 1)
        stretches.setdefault(match[0], lines[max(match.start() - before, 0) : match.end() + after])
        if len(stretches) == SAMPLE_STRETCHES:
            break
    # One stray byte would make chardet take UTF-8 for a code page, and garble every line instead of refusing one.
    as_utf8 = b"\n".join(stretches).decode("utf-8", "replace")
    if 2 * as_utf8.count("\ufffd") <= sum(not character.isascii() for character in as_utf8):
        return as_utf8.encode()
    return b"\n".join(stretches.values())


def read_text(path: AnyPath) -> str:
    """A settings, prompt or definition file, in whatever encoding it was saved: PowerShell writes UTF-16."""
    try:
        return decode(user_path(path).read_bytes())[0]
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except ValueError as problem:
        raise InputError(f"Cannot read {path}: {problem}. Save it as UTF-8.") from None


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a draft to write, which then takes the place of `path` in one step."""
    target = path.resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".{target.name}.{os.getpid()}.part")
    try:
        yield draft
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def write_text(path: Path, parts: Iterable[str]) -> None:
    """Replace a file with UTF-8 text, so that a crash leaves either the old content or the new."""
    with replacing(path) as draft, draft.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
        file.writelines(parts)
        file.flush()
        os.fsync(file.fileno())
