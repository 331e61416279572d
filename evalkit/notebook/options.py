"""The options of the three notebooks, each declared once for the parameters cells, the forms and the command.

The command reads this module before it starts a kernel, so pandas is left to load on first use.
"""

import copy
import functools
import json
import os
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeVar

import evalkit as ek
from evalkit.display.language import refuse_unknown_language
from evalkit.display.progress import in_live_notebook
from evalkit.display.wording import did_you_mean
from evalkit.errors import InputError
from evalkit.files import read_text, user_path
from evalkit.notebook.secrets import refuse_secrets
from evalkit.planning.check import Check
from evalkit.planning.plan import Backend
from evalkit.store.experiment import members_of
from evalkit.store.folder import RunFolder

if TYPE_CHECKING:
    from evalkit.comparison.ranking import Standard

Planned = TypeVar("Planned", bound="Check | ek.Experiment")
SAMPLES = {"sample:v1": "prompt_v1.jsonl", "sample:v2": "prompt_v2.jsonl"}
BACKENDS = ("local", "foundry")
# Variables that `evalkit run` sets in its kernels.
PLANNED_ANALYSIS = "EVALKIT_PLANNED_ANALYSIS"  # the third notebook's options, as JSON, for the second to check
SHARED_KERNEL = "EVALKIT_SHARED_KERNEL"  # the notebooks run one after another in this process


def option(default: Any, help: str, flag: str = "") -> Any:
    """`flag` is the command's, with any placeholder, as in "--gate RULE". Without one, only notebooks have it."""
    return field(default_factory=lambda: copy.copy(default), metadata={"help": help, "flag": flag})


@dataclass(frozen=True)
class Options:
    @classmethod
    def of(cls, parameters: Any) -> Self:
        """From a notebook's parameters. An option that its cell does not declare has its default."""
        given = parameters.to_dict()
        return cls(**{option.name: given[option.name] for option in fields(cls) if option.name in given})


@dataclass(frozen=True)
class DataOptions(Options):
    data: str = option("sample:v2", "a file of questions and answers, or the bundled sample:v1 or sample:v2")
    encoding: str = option("", "the file's encoding; empty detects it", "--encoding NAME")
    sheet: str = option("", "the sheet of a workbook", "--sheet NAME")
    turns: str = option("", "of a conversation, score the last answered turn, each, or the whole", "--turns WHICH")

    def dataset(self) -> "ek.Dataset":
        """The data, read from its file."""
        load = _load_once if SHARED_KERNEL in os.environ else load_data
        return load(self.data, self.encoding, self.sheet, self.turns)


@dataclass(frozen=True)
class DefineOptions(DataOptions):
    evaluators: list[str] = option(
        ["groundedness", "intent_resolution"], "by name or module:function", "--evaluators A,B"
    )
    mapping: dict[str, str] = option({}, "the column for an input whose name is not a usual one", "--map ROLE=COLUMN")
    thresholds: dict[str, float] = option({}, "pass marks, by evaluator", "--threshold NAME=VALUE")
    options: dict[str, dict] = option({}, "by evaluator, such as the patterns of regex_match")
    schema: dict[str, dict] = option({}, "corrections to the inferred schema, by column")
    name: str = option("", "empty names it after the evaluators")
    start_from: str = option("", "an existing definition file, in place of the evaluators", "--definition FILE")
    definition_file: str = option("definition.json", "where to save it")

    def keywords(self) -> dict[str, Any]:
        """The keyword arguments of `ek.define`."""
        by_evaluator = {"thresholds": self.thresholds, "parameters": self.options}
        return {"mapping": self.mapping, "name": self.name, **by_evaluator, "schema": self.schema}

    def definition(self, dataset: "ek.Dataset") -> "ek.Definition":
        """The definition that these options describe."""
        if self.start_from:
            return ek.load_definition(self.start_from).adjusted(self.mapping, self.thresholds)
        return ek.define(dataset, self.evaluators, **self.keywords())


