"""`check`, `run` and `demo`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Context, Exit, Option

import evalkit as ek
from evalkit.cli.chores import RowText
from evalkit.errors import EvalkitError, GateError, InputError
from evalkit.report.ci import COUNTS
from evalkit.results.gate import refuse_bad_options

if TYPE_CHECKING:
    from evalkit.planning.check import Check

Data = Annotated[str, Argument(help="A JSONL, JSON, CSV, xlsx or Parquet file; or sample:v1 or sample:v2.")]
Evaluators = Annotated[list[str] | None, Option(metavar="A,B", help="Evaluator names, or module:function.")]
DefinitionFile = Annotated[str, Option("--definition", metavar="FILE", help="A saved definition or Foundry eval body.")]
Mapping = Annotated[list[str] | None, Option("--map", metavar="ROLE=COLUMN", help="The column for an input.")]
Thresholds = Annotated[list[str] | None, Option("--threshold", metavar="NAME=VALUE", help="An evaluator's pass mark.")]
Encoding = Annotated[str, Option(help="In place of the one detected.")]
Sheet = Annotated[str, Option(help="The sheet of a workbook.")]
Backend = Annotated[str, Option(metavar="local|foundry")]
Judge = Annotated[str, Option(metavar="MODEL", help="A chat model or Foundry deployment. Default: the embedded judge.")]
JudgeUrl = Annotated[str, Option(metavar="URL", help="An OpenAI-compatible server for the judge.")]
Prices = Annotated[str, Option(metavar="IN,OUT", help="The judge's prices for a million prompt and reply tokens.")]
Target = Annotated[str, Option(help="A Foundry deployment, or agent:NAME, that is to generate the answers.")]
PromptFile = Annotated[str, Option(metavar="FILE", help="The target's system prompt.")]
Sample = Annotated[int, Option(min=0, help="Try only this many rows.")]
Cache = Annotated[bool, Option(help="Reuse the scores of identical inputs from earlier runs.")]
Gates = Annotated[list[str] | None, Option("--gate", metavar="RULE", help='Such as "groundedness.pass_rate >= 0.8".')]
Baseline = Annotated[str, Option(metavar="DIR", help="An earlier run to compare with.")]
Confidence = Annotated[float | None, Option(help="Make the interval at this level, such as 0.95, clear each gate.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace a different run in the folder.")]

# Which options each notebook takes as parameters.
DEFINE = ("data", "encoding", "sheet", "evaluators", "mapping", "thresholds", "start_from")
BACKEND = ("backend", "judge", "judge_url", "target", "prompt_file", "cache", "prices")
RUN = ("data", "encoding", "sheet", *BACKEND, "sample", "overwrite", "wait")
ANALYZE = ("baseline", "gates", "confidence", "max_skipped", "margin", "by", "cluster", "portal_link")
DEMO_EVALUATORS = ["groundedness", "intent_resolution"]


def check(
    context: Context,
    data: Data,
    evaluators: Evaluators = None,
    start_from: DefinitionFile = "",
    mapping: Mapping = None,
    thresholds: Thresholds = None,
    encoding: Encoding = "",
    sheet: Sheet = "",
    backend: Backend = "local",
    judge: Judge = "",
    judge_url: JudgeUrl = "",
    prices: Prices = "",
    target: Target = "",
    prompt_file: PromptFile = "",
    sample: Sample = 0,
    cache: Cache = True,
    gates: Gates = None,
    baseline: Baseline = "",
    confidence: Confidence = None,
) -> None:
    """Validate the data and estimate the work. Nothing is scored. With no evaluators, only describe the data."""
    from evalkit.notebook.options import load_data

    if evaluators or start_from:
        print(_checked(_given(context)))
    else:
        dataset = load_data(data, encoding, sheet)
        dataset.row_ids()  # raises on duplicate ids
        print(dataset, *dataset.remarks(), sep="\n")


def run(
    context: Context,
    data: Data,
    out: Annotated[Path, Option(metavar="DIR", help="The run folder, which also gets the report.")],
    evaluators: Evaluators = None,
    start_from: DefinitionFile = "",
    mapping: Mapping = None,
    thresholds: Thresholds = None,
    encoding: Encoding = "",
    sheet: Sheet = "",
    backend: Backend = "local",
    judge: Judge = "",
    judge_url: JudgeUrl = "",
    prices: Prices = "",
    target: Target = "",
    prompt_file: PromptFile = "",
    sample: Sample = 0,
    cache: Cache = True,
    wait: Annotated[bool, Option(help="Wait for a cloud run. The same command later reattaches.")] = True,
    gates: Gates = None,
    baseline: Baseline = "",
    confidence: Confidence = None,
    max_skipped: Annotated[float, Option(min=0, max=1, help="The share of rows that a gate lets be skipped.")] = 0.1,
    margin: Annotated[float, Option(min=0, max=1, help="The largest fall in a pass rate that may ship.")] = 0.05,
    by: Annotated[list[str] | None, Option(metavar="COLUMN", help="Slice by these. Default: those found.")] = None,
    cluster: Annotated[str, Option(metavar="COLUMN", help="Rows that share its value belong together.")] = "",
    notebooks: Annotated[Path | None, Option(metavar="DIR", help="Your edited copies of the notebooks.")] = None,
    row_text: RowText = True,
    portal_link: Annotated[bool, Option(help="Link the report to Foundry. It encodes the subscription.")] = False,
    overwrite: Overwrite = False,
) -> None:
    """Score the data through the three notebooks, and write report.html and results.json."""
    given = _given(context)
    if not wait and (gates or baseline):
        raise InputError("--no-wait gives no verdict, so it cannot go with --gate or --baseline.")
    refuse_bad_options(confidence)
    if not notebooks:  # edited notebooks may define other things, and make their own check
        _checked(given)
    if error := _execute(out, given, notebooks, row_text):
        if isinstance(error, GateError):
            raise Exit(error.exit_code)
        raise error


def demo(out: Annotated[Path, Option(metavar="DIR")] = Path("evalkit-demo"), overwrite: Overwrite = False) -> None:
    """The whole job on the bundled data: score prompts v1 and v2, and decide whether v2 may ship."""
    from evalkit.notebook import headless

    print("Scoring 500 synthetic support answers from prompt v1, then from prompt v2, on this machine.", flush=True)
    # Through the notebooks too, so that the models are never loaded here and in a kernel at once.
    baseline, given = out / "prompt-v1", {"data": "sample:v1", "evaluators": DEMO_EVALUATORS, "overwrite": overwrite}
    headless.score(baseline, _only(given, DEFINE), _only(given, RUN))
    error = _execute(out, given | {"data": "sample:v2", "baseline": str(baseline)})
    if error and not isinstance(error, GateError):  # the demo is meant to end in a hold
        raise error


def _given(context: Context) -> dict[str, Any]:
    """The options that were typed, as notebook parameters. The rest keep the notebooks' own values."""
    from evalkit.notebook.options import refuse_secret_in
    from evalkit.notebook.parameters import convert

    given: dict[str, Any] = {
        name: list(value) if isinstance(value, tuple) else value
        for name, value in context.params.items()
        if getattr(context.get_parameter_source(name), "name", "") == "COMMANDLINE"
    }
    refuse_secret_in(given.get("judge_url", ""))
    if "evaluators" in given:
        given["evaluators"] = ",".join(given["evaluators"])
    for name, option in (("mapping", "--map"), ("thresholds", "--threshold")):
        if name in given:
            if faulty := [pair for pair in given[name] if "=" not in pair]:
                raise InputError(f"{option} takes NAME=VALUE; found {faulty[0]!r}.")
            given[name] = dict(pair.split("=", 1) for pair in given[name])
    for name, kind in {"evaluators": list[str], "thresholds": dict[str, float], "prices": list[float]}.items():
        try:
            given |= {name: convert(given[name], kind)} if name in given else {}
        except ValueError as error:
            raise InputError(f"Each of the {name} {error}") from None
    if "evaluators" in given and "start_from" in given:
        raise InputError("Give --evaluators or --definition, not both.")
    if empty := [name for name in ("baseline", "start_from") if given.get(name) == ""]:
        raise InputError(f"--{empty[0].replace('start_from', 'definition')} is empty. Is a variable unset?")
    return given


