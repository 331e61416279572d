"""Signs, in a server's count of a prompt's tokens, that it cut the prompt to fit its context."""

import math

import regex

from evalkit.display.wording import UNSPACED

# No tokenizer in use joins two of these: a word, three digits, a run of marks, or three characters without spaces.
PIECE = regex.compile(
    rf"(?V1)[{UNSPACED}]{{1,3}}|[^\r\n\p{{L}}\d]?[[\p{{L}}\p{{M}}]--[{UNSPACED}]]+|\d{{1,3}}|[^\s\p{{L}}\d]+"
)
SMALLEST_CONTEXT = 500  # tokens; a smaller count is a server that does not really count


def is_surely_cut(prompt: str, tokens_read: int) -> bool:
    return SMALLEST_CONTEXT <= tokens_read < 0.9 * len(prompt) and tokens_read < 0.9 * len(PIECE.findall(prompt))


def is_at_a_usual_limit(tokens_read: int) -> bool:
    """Contexts, and the halves that some servers keep of them, are powers of two or round thousands."""
    if tokens_read <= 1010:
        return False
    return abs(tokens_read - 2 ** round(math.log2(tokens_read))) <= 6 or abs(tokens_read - round(tokens_read, -3)) <= 2
