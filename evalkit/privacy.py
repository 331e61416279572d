"""Keep secrets and local folders out of text that is stored or shared."""

import contextlib
import html
import json
import re
from collections.abc import Iterable

from evalkit.settings import all_settings

HIDDEN = "[secret]"
PASSWORD_NAME = re.compile(r"SECRET|PASSWORD|CONNECTION_STRING", re.IGNORECASE)
KEY_NAME = re.compile(r"KEY(?!WORD|BOARD)|TOKEN(?!I[SZ])|SUBSCRIPTION", re.IGNORECASE)
SECRET_HEADER = re.compile(r"key|token|secret|password|auth|cookie|signature", re.IGNORECASE)
PHRASE = re.compile(r"[^\W\d_]{1,15}(?:[ ,]+[^\W\d_]{1,15})*")  # ordinary words
OPENAI_KEY = r"\b(?:sk|org)-[\w-]{16,}"  # or an organisation's id
CREDENTIALS = [
    r"""\?[^\s'"]*\bsig=[^\s'"]*""",  # the query of a signed storage address
    r"(?<=Bearer )[\w.~+/=-]{16,}",
    r"(?<=subscriptions/)[\da-f-]{36}",
    OPENAI_KEY,
    r"(?:(?<=key=)|(?<=token=))[\w.~%+-]{16,}",
    r"(?<=://)[^\s/:@]*:[^\s/@]+(?=@)",  # a user and password in an address
    r"[\w-]*\*{3,}[\w-]+",  # a key that the server masked, whose ends still show
]
SUBSCRIPTION_ID = re.compile(r"(subscription\W{0,4}(?:id\W{0,4})?)[\da-f]{8}-[\da-f-]{27}", re.IGNORECASE)
QUOTED_FOLDER = r"""(?<=['"])(?:[A-Za-z]:)?[\\/][^'"\n]*[\\/]"""
BARE_FOLDER = r"(?<![\w:/.~\]])(?:[A-Za-z]:)?[\\/]+(?:[^\s\\/]+[\\/]+)+"
# Where a path surely is one, a folder's name may hold spaces. Before a /, a file's extension and a space end the path.
SPACED_NAME = r"""(?:[^\\/:*?"<>|\n]+(?=\\)|(?:(?!\.\w{1,5}[\s,;)])[^\\/:*?"<>|\n])+)"""
SPACED_FOLDER = rf"(?<![\w:/.~])(?:[A-Za-z]:[\\/]+|\\\\+|/(?:Users|home|Volumes|mnt)/)(?:(?>{SPACED_NAME})[\\/]+)+"
PATH = re.compile(rf"(?P<folder>{QUOTED_FOLDER}|{SPACED_FOLDER}|{BARE_FOLDER})(?P<name>[\w.-]*)")
# A home folder's own name is its owner's: one word, or several in capitals.
HOME = re.compile(
    r"(?<![\w:/.~])(?:[A-Za-z]:[\\/]+Users[\\/]+|/Users/|/home/)[\w.-]++(?: [A-Z][\w.-]*+)*+(?![^\n:]*[\\/])"
)
FILE_URL = re.compile(r"\b(?:file|sqlite):///+")
HTTP_REQUEST = re.compile(r"""\b(?:GET|POST|PUT|PATCH|DELETE|HEAD|url:?) ['"]?$""")
WEB_ROOT = re.compile(r"/(?:v\d\w*|api|openai)/")


def is_secret(name: str, value: str) -> bool:
    """Whether a setting or variable of this name and value holds a secret."""
    if len(value) < 8:  # such as "true" or "ollama", which may occur in users' text
        return False
    return bool(PASSWORD_NAME.search(name) or (KEY_NAME.search(name) and not PHRASE.fullmatch(value)))


def secrets() -> list[str]:
    headers = [pair for name, value in all_settings() if name.endswith("_HEADERS") for pair in header_pairs(value)]
    return [value for name, value in all_settings() if is_secret(name, value)] + secret_values(headers)


def header_pairs(written: str) -> list[tuple[str, str]]:
    """Headers from JSON, or from `Name: value` pairs between commas or line breaks. Empty if it is neither."""
    with contextlib.suppress(ValueError, AttributeError):
        return [(name, str(value)) for name, value in json.loads(written).items()]
    before, *parts = re.split(r"(?:^|[,\n])\s*([\w-]+)\s*:(?!//)\s*", written.strip())
    return [] if before else list(zip(parts[::2], map(str.strip, parts[1::2]), strict=True))


def secret_values(headers: Iterable[tuple[str, str]]) -> list[str]:
    values = (value.split()[-1] for name, value in headers if SECRET_HEADER.search(name) and value.strip())
    return [value for value in values if is_secret("key", value)]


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
    return PATH.sub(
        lambda path: path[0] if _is_web_path(path) else path["name"], HOME.sub("~", FILE_URL.sub("/", text))
    )


def describe(error: BaseException) -> str:
    """An exception in one line that is fit for a shared report: no traceback, secret or folder."""
    first_line = redacted(str(error)).strip().partition("\n")[0]
    message = without_folders(first_line[:500])
    return f"{type(error).__name__}: {message}" if message else type(error).__name__


def _is_web_path(path: re.Match[str]) -> bool:
    after_method = HTTP_REQUEST.search(path.string, max(path.start() - 10, 0), path.start())
    return bool(after_method or WEB_ROOT.match(path["folder"]))
