"""Execute the notebooks headlessly with papermill, and leave them and the report in the run folder."""

import json
import shutil
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import papermill
from jupyter_client.kernelspec import KernelSpec
from jupyter_client.manager import AsyncKernelManager
from nbclient.exceptions import DeadKernelError

from evalkit.errors import EvalkitError, GateError, InputError, ServiceError
from evalkit.notebook.options import bundled
from evalkit.report.page import notebook_page
from evalkit.store.folder import MANIFEST, OUTPUTS, ROWS, RunFolder

DEFINE, RUN, ANALYZE = NOTEBOOKS = ("01_define.ipynb", "02_run.ipynb", "03_analyze.ipynb")
ERRORS = {error.__name__: error for error in (GateError, InputError, ServiceError)}


class OwnInterpreter(AsyncKernelManager):
    """The kernel that a notebook names may be missing, or another Python without evalkit."""

    @property
    def kernel_spec(self) -> KernelSpec:
        argv = [sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}", "--log-level=CRITICAL"]
        return KernelSpec(argv=[*argv, "--HistoryManager.enabled=False"], language="python")


def score(out: Path, define: Mapping[str, Any], run: Mapping[str, Any], notebooks: Path | None = None) -> None:
    """The first two notebooks. Until scoring begins `out` is left untouched, since it may hold another run."""
    if notebooks and not any((notebooks / name).is_file() for name in NOTEBOOKS):
        raise InputError(f"{notebooks} has none of {', '.join(NOTEBOOKS)}. `evalkit init` makes copies to edit.")
    if (notebooks and notebooks.resolve() == out.resolve()) or (
        any((out / name).exists() for name in NOTEBOOKS) and not (out / MANIFEST).exists()
    ):
        raise InputError(
            f"{out} holds notebooks that the executed ones would replace. Choose another folder for the run."
        )
    with tempfile.TemporaryDirectory() as scratch:
        shared = {"definition_file": str(Path(scratch, "definition.json"))}
        before = _last_begun(out)
        try:
            error = _execute(DEFINE, notebooks, Path(scratch), {**define, **shared})
            error = error or _execute(RUN, notebooks, Path(scratch), {**run, **shared, "run_dir": _literally(out)})
        finally:
            if _last_begun(out) != before:
                for stale in (*OUTPUTS, *NOTEBOOKS):
                    (out / stale).unlink(missing_ok=True)
                _keep(Path(scratch), out)
    if error:
        raise error


def analyze(
    out: Path, parameters: Mapping[str, Any], notebooks: Path | None = None, row_text: bool = True
) -> EvalkitError | None:
    """The third notebook, and report.html. Returns the error that the verdict calls for, if any."""
    with tempfile.TemporaryDirectory() as scratch:
        (out / "results.json").unlink(missing_ok=True)
        error = _execute(ANALYZE, notebooks, Path(scratch), {**parameters, "run_dir": _literally(out)})
        _keep(Path(scratch), out)
    if not (out / "results.json").exists():
        raise error or ServiceError(f"{ANALYZE} wrote no results.json: it has to call report.write().")
    RunFolder(out).write("report.html", [notebook_page(out / ANALYZE, row_text)])
    results = json.loads((out / "results.json").read_bytes())
    if error is None and results["passed"] is False:  # an edited notebook may have lost its last cell
        return GateError(results["verdict"])
    return error


def _execute(name: str, notebooks: Path | None, scratch: Path, parameters: Mapping[str, Any]) -> EvalkitError | None:
    source = notebooks / name if notebooks and (notebooks / name).is_file() else bundled("notebooks") / name
    copy = shutil.copyfile(source, scratch / name)  # papermill would read braces in the user's path as a template
    try:
        papermill.execute_notebook(
            copy,
            copy,
            dict(parameters),
            kernel_name="python3",
            language="python",
            kernel_manager_class=OwnInterpreter,
            progress_bar=False,
            request_save_on_cell_execute=False,
            stderr_file=sys.stderr,
        )
    except papermill.PapermillExecutionError as error:
        if error.ename in ERRORS:
            return ERRORS[error.ename](error.evalue)
        return ServiceError(f"Cell {error.exec_count} of {name} failed with {error.ename}: {error.evalue}")
    except DeadKernelError:
        return ServiceError(f"{name} was stopped before its end. What was scored is kept: the same command resumes.")
    return None


def _literally(folder: Path) -> str:
    """To the notebooks, a bare "auto" or "latest" is not a folder's name."""
    return str(folder) if len(folder.parts) > 1 else f"./{folder}"


def _last_begun(out: Path) -> int | None:
    return (out / ROWS).stat().st_mtime_ns if (out / ROWS).exists() else None


def _keep(scratch: Path, out: Path) -> None:
    for executed in scratch.glob("*.ipynb"):
        RunFolder(out).write(executed.name, [executed.read_text(encoding="utf-8")])
