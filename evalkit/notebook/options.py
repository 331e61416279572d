"""From the plain values that notebooks, forms and the command line share, to data, definitions and backends."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from evalkit.backends.local import Local
from evalkit.chat.model import ChatJudge
from evalkit.dataset import Dataset, load
from evalkit.errors import InputError, did_you_mean
from evalkit.pipeline.define import Definition
from evalkit.planning.check import Check
from evalkit.planning.criteria import Criterion, references_in
from evalkit.planning.plan import Backend, Job, Review, Scorer, Task
from evalkit.settings import read_text

SAMPLES = {"sample:v1": "prompt_v1.jsonl", "sample:v2": "prompt_v2.jsonl"}
BACKENDS = ("local", "foundry")


def bundled(folder: str) -> Path:
    """The shipped notebooks or data: inside the package in a wheel, beside it in a checkout."""
    package = Path(__file__).parents[1]
    return (package / "bundled" if (package / "bundled").is_dir() else package.parent) / folder


def load_data(data: str, encoding: str = "", sheet: str = "") -> Dataset:
    """A file, or the bundled "sample:v1" or "sample:v2"."""
    return load(
        bundled("data") / SAMPLES[data] if data in SAMPLES else data, encoding=encoding or None, sheet=sheet or None
    )


def make_backend(
    backend: str = "local",
    judge: str = "",
    judge_url: str = "",
    *,
    target: str = "",
    prompt_file: str = "",
    cache: bool = True,
    prices: Sequence[float] = (),
) -> Backend:
    if backend not in BACKENDS:
        raise InputError(f"The backend is local or foundry; found {backend!r}.{did_you_mean(backend, BACKENDS)}")
    refuse_secret_in(judge_url)
    if backend == "foundry":
        from evalkit.backends.foundry import Foundry

        if judge_url or prices:
            raise InputError(
                "A judge URL and prices are for the local backend. Foundry's address is AZURE_AI_PROJECT_ENDPOINT."
            )
        return Foundry(
            deployment=judge or None, target=target or None, prompt=read_text(prompt_file) if prompt_file else None
        )
    if target or prompt_file:
        raise InputError("A target needs the foundry backend. On this machine, fill in the answers with ek.generate.")
    if judge_url and not judge:
        raise InputError("A judge URL needs the name of the model to ask there, as the judge.")
    return Local(ChatJudge(judge, judge_url or None, prices=prices or None) if judge else None, cache=cache)


def refuse_secret_in(judge_url: str) -> None:
    """Parameters are saved in notebooks, so a URL may not carry a secret."""
    if re.search(r"^[^/]*(//)?[^/]*@|[?&][^=]*(key|token|sig|secret|code|password)[^=]*=", judge_url, re.IGNORECASE):
        raise InputError("The judge URL holds a key or password. Take it out, and set EVALKIT_JUDGE_API_KEY instead.")


def save_definition(definition: Definition, path: str) -> None:
    """Running a notebook must not replace a file that someone wrote by hand."""
    if Path(path).exists() and '"format_version"' not in read_text(path):
        raise InputError(f"{path} was not saved by evalkit, so it is left alone. Save under another name.")
    definition.save(path)


def check_data(definition: Definition, data: Dataset) -> Check:
    """Check the definition against the data alone, before a backend is chosen."""
    unanswered = "response" not in data.candidates and any(
        reference.startswith("sample.") for reference in references_in(definition.testing_criteria)
    )
    return definition.check(data, _AnyBackend({"type": "azure_ai_agent"} if unanswered else None))


@dataclass(frozen=True)
class _AnyBackend:
    """Accepts every evaluator, and supposes that missing answers will be generated. For checking only."""

    target: dict[str, Any] | None
    name = "any"

    def assign(self, criterion: Criterion) -> Scorer:
        return Scorer("chosen at the run", "")

    def review(self, tasks: Sequence[Task]) -> Review:
        advice = "The data has no answers yet: fill them in with ek.generate, or choose a Foundry target for the run."
        return Review(notes=[advice] if self.target else [])

    def score(self, job: Job) -> None:
        raise InputError("Choose ek.Local() or ek.Foundry() to score.")
