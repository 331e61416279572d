"""Turns a response into the claims it makes, each worded so that it can be checked alone."""

import re
from dataclasses import dataclass

from evalkit.evaluators.embedded import kinds, models, terms
from evalkit.evaluators.embedded.text import Sentence, is_source_note, sentences

DOUBT = 0.15  # a claim that goes unchecked is worse than a pleasantry that is checked
OPENER = re.compile(
    r"(?:(?:yes|yeah|yep|no|nope|sure|absolutely|of course|well|oh|ok|okay|hi|hello|sorry|unfortunately|sadly(?: no)?|actually"
    r"|however|also|additionally|plus|first|then|finally|good news|great news|in short|by the way"
    r"|(?:according to|based on|as stated in|per) (?:the|our) [^,]{1,40})\s?[,!:]\s+"
    r"|(?:but|and|so|i'm afraid|(?:please |just )?(?:note|keep in mind|be aware) that"
    r"|the (?:provided )?(?:context|document|passage|article|text)s? (?:say|state|mention)s? that)\s+)+(?=\w)",
    re.I,
)
AUXILIARY = r"(?:is|are|am|was|were|do|does|did|can|could|will|would|should|may|must|has|have)"
YES_OR_NO = re.compile(
    r"(?=\w)(?:(?:sorry|unfortunately|sadly|i'm afraid|yes|yeah|yep|sure|absolutely|certainly|of course|correct|no"
    rf"|nope|not|quite|it|we|you|they|there|that|{AUXILIARY}(?:n?'t)?|cannot|won't)\b[ ,.!]*)+",
    re.I,
)
NEGATIVE = re.compile(r"\b(?:no|nope|not|cannot|never)\b|n't\b", re.I)
POLAR_QUESTION = re.compile(rf"(?:^|[.!?,:] )({AUXILIARY}) (?:(i|we|you|it|they|he|she|there) )?([^.?!]+)\W*$", re.I)
CLAUSE_SIGN = re.compile(rf"\b(?:{AUXILIARY}|it|they|we|you|i|he|she)\b", re.I)
PRONOUN = re.compile(r"(?:it|its|they|their|he|his|she|her|this|these|that)\b", re.I)
SUBJECT = re.compile(r"\bThe ((?:[A-Z]\w+)(?: [A-Z\d]\w*)*)")


@dataclass(frozen=True)
class Claim:
    raw: str  # the sentence as the response has it
    text: str  # what it adds
    hypothesis: str  # the same, with the question or the list's lead-in where it needs one
    denied: bool = False  # a bare "no": the hypothesis is what the response says is false


def claims(response: str, query: str, context: str, model: models.Model) -> list[Claim]:
    subjects = set(SUBJECT.findall(context))
    found, bare_answer = [], None
    body = content(response)
    for sentence in body:
        if YES_OR_NO.fullmatch(sentence.text) and (proposition := asked(query)):
            bare_answer = bare_answer or Claim(sentence.raw, proposition, proposition, is_no(sentence.text))
            continue
        clauses = kinds.clauses(sentence.text, query, model, DOUBT)
        stated = [clause for clause, kind in clauses if kind == "statement"]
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
        if sentence.lead and kinds.kind(sentence.lead, query, model) == "statement":
            found.append(Claim(sentence.raw, text, f"{sentence.lead} {text}"))
        elif is_fragment and not found and not sentence.lead:
            found.append(Claim(sentence.raw, text, f"{question(query)} {text}".strip()))
        else:
            found.append(Claim(sentence.raw, text, text))
    return found or ([bare_answer] if bare_answer else [])


def _topic(so_far: str, subjects: set[str]) -> str | None:
    """What "it" stands for, where the context describes several named things and one of them was just mentioned."""
    mentioned = [subject for subject in subjects if subject in so_far]
    return max(mentioned, key=lambda name: (so_far.rindex(name), name)) if mentioned and len(subjects) > 1 else None


def content(response: str) -> list[Sentence]:
    """The sentences, without headings, lead-ins and lists of sources."""
    found = [sentence for sentence in sentences(response) if not is_source_note(sentence)]
    leads = {sentence.lead for sentence in found}
    return [
        sentence
        for sentence in found
        if not sentence.is_title
        or sentence is found[-1]
        or (sentence.text not in leads and (len(sentence.text.split()) > 5 or terms.quantities(sentence.text)))
    ]


def question(query: str) -> str:
    """The query's last question, or failing that its last sentence."""
    texts = [sentence.text for sentence in sentences(query)] or [""]
    return next((text for text in reversed(texts) if text.endswith(("?", "？"))), texts[-1])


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