@dataclass(frozen=True)
class RunOptions(DataOptions):
    definition_file: str = option("definition.json", "saved by 01_define.ipynb")
    run_dir: str = option("auto", "auto names a folder under runs/")
    backend: str = option("local", "local or foundry", "--backend NAME")
    judge: str = option("", "a chat model or Foundry deployment; empty is the embedded judge", "--judge MODEL")
    judge_url: str = option("", "an OpenAI-compatible server for the judge", "--judge-url URL")
    prices: list[float] = option([], "of a million prompt tokens and a million reply tokens", "--prices IN,OUT")
    judge_parameters: dict = option({}, "added to each request to a chat judge", "--judge-parameter NAME=VALUE")
    judge_headers: dict[str, str] = option(
        {}, "likewise; secret ones go in EVALKIT_JUDGE_HEADERS", "--judge-header NAME=VALUE"
    )
    judge_language: str = option("en", "of a chat judge's reasons: en or ja", "--judge-language CODE")
    concurrency: int = option(0, "the most calls at once to a model; 0 finds its capacity", "--concurrency N")
    timeout: float = option(0, "the seconds that a call to a chat model may take; 0 is 300", "--timeout SECONDS")
    more_data: list[str] = option([], "further files of answers, to rank against the first")
    target: list[str] = option(
        [], "what generates the answers: a model, agent:NAME or module:function", "--target NAME"
    )
    target_url: str = option("", "a server for those models; empty is the judge's, or Foundry", "--target-url URL")
    target_prices: list[float] = option([], "two prices for each target in turn", "--target-prices IN,OUT")
    target_parameters: dict = option({}, "added to each request, such as temperature", "--target-parameter NAME=VALUE")
    prompt_file: list[str] = option([], "each model is tried with each prompt", "--prompt-file FILE")
    prompts: list[str] = option([], "likewise, as text", "--prompt TEXT")
    repeats: int = option(1, "how many answers to generate for each question", "--repeats N")
    stop_early: bool = option(False, "drop a variant as soon as it is shown to lose", "--stop-early")
    sample: int = option(0, "try only this many rows", "--sample N")
    cache: bool = option(True, "reuse the scores of identical inputs from earlier runs", "--cache/--no-cache")
    overwrite: bool = option(False, "replace a different run in the folder", "--overwrite")
    wait: bool = option(True, "wait for a cloud run; the same call later reattaches", "--wait/--no-wait")
    planned_gates: list[str] = option([], "checked here, so that a typo costs nothing; 03_analyze.ipynb applies them")
    planned_baseline: str = option("", "likewise")

    def __post_init__(self) -> None:
        for name in ("target", "prompt_file"):  # text in a notebook that takes one of each
            if isinstance(given := getattr(self, name), str):
                object.__setattr__(self, name, [given] if given else [])

    def make_backend(self) -> Backend:
        """The backend and judge that these options name."""
        if self.backend not in BACKENDS:
            near = did_you_mean(self.backend, BACKENDS)
            raise InputError(f"The backend is local or foundry; found {self.backend!r}.{near}")
        refuse_secrets(vars(self))
        for_chat = self.judge_url or self.judge_parameters or self.judge_headers or self.judge_language != "en"
        if self.backend == "foundry":
            if for_chat or self.prices:
                raise InputError(
                    "A judge's URL, prices, parameters, headers and language are for the local backend. "
                    "Foundry's address is AZURE_AI_PROJECT_ENDPOINT."
                )
            at_once = {"max_concurrency": self.concurrency} if self.concurrency else {}
            return ek.Foundry(deployment=self.judge or None, cache=self.cache, **at_once)  # type: ignore[arg-type]
        if not self.judge:
            if for_chat:
                raise InputError(
                    "A judge URL, parameter, header or language needs the name of the model to ask, as the judge."
                )
            return ek.Local(cache=self.cache)
        requests = {"parameters": _as_json(self.judge_parameters), "headers": self.judge_headers, **self._limits}
        judge = ek.ChatJudge(
            self.judge, self.judge_url or None, prices=self.prices or None, language=self.judge_language, **requests
        )
        return ek.Local(judge, cache=self.cache)

    @property
    def _limits(self) -> dict[str, Any]:
        limits = {"max_concurrency": self.concurrency, "timeout": self.timeout}
        return {name: limit for name, limit in limits.items() if limit}

    def check(self, dataset: "ek.Dataset", definition: "ek.Definition") -> "Check | ek.Experiment":
        """What the run would do. Raises InputError if it, or the analysis that is planned for it, could not work."""
        from evalkit.pipeline.foresee import foresee
        from evalkit.pipeline.grid import files_by_name, variants_by_name

        backend, sample = self.make_backend(), self.sample or None
        prompts: list[str | Path] = [*map(user_path, self.prompt_file), *filter(str.strip, self.prompts)]
        variants = variants_by_name(
            backend,
            self.target,
            prompts,
            self.target_url,
            self.target_prices,
            _as_json(self.target_parameters),
            self._limits,
        )
        if not self.more_data and len(variants) < 2:
            if self.stop_early:
                raise InputError("Stopping early is for several variants: give more files, targets or prompts.")
            check = foresee(dataset, definition, backend, next(iter(variants.values()), None), self.repeats, sample)
            return preflight(check, self.run_dir, self.planned_gates, self.planned_baseline)
        others = [load_data(path, self.encoding, self.sheet, self.turns) for path in self.more_data]
        files = files_by_name([dataset, *others] if others else [])
        if shared := files.keys() & variants.keys():
            raise InputError(f"A file and a target are both named {min(shared)!r}. Rename the file.")
        analysis = _planned_analysis(self.run_dir, self.planned_gates, self.planned_baseline)
        how = self._out, backend, self.repeats, self.stop_early
        standard = vars(analysis[-1].standard())
        experiment = ek.Experiment(
            dataset if variants else None, files | variants, definition, *how, sample=sample, **standard
        )
        if in_live_notebook() and self.is_displaced(experiment):
            return replace(self, run_dir="auto").check(dataset, definition)
        for each in analysis:
            each.preflight(experiment)
        return experiment

    def evaluate(
        self, check: "Check | ek.Experiment", progress: Any = True, stop: threading.Event | None = None
    ) -> "ek.Run | ek.Ranking":
        """Do what the check foresaw, as `ek.evaluate` or `ek.experiment` would."""
        from evalkit.pipeline.evaluate import carry_out
        from evalkit.pipeline.manner import Manner

        if isinstance(check, Check):
            out = None if in_live_notebook() and self.is_displaced(check) else self._out
            return carry_out(check, out, Manner(self.overwrite, self.wait, progress, stop or threading.Event()))
        return check.run(self.overwrite, progress, stop, self.wait)

    def is_displaced(self, check: "Check | ek.Experiment") -> bool:
        """Whether other inputs have their results in the named folder. In Jupyter, these then get a new one."""
        from evalkit.pipeline.evaluate import manifest_of

        if self._out is None or self.overwrite:
            return False
        if isinstance(check, Check):
            places, is_other_kind = [(check, RunFolder(self._out))], bool(members_of(self._out))
        else:
            places = [(one, check.folders[name]) for name, one in check.checks.items()]
            ranked = getattr(members_of(self._out), "folders", check.checks).keys()
            # Variants may be added to a ranking, though not by a trial.
            is_kept = ranked == check.checks.keys() or (ranked < check.checks.keys() and not self.sample)
            is_other_kind = RunFolder(self._out).manifest() is not None or not is_kept
        held = [(one, folder.manifest()) for one, folder in places]
        return is_other_kind or any(run and run.fingerprint != manifest_of(one).fingerprint for one, run in held)

    @property
    def _out(self) -> str | None:
        return None if self.run_dir == "auto" else self.run_dir