def _checked(given: dict[str, Any]) -> "Check":
    from evalkit.notebook.options import load_data, make_backend
    from evalkit.pipeline.define import checked
    from evalkit.pipeline.preflight import preflight

    if not given.get("evaluators") and "start_from" not in given:
        raise InputError("Say what to measure: --evaluators groundedness,relevance or --definition FILE.")
    _, found = checked(
        load_data(**_only(given, ("data", "encoding", "sheet"))),
        given.get("evaluators") or ek.load_definition(given["start_from"]),
        make_backend(**_only(given, BACKEND)),
        given.get("sample") or None,
        **_only(given, ("mapping", "thresholds")),
    )
    columns = [*given.get("by", []), given.get("cluster", "")]
    return preflight(
        found, str(given.get("out", "")), columns=columns, **_only(given, ("gates", "baseline", "confidence"))
    )


def _execute(
    out: Path, given: dict[str, Any], notebooks: Path | None = None, row_text: bool = True
) -> EvalkitError | None:
    from evalkit.notebook import headless

    planned = {f"planned_{name}": value for name, value in _only(given, ("gates", "baseline")).items()}
    headless.score(out, _only(given, DEFINE), _only(given, RUN) | planned, notebooks)
    if not given.get("wait", True):
        print("Not waiting. The same command without --no-wait fetches the results and writes the report.")
        return None
    error = headless.analyze(out, _only(given, ANALYZE), notebooks, row_text)
    results = json.loads((out / "results.json").read_bytes())
    for name, line in results["evaluators"].items():
        print(f"{name}: {COUNTS.format_map(line)}")
    for rule in results["gates"]:
        print("{rule}: {outcome}. {reason}".format_map(rule))
    print(f"Report: {(out / 'report.html').resolve()}\n{results['verdict']}")
    return error


def _only(given: dict[str, Any], names: tuple[str, ...]) -> dict[str, Any]:
    return {name: given[name] for name in names if name in given}
