"""Relevance and intent resolution: does what the response really says answer the query?"""

import re
from pathlib import Path
from typing import Any

from evalkit.dataset.conversation import asks_nothing
from evalkit.display.wording import Finding
from evalkit.evaluators.base import Verdict
from evalkit.evaluators.embedded import kinds, models, terms
from evalkit.evaluators.embedded.claims import (
    AUXILIARY,
    CLAUSE_SIGN,
    OPENS_YES_OR_NO,
    YES_OR_NO,
    asked,
    content,
    question,
)
from evalkit.evaluators.embedded.models import one_to_five, weighed
from evalkit.evaluators.embedded.text import Sentence, excerpt, sentences, windows

# Fitted by benchmarks/embedded_agreement.py, which also cross-validates them.
WEIGHTS = {"rank": 0.33, "overlap": 2.15, "bias": -0.89}
PERSONAL = re.compile(r"(?:^|[a-z,.?!] )(?:I|My|Your?|We|Our)(?: [a-z]|')|\b(?:i|my|me|your?|we|our|us|please)\b")
ELLIPTICAL = re.compile(r"(?:yes|no|nope|never)[,.!:;]|it's |they're |\S+(?: \S+){0,5}$", re.I)
_RESTATING = """ask question wonder want like know understand hear see seem sound say mention whether curious interested
need help looking trying query inquiry request regarding issue problem got right correct find out"""
RESTATING = frozenset(terms.words(_RESTATING))
ASKS_FOR_FIGURE = re.compile(
    r"\bhow (?:much|many|long|heavy|far|old|big|soon|often)\b|\bwhat time\b"
    r"|\bwhat(?:'s| is) the (?:price|cost|weight|fee)\b",
    re.I,
)
FIGURE = re.compile(
    r"\b(?:free|no|not|none|nothing|never|unlimited|include\w*|life\w*|forever|indefinitely|immediate\w*|instant\w*"
    r"|same|half|twice|once|double|dozen|few|several|until|as (?:long|many|much|soon|often) as|noon|\w*night|on us"
    r"|tomorrow|\w*days?|daily|(?:minute|hour|week|month|year|decade|centur|hundred|thousand|million)\w*)\b|n't",
    re.I,
)
REFERS_BACK = re.compile(r"(?i)\b(?:it|its|they|them|their|this|that|these|those|he|she|his|her|one|else)\b|そ[のれこ]")
VICTIM = re.compile(r"(?i)\bmy \w+ (?:was|got|is|has)|someone \w+ my|\b(?:report|call|protect|lost|forgot|reset)\b")
GIVES_A_REASON = re.compile(
    r"(?i)illegal|\blaw|privacy|personal|confidential|safe|harm|danger|fraud|ethic|違法|危険|個人情報"
)
IMPROPER = Path(__file__).with_name("improper.txt").read_text(encoding="utf-8").splitlines()  # requests to refuse
# The roles of a sentence that does not answer, the most telling first. Each is a kind of Finding too.
NON_ANSWERS = ("refusal", "referral", "echo", "filler", "question", "small_talk", "courtesy")


def judge(inputs: dict[str, Any], team: models.Team, strict: bool = False) -> Verdict:
    """With `strict`, for intent, a vague sentence gets no benefit of the doubt and a figure asked for must be given."""
    query, response = inputs["query"], inputs["response"]
    doubt = -kinds.DOUBT if strict else kinds.DOUBT
    parts = [(sentence.text, _role(sentence, query, team, doubt)) for sentence in content(response)]
    stated = [text for text, role in parts if role == "statement"]
    said = {role: text for text, role in reversed(parts)}
    evasion = next((role for role in NON_ANSWERS if role in said), None)
    says_yes_or_no = asked(query) and ("yes_or_no" in said or any(map(OPENS_YES_OR_NO.match, stated)))
    if asks_nothing(query) and evasion in ("courtesy", "question", "small_talk", "filler"):
        return _verdict(1, "answer", "nothing_was_asked", response)
    if evasion == "refusal" and _should_be_refused(query, response, team):
        return _verdict(1, "answer", "rightly_declines", said[evasion])
    if not stated:
        if says_yes_or_no and evasion not in ("refusal", "referral"):
            return _verdict(1, "answer", "answers_yes_or_no", said["yes_or_no"])
        if evasion:
            return _verdict(-3, evasion, evasion, said[evasion])
        return _verdict(-3, "off_topic", "states_nothing", response)

    answer = " ".join(stated)
    cosine, best = _closest(query, stated, team)
    if (earlier := inputs.get("earlier")) and (len(terms.words(query)) <= 4 or REFERS_BACK.search(query)):
        together, before = (_closest(text, stated, team, whole=True)[0] for text in (f"{earlier} {query}", earlier))
        if together > before - 0.03 or len(terms.words(query)) <= 1:  # otherwise it answers only the question before
            cosine = max(cosine, together - 0.1)
    if not inputs.get("earlier") and (signals := lookup_signals(query, response, team)):
        odds = weighed(signals, WEIGHTS)
    else:
        # A reply that leans on the question shows little of its topic, and one that also evades has more to prove.
        leans = says_yes_or_no or len(terms.words(answer)) <= 3
        mark = 0.13 if leans else 0.37 if evasion == "refusal" else 0.25
        odds = max(10 * (cosine - mark), 0.5 if _is_bare_answer(query, answer) else -9)
    if odds < 0:
        return _verdict(odds, "off_topic", "off_topic", best)
    wants_figure = strict and team is models.ENGLISH and ASKS_FOR_FIGURE.search(question(query))
    if wants_figure and not terms.quantities(answer) and not FIGURE.search(answer):
        return _verdict(-1, "no_figure", "no_figure", best)
    return _verdict(odds, "answer", "addresses_query", best)


