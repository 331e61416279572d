"""The `evalkit` command."""

import argparse
import sys
import traceback
from importlib import metadata
from typing import Annotated

import typer

from evalkit.cli import chores, scoring
from evalkit.cli.flags import spread
from evalkit.errors import EvalkitError
from evalkit.files import user_path
from evalkit.notebook.headless import HOW_TO_RESUME
from evalkit.store.folder import FOR_CI, OUTPUTS, RunFolder, is_evalkits

HELP = """Batch evaluation of LLM answers.

Exit codes: 0 done and nothing failed, 1 a gate or comparison did not pass, 2 bad input, 3 the service or judge failed.
"""
INTERRUPTED = 130  # what typer exits with on Ctrl-C
app = typer.Typer(
    help=HELP, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None
)
for command in (scoring.demo, chores.init, chores.evaluators, scoring.check, scoring.run, chores.report, chores.cancel):
    app.command()(command)
app.command("import")(chores.import_run)


@app.callback(invoke_without_command=True)
def options(version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False) -> None:
    if version:
        print(metadata.version("evalkit"))


def _withdraw_verdict(arguments: list[str]) -> None:
    """Before `run` can fail in any way, even on a mistyped flag, remove the files that tell CI that it passed."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--out", nargs="?")
    if arguments[:1] == ["run"] and "--help" not in arguments and (out := parser.parse_known_args(arguments)[0].out):
        folder = RunFolder(out)
        if is_evalkits(folder.path):
            given = {user_path(argument).resolve() for argument in arguments if argument.endswith(OUTPUTS)}
            # The report stands as long as its scores do.
            folder.drop(name for name in FOR_CI if (folder.path / name).resolve() not in given)


def main() -> None:
    # papermill would spend over a second on an optional grammar and on cloud storage, which no notebook here needs.
    for unused in ("rfc3987_syntax", "papermill.abs", "papermill.s3"):
        sys.modules.setdefault(unused, None)  # type: ignore[arg-type]
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="replace")  # type: ignore[union-attr]  # a Windows log may not hold every character
    try:
        _withdraw_verdict(sys.argv[1:])
        app(spread(sys.argv[1:]))
    except (EvalkitError, OSError) as error:
        print(f"evalkit: {error}", file=sys.stderr)
        sys.exit(getattr(error, "exit_code", EvalkitError.exit_code))
    except SystemExit as ending:
        if ending.code == INTERRUPTED:
            cloud = "A cloud run goes on until `evalkit cancel DIR`."
            print(f"\nevalkit: interrupted. {HOW_TO_RESUME} {cloud}", file=sys.stderr)
        raise
    except Exception:
        traceback.print_exc()
        sys.exit(EvalkitError.exit_code)  # Python's own 1 would read as a failed gate
