"""Named variants from plain words, as the command and the notebooks take them: every target with every prompt."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from evalkit.answers.prompt_names import names_of
from evalkit.answers.variant import Variant
from evalkit.chat.model import OPENAI, ChatJudge
from evalkit.comparison.lineup import distinct
from evalkit.dataset import Dataset
from evalkit.errors import InputError
from evalkit.evaluators.function import import_function
from evalkit.planning.plan import Backend

FUNCTION = re.compile(r"(?!agent:)[^\W\d][\w.]*:[^\W\d][\w.]*")


def variants_by_name(
    backend: Backend,
    targets: Sequence[str],
    prompts: Sequence[str | Path],
    url: str,
    prices: Sequence[float],
    parameters: Mapping[str, Any],
    limits: Mapping[str, Any],
) -> dict[str, Variant]:
    """The first is the first target with the first prompt. A typed prompt is named by its number and its own words.

    `parameters` join each request to a model, and `limits` are ChatJudge's max_concurrency and timeout.
    """
    if len(prices) not in (0, 2 * len(targets), 3 * len(targets)):
        raise InputError(
            f"Give two prices for each target in turn, or three: {2 * len(targets)} numbers, and not {len(prices)}."
        )
    if len(set(targets)) < len(targets) or len(set(prompts)) < len(prompts):
        raise InputError("A target or a prompt is given twice.")
    sources = [_source(target, backend, url, parameters, limits) for target in targets]
    if (prompts or url) and all(map(callable, sources)):
        raise InputError("A prompt or a target URL needs a target: the name of the model that is to answer.")
    files = [prompt for prompt in prompts if isinstance(prompt, Path)]
    named: dict[str, Any] = dict(zip(_names(files), files, strict=True))
    typed = [prompt for prompt in prompts if isinstance(prompt, str)]
    for number, (text, words) in enumerate(zip(typed, names_of(typed), strict=True), 1):
        named[f"prompt-{number} ({words})" if words else f"prompt-{number}"] = text
    variants = {}
    for at, (target, source) in enumerate(zip(targets, sources, strict=True)):
        each = len(prices) // len(targets)
        model = (
            re.split(r"[\\/]", target)[-1] if Path(target).is_absolute() else target
        )  # a local server's may be a path
        for name, prompt in ({"": None} if callable(source) or not named else named).items():
            variants[f"{model} + {name}" if name else model] = Variant(
                source,
                prompt,
                prices=prices[each * at : each * (at + 1)] or None,
                concurrency=limits.get("max_concurrency"),
            )
    return variants


def files_by_name(files: Sequence[Dataset]) -> dict[str, Any]:
    paths = [data.source or Path(data.name) for data in files]
    if len(set(paths)) < len(paths):
        raise InputError("A file is given twice. Name each once; the first is the baseline.")
    return dict(zip(_names(paths), files, strict=True))


def _names(files: Sequence[Path]) -> list[str]:
    """Without their extensions, unless it takes those to tell them apart."""
    bare = [file.resolve().with_suffix("") for file in files]
    return distinct(bare if len(set(bare)) == len(bare) else [file.resolve() for file in files])


def _source(target: str, backend: Backend, url: str, parameters: Mapping[str, Any], limits: Mapping[str, Any]) -> Any:
    judge: ChatJudge | None = getattr(backend, "judge", None)
    model = None
    if url or backend.name != "Foundry":
        if judge and (not url or ChatJudge(target, url).url == judge.url):
            model = judge.beside(target, parameters)
        else:
            model = ChatJudge(target, url or None, parameters=parameters, **limits)
            model.settings = "EVALKIT_TARGET"  # the judge's key and headers are for the judge's server alone
    if FUNCTION.fullmatch(target):
        try:
            return import_function(target, "target")
        except InputError:
            # Ollama's models have names such as llama3:latest.
            is_a_module = Path(target.partition(":")[0].removesuffix(".py").replace(".", "/") + ".py").exists()
            if is_a_module or not model or model.url == OPENAI:
                raise
    if target.startswith("agent:"):
        return target
    if model:
        return model
    if parameters:
        return {"type": "azure_ai_model", "model": target, "sampling_params": dict(parameters)}
    return target
