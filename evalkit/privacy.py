"""Keep secrets and local folders out of text that is stored or shared."""

import re

from evalkit.settings import all_settings

SECRET_NAME = re.compile(r"KEY|TOKEN|SECRET|PASSWORD|CONNECTION_STRING|SUBSCRIPTION", re.IGNORECASE)
QUOTED_FOLDER = r"""(?<=['"])(?:[A-Za-z]:)?[\\/][^'"\n]*[\\/]"""
BARE_FOLDER = r"(?<![\w:/.~])(?:[A-Za-z]:)?[\\/]+(?:[^\s\\/]+[\\/]+)+"


def secrets() -> list[str]:
    """Values of settings named like secrets, longest first."""
    values = {value for name, value in all_settings() if SECRET_NAME.search(name)}
    # A short or wordlike value, such as "true" or "ollama", is no secret and may well occur in users' text.
    return sorted((value for value in values if len(value) >= (16 if value.isalpha() else 8)), key=len, reverse=True)


def without_secrets(text: str) -> str:
    for secret in secrets():
        text = text.replace(secret, "[secret]")
    return text


def without_folders(text: str) -> str:
    """Each absolute path becomes its file's name."""
    return re.sub(f"{QUOTED_FOLDER}|{BARE_FOLDER}", "", text)


def describe(error: BaseException) -> str:
    """An exception in one line that is fit for a shared report: no traceback, secret or folder."""
    message = without_folders(without_secrets(str(error)).strip().partition("\n")[0][:500])
    return f"{type(error).__name__}: {message}" if message else type(error).__name__
