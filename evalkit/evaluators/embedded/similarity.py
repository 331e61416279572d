"""Similarity: does the response say what the ground truth says?"""

import re
from typing import Any

from evalkit.display.wording import Finding
from evalkit.evaluators.base import Verdict
from evalkit.evaluators.embedded import dates, models, terms
from evalkit.evaluators.embedded.claims import OPENS_YES_OR_NO, YES_OR_NO, asked, content, is_no, question
from evalkit.evaluators.embedded.evidence import Evidence
from evalkit.evaluators.embedded.models import one_to_five, weighed
from evalkit.evaluators.embedded.text import excerpt, plain, windows

# For short answers. Fitted by benchmarks/embedded_agreement.py, which also cross-validates them.
WEIGHTS = {"recall": 2.33, "up_front": 1.15, "entailment": 0.15, "contradiction": -0.15, "bias": -1.75}
ALIKE = 0.6  # cosine
CONTRADICTED = 2.0  # log odds
BARE_FIGURE = re.compile(r"[-−$€£\d][\d,./$€£]*")
OPTION = re.compile(r"\(?([A-Ja-j])[).]?")
LETTER = r"(?<![\w'.-])([B-HJ]|[AI](?! (?!is\b|because\b|and\b|or\b)[a-z]))(?![\w'-])"  # not the article or pronoun
CHOICE = (
    rf"(?i:answer|correct option|choose|pick|so|therefore)(?: is|:|,)? (?:option )?\(?{LETTER}",
    rf"^\(?{LETTER}[.):]",
    LETTER,
)
DENIED = re.compile(r"(?:\bnot|n't|\brather than|\binstead of) (?!only|just)[^,.;:]*?(?=[,.;:]| but |$)", re.I)


def judge(inputs: dict[str, Any], team: models.Team) -> Verdict:
    query, response, truth = inputs.get("query") or "", inputs["response"], inputs["ground_truth"]
    if plain(response).casefold().strip(".") == plain(truth).casefold().strip("."):
        odds, reason = 9.0, Finding("same_as_truth")
    elif YES_OR_NO.fullmatch(plain(truth)):
        odds, reason = _yes_or_no(query, response, truth, team)
    elif letter := OPTION.fullmatch(plain(truth)):
        chosen = _chosen_option(plain(response))
        odds = 4.0 if chosen == letter[1].upper() else -4.0
        reason = Finding("chooses_option", option=chosen) if chosen else Finding("chooses_no_option")
    elif BARE_FIGURE.fullmatch(plain(truth)) and terms.missing_quantities(truth, DENIED.sub("", response)):
        odds, reason = -4.0, Finding("lacks_figure", text=excerpt(truth))  # the models overlook a sign or a fraction
    elif _gives_the_figure(query, response, truth):
        odds, reason = 1.0, Finding("gives_figure", text=excerpt(truth))
    elif signals := short_answer_signals(inputs, team):
        odds = weighed(signals, WEIGHTS)
        odds = min(odds, CONTRADICTED + 1 - signals["contradiction"])
        reason = Finding("gives_answer" if odds >= 0 else "lacks_answer", text=excerpt(truth))
    else:
        odds, reason = max(_prose(query, response, option, team) for option in _options(truth))
    return Verdict(score=one_to_five(odds), reason=reason)


def short_answer_signals(inputs: dict[str, Any], team: models.Team) -> dict[str, float] | None:
    """None unless the ground truth is a few words, which a cosine with a whole response says little about."""
    query, options = inputs.get("query") or "", _options(inputs["ground_truth"])
    if not any(map(_is_short, options)):
        return None
    response = Evidence([inputs["response"]])
    options = [terms.in_units_of(option, response.text) for option in options]
    known = set(terms.words(query))

    def recall(option: str, text: str = response.text) -> float:
        text = text if is_no(option) else DENIED.sub("", text)  # "Lyon, not Paris" does not say Paris
        words = set(terms.words(option))
        words = words - known or words
        found = len(words & set(terms.words(text))) / len(words) if words else float(option.lower() in text.lower())
        if any(quantity.unit for quantity in terms.missing_quantities(option, text)) or dates.missing_date(
            option, [text]
        ):
            return 0.0  # "30 weeks" has half the words of "30 days"
        return 1.0 if len(words) <= 2 and any(quantity.unit for quantity in terms.quantities(option)) else found

    best = max(options, key=recall)
    asking = question(query).rstrip("?") + "? " if query else ""
    premise = response.premise([*response.ranked(best, query, most=1), 0], 700) if response.sentences else ""
    entailed, contradicted = models.entailment(team.second_opinion, asking + premise, asking + best)
    up_front = max(recall(option, "".join(response.sentences[:1])) for option in options)
    return {"recall": recall(best), "up_front": up_front, "entailment": entailed, "contradiction": contradicted}


