"""What a server objects to, read from the words of its refusal."""

import json
import re
from collections.abc import Mapping
from typing import Any

from evalkit.chat.responses import Json

FILTERED = re.compile(r"content_filter|content_policy|ResponsibleAIPolicy|invalid_prompt", re.I)
TOO_LONG = re.compile(r"context[_ ](length|size|window)|too (long|large)|string_above_max", re.I)
NO_MODEL = re.compile(r"(invalid|unknown|unavailable)[_ ]model|model.{0,80}(not[_ ]found|not exist)", re.I)
TOKEN_LIMIT = re.compile(r"max_\w*tokens")
NEEDS_RESPONSES = re.compile(
    r"/responses\b|responses api|not a chat model|operation (does not work|is unsupported)", re.I
)
# What a request can do without. After an objection that names none of them, the first two are dropped in turn.
DISPENSABLE = ("prompt_cache", "response_format", "temperature")
WORD = re.compile(r"\\+(?:u[0-9a-fA-F]{4}|[nrt])|([A-Za-z0-9]+)")  # in JSON; an escape is matched only to pass over it
ECHO = 5  # words in a row that a refusal shares with the request


def without_echo(refusal: str, messages: list[Json]) -> str:
    """A refusal without its quotations of the request, since a row's words must not be taken for the server's."""
    sent = list(filter(None, WORD.findall(json.dumps(messages))))
    phrases = {tuple(sent[at : at + ECHO]) for at in range(len(sent))}
    found = [word for word in WORD.finditer(refusal) if word[1]]
    echoed: set[int] = set()
    for at in range(len(found) - ECHO + 1):
        if tuple(word[1] for word in found[at : at + ECHO]) in phrases:
            echoed.update(word.start() for word in found[at : at + ECHO])
    return WORD.sub(lambda word: "" if word.start() in echoed else word[0], refusal)


def suspects_in(status: int, content: str, added: Mapping[str, Any]) -> list[str]:
    """The extras to try without, after this refusal. Servers word their objections in many ways."""
    if status == 500 and not TOO_LONG.search(content):  # a chat template may fail on a message in parts
        kinds = ["prompt_cache"]
    elif status in (400, 422) and not any(cause.search(content) for cause in (FILTERED, TOO_LONG, NO_MODEL)):
        kinds = [kind for kind in DISPENSABLE if kind in content.lower()] + list(DISPENSABLE[:2])
    else:
        return []
    return next(filter(None, ([name for name in added if name.startswith(kind)] for kind in kinds)), [])
