"""The commands that score nothing."""

import shutil
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import evalkit as ek
from evalkit.display.wording import listed
from evalkit.evaluators.catalogue import builtins
from evalkit.files import user_path, write_text
from evalkit.notebook.options import bundled
from evalkit.report.page import notebook_page
from evalkit.store.experiment import run_folders
from evalkit.store.folder import RunFolder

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
    notebook: Path,
    out: Annotated[Path | None, Option(help="The file to write. By default it is beside the notebook.")] = None,
    row_text: RowText = True,
) -> None:
    """Render any executed notebook, or a run folder's, as one shareable HTML file."""
    notebook, out = user_path(notebook), out and user_path(out)
    if notebook.is_dir():
        notebook, out = notebook / "03_analyze.ipynb", out or notebook / "report.html"
    page, target = notebook_page(notebook, row_text), out or notebook.with_suffix(".html")
    if target.suffix.lower() not in (".html", ".htm"):
        raise ek.InputError(f"--out must name an .html file; found {target}.")
    write_text(target, [page])
    print(f"Report: {target.resolve()}")


def cancel(folder: Annotated[Path, Argument(help="The run folder.")]) -> None:
    """Cancel the Foundry run that a run folder is waiting for."""
    in_the_cloud = any(RunFolder(path).existing_manifest().backend == "Foundry" for path in run_folders(folder))
    cancelled = ek.Foundry().cancel(folder) if in_the_cloud else []
    print(f"Cancelled {listed(cancelled)}." if cancelled else "No cloud run is under way.")


def import_run(eval_id: str, run_id: str, out: Annotated[Path | None, Option(help="The run folder.")] = None) -> None:
    """Fetch a Foundry run that was made elsewhere, such as in the portal."""
    run = ek.Foundry().import_run(eval_id, run_id, out)
    print(f"{run}\nRun folder: {run.path}")
