"""Groundedness: every claim in the response has to be supported by the context."""

import math
from dataclasses import dataclass
from typing import Any

from evalkit.evaluators.embedded import kinds, models, terms
from evalkit.evaluators.embedded.claims import Claim, claims, content
from evalkit.evaluators.embedded.evidence import Evidence
from evalkit.evaluators.embedded.scale import one_to_five, weighed
from evalkit.evaluators.embedded.text import quoted
from evalkit.evaluators.verdict import Verdict

# Fitted by benchmarks/embedded_agreement.py, which also cross-validates them.
WEIGHTS = {"entailment": 0.45, "coverage": 0.8, "new_number": -4.1, "new_name": -1.8, "length": 0.32, "bias": -2.0}
SURE = 3.0  # log odds at which no further opinion is sought
PREMISE_BYTES = 900


@dataclass(frozen=True)
class Check:
    claim: Claim
    evidence: str
    signals: dict[str, float]
    fault: str  # what to say if the claim fails


def judge(inputs: dict[str, Any], team: models.Team) -> Verdict:
    found = checks(inputs, team)
    if not found:
        return _without_claims(inputs, team)
    odds = [weighed(check.signals, WEIGHTS) for check in found]
    failed = [check for check, value in zip(found, odds, strict=True) if value < 0]
    weakest = found[odds.index(min(odds))]
    if failed:
        reason = f"{quoted(weakest.claim.raw)} {weakest.fault}. Closest evidence: {quoted(weakest.evidence)}"
        reason += f" ({len(failed)} of {len(found)} claims are unsupported.)" if len(failed) > 1 else ""
    else:
        reason = f"The context supports {'the one claim' if len(found) == 1 else f'all {len(found)} claims'} made."
    details = {
        "unsupported": list(dict.fromkeys(check.claim.raw for check in failed)),
        "claims": [
            {"sentence": check.claim.raw, "score": one_to_five(value), "evidence": check.evidence}
            for check, value in zip(found, odds, strict=True)
        ],
    }
    return Verdict(score=one_to_five(min(odds)), reason=reason, details=details)


def checks(inputs: dict[str, Any], team: models.Team) -> list[Check]:
    evidence, query = Evidence(inputs["context"]), inputs.get("query") or ""
    return [
        _check(claim, query, evidence, team)
        for claim in claims(inputs["response"], query, evidence.text, team.phrasing)
    ]


def _check(claim: Claim, query: str, evidence: Evidence, team: models.Team) -> Check:
    ranked = evidence.ranked(claim.hypothesis, query)
    closest = evidence.premise(ranked, 0)
    numbers, names, coverage = [], [], 1.0
    if team is models.ENGLISH:  # other languages spell numbers, inflect words and use capitals in their own ways
        known = f"{evidence.text} {query}"
        numbers, coverage = terms.missing_quantities(claim.text, known), evidence.coverage(claim.text)
        names = [
            name
            for name in terms.names(claim.text)
            if evidence.coverage(name) < 1 and name.lower() not in query.lower()
        ]

    def opinion(model: models.Model, premise: str) -> tuple[float, float]:
        entailed, contradicted = models.entailment(model, premise, claim.hypothesis)
        return (contradicted, entailed) if claim.denied else (entailed, contradicted)

    # Cheapest first: most claims restate one sentence, and the small model can see that.
    entailed, contradicted = opinion(team.entailment, closest)
    if entailed < SURE and not numbers:
        entailed, contradicted = opinion(team.second_opinion, closest)
        if entailed < SURE:
            wider = opinion(team.second_opinion, evidence.premise(ranked, PREMISE_BYTES))
            entailed, contradicted = max(entailed, wider[0]), wider[1]
    signals = {
        "entailment": entailed,
        "coverage": coverage,
        "new_number": float(bool(numbers)),
        "new_name": float(bool(names)),
        "length": math.log(1 + len(evidence.text)),  # support that is spread over a long text is harder to see
    }
    if numbers:
        fault = f"gives {numbers[0]}, which the context does not"
    elif contradicted > 0:
        fault = "conflicts with the context"
    else:
        fault = f"names {names[0]}, which the context does not" if names else "is not supported by the context"
    return Check(claim, closest, signals, fault)


def _without_claims(inputs: dict[str, Any], team: models.Team) -> Verdict:
    """A greeting or a refusal invents nothing. Chatter that ignores the context is not grounded in it."""
    for sentence in content(inputs["response"]):
        if kinds.kind(sentence.text, "", team.phrasing) == "small_talk":
            reason = f"The response uses nothing from the context and makes small talk: {quoted(sentence.raw)}"
            return Verdict(score=2.0, reason=reason, details={"unsupported": [sentence.raw], "claims": []})
    reason = "The response makes no factual claim, so nothing in it is unsupported."
    return Verdict(score=3.0, reason=reason, details={"unsupported": [], "claims": []})
