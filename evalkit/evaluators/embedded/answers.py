"""Relevance and intent resolution: does what the response really says answer the query?"""

import re
from typing import Any

from evalkit.evaluators.embedded import kinds, models, terms
from evalkit.evaluators.embedded.claims import AUXILIARY, YES_OR_NO, asked, content, question
from evalkit.evaluators.embedded.scale import one_to_five, weighed
from evalkit.evaluators.embedded.text import quoted, sentences, windows
from evalkit.evaluators.verdict import Verdict

# Fitted by benchmarks/embedded_agreement.py, which also cross-validates them.
WEIGHTS = {"rank": 0.32, "overlap": 2.8, "bias": -0.8}
ON_TOPIC = 0.25  # cosine
PERSONAL = re.compile(r"\b(?:I|i|[Mm]y|me|[Yy]our?|[Ww]e|[Oo]ur|us|[Pp]lease)\b")
ASKS_FOR_FIGURE = re.compile(
    r"\bhow (?:much|many|long|heavy|far|old|big|soon|often)\b|\bwhat time\b"
    r"|\bwhat(?:'s| is) the (?:price|cost|weight|fee)\b",
    re.I,
)
FIGURE = re.compile(
    r"\b(?:free|no|not|none|nothing|never|unlimited|include\w*|life\w*|forever|indefinitely|immediate\w*|instant\w*"
    r"|same|half|twice|once|double|dozen|few|several|until|as (?:long|many|much|soon|often) as|noon|midnight|over\w*night"
    r"|tomorrow|\w*days?|daily|(?:minute|hour|week|month|year|decade|hundred|thousand|million)\w*|centur\w+|on us)\b|n't",
    re.I,
)
NON_ANSWERS = {
    "refusal": "declines to answer",
    "referral": "sends the user elsewhere instead of answering",
    "echo": "repeats the query without answering it",
    "filler": "talks around the query without answering it",
    "question": "asks a question instead of answering",
    "small_talk": "makes small talk instead of answering",
    "courtesy": "is polite but gives no answer",
}


def relevance(inputs: dict[str, Any], team: models.Team) -> Verdict:
    return _judge(inputs["query"], inputs["response"], team, wants_figure=False)


def intent_resolution(inputs: dict[str, Any], team: models.Team) -> Verdict:
    wants_figure = team is models.ENGLISH and bool(ASKS_FOR_FIGURE.search(question(inputs["query"])))
    return _judge(inputs["query"], inputs["response"], team, wants_figure)


def _judge(query: str, response: str, team: models.Team, wants_figure: bool) -> Verdict:
    parts = [(sentence.text, _role(sentence.text, query, team)) for sentence in content(response)]
    stated = [text for text, role in parts if role == "statement"]
    said = {role: text for text, role in reversed(parts)}
    evasion = next((role for role in NON_ANSWERS if role in said), None)
    if not stated:
        if "yes_or_no" in said and asked(query):
            return _verdict(1, f"The response answers a yes-or-no question: {quoted(said['yes_or_no'])}", "answer")
        if not evasion:
            return _verdict(-3, f"The response does not give what was asked for: {quoted(response)}", "off_topic")
        return _verdict(-3, f"The response {NON_ANSWERS[evasion]}: {quoted(said[evasion])}", evasion)

    answer = " ".join(stated)
    if signals := lookup_signals(query, stated, team):
        odds, best = weighed(signals, WEIGHTS), answer
    else:
        cosine, best = _closest(query, stated, team)
        # A reply that leans on the question repeats little of it; one that also evades has more to prove.
        leans = (
            "yes_or_no" in said
            or len(answer.split()) <= 4
            or (asked(query) and re.match(r"(?i)(yes|no|never)\b", answer))
        )
        odds = 8 * (cosine - ON_TOPIC + (0.15 if leans else -0.15 if evasion in ("refusal", "referral") else 0))
    if odds < 0:
        return _verdict(
            odds, f"The response does not address what was asked. Its closest part: {quoted(best)}", "off_topic"
        )
    if wants_figure and not terms.quantities(answer) and not FIGURE.search(answer):
        return _verdict(
            -1, f"The query asks for an amount or a time, and the response gives none: {quoted(best)}", "no_figure"
        )
    return _verdict(odds, f"The response addresses the query: {quoted(best)}", "answer")


def lookup_signals(query: str, stated: list[str], team: models.Team) -> dict[str, float] | None:
    """For an impersonal question and reply, a search ranker can tell the answer from other facts on the topic.

    It was trained on web searches, and rates a good reply in a conversation no higher than an unrelated one.
    """
    answer = " ".join(stated)
    is_lookup = len(sentences(query)) == 1 and len(answer.split()) > 4 and not asked(query)
    if not team.ranker or not is_lookup or PERSONAL.search(f"{query} {answer}"):
        return None
    ordinary = set(terms.words(" ".join(word for word in query.split() if word.islower())))
    return {
        "rank": max(float(models.run(team.ranker, query, window)[0]) for window in windows(stated)),
        "overlap": len(ordinary & set(terms.words(answer))) / len(ordinary) if ordinary else 0.5,
    }


def _role(sentence: str, query: str, team: models.Team) -> str:
    if YES_OR_NO.fullmatch(sentence):
        return "yes_or_no"
    is_question = sentence.endswith(("?", "？")) or bool(re.match(rf"(?i){AUXILIARY} (?:i|you|we)\b", sentence))
    words = terms.words(sentence)
    if words and set(words) <= set(terms.words(query)):
        # "Gift cards do not expire" answers a yes-or-no question, and "The red one" a choice, with no new word.
        picks = asked(query) or " or " in query or (team is not models.ENGLISH and len(words) > 1)
        if is_question or not picks or sentence.casefold().strip(".!。") in query.casefold():
            return "echo"
    kind = kinds.kind(sentence, query, team.phrasing)
    if kind != "statement" and re.search(r"\bbut\b", sentence):
        kind = "statement" if kinds.clauses(sentence, query, team.phrasing)[-1][1] == "statement" else kind
    return "question" if kind == "statement" and is_question else kind


def _closest(query: str, stated: list[str], team: models.Team) -> tuple[float, str]:
    questions = {*windows([sentence.text for sentence in sentences(query)]), question(query)}
    return max(
        (models.cosine(team.embedder, [asking], [text]), text)
        for asking in questions
        for text in {*windows(stated), *stated}
    )


def _verdict(odds: float, reason: str, kind: str) -> Verdict:
    return Verdict(score=one_to_five(odds), reason=reason, details={"kind": kind})