def _options(truth: str) -> list[str]:
    """Alternative answers are separated by " | ", as a table's cells are too."""
    return [truth] if "\n" in truth else [plain(option) for option in truth.split(" | ")]


def _is_short(option: str) -> bool:
    is_sentence = option.endswith("。") or (option.endswith((".", "!")) and len(option.split()) > 3)
    return len(option.split()) <= 8 and len(terms.words(option)) <= 8 and not is_sentence


def _chosen_option(response: str) -> str | None:
    """The letter that it gives as its answer, or opens with, or else the only one that it does not deny."""
    response = response.upper() if OPTION.fullmatch(response) else DENIED.sub("", response)
    given, opening, named = (re.findall(pattern, response, re.ASCII) for pattern in CHOICE)
    return next(iter([*given[-1:], *opening, *(named if len(set(named)) == 1 else [])]), None)


def _gives_the_figure(query: str, response: str, truth: str) -> bool:
    """Whether the response is a bare figure, and the only one that the ground truth adds to the query."""
    is_bare = len(terms.words(response)) <= 2 and not is_no(response)
    if not (is_bare and terms.quantities(truth) and terms.missing_quantities(response, query)):
        return False
    return not terms.missing_quantities(response, truth) and not terms.missing_quantities(truth, f"{response} {query}")


def _yes_or_no(query: str, response: str, truth: str, team: models.Team) -> tuple[float, Finding]:
    said = [sentence.text for sentence in content(response)]
    openings = (OPENS_YES_OR_NO.match(text) or YES_OR_NO.fullmatch(text) for text in said)
    if opening := next(filter(None, openings), None):
        yes = -4.0 if is_no(opening[0]) else 4.0
    else:
        proposition = asked(query) or question(query)
        votes = [models.entailment(team.second_opinion, text, proposition) for text in windows(said)]
        entailed, contradicted = max(votes, key=max, default=(-9, -9))
        if max(entailed, contradicted) < -1:
            return -1, Finding("neither_yes_nor_no", text=excerpt(truth))
        yes = (entailed - contradicted) / 2
    reason = Finding("amounts_to_yes" if yes > 0 else "amounts_to_no", text=excerpt(truth))
    return -yes if is_no(truth) else yes, reason


def _prose(query: str, response: str, truth: str, team: models.Team) -> tuple[float, Finding]:
    """Each sentence of the ground truth is a point that the response makes, makes in part, misses or contradicts."""
    said, expected = Evidence([response]), Evidence([truth])
    points = [terms.in_units_of(sentence.text, said.text) for sentence in content(truth)]
    if not said.sentences or not points:
        return -9, Finding("nothing_in_common", text=excerpt(truth))
    cosine = models.cosine(team.embedder, windows(said.sentences), windows(points))
    made, conflicts = {}, []
    for point in points:
        ranked = said.ranked(point, query)
        closest, premise = said.premise(ranked, 0), said.premise(ranked, 500)
        lost = terms.missing_quantities(point, f"{said.text} {query}")
        instead = terms.missing_quantities(closest, f"{truth} {query}")
        if clash := next(((a, b) for a in instead for b in lost if a.dimension == b.dimension), None):
            return -2, Finding("other_figure", given=str(clash[0]), expected=str(clash[1]), text=excerpt(point))
        if (lost_date := dates.missing_date(point, said.sentences)) and (date := dates.missing_date(closest, points)):
            return -2, Finding("other_figure", given=date, expected=lost_date, text=excerpt(point))
        entailed, contradicted = models.entailment(team.entailment, premise, point)
        if entailed < models.SURE or cosine < ALIKE:
            entailed, contradicted = models.entailment(team.second_opinion, premise, point)
        if entailed < 0 and contradicted < CONTRADICTED:  # a shorter answer follows from the truth instead
            back = models.entailment(team.second_opinion, expected.premise(expected.ranked(closest, ""), 500), closest)
            entailed, contradicted = max(entailed, min(back[0], 2)), max(contradicted, back[1])
        made[point] = entailed
        conflicts.append((contradicted, closest, point))
    contradicted, closest, point = max(conflicts)
    odds = 6 * (cosine - ALIKE) + 0.5 * (1 + sum(made.values()) / len(made)) - max(contradicted, 0)
    if odds >= 0:
        return odds, Finding("agrees_with_truth", cosine=cosine)
    if contradicted > 0 and cosine > ALIKE / 2:
        return odds, Finding("conflicts_with_truth", claim=excerpt(closest), text=excerpt(point))
    return odds, Finding("misses_part", text=excerpt(min(made, key=lambda point: made[point])))
