"""Groundedness: every claim in the response has to be supported by the context."""

import math
import re
from dataclasses import dataclass
from typing import Any

from evalkit.evaluators.base import Verdict
from evalkit.evaluators.embedded import models, terms
from evalkit.evaluators.embedded.claims import Claim, claims
from evalkit.evaluators.embedded.evidence import Evidence
from evalkit.evaluators.embedded.models import one_to_five, weighed
from evalkit.evaluators.embedded.text import quoted

# Fitted by benchmarks/embedded_agreement.py, which also cross-validates them.
WEIGHTS = {
    "first_opinion": 0.09,
    "second_opinion": 0.39,
    "rewording": -2.46,
    "new_name": -1.69,
    "length": 0.21,
    "bias": -0.19,
}
PREMISE_BYTES = 900
SWEEPING = re.compile(r"\b(?:all|any\w*|every\w*|always|never)\b", re.I)


@dataclass(frozen=True)
class Check:
    claim: Claim
    evidence: str
    signals: dict[str, float]  # none when a figure is not in the context, which fails whatever the models say
    fault: str  # what to say if the claim fails


def judge(inputs: dict[str, Any], team: models.Team) -> Verdict:
    found, asides = checks(inputs, team)
    if not found:
        return _without_claims(inputs["response"], asides)
    odds = [weighed(check.signals, WEIGHTS) if check.signals else -4 for check in found]
    failed = [check for check, value in zip(found, odds, strict=True) if value < 0]
    weakest = found[odds.index(min(odds))]
    if failed:
        reason = f"{quoted(weakest.claim.raw)} {weakest.fault}."
        reason += f" Closest evidence: {quoted(weakest.evidence)}" if weakest.evidence else ""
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


def checks(inputs: dict[str, Any], team: models.Team) -> tuple[list[Check], dict[str, str]]:
    evidence, query = Evidence(inputs["context"]), inputs.get("query") or ""
    found, asides = claims(inputs["response"], query, evidence.text, team.phrasing)
    # A one-line context leaves little room for other words; a long one makes their absence mean little.
    said = [*(claim.text for claim in found), *(text for text, kind in asides.items() if kind != "courtesy")]
    used, offered = (set(re.findall(r"\w+", text.casefold())) for text in (" ".join(said), evidence.text))
    rewording = len(used - offered) / max(1, len(used) * len(evidence.sentences)) if team is models.ENGLISH else 0
    return [_check(claim, query, evidence, team, rewording) for claim in found], asides


def _check(claim: Claim, query: str, evidence: Evidence, team: models.Team, rewording: float) -> Check:
    if not evidence.sentences:
        return Check(claim, "", {}, "has no support, since nothing was retrieved")
    ranked, words = evidence.ranked(claim.hypothesis, query), set(terms.words(claim.text))
    new_words = {word for word in words if word not in evidence}
    if len(evidence.text) > PREMISE_BYTES and 2 * len(new_words) > len(words):
        ranked = evidence.ranked_by_meaning(claim.hypothesis, team.embedder, ranked)
    closest, names = evidence.premise(ranked, 0), []
    if team is models.ENGLISH:  # other languages spell numbers, inflect words and use capitals in their own ways
        if numbers := terms.missing_quantities(claim.text, f"{evidence.text} {query}"):
            return Check(claim, closest, {}, f"gives {numbers[0]}, which the context does not")
        new_words -= set(terms.words(query))
        names = [name for name in terms.names(claim.text) if new_words.intersection(terms.words(name))]

    hypothesis = terms.in_units_of(claim.hypothesis, closest)

    def opinion(model: models.Model, premise: str) -> tuple[float, float]:
        entailed, contradicted = models.entailment(model, premise, hypothesis)
        return (contradicted, entailed) if claim.denied else (entailed, contradicted)

    # Most claims restate one sentence, and the small model can see that. It overlooks a figure taken from the wrong
    # half of the sentence and a rule made general, so those go to the larger model with the doubtful ones.
    rival_figures = {each.dimension for each in terms.missing_quantities(closest, claim.text)}
    is_subtle = SWEEPING.search(claim.text) or rival_figures & {each.dimension for each in terms.quantities(claim.text)}
    is_quotation = hypothesis in evidence.sentences and not claim.denied
    first, contradicted = (6.0, -6.0) if is_quotation else opinion(team.entailment, closest)
    second = first
    if not is_quotation and (first < models.SURE or is_subtle):
        second, contradicted = opinion(team.second_opinion, evidence.premise(ranked, PREMISE_BYTES))
        if second < 0 and (alone := opinion(team.second_opinion, closest))[0] > 1:
            second, contradicted = alone  # other passages distracted the model from a sentence that settles it
    signals = {
        "first_opinion": first,
        "second_opinion": second,
        "new_name": float(bool(names)),
        "rewording": rewording,
        "length": math.log1p(len(evidence.text)),  # support that is spread over a long text is harder to see
    }
    if contradicted > 0:
        fault = "conflicts with the context"
    else:
        fault = f"names {names[0]}, which the context does not" if names else "is not supported by the context"
    return Check(claim, closest, signals, fault)


def _without_claims(response: str, asides: dict[str, str]) -> Verdict:
    """A greeting or a refusal invents nothing. Chatter that ignores the context is not grounded in it."""
    details: dict[str, Any] = {"unsupported": [], "claims": []}
    if "small_talk" in asides.values():
        reason = f"The response makes small talk and uses nothing from the context: {quoted(response)}"
        return Verdict(score=2.0, reason=reason, details=details)
    return Verdict(score=3.0, reason="The response makes no factual claim, so nothing is unsupported.", details=details)
