"""What any vendor's reply says about itself: the tokens that it is billed for, and whether it finished."""

import math
import re
from typing import Any

from evalkit.dataset.values import first
from evalkit.display.wording import Finding

NAMES = {
    "prompt_tokens": ("prompt_tokens", "input_tokens", "prompt_token_count", "inputTokens"),
    "completion_tokens": ("completion_tokens", "output_tokens", "candidates_token_count", "outputTokens"),
    "cached_tokens": (
        "prompt_tokens_details.cached_tokens",
        "input_tokens_details.cached_tokens",
        "input_token_details.cache_read",
        "cached_tokens",
        "cache_read_input_tokens",
        "cached_content_token_count",
    ),
    "cache_write_tokens": (
        "prompt_tokens_details.cache_write_tokens",
        "input_tokens_details.cache_write_tokens",
        "input_token_details.cache_creation",
        "cache_creation_input_tokens",
    ),
    "total": ("total_tokens", "total_token_count"),
    "reasoning": ("completion_tokens_details.reasoning_tokens", "output_tokens_details.reasoning_tokens"),
}
# Vendors keep finding new words for breaking off, so it is the good endings that are listed.
FINISHED = re.compile(r"|stop(_sequence)?|eos(_token)?|end(_turn)?|completed?|tool_(calls?|use)|function_call", re.I)
AT_THE_LIMIT = re.compile(r"length|max_\w*tokens", re.I)
BLOCKED = re.compile(r"filter|safety|recitation", re.I)


def tokens_in(usage: Any, may_be_free: bool = False) -> dict[str, int]:
    """The counts of a `Usage` that are known. The prompt's include the cache's, and the reply's any reasoning.

    A prompt of no tokens means that the server does not count, unless the call `may_be_free`, as a function's may.
    """
    figures = {name: first(usage, paths) for name, paths in NAMES.items()}
    tokens = {name: int(n) for name, n in figures.items() if isinstance(n, int | float) and 0 <= n < math.inf}
    total, reasoning = tokens.pop("total", 0), tokens.pop("reasoning", 0)
    if first(usage, ["cache_read_input_tokens"]) is not None and first(usage, ["prompt_tokens"]) is None:
        # Anthropic counts its cache beside the input, and not within it.
        tokens["prompt_tokens"] = sum(count for name, count in tokens.items() if name != "completion_tokens")
    if "prompt_tokens" not in tokens or not (tokens["prompt_tokens"] or may_be_free):
        return {}
    if total or "completion_tokens" in tokens:
        # xAI and Gemini leave reasoning out of the reply's count.
        shown = tokens.get("completion_tokens", 0)
        with_reasoning = shown + reasoning if reasoning > shown else shown
        tokens["completion_tokens"] = max(with_reasoning, total - tokens["prompt_tokens"])
    return tokens


def why_unfinished(finish_reason: Any) -> Finding | None:
    ending = str(finish_reason or "")
    if FINISHED.fullmatch(ending):
        return None
    if BLOCKED.search(ending):
        return Finding("filtered")
    return Finding("cut_short") if AT_THE_LIMIT.search(ending) else Finding("broken_off", ending=ending[:40])
