"""The provider's prompt cache: where prompts that begin alike are marked, and which of them goes first.

Writing to that cache costs more than not using it, so a beginning is marked only if another call will read it.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

from evalkit.chat.model import rough_tokens
from evalkit.dataset.strict import digest

FEWEST_CACHED = 1024  # tokens; no shorter beginning is kept
MAY_BE_CACHED = 600  # by `rough_tokens`, which counts too few in figures and JSON
MOST_BREAKPOINTS = 4


class Share(NamedTuple):
    """One call's part in the cache."""

    breakpoints: list[int]  # the parts of its prompt that end a shared beginning
    waits_for: str | None  # the call that writes what it reads
    tokens: int  # roughly, as are these two of them
    read: int
    written: int


def in_parts(texts: Sequence[str]) -> list[str]:
    """Divided wherever a cached beginning could end, shared or not, since some servers put a line between parts."""
    too_short = sum(size < MAY_BE_CACHED for size in accumulate(map(rough_tokens, texts)))
    return ["".join(texts[: too_short + 1]), *texts[too_short + 1 :]]


def shares(prompts: Iterable[tuple[str, Sequence[str]]], lead: int) -> dict[str, Share]:
    """For prompts in parts, by key. `lead` is the number of tokens that go before each."""
    beginnings = {key: _beginnings(parts, lead) for key, parts in prompts}
    readers = Counter(name for own in beginnings.values() for name, _ in own[:-1])
    writers: dict[str, str] = {}
    found = {}
    for key, own in beginnings.items():
        # A beginning needs no mark of its own if all who share it share a longer one.
        counts = [*(readers[name] for name, _ in own[:-1]), 1]
        marked = [at for at in range(len(own) - 1) if counts[at] > counts[at + 1]][-MOST_BREAKPOINTS:]
        waits_for, read, written = None, 0, 0
        for name, size in (own[at] for at in marked):
            cached = size if size >= FEWEST_CACHED else 0
            if writers.setdefault(name, key) == key:
                written = cached - read
            else:
                waits_for, read = writers[name], cached
        found[key] = Share(marked, waits_for, own[-1][1], read, written)
    return found


def as_content(parts: Sequence[str], breakpoints: Sequence[int]) -> str | list[dict[str, Any]]:
    if len(parts) == 1:
        return parts[0]
    mark = {"prompt_cache_breakpoint": {"mode": "explicit"}}
    return [{"type": "text", "text": part} | (mark if at in breakpoints else {}) for at, part in enumerate(parts)]


def cache_fields(parts: Sequence[str]) -> dict[str, Any]:
    """They keep the provider from writing what is not marked, and send prompts that begin alike to one machine."""
    if sum(map(rough_tokens, parts)) < MAY_BE_CACHED:
        return {}
    return {"prompt_cache_options": {"mode": "explicit"}, "prompt_cache_key": digest(parts[0])[:32]}


def _beginnings(parts: Sequence[str], lead: int) -> list[tuple[str, int]]:
    """A hash and the tokens of the prompt up to the end of each part."""
    names = accumulate(parts, digest, initial="")
    sizes = accumulate(map(rough_tokens, parts), initial=lead)
    return list(zip(names, sizes, strict=True))[1:]
