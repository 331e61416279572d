"""Which of the local evaluators scores a criterion, and what it reads."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal

from evalkit.chat.model import ChatJudge
from evalkit.dataset.conversation import exchange, plain_inputs, said
from evalkit.errors import InputError, did_you_mean
from evalkit.evaluators import embedded, overlap, text_checks
from evalkit.evaluators.base import Verdict
from evalkit.evaluators.catalogue import builtins
from evalkit.evaluators.rubric import Rubric, rubric_problem
from evalkit.planning.criteria import Criterion, fill
from evalkit.planning.plan import Scorer

Inputs = dict[str, Any]
CODE = Scorer("code", "1")
USE_CHAT = 'a chat judge, backend=ek.Local(judge=ek.ChatJudge("gpt-4.1-mini")) (--judge MODEL)'
USE_FOUNDRY = "backend=ek.Foundry() (--backend foundry)"


@dataclass(frozen=True)
class Method:
    kind: Literal["code", "function", "embedded", "chat"]
    read: Callable[[Inputs], Inputs]  # from a task's inputs to the evaluator's
    score: Callable[..., Verdict] | Rubric  # takes the inputs by name, and can be sent to a worker
    cached: bool = True


def method_of(criterion: Criterion, judge: ChatJudge | None) -> Method:
    """Raises InputError with what to use instead."""
    spec = criterion.spec
    if criterion.function:
        # It may read a file or a service that has changed. Declaring a version is the promise to say so.
        return Method(
            "function",
            criterion.function.read,
            criterion.function.score,
            criterion.function.declared_version is not None,
        )
    if "code" in spec.local:
        return _code(criterion)
    if judge and "chat" in spec.local:
        return Method("chat", exchange, _rubric(criterion))
    if spec.name in embedded.EVALUATORS:
        return Method("embedded", plain_inputs, partial(_embedded, spec.name))
    if "chat" in spec.local:
        others = "" if spec.kind == "rubric" else f", or {USE_FOUNDRY}"
        raise _refusal(criterion, f"is beyond the embedded judge. Use {USE_CHAT}{others}.")
    if spec.kind == "unknown":
        near = did_you_mean(spec.name.removeprefix("builtin."), builtins())
        raise _refusal(
            criterion, f"is not in evalkit's catalogue.{near} If your Foundry project has it, use {USE_FOUNDRY}."
        )
    raise _refusal(criterion, f"runs only on Foundry. Use {USE_FOUNDRY}, or write your own with ek.rubric.")


def scorer_of(criterion: Criterion, judge: ChatJudge | None) -> Scorer:
    method, name = method_of(criterion, judge), criterion.spec.name
    if criterion.function:
        return Scorer("function", criterion.function.version)
    if name == "regex_match" and text_checks.REFERENCE in str(criterion.parameters["patterns"]):
        return replace(CODE, spec=replace(criterion.spec, needs=[["response", "ground_truth"]]))
    if method.kind == "code":
        return CODE
    if judge and isinstance(method.score, Rubric):
        scorer, model = Scorer(judge.name, method.score.version), judge.model
    else:
        scorer, model = Scorer("embedded judge", embedded.version(name), embedded.agreement(name)), None
    if criterion.deployment in (None, model):
        return scorer
    unused = f"The criterion's deployment_name, {criterion.deployment!r}, was not used."
    return replace(scorer, note=f"{scorer.note} {unused}".strip())


def _embedded(evaluator: str, /, **inputs: Any) -> Verdict:
    return embedded.score(evaluator, inputs)


def _rubric(criterion: Criterion) -> Rubric:
    low, high = map(int, criterion.spec.scale or ())
    if criterion.spec.kind != "rubric":
        return Rubric.built_in(criterion.spec.name, low, high)
    if problem := rubric_problem(criterion.parameters):
        raise _refusal(criterion, problem)
    return Rubric(criterion.parameters["rubric"], low, high)


def _code(criterion: Criterion) -> Method:
    name, given = criterion.spec.name, criterion.parameters
    if name == "string_check":
        operation = _one_of(criterion, "operation", list(text_checks.OPERATIONS))
        templates = {"text": str(given["input"]), "reference": str(given["reference"])}
        return Method("code", partial(_filled, templates), partial(text_checks.string_check, operation=operation))
    if name == "regex_match":
        patterns = [given["patterns"]] if isinstance(given["patterns"], str) else given["patterns"]
        if problem := text_checks.pattern_problem(patterns):
            raise _refusal(criterion, problem)
        return Method("code", _pair, partial(text_checks.regex_match, patterns=patterns))
    if name == "rouge_score":
        rouge_type = _one_of(criterion, "rouge_type", list(overlap.ROUGE_TYPES))
        return Method("code", _pair, partial(overlap.rouge_score, rouge_type=rouge_type))
    if name == "meteor_score" and not overlap.has_wordnet():
        raise _refusal(criterion, f"needs WordNet. Run `python -m nltk.downloader wordnet`, or use {USE_FOUNDRY}.")
    weights = {key: given[key] for key in ("alpha", "beta", "gamma") if key in given and name == "meteor_score"}
    return Method("code", _pair, partial(getattr(overlap, name), **weights))


def _pair(inputs: Inputs) -> Inputs:
    return {name: said(inputs[name]) for name in ("response", "ground_truth") if name in inputs}


def _filled(templates: dict[str, str], inputs: Inputs) -> Inputs:
    texts = {reference: said(value) for reference, value in inputs.items()}
    return {name: fill(template, texts) for name, template in templates.items()}


def _one_of(criterion: Criterion, key: str, allowed: list[str]) -> str:
    if criterion.parameters[key] not in allowed:
        raise _refusal(criterion, f"has the {key} {criterion.parameters[key]!r}. Use one of {', '.join(allowed)}.")
    return criterion.parameters[key]


def _refusal(criterion: Criterion, problem: str) -> InputError:
    return InputError(f"Evaluator {criterion.name!r} {problem}")
