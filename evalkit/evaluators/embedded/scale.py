"""From the judge's log odds to Foundry's scale."""

import math


def one_to_five(log_odds: float) -> float:
    """Even odds are exactly 3, the pass mark, and rounding never carries a failure over it."""
    score = round(3 + 2 * math.tanh(log_odds / 2), 2)
    return score if log_odds >= 0 else min(score, 2.99)


def weighed(signals: dict[str, float], weights: dict[str, float]) -> float:
    return weights["bias"] + sum(weights[name] * value for name, value in signals.items())
