"""The language that displays are in, and the catalogue that translates them."""

import contextlib
import functools
from collections.abc import Iterator
from contextvars import ContextVar
from pathlib import Path

from evalkit.errors import InputError

LANGUAGES = {"en": "English", "ja": "Japanese"}
IN_A_FORM = "en-x-form"  # English whose advice names the fields of a form, and not arguments or flags
LANGUAGE = ContextVar("language", default="en")


def refuse_unknown_language(language: str) -> None:
    if language not in list(LANGUAGES):
        raise InputError(f"The language is {' or '.join(LANGUAGES)}; found {language!r:.40}.")


@contextlib.contextmanager
def speaking(language: str) -> Iterator[None]:
    before = LANGUAGE.set(language)
    try:
        yield
    finally:
        LANGUAGE.reset(before)


def translated(message: str) -> str:
    """The message in the present language, or as it is if the catalogue lacks it."""
    return catalogue(LANGUAGE.get()).get(message, message)


@functools.cache
def catalogue(language: str) -> dict[str, str]:
    if language in ("en", IN_A_FORM):
        return {}
    from babel.messages.pofile import read_po

    with Path(__file__).with_name(f"{language}.po").open("rb") as file:
        return {str(message.id): str(message.string) for message in read_po(file) if message.id}
