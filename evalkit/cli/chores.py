"""The commands that score nothing."""

import json
import shutil
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import evalkit as ek
from evalkit.display.wording import listed
from evalkit.evaluators.catalogue import builtins
from evalkit.files import user_path
from evalkit.notebook.options import bundled
from evalkit.report.page import notebook_page, save_page
from evalkit.store.experiment import run_folders
from evalkit.store.folder import ANALYSIS, RunFolder, is_evalkits

RowText = Annotated[bool, Option(help="Include the rows' text, and reasons that may quote it, in the report.")]


def init(folder: Path) -> None:
    """Copy the notebooks and the sample data into a folder, ready for `jupyter lab`."""
    folder = user_path(folder)
    copies = {source: folder / source.name for source in sorted(bundled("notebooks").glob("*.ipynb"))}
    for pattern in ("*.jsonl", "*.md"):
        copies |= {source: folder / "data" / source.name for source in bundled("data").glob(pattern)}
    if folder.is_file():
        raise ek.InputError(f"{folder} is a file. Name a folder.")
    (folder / "data").mkdir(parents=True, exist_ok=True)
    if kept := [target for target in copies.values() if target.exists()]:
        print(f"Left as they are: {listed(kept)}.")
    for source, target in copies.items():
        if target not in kept:
            shutil.copyfile(source, target)
    print(f'Ready. Run `jupyter lab "{folder}"` and open 01_define.ipynb.')


def evaluators() -> None:
    """List the built-in evaluators."""
    for spec in builtins().values():
        print(f"{spec.name:27} {spec.about}. Scale {spec.scale_text}. Runs on: {spec.runs_on}.")


def report(
    source: Annotated[Path, Argument(help="A run's or an experiment's folder, or any executed notebook.")],
    out: Annotated[Path | None, Option(help="The file to write. By default it is beside what it reports on.")] = None,
    row_text: RowText = True,
) -> None:
    """Write one shareable HTML file. A folder that holds an executed 03_analyze.ipynb gives that notebook's report."""
    source = user_path(source)
    if source.is_dir():
        notebook, target = source / ANALYSIS, out or source / "report.html"
    else:
        notebook, target = source, out or source.with_suffix(".html")
    is_executed = notebook.is_file() and b'"output_type"' in notebook.read_bytes()
    if is_evalkits(source) and not is_executed:
        written = _plain_report(source).to_html(target, row_text)
    else:
        written = save_page(notebook_page(notebook, row_text), target)
    print(f"Report: {written.resolve()}")


def _plain_report(folder: Path) -> "ek.Report":
    """A folder alone does not say which gates or baseline were used, and no report may contradict their verdict."""
    report = ek.Report(folder)
    results = folder / "results.json"
    if results.exists() and json.loads(results.read_bytes()).get("outcome") != report.outcome:
        raise ek.InputError(
            f"{results} was decided with gates, a baseline or options that this report would lack. "
            "Write the report with the same ek.Report(...).to_html, or delete that file for a report without them."
        )
    return report


def cancel(folder: Annotated[Path, Argument(help="The run folder.")]) -> None:
    """Cancel the Foundry run that a run folder is waiting for."""
    in_the_cloud = any(RunFolder(path).existing_manifest().backend == "Foundry" for path in run_folders(folder))
    cancelled = ek.Foundry().cancel(folder) if in_the_cloud else []
    print(f"Cancelled {listed(cancelled)}." if cancelled else "No cloud run is under way.")


def import_run(eval_id: str, run_id: str, out: Annotated[Path | None, Option(help="The run folder.")] = None) -> None:
    """Fetch a Foundry run that was made elsewhere, such as in the portal."""
    run = ek.Foundry().import_run(eval_id, run_id, out)
    print(f"{run}\nRun folder: {run.path}")