@dataclass(frozen=True)
class AnalyzeOptions(Options):
    run_dir: str = option("latest", "a run's or an experiment's folder; latest is the one last worked on under runs/")
    baseline: str = option("", "an earlier run folder to compare with", "--baseline DIR")
    rivals: list[str] = option([], "further run folders, to rank with these")
    gates: list[str] = option([], "rules such as groundedness.mean > 4 or latency.p95 < 2", "--gate RULE")
    confidence: float = option(0, "0.95 makes the interval have to clear each gate", "--confidence LEVEL")
    max_skipped: float = option(0.1, "the share of rows that an evaluator may skip", "--max-skipped SHARE")
    margin: float | dict[str, float] = option(
        0.05, "the largest fall that may ship, also by evaluator", "--margin [NAME=]SHARE"
    )
    by: list[str] = option([], "columns to slice by; empty finds them", "--by COLUMN")
    cluster: str = option("", "a column whose rows belong together, such as a conversation id", "--cluster COLUMN")
    pass_marks: dict[str, float] = option({}, "other thresholds by evaluator, at no cost")
    labels: dict[str, str] = option({}, "by evaluator, a column or file of your own labels", "--labels NAME=SOURCE")
    language: str = option("en", "of the report: en or ja", "--language CODE")
    portal_link: bool = option(
        False, "link to Foundry, which shows your subscription", "--portal-link/--no-portal-link"
    )

    def folder(self) -> Path:
        """That of the run or the experiment to analyse."""
        if self.run_dir != "latest":
            return user_path(self.run_dir)
        latest = user_path(ek.latest_run())
        members = members_of(latest.parent)
        return latest.parent if members and latest.name in members.folders.values() else latest

    def run(self) -> "ek.Run | ek.Ranking":
        """The run to analyse, held to the pass marks; or the ranking, if there are several."""
        from evalkit.comparison.ranking import ranking_of

        folder = self.folder()
        if not (self.rivals or members_of(folder)):
            return ek.load_run(folder).with_thresholds(self.pass_marks)
        return ranking_of(folder, self.baseline, self.rivals, self.standard())

    def report(self, run: "ek.Run | ek.Ranking") -> "ek.Report":
        """The run against the gates and the baseline."""
        if isinstance(run, ek.Ranking):
            return ek.Report(run, labels=self.labels, language=self.language)
        strictness = {name: getattr(self, name) for name in ("confidence", "max_skipped", "margin", "by", "cluster")}
        return ek.Report(run, self.baseline, self.gates, labels=self.labels, language=self.language, **strictness)

    def standard(self) -> "Standard":
        """What a run has to meet."""
        from evalkit.comparison.ranking import Standard

        return Standard(**{part.name: getattr(self, part.name) for part in fields(Standard)})

    def preflight(self, check: Planned) -> Planned:
        """Raise InputError if this analysis could not be made of the runs that the check foresees."""
        from evalkit.pipeline.preflight import refuse_unusable

        checks = {"": check} if isinstance(check, Check) else check.checks
        refuse_unknown_language(self.language)
        refuse_unusable(checks, self.standard(), self.run_dir, self.baseline, self.labels)
        return check


