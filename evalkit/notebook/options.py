"""The options of the three notebooks, each declared once for the parameters cells, the forms and the command.

The command reads this module before it starts a kernel, so pandas is left to load on first use.
"""

import copy
import functools
import json
import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeAlias

import evalkit as ek
from evalkit.display.progress import in_live_notebook
from evalkit.display.wording import did_you_mean, refuse_unknown_language
from evalkit.errors import InputError
from evalkit.files import user_path
from evalkit.privacy import SECRET_HEADER
from evalkit.store.experiment import members_of

if TYPE_CHECKING:
    from evalkit.comparison.standard import Standard
    from evalkit.pipeline.evaluate import RunPlan
    from evalkit.planning.plan import Backend

Plan: TypeAlias = "RunPlan | ek.Experiment"
NEWER_COPY = "`evalkit init NEW_FOLDER` makes up-to-date copies of the notebooks."
SAMPLES = {"sample:v1": "prompt_v1.jsonl", "sample:v2": "prompt_v2.jsonl"}
BACKENDS = ("local", "foundry")
SECRET_IN_URL = re.compile(r"^[^/]*(//)?[^/]*@|[?&][^=]*(key|token|sig|secret|code|password)[^=]*=", re.IGNORECASE)
SECRET_PARAMETER = re.compile(r"api.?key|secret|password|authorization|access.?token", re.IGNORECASE)
# Variables that `evalkit run` sets in its kernels.
PLANNED_ANALYSIS = "EVALKIT_PLANNED_ANALYSIS"  # the third notebook's options, as JSON, for the second to check
SHARED_KERNEL = "EVALKIT_SHARED_KERNEL"  # the notebooks run one after another in this process


def option(default: Any, help: str, flag: str = "") -> Any:
    """`flag` is the command's, with any placeholder, as in "--gate RULE". Without one, only notebooks have it."""
    return field(default_factory=lambda: copy.copy(default), metadata={"help": help, "flag": flag})


@dataclass(frozen=True)
class Options:
    notebook: ClassVar[str]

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
    rows: str = option("", "the dotted path to rows that lie deeper in the file", "--rows PATH")
    header: bool | None = option(None, "whether a table's first line names its columns", "--header/--no-header")
    turns: str = option("", "of a conversation, score the last answered turn, each, or the whole", "--turns WHICH")

    @property
    def reading(self) -> dict[str, Any]:
        """The keyword arguments of `ek.load` that are set."""
        given = {option.name: getattr(self, option.name) for option in fields(DataOptions)[1:]}
        return {name: value for name, value in given.items() if value not in ("", None)}

    def dataset(self) -> "ek.Dataset":
        """The data, read from its file."""
        load = _load_once if SHARED_KERNEL in os.environ else load_data
        return load(self.data, **self.reading)


@dataclass(frozen=True)
class DefineOptions(DataOptions):
    notebook = "define"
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
    notebook = "run"
    definition_file: str = option("definition.json", "saved by 01_define.ipynb")
    run_dir: str = option("auto", "auto names a folder under runs/")
    backend: str = option("local", "local or foundry", "--backend NAME")
    judge: str = option("", "a chat model or Foundry deployment; empty is the embedded judge", "--judge MODEL")
    judge_url: str = option("", "an OpenAI-compatible server for the judge", "--judge-url URL")
    prices: list[float] = option([], "of a million prompt, reply and, optionally, cached tokens", "--prices IN,OUT")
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
    resume: bool = option(False, "trust a function with no version to be unchanged since the last call", "--resume")
    wait: bool = option(True, "wait for a cloud run; the same call later reattaches", "--wait/--no-wait")
    planned_gates: list[str] = option([], "checked here, so that a typo costs nothing; 03_analyze.ipynb applies them")
    planned_baseline: str = option("", "likewise")

    def definition(self, dataset: "ek.Dataset", from_form: bool = False) -> "ek.Definition":
        """The saved one. With no file named, or in Jupyter before the first is saved, what the data can feed."""
        from evalkit.pipeline.define import usual_evaluators

        is_first = self.definition_file == DEFAULTS["definition_file"] and not Path(self.definition_file).exists()
        if not self.definition_file or (is_first and (from_form or in_live_notebook())):
            return ek.define(dataset, usual_evaluators(dataset, {}))
        return ek.load_definition(self.definition_file)

    def make_backend(self) -> "Backend":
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

    @property
    def out(self) -> Path | None:
        """The folder that the user named, if any."""
        return None if self.run_dir in ("auto", "") else user_path(self.run_dir)

    def check(self, dataset: "ek.Dataset", definition: "ek.Definition", from_form: bool = False) -> Plan:
        """What the run would do. Raises InputError if it, or the analysis that is planned for it, could not work."""
        analyses = [AnalyzeOptions(self.run_dir, self.planned_baseline, gates=self.planned_gates)]
        if of_the_command := os.environ.get(PLANNED_ANALYSIS):
            analyses.append(AnalyzeOptions(**json.loads(of_the_command)))
        plan = self._plan(dataset, definition, analyses[-1].standard())
        # In Jupyter, changed inputs get a new folder. A batch run is refused, since its caller will look in this one.
        in_jupyter = from_form or in_live_notebook()
        if in_jupyter and self.out and not self.overwrite and plan.holds_another_run():
            return replace(self, run_dir="auto").check(dataset, definition)
        for analysis in analyses:
            analysis.preflight(plan)
        return plan

    def evaluate(self, plan: Plan) -> "ek.Run | ek.Ranking":
        """Run what `check` returned."""
        return plan.run(overwrite=self.overwrite, wait=self.wait, resume=self.resume)

    def _plan(self, dataset: "ek.Dataset", definition: "ek.Definition", standard: "Standard") -> Plan:
        from evalkit.pipeline.define import checked
        from evalkit.pipeline.evaluate import RunPlan
        from evalkit.pipeline.grid import files_by_name, variants_by_name

        backend, sample = self.make_backend(), self.sample or None
        prompts: list[str | Path] = [*map(user_path, self.prompt_file), *filter(str.strip, self.prompts)]
        parameters = _as_json(self.target_parameters)
        variants = variants_by_name(
            backend, self.target, prompts, self.target_url, self.target_prices, parameters, self._limits
        )
        if not self.more_data and len(variants) < 2:
            if self.stop_early:
                raise InputError("Stopping early is for several variants: give more files, targets or prompts.")
            variant = next(iter(variants.values()), None)
            return RunPlan(checked(dataset, definition, backend, variant, self.repeats, sample), self.out)
        others = [load_data(path, **self.reading) for path in self.more_data]
        files = files_by_name([dataset, *others] if others else [])
        if shared := files.keys() & variants.keys():
            raise InputError(f"A file and a target are both named {min(shared)!r}. Rename the file.")
        questions = dataset if variants else None
        keywords = {"repeats": self.repeats, "stop_early": self.stop_early, "sample": sample, **vars(standard)}
        return ek.Experiment(questions, files | variants, definition, self.out, backend, **keywords)


