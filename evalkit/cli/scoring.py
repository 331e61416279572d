"""`check`, `run` and `demo`."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Context, Exit, Option

import evalkit as ek
from evalkit.cli.chores import RowText
from evalkit.cli.flags import typed, with_flags
from evalkit.display.wording import OUTCOME_COUNTS
from evalkit.errors import EvalkitError, GateError, InputError
from evalkit.files import user_path
from evalkit.notebook.headless import Notebooks
from evalkit.notebook.options import SAMPLES, AnalyzeOptions, DefineOptions, RunOptions

Data = Annotated[
    list[str],
    Argument(help="A JSONL, JSON, CSV, xlsx or Parquet file, or sample:v1 or sample:v2. Several are ranked."),
]


@with_flags
def check(
    context: Context,
    data: Data,
    out: Annotated[str, Option(metavar="DIR", help="The folder that the run would use. Nothing is written.")] = "",
    row_text: RowText = True,
    **flags: Any,
) -> None:
    """Validate the data and estimate the work. Nothing is scored. With no evaluators, only describe the data."""
    define, scoring, analysis = typed(context)
    options = DefineOptions(**define)
    dataset = options.dataset()
    if _says_what_to_measure(define):
        plan = RunOptions(run_dir=out, **scoring).check(dataset, options.definition(dataset))
        AnalyzeOptions(run_dir=out, **analysis).preflight(plan)
        return print(plan)
    for each in [dataset, *(replace(options, data=path).dataset() for path in data[1:])]:
        each.row_ids()  # raises on duplicate ids
        print(each, *each.remarks(), sep="\n")


@with_flags
def run(
    context: Context,
    data: Data,
    out: Annotated[
        Path, Option(metavar="DIR", help="The run folder, or one for a run of each variant. It gets the report.")
    ],
    notebooks: Annotated[Path | None, Option(metavar="DIR", help="Your edited copies of the notebooks.")] = None,
    row_text: RowText = True,
    **flags: Any,
) -> None:
    """Score the data through the three notebooks, and write report.html and results.json."""
    define, scoring, analysis = typed(context)
    if not flags["wait"] and (flags["gates"] or flags["baseline"]):
        raise InputError("--no-wait gives no verdict, so it cannot go with --gate or --baseline.")
    if not notebooks and not _says_what_to_measure(define):
        raise InputError("Say what to measure: --evaluators groundedness,relevance or --definition FILE.")
    out = user_path(out)
    with Notebooks(notebooks and user_path(notebooks)) as chosen:
        chosen.score(out, define, scoring, analysis)
        if not flags["wait"]:
            return print("Not waiting. The same command without --no-wait fetches the results and writes the report.")
        error = _analyze(chosen, out, analysis, row_text)
    if error:
        raise Exit(error.exit_code) if isinstance(error, GateError) else error


def demo(
    out: Annotated[Path, Option(metavar="DIR")] = Path("evalkit-demo"),
    overwrite: Annotated[bool, Option("--overwrite", help="Replace a different run in the folder.")] = False,
) -> None:
    """The whole job on the bundled data: score prompts v1 and v2, and decide whether v2 may ship."""
    print("Scoring 500 synthetic support answers from prompt v1, then from prompt v2, on this machine.", flush=True)
    out = user_path(out)
    baseline = out / "prompt-v1"
    with Notebooks() as notebooks:
        for folder, data in zip([baseline, out], SAMPLES, strict=True):
            notebooks.score(folder, {"data": data}, {"data": data, "overwrite": overwrite}, {})
        error = _analyze(notebooks, out, {"baseline": str(baseline)})
    if error and not isinstance(error, GateError):  # the demo is meant to end in a hold
        raise error


def _says_what_to_measure(define: dict[str, Any]) -> bool:
    return bool(define.get("evaluators") or define.get("start_from"))


def _analyze(notebooks: Notebooks, out: Path, analysis: dict[str, Any], row_text: bool = True) -> EvalkitError | None:
    error = notebooks.analyze(out, analysis, row_text)
    out = notebooks.folder_for(out, analysis)
    results = json.loads((out / "results.json").read_bytes())
    for name, line in results.get("variants", {}).items():
        print(f"{name}: {_standing(line)}")
    for name, line in () if "variants" in results else results["evaluators"].items():
        print(f"{name}: {OUTCOME_COUNTS.format_map(line)}")
    if row_text and "variants" not in results and not all(line["passed"] for line in results["evaluators"].values()):
        print(*ek.load_run(out).never_passed(), sep="\n")
    for rule in results["gates"]:
        print("{rule}: {outcome}. {reason}".format_map(rule))
    print(f"Report: {(out / 'report.html').resolve()}\n{results['verdict']}")
    return error


def _standing(variant: dict[str, Any]) -> str:
    rate = (
        "no rate" if variant["pass_rate"] is None else f"{variant['pass_rate']:.1%} of {variant['scored']:,} rows pass"
    )
    if unscored := variant["rows"] - variant["scored"]:
        rate += f", and {unscored:,} have no score"
    is_gated_out = variant["decision"] == "ship" and not variant["may_ship"]
    decision = "a gate is not met" if is_gated_out else variant["decision"]
    return f"{rate}; {decision}{', stopped early' if variant['stopped'] else ''}"
