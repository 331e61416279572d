"""Keep secrets and local folders out of text that is stored or shared."""

import html
import os
import re
from pathlib import PurePosixPath

from evalkit.settings import all_settings

HIDDEN = "[secret]"
PASSWORD_NAME = re.compile(r"SECRET|PASSWORD|CONNECTION_STRING", re.IGNORECASE)
KEY_NAME = re.compile(r"KEY(?!WORD|BOARD)|TOKEN(?!I[SZ])|SUBSCRIPTION", re.IGNORECASE)
PHRASE = re.compile(r"[^\W\d_]{1,15}(?:[ ,]+[^\W\d_]{1,15})+")
CREDENTIALS = [
    r"""\?[^\s'"]*\bsig=[^\s'"]*""",  # the query of a signed storage address
    r"(?<=Bearer )[\w.~+/=-]{16,}",
    r"(?<=subscriptions/)[\da-f-]{36}",
    r"\b(?:sk|org)-[\w-]{16,}",  # OpenAI's keys and organisation ids
    r"[\w-]*\*{3,}[\w-]+",  # a key that the server masked, whose ends still show
]
SUBSCRIPTION_ID = re.compile(r"(subscription\W{0,4}(?:id\W{0,4})?)[\da-f]{8}-[\da-f-]{27}", re.IGNORECASE)
QUOTED_FOLDER = r"""(?<=['"])(?:[A-Za-z]:)?[\\/][^'"\n]*[\\/]"""
BARE_FOLDER = r"(?<![\w:/.~\]])(?:[A-Za-z]:)?[\\/]+(?:[^\s\\/]+[\\/]+)+"
PATH = re.compile(rf"(?P<folder>{QUOTED_FOLDER}|{BARE_FOLDER})(?P<name>[\w.-]*)")
HTTP_REQUEST = re.compile(r"""\b(?:GET|POST|PUT|PATCH|DELETE|HEAD|url:?) ['"]?$""")
USUAL_ROOTS = ("home", "Users", "Volumes", "mnt", "content", "workspace", "dbfs")


def is_secret(name: str, value: str) -> bool:
    """Whether a setting or variable of this name and value holds a secret."""
    if len(value) < (16 if value.isalpha() else 8):  # such as "true" or "ollama", which may occur in users' text
        return False
    return bool(PASSWORD_NAME.search(name) or (KEY_NAME.search(name) and not PHRASE.fullmatch(value)))


def secrets() -> list[str]:
    return [value for name, value in all_settings() if is_secret(name, value)]


def without_secrets(text: str, *more: str | None) -> str:
    """Hide the values of secret settings, and `more`, in plain text or HTML. Nothing else changes."""
    for secret in sorted(filter(None, [*secrets(), *more]), key=len, reverse=True):
        text = text.replace(secret, HIDDEN).replace(html.escape(secret, quote=False), HIDDEN)
    return text


def redacted(message: str, *more: str | None) -> str:
    """An error's text without the known secrets, and without anything shaped like a credential."""
    message = re.sub("|".join(CREDENTIALS), HIDDEN, without_secrets(message, *more), flags=re.IGNORECASE)
    return SUBSCRIPTION_ID.sub(rf"\1{HIDDEN}", message)


def without_folders(text: str) -> str:
    """Each absolute path becomes its file's name. The path of a web address stays."""
    return PATH.sub(lambda path: path[0] if _is_web_path(path) else path["name"], text)


def describe(error: BaseException) -> str:
    """An exception in one line that is fit for a shared report: no traceback, secret or folder."""
    first_line = redacted(str(error)).strip().partition("\n")[0]
    message = without_folders(first_line[:500])
    return f"{type(error).__name__}: {message}" if message else type(error).__name__


def _is_web_path(path: re.Match[str]) -> bool:
    if not path["folder"].startswith("/") or "\\" in path["folder"]:
        return False
    root = path["folder"].lstrip("/").partition("/")[0]
    if root in USUAL_ROOTS or os.path.isdir(f"/{root}"):  # noqa: PTH112 - Path's own method raises on a long name
        return False
    after_method = HTTP_REQUEST.search(path.string, max(path.start() - 10, 0), path.start())
    return bool(after_method) or not PurePosixPath(path["name"].rstrip(".")).suffix