@dataclass(frozen=True)
class AnalyzeOptions(Options):
    notebook = "analyze"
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
    allow: list[str] = option([], "changes in the answers that are meant, such as refusals", "--allow KIND,KIND")
    subset: bool = option(False, "the run is meant to cover only some of the baseline's questions", "--subset")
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
        names = ("confidence", "max_skipped", "margin", "by", "cluster", "allow", "subset")
        strictness = {name: getattr(self, name) for name in names}
        return ek.Report(run, self.baseline, self.gates, labels=self.labels, language=self.language, **strictness)

    def standard(self) -> "Standard":
        """What a run has to meet."""
        from evalkit.comparison.standard import Standard

        return Standard(**{part.name: getattr(self, part.name) for part in fields(Standard)})

    def preflight(self, plan: Plan) -> None:
        """Raise InputError if this analysis could not be made of the planned runs."""
        from evalkit.pipeline.preflight import refuse_unusable

        refuse_unknown_language(self.language)
        refuse_unusable(plan.checks, self.standard(), self.run_dir, self.baseline, self.labels)


STAGES = (DefineOptions, RunOptions, AnalyzeOptions)
OPTION_TYPES: dict[str, Any] = {option.name: option.type for stage in STAGES for option in fields(stage)}
DEFAULTS = {name: value for stage in STAGES for name, value in vars(stage()).items()}


def bundled(folder: str) -> Path:
    """The shipped notebooks or data: inside the package in a wheel, beside it in a checkout."""
    package = Path(__file__).parents[1]
    return (package / "bundled" if (package / "bundled").is_dir() else package.parent) / folder


def load_data(data: str, encoding: str = "", sheet: str = "", turns: str = "", **reading: Any) -> "ek.Dataset":
    """A file, or the bundled "sample:v1" or "sample:v2"."""
    path = bundled("data") / SAMPLES[data] if data in SAMPLES else data
    return ek.load(path, encoding=encoding or None, sheet=sheet or None, turns=turns or None, **reading)


_load_once = functools.lru_cache(maxsize=1)(load_data)


def refuse_secrets(options: Mapping[str, Any]) -> None:
    """Parameters are saved in notebooks, so no URL, header or request parameter may carry a secret."""
    for whose in ("judge", "target"):
        setting = f"EVALKIT_{whose.upper()}_API_KEY"
        if SECRET_IN_URL.search(options.get(f"{whose}_url") or ""):
            raise InputError(f"The {whose} URL holds a key or password. Take it out, and set {setting} instead.")
        if secret := next(filter(SECRET_PARAMETER.search, options.get(f"{whose}_parameters") or ()), None):
            raise InputError(f"The parameter {secret} would be saved in the notebook. Set {setting} instead.")
    if secret := next(filter(SECRET_HEADER.search, options.get("judge_headers") or ()), None):
        raise InputError(f"The header {secret} would be saved in the notebook. Set EVALKIT_JUDGE_HEADERS instead.")


def parsed(typed: Any, parse: Callable[[str], Any]) -> Any:
    """What cannot be read is kept as it was given, for the check to accept or refuse."""
    try:
        return parse(typed)
    except (ValueError, TypeError):
        return typed


def _as_json(parameters: Mapping[str, Any]) -> dict[str, Any]:
    """A value that was typed is a number, true, null or an object if it reads as one."""
    return {name: parsed(value, json.loads) for name, value in parameters.items()}
