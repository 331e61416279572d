"""Any chat model as judge."""

from evalkit.evaluators.chat.judge import ChatJudge
from evalkit.evaluators.chat.prompts import rubric

__all__ = ["ChatJudge", "rubric"]
