"""The words in which people and tools write that an answer passed or failed."""

from collections.abc import Collection
from typing import Any

from evalkit.dataset.inputs import label
from evalkit.dataset.values import text

# C and I are Inspect's letters for correct and incorrect.
PASSING = ("pass", "passed", "good", "ok", "correct", "c", "o", "○", "〇", "◯", "◎", "✓", "✔", "合格", "正解", "良い")
FAILING = ("fail", "failed", "bad", "ng", "wrong", "incorrect", "i", "x", "×", "✕", "✗", "不合格", "不正解", "悪い")
YES, NO = ("yes", "y", "true", "はい"), ("no", "n", "false", "いいえ")


def read_verdict(value: Any, higher_is_better: bool, passing: Collection[Any] | None = None) -> bool | None:
    """Whether the value is a pass, or None if it is no verdict. With `passing`, all that is not listed there fails.

    Yes says that what is measured was found, so on a lower-is-better scale it is the fault.
    """
    word = label(text(value))
    if passing is not None:
        return word in [label(text(each)) for each in ([passing] if isinstance(passing, str) else passing)]
    if word in YES or word in NO:
        return (word in YES) == higher_is_better
    return word in PASSING if word in PASSING or word in FAILING else None
