"""Turns a response into the claims it makes, each worded so that it can be checked alone."""

import re
from dataclasses import dataclass

from evalkit.evaluators.embedded import kinds, models, terms
from evalkit.evaluators.embedded.text import Sentence, sentences

CLAUSE = re.compile(r",? (?=but\b)|, (?=(?:and|so|(?:al)?though|however),? \w)|; |—|(?<=\D) [-–] ")
OPENER = re.compile(
    r"(?:(?:yes|yeah|yep|no|nope|sure|absolutely|of course|well|oh|ok|okay|hi|hello|sorry|unfortunately|sadly(?: no)?"
    r"|actually|however|also|additionally|plus|first|then|finally|good news|great news|in short|by the way"
    r"|(?:we|you|it) (?:do|can|is|does)|(?:according to|based on|as stated in|per) [^,]{1,40})\s?[,!:]\s+"
    r"|(?:but|and|so|i'm afraid|(?:please |just )?(?:note|keep in mind|be aware) that"
    r"|(?:the )?(?:provided )?(?:context|document|passage|text)s? (?:\d+ )?(?:say|state)s?(?: that)?)\s+)+(?=\w)",
    re.I,
)
AUXILIARY = r"(?:is|are|am|was|were|do|does|did|can|could|will|would|should|may|must|has|have)"
YES_OR_NO = re.compile(
    r"(?=\w)(?:(?:sorry|unfortunately|sadly|i'm afraid|yes|yeah|yep|sure|absolutely|certainly|of course|correct|no"
    rf"|nope|not|quite|it|we|you|they|there|that|{AUXILIARY}(?:n?'t)?|cannot|won't)\b[ ,.!]*)+",
    re.I,
)
OPENS_YES_OR_NO = re.compile(r"(?:yes|yeah|yep|no|nope|never)(?=[,.!:;]| [-–—]|—|$)", re.I)
NEGATIVE = re.compile(r"\b(?:no|nope|not|cannot|never)\b|n't\b", re.I)
POLAR_QUESTION = re.compile(rf"(?:^|[.!?,:] )({AUXILIARY}) (?:(i|we|you|it|they|he|she|there) )?([^.?!]+)\W*$", re.I)
CLAUSE_SIGN = re.compile(rf"\b(?:{AUXILIARY}|it|they|we|you|i|he|she)\b", re.I)
PRONOUN = re.compile(r"(?:it|its|they|their|he|his|she|her|this|these|that)\b", re.I)
SOURCES = re.compile(r"(?:sources?|references?|citations?)\s*(?::|$)", re.I)
LABELLED = re.compile(r"([^\s:]+(?: [^\s:]+){0,3}): (\S+(?: \S+){0,5}?)\.?")
SUBJECT = re.compile(r"\bThe ((?:[A-Z]\w+)(?: [A-Z\d]\w*)*)")


@dataclass(frozen=True)
class Claim:
    raw: str  # the sentence as the response has it
    text: str  # what it adds
    hypothesis: str  # the same, with the question or the list's lead-in where it needs one
    denied: bool = False  # a bare "no": the hypothesis is what the response says is false


def claims(response: str, query: str, context: str, model: models.Model) -> tuple[list[Claim], dict[str, str]]:
    """The claims, and the clauses that were set aside, each with its kind."""
    asides: dict[str, str] = {}
    subjects = set(SUBJECT.findall(context))
    found: list[Claim] = []
    bare_answer = None
    for sentence in content(response):
        if YES_OR_NO.fullmatch(sentence.text) and (proposition := asked(query)):
            bare_answer = bare_answer or Claim(sentence.raw, proposition, proposition, is_no(sentence.text))
            continue
        # Clause by clause, so that an apology cannot hide the claim that follows it.
        clauses = [clause.strip() for clause in CLAUSE.split(sentence.text) if clause.strip()]
        asides |= {clause: kind for clause in clauses if (kind := kinds.kind(clause, query, model)) != "statement"}
        stated = [clause for clause in clauses if clause not in asides]
        is_fragment = len(terms.words(sentence.text)) <= 3 and not CLAUSE_SIGN.search(sentence.text)
        if not stated and not (sentence.lead and is_fragment):
            continue
        text = sentence.text
        if stated and not sentence.lead:  # drop the courtesy at either end
            text = text[text.index(stated[0]) : text.rindex(stated[-1]) + len(stated[-1])]
        text = text[opener.end() :] if (opener := OPENER.match(text)) else text
        if not terms.words(text):
            continue
        if topic := _topic(" ".join([query, *(claim.text for claim in found)]), subjects):
            text = re.sub(r"^It(?= |'s)", f"The {topic}", text.replace("It's ", "It is ", 1))
        if (pair := LABELLED.fullmatch(text)) and not CLAUSE_SIGN.search(text) and text not in context:
            text = f"{pair[1]} is {pair[2]}."  # the models learnt from sentences
        if sentence.lead and kinds.kind(sentence.lead, query, model) == "statement":
            found.append(Claim(sentence.raw, text, f"{sentence.lead} {text}"))
        elif is_fragment and not found and not sentence.lead:
            found.append(Claim(sentence.raw, text, f"{question(query)} {text}".strip()))
        else:
            found.append(Claim(sentence.raw, text, text))
    return found or ([bare_answer] if bare_answer else []), asides


def _topic(so_far: str, subjects: set[str]) -> str | None:
    """What "it" stands for, where the context describes several named things and one of them was just mentioned."""
    mentioned = [subject for subject in subjects if subject in so_far]
    return max(mentioned, key=lambda name: (so_far.rindex(name), name)) if mentioned and len(subjects) > 1 else None


def content(response: str) -> list[Sentence]:
    """The sentences, without headings, lead-ins and lists of sources."""
    found = [s for s in sentences(response) if not SOURCES.match(s.lead or s.text) or CLAUSE_SIGN.search(s.text)]
    leads = {sentence.lead for sentence in found}
    return [
        sentence
        for sentence in _without_signature(found)
        if not sentence.is_title
        or sentence is found[-1]
        or (sentence.text not in leads and (len(sentence.text.split()) > 5 or terms.quantities(sentence.text)))
    ]


def _without_signature(found: list[Sentence]) -> list[Sentence]:
    """Drops the name under a sign-off such as "Kind regards,"."""
    signed = len(found) > 2 and found[-2].text.endswith(",") and max(len(s.text.split()) for s in found[-2:]) <= 5
    return found[:-2] if signed and found[-1].text.istitle() else found


def question(query: str) -> str:
    """The query's last question, or failing that its last sentence."""
    texts = [sentence.text for sentence in sentences(query)] or [""]
    return next((text for text in reversed(texts[-3:]) if text.endswith(("?", "？"))), texts[-1])


def asked(query: str) -> str | None:
    """What a yes-or-no question asks about, as a statement: "Can I pay cash?" gives "You can pay cash."."""
    match = POLAR_QUESTION.search(question(query))
    if not match:
        return None
    verb, subject, rest = match[1].lower(), (match[2] or "").lower(), match[3]
    subject = {"i": "you", "we": "you", "you": "we"}.get(subject, subject)
    verb = "" if verb in ("do", "does") or not subject else verb.replace("am", "are")
    statement = " ".join(filter(None, [subject, verb, re.sub(r"\bmy\b", "your", rest)]))
    return f"{statement[0].upper()}{statement[1:]}."


def is_no(answer: str) -> bool:
    return bool(NEGATIVE.search(answer))
