"""Groundedness: one clear fault fails a row. Short of that, doubt about a claim counts by its share of the answer."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np

from evalkit.dataset import language
from evalkit.display.wording import Finding, sentences
from evalkit.evaluators.base import Verdict
from evalkit.evaluators.embedded import dates, models, terms
from evalkit.evaluators.embedded.claims import Claim, claims
from evalkit.evaluators.embedded.evidence import Evidence
from evalkit.evaluators.embedded.models import one_to_five, weighed
from evalkit.evaluators.embedded.text import excerpt

# Fitted by benchmarks/embedded_agreement.py, which also cross-validates them.
WEIGHTS = {
    models.ENGLISH: {"first_opinion": 0.13, "second_opinion": 0.4, "opposed": -0.28, "new_name": -1.52, "bias": 0.73}
    | {"rewording": -1.53, "searched": 1.51, "searched_opinion": -0.24, "searched_new": -2.56, "long_and_new": -4.27},
    models.MULTILINGUAL: {"second_opinion": 0.5, "long": 4.65, "long_and_newest": -6.74, "bias": 0.25},
}
PREMISE_BYTES = 900
SURE = 2.0  # the small model's log odds at which the larger one is not asked
CLEAR_FAULT = -4.0  # the log odds of a claim that has one
CONTRADICTED = 4.0  # log odds, from both models
NEGATION = re.compile(r"\b(?:not|never|no longer)\b ?(?!only|just)|(?<=\bcan)not\b|n't\b", re.I)


@dataclass(frozen=True)
class Check:
    claim: Claim
    evidence: str
    signals: dict[str, float]  # none for a clear fault, which fails whatever the rest says
    fault: Finding  # what to say if the claim fails
    size: int = 1  # in words, up to a full sentence's


def judge(inputs: dict[str, Any], team: models.Team) -> Verdict:
    found, asides = checks(inputs, team)
    if not found:
        return _without_claims(inputs["response"], asides)
    odds = [weighed(check.signals, WEIGHTS[team]) if check.signals else CLEAR_FAULT for check in found]
    faulty = [check for check in found if not check.signals]
    row = CLEAR_FAULT if faulty else pooled(np.array(odds), np.array([check.size for check in found]))
    weakest = [*faulty, found[odds.index(min(odds))]][0]
    doubted = [check for check, value in zip(found, odds, strict=True) if value < 0]
    if row < 0:
        evidence = Finding("closest_evidence", text=excerpt(weakest.evidence))
        count = Finding("unsupported_claims", count=len(doubted), claims=len(found))
        reason = sentences(weakest.fault, evidence if weakest.evidence else "", count if len(doubted) > 1 else "")
    elif doubted:
        reason = Finding("mostly_supported", text=excerpt(weakest.claim.raw))
    else:
        reason = Finding("one_claim_supported" if len(found) == 1 else "all_claims_supported", claims=len(found))
    details = {
        "unsupported": list(dict.fromkeys(check.claim.raw for check in doubted if row < 0)),
        "claims": [
            {"sentence": check.claim.raw, "score": one_to_five(value), "evidence": check.evidence}
            for check, value in zip(found, odds, strict=True)
        ],
    }
    return Verdict(score=one_to_five(row), reason=reason, details=details)


def pooled(odds: np.ndarray, sizes: np.ndarray) -> float:
    """A soft minimum: near the weakest of two or three claims, and near the mean of ten."""
    softness = 0.01 + 0.12 * len(odds) * (len(odds) - 1)
    return float(odds.min() - softness * np.log(np.exp((odds.min() - odds) / softness) @ sizes / sizes.sum()))


def checks(inputs: dict[str, Any], team: models.Team) -> tuple[list[Check], dict[str, str]]:
    evidence, query = Evidence(inputs["context"]), inputs.get("query") or ""
    found, asides = claims(inputs["response"], query, evidence.text, team.phrasing)
    # Over a long answer, the share of words that the context lacks says more than the models. Over a short one it is
    # mostly rewording, and across languages it says nothing.
    is_translated = language.identify(inputs["response"]) != language.identify(evidence.text)
    new = [[word not in evidence for word in terms.words(claim.raw)] or [False] for claim in found] or [[False]]
    long = 0 if is_translated else min(1, max(0, len(terms.words(inputs["response"])) - 10) / 20)
    searched = min(1, max(0, len(evidence.text) - 600) / 900)  # the models see only a part, and are trusted less
    of_the_row = {
        "searched": searched,
        "long": long,
        "long_and_new": searched * long * (1 - 1 / len(new)) * sum(map(sum, new)) / sum(map(len, new)),
        "long_and_newest": long * max(sum(each) / len(each) for each in new),
    }
    asked = f"{inputs.get('earlier', '')} {query}"
    return [_check(claim, asked, evidence, team, of_the_row) for claim in found], asides


def _check(claim: Claim, asked: str, evidence: Evidence, team: models.Team, of_the_row: dict[str, float]) -> Check:
    quoted = excerpt(claim.raw)
    if not evidence.sentences:
        return Check(claim, "", {}, Finding("claim_without_context", claim=quoted))
    ranked, words = evidence.ranked(claim.hypothesis, asked), terms.words(claim.text)
    closest, premise = evidence.premise(ranked, 0), evidence.premise(ranked, PREMISE_BYTES)
    new_words = [word for word in words if word not in evidence]
    rival_figures = {each.dimension for each in terms.missing_quantities(closest, claim.text)}
    numbers = terms.missing_quantities(claim.text, f"{evidence.text} {asked}")
    if numbers and (team is models.ENGLISH or rival_figures):  # other languages may have spelt the figure out
        return Check(claim, closest, {}, Finding("new_figure", claim=quoted, figure=str(numbers[0])))
    if date := dates.missing_date(claim.text, [*evidence.sentences, "", asked]):
        return Check(claim, closest, {}, Finding("new_figure", claim=quoted, figure=date))

    hypothesis = terms.in_units_of(claim.hypothesis, closest)

    def opinion(model: models.Model, premise: str, hypothesis: str = hypothesis) -> tuple[float, float]:
        entailed, contradicted = models.entailment(model, premise, hypothesis)
        return (contradicted, entailed) if claim.denied else (entailed, contradicted)

    # Most claims restate one sentence, and the small model can see that. It overlooks a negation, and a figure
    # taken from the wrong half of the sentence, so those go to the larger model with the doubtful ones.
    affirmed = _affirmed(hypothesis) if team is models.ENGLISH and not claim.denied else []
    has_rival = rival_figures & {each.dimension for each in terms.quantities(claim.text)}
    is_quotation = hypothesis in evidence.sentences and not claim.denied
    first, opposed = second, contradicted = (6.0, -6.0) if is_quotation else opinion(team.entailment, closest)
    if not is_quotation and (first < SURE or affirmed or has_rival):
        second, contradicted = opinion(team.second_opinion, premise)
        is_fragment = ":" in claim.raw or re.match(r"[a-z]+ing\b|- ", claim.text)  # the models misread list items
        is_close = len(words) > 1 and len(new_words) <= 0.4 * len(words) and not is_fragment
        opinions_if_affirmed = (opinion(team.second_opinion, premise, each)[0] for each in affirmed)
        is_negated = second < 4 and any(odds > second + 1 for odds in opinions_if_affirmed)
        if is_negated or (is_close and min(opposed, contradicted) > CONTRADICTED):
            return Check(claim, closest, {}, Finding("conflicts_with_context", claim=quoted))
        if second < 0 and first > 1:  # other passages may have distracted it from a sentence that settles it
            second, contradicted = max((second, contradicted), opinion(team.second_opinion, closest))
    unknown = set(new_words) - set(terms.words(asked))
    names = [name for name in terms.names(claim.text) if team is models.ENGLISH and unknown & set(terms.words(name))]
    first, second, opposed = (min(max(odds, -6), 6) for odds in (first, second, max(min(opposed, contradicted), 0)))
    new, searched = len(new_words) / len(words), of_the_row["searched"]
    signals = {"first_opinion": first, "second_opinion": second, "opposed": opposed, "new_name": float(bool(names))}
    signals |= {"rewording": new / len(evidence.sentences), "searched_opinion": searched * second}
    signals["searched_new"] = searched * new
    fault = Finding("new_name", claim=quoted, name=names[0]) if names else Finding("unsupported", claim=quoted)
    fault = Finding("conflicts_with_context", claim=quoted) if contradicted > 0 else fault
    return Check(claim, closest, signals | of_the_row, fault, min(len(words), 12))


def _affirmed(claim: str) -> list[str]:
    """The claim without each of its negations. If the context supports one of these better, the claim is wrong."""
    claim = re.sub(r"\b([Ww])on't", r"\1ill not", re.sub(r"\b([Cc])an't", r"\1annot", claim))
    return [claim[: match.start()] + claim[match.end() :] for match in NEGATION.finditer(claim)][:3]


def _without_claims(response: str, asides: dict[str, str]) -> Verdict:
    """A greeting or a refusal invents nothing. Chatter that ignores the context is not grounded in it."""
    details: dict[str, Any] = {"unsupported": [], "claims": []}
    if "small_talk" in asides.values():
        return Verdict(score=2.0, reason=Finding("ungrounded_small_talk", text=excerpt(response)), details=details)
    return Verdict(score=3.0, reason=Finding("no_claim"), details=details)
