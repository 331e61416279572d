"""The embedded judge: small models on this machine's CPU. `docs/embedded-judge.md` says how well it does."""

import json
import os
import re
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any

from evalkit.dataset import language
from evalkit.dataset.strict import digest
from evalkit.display.wording import Finding, advised, sentences
from evalkit.evaluators.base import Evaluator, Inputs, Verdict
from evalkit.evaluators.embedded import answers, groundedness, models, similarity
from evalkit.evaluators.embedded.reading import plain_inputs

ADVICE = sentences("That is beyond the embedded judge.", advised("use_chat_or_foundry"))
METHOD = 10  # raise it with any change that moves a score: it keys the score cache
LONGEST = {"query": 50_000, "response": 20_000, "ground_truth": 20_000, "context": 200_000}  # characters
NAME = re.compile(r"(?:[^\s!?。！？ぁ-ん]{1,20}(?: |$)){1,6}(?<!\.)")  # a few words that make no sentence

_JUDGES: dict[str, Any] = {  # each evaluator's method, and the members of a team that it uses
    "groundedness": (groundedness.judge, "entailment", "second_opinion"),
    "relevance": (answers.judge, "entailment", "embedder", "ranker"),
    "intent_resolution": (partial(answers.judge, strict=True), "entailment", "embedder", "ranker"),
    "similarity": (similarity.judge, "entailment", "second_opinion", "embedder"),
}


class Embedded(Evaluator):
    judge = "embedded judge"
    quick, cached, takes_text = False, True, True
    concurrency = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1

    def configure(self) -> None:
        """The note gives what benchmarks/embedded_agreement.py measured."""
        sets = json.loads(Path(__file__).with_name("agreement.json").read_bytes())[self.spec.name]
        figures = [Finding("agreement_on", data=on["set"], judge=on["judge"], overlap=on["overlap"]) for on in sets]
        self.note = Finding("agreement", figures=figures)

    @property
    def version(self) -> str:
        used = self._models([models.ENGLISH, models.MULTILINGUAL])
        return f"{METHOD}-{digest([models.identity(model) for model in used])[:8]}"

    def read(self, inputs: Inputs) -> Inputs:
        reference = {name: self._converted(name, value) for name, value in inputs.items() if name == "ground_truth"}
        return plain_inputs(inputs) | reference

    def score(self, /, **inputs: Any) -> Verdict:
        """A score from 1 to 5 that passes at 3. Deterministic, and safe to call from many threads."""
        if why := self.unserved(inputs):
            raise LookupError(why)
        return _JUDGES[self.spec.name][0](inputs, team(inputs))

    def refusal(self, inputs: Inputs) -> str | None:
        for role, text in _texts(inputs).items():
            if len(text) > LONGEST[role]:
                return sentences(
                    f"the {role} has {len(text):,} characters, over the limit of {LONGEST[role]:,}.", ADVICE
                )
        return None

    def unserved(self, inputs: Inputs) -> str | None:
        from babel import Locale

        code = next((code for code in _languages(inputs) if code not in language.SERVED), None)
        return code and sentences(f"the text's language seems to be {Locale('en').languages.get(code, code)}.", ADVICE)

    def downloads(self, rows: Iterable[Inputs]) -> dict[str, int]:
        return {model.name: model.megabytes for model in self._models(map(team, rows)) if not models.on_disk(model)}

    def prepare(self, rows: Iterable[Inputs]) -> None:
        for model in self._models(map(team, rows)):
            models.fetch(model)

    def _models(self, teams: Iterable[models.Team]) -> list[models.Model]:
        used = (getattr(each, job) for each in dict.fromkeys(teams) for job in _JUDGES[self.spec.name][1:])
        return list(dict.fromkeys(filter(None, used)))


def team(inputs: Inputs) -> models.Team:
    """The models for the row's language."""
    return models.ENGLISH if set(_languages(inputs)) == {"en"} else models.MULTILINGUAL


def _languages(inputs: Inputs) -> list[str]:
    """Of each text. Beside an English question, a name or a list of names in any script does not count."""
    texts = _texts(inputs) | ({"ground_truth": ""} if " | " in str(inputs.get("ground_truth")) else {})
    asked = texts["query"] or texts["context"]
    if len(asked.split()) > 2 and language.identify(asked) == "en":
        texts = {role: text for role, text in texts.items() if not all(map(NAME.fullmatch, text.splitlines()))}
    return [language.identify(text) for text in texts.values()] or ["en"]


def _texts(inputs: Inputs) -> dict[str, str]:
    given = {role: inputs.get(role) or "" for role in LONGEST}
    return {role: "\n".join(value) if isinstance(value, list) else value for role, value in given.items()}