STAGES = (DefineOptions, RunOptions, AnalyzeOptions)


def bundled(folder: str) -> Path:
    """The shipped notebooks or data: inside the package in a wheel, beside it in a checkout."""
    package = Path(__file__).parents[1]
    return (package / "bundled" if (package / "bundled").is_dir() else package.parent) / folder


def load_data(data: str, encoding: str = "", sheet: str = "", turns: str = "") -> "ek.Dataset":
    """A file, or the bundled "sample:v1" or "sample:v2"."""
    path = bundled("data") / SAMPLES[data] if data in SAMPLES else data
    return ek.load(path, encoding=encoding or None, sheet=sheet or None, turns=turns or None)


_load_once = functools.lru_cache(maxsize=1)(load_data)


def make_backend(backend: str = "local", judge: str = "", judge_url: str = "", **more: Any) -> Backend:
    """The backend for these of the second notebook's parameters."""
    options = RunOptions(backend=backend, judge=judge, judge_url=judge_url, **more)
    made = options.make_backend()
    if not (options.target or options.prompt_file):
        return made
    if not isinstance(made, ek.Foundry) or len(options.target) != 1 or len(options.prompt_file) > 1:
        raise InputError(
            "This notebook takes one target, on the foundry backend. `evalkit init` makes one that takes any."
        )
    return made.answering(options.target[0], "".join(map(read_text, options.prompt_file)))


def preflight(
    check: Check,
    run_dir: str = "",
    gates: Sequence[str] = (),
    baseline: str = "",
    confidence: float | None = None,
    columns: Sequence[str] = (),
) -> Check:
    """Refuse an analysis that could not be made: the one given, and the one that `evalkit run` is about to make."""
    for analysis in _planned_analysis(run_dir, gates, baseline, confidence=confidence or 0, by=list(columns)):
        analysis.preflight(check)
    return check


def _planned_analysis(run_dir: str, gates: Sequence[str], baseline: str, **more: Any) -> list[AnalyzeOptions]:
    given = AnalyzeOptions(run_dir, baseline, gates=list(gates), **more)
    return [given, AnalyzeOptions(**json.loads(planned))] if (planned := os.environ.get(PLANNED_ANALYSIS)) else [given]


def _as_json(parameters: Mapping[str, Any]) -> dict[str, Any]:
    """A value that was typed is a number, true, null or an object if it reads as one."""

    def read(value: Any) -> Any:
        try:
            return json.loads(value) if isinstance(value, str) else value
        except ValueError:
            return value

    return {name: read(value) for name, value in parameters.items()}
