"""The `evalkit` command."""

import sys
import traceback

import typer

from evalkit.cli import chores, scoring
from evalkit.errors import EvalkitError

HELP = """Batch evaluation of LLM answers.

Exit codes: 0 done and nothing failed, 1 a gate or comparison did not pass, 2 bad input, 3 the service or judge failed.
"""
app = typer.Typer(
    help=HELP, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None
)
for command in (scoring.demo, chores.init, scoring.check, scoring.run, chores.report, chores.cancel):
    app.command()(command)
app.command("import")(chores.import_run)


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="replace")  # type: ignore[union-attr]  # a Windows log may not hold every character
    try:
        app()
    except EvalkitError as error:
        print(f"evalkit: {error}", file=sys.stderr)
        sys.exit(error.exit_code)
    except OSError as error:
        print(f"evalkit: {error}", file=sys.stderr)
        sys.exit(EvalkitError.exit_code)
    except Exception:
        traceback.print_exc()
        sys.exit(EvalkitError.exit_code)  # Python's own 1 would read as a failed gate