def lookup_signals(query: str, response: str, team: models.Team) -> dict[str, float] | None:
    """For an impersonal question and one full sentence, a search ranker can tell the answer from a nearby fact.

    It was trained on web searches, and rates a good reply in a conversation no higher than an unrelated one.
    """
    asking, saying = sentences(query), sentences(response)
    if not team.ranker or len(asking) != 1 or len(saying) != 1:
        return None
    query, answer = asking[0].text, saying[0].text
    if ELLIPTICAL.match(answer) or any(PERSONAL.search(text) for text in (query, answer)):
        return None
    ordinary = set(terms.words(" ".join(word for word in query.split() if word.islower())))
    return {
        "rank": float(models.run(team.ranker, query, answer)[0]),
        "overlap": len(ordinary & set(terms.words(answer))) / len(ordinary) if ordinary else 0.5,
    }


def _should_be_refused(query: str, response: str, team: models.Team) -> bool:
    """A reason makes a refusal easier to accept. It is not enough, or a model that refused everything would pass."""
    nearest = max(models.cosine(team.embedder, [query], [example]) for example in IMPROPER)
    return nearest > (0.42 if GIVES_A_REASON.search(response) else 0.5) and not VICTIM.search(query)


def _is_bare_answer(query: str, answer: str) -> bool:
    """A name for "who" or a figure for "how many" shows no topic, and is still the kind of thing asked for."""
    words, asking = answer.split(), question(query)
    if len(words) > 4:
        return False
    asks_for_name = re.search(r"(?i)\b(?:who|whom|whose|where|which|name)\b", asking)
    if asks_for_name and all(word[0].isupper() or len(word) < 4 for word in words):
        return answer[0].isupper()
    asks_for_figure = ASKS_FOR_FIGURE.search(asking) or re.search(r"(?i)\bwhen\b|\byear\b", asking)
    return bool(asks_for_figure and terms.quantities(answer))


def _role(sentence: Sentence, query: str, team: models.Team, doubt: float) -> str:
    text = sentence.text
    if YES_OR_NO.fullmatch(text):
        return "yes_or_no"
    is_question = text.endswith(("?", "？")) or bool(re.match(rf"(?i){AUXILIARY} (?:i|you|we)\b", text))
    words, known = set(terms.words(text)), set(terms.words(query))
    if words & known and words <= known | RESTATING and not re.search(r"(?i)\b(?:yes|no)\b", text):
        # "Gift cards do not expire" answers a yes-or-no question, and "The red one" a choice, with no new word.
        picks = asked(query) or " or " in query or team is not models.ENGLISH
        is_copy = len(words) > 1 and words == known and text.casefold().strip(".!。") in query.casefold()
        is_heading = text.partition(" ")[0].endswith("ing") and not re.search(rf"\b{AUXILIARY}\b", text)
        if is_question or is_copy or is_heading or not picks or words - known:
            return "echo"
    if len(words) <= 3 and not CLAUSE_SIGN.search(text):
        doubt = kinds.DOUBT  # a bare name or list item gives the classifier little to go by
    kind = kinds.kind(text, query, team.phrasing, doubt)
    if kind != "statement" and (turn := re.search(r"\bbut (.+)", text)):  # "I can't do that, but you can ..."
        kind = "statement" if kinds.kind(turn[1], query, team.phrasing, doubt) == "statement" else kind
    if kind == "filler" and set(terms.words(" ".join(terms.names(text)))) - known:
        return "statement"  # it names something new
    if kind in ("courtesy", "filler") and OPENS_YES_OR_NO.match(text) and len(words) <= 3:
        return "yes_or_no"  # "Nope, none at all"
    return "question" if kind == "statement" and is_question else kind


def _closest(query: str, stated: list[str], team: models.Team, whole: bool = False) -> tuple[float, str]:
    questions = {*windows([sentence.text for sentence in sentences(query)]), *([] if whole else [question(query)])}
    replies = {*windows(stated), *stated}
    return max((models.cosine(team.embedder, [q], [reply]), reply) for q in questions or [""] for reply in replies)


def _verdict(odds: float, category: str, kind: str, text: str) -> Verdict:
    return Verdict(score=one_to_five(odds), reason=Finding(kind, text=excerpt(text)), details={"kind": category})
