"""What an evaluator says about one row."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Verdict:
    """Give a `score`, which the threshold turns into pass or fail, or say `passed` outright, or both."""

    score: float | None = None
    passed: bool | None = None
    reason: str = ""
    details: dict[str, Any] = field(default_factory=dict)
