"""Execute the notebooks with papermill, and leave them and the report in the run folder."""

import ast
import contextlib
import json
import os
import re
import sys
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Self

from jupyter_client import AsyncKernelManager, BlockingKernelClient
from jupyter_client.kernelspec import KernelSpec
from jupyter_core.utils import ensure_event_loop, run_sync

from evalkit.errors import EvalkitError, GateError, InputError, ServiceError
from evalkit.notebook.options import NEWER_COPY, OPTION_TYPES, PLANNED_ANALYSIS, SHARED_KERNEL, AnalyzeOptions, bundled
from evalkit.notebook.parameters import assignments, convert, undeclared
from evalkit.report.page import NO_ROW_TEXT, notebook_page
from evalkit.store.folder import EXPERIMENT, FOR_CI, OUTPUTS, ROWS, RunFolder, is_evalkits
from evalkit.store.rankings import analysis_folder

DEFINE, RUN, ANALYZE = NOTEBOOKS = ("01_define.ipynb", "02_run.ipynb", "03_analyze.ipynb")
ERRORS = {error.__name__: error for error in (GateError, InputError, ServiceError)}
HOW_TO_RESUME = "The same command resumes. Add --resume to keep the work of a function that has no `version`."
Values = Mapping[str, Any]


class Kernel(AsyncKernelManager):
    """On this Python, since the kernel that a notebook names may be missing, or another one without evalkit."""

    closing: contextlib.ExitStack
    side_door: BlockingKernelClient  # for code that is no cell of a notebook

    @property
    def kernel_spec(self) -> KernelSpec:
        argv = [sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}", "--log-level=CRITICAL"]
        return KernelSpec(argv=[*argv, "--HistoryManager.enabled=False"], language="python")

    def client(self, **options: Any) -> Any:
        """papermill leaves its connection open when the kernel is not its own, so it is closed with the kernel."""
        client = super().client(**options)
        self.closing.callback(client.stop_channels)
        return client

    @classmethod
    @contextlib.contextmanager
    def started(cls, **environment: str) -> Iterator[Self]:
        kernel = cls()
        run_sync(kernel.start_kernel)(env=os.environ | environment)
        with contextlib.ExitStack() as kernel.closing:
            kernel.side_door = BlockingKernelClient()
            kernel.side_door.load_connection_info(kernel.get_connection_info())
            kernel.closing.callback(kernel.side_door.stop_channels)
            try:
                yield kernel
            finally:
                run_sync(kernel.shutdown_kernel)()

    def wind_down(self) -> None:
        """Interrupt the cell, and let it keep the calls in flight. A second interrupt ends the wait."""
        print("\nWaiting for the calls in flight. Interrupt again to abandon them.", file=sys.stderr)
        # papermill has left a task waiting for the cell. The loop would log its failure, with the cell's traceback.
        ensure_event_loop().set_exception_handler(lambda loop, context: None)
        run_sync(self.interrupt_kernel)()
        self.side_door.execute("", silent=True)
        while run_sync(self.is_alive)() and not self.side_door.shell_channel.socket.poll(200):
            pass


class Notebooks(contextlib.ExitStack):
    """The three notebooks: those in `folder`, and the bundled ones for any that it lacks. Use it in a `with`.

    Unedited ones share a kernel, which saves starting it and reading the data again. An edited one gets a kernel of
    its own, since it may change the working folder, the environment or the rows.
    """

    def __init__(self, folder: Path | None = None) -> None:
        super().__init__()
        self._folder = folder
        self._copies = {name: folder / name for name in NOTEBOOKS if folder and (folder / name).is_file()}
        self._shared: Kernel | None = None

    def score(self, out: Path, define: Values, run: Values, analysis: Values) -> None:
        """The first two notebooks. Until scoring begins `out` is left untouched, since it may hold another run."""
        if self._folder and not self._copies:
            raise InputError(f"{self._folder} has none of {', '.join(NOTEBOOKS)}. `evalkit init` makes copies to edit.")
        holds_notebooks = any((out / name).exists() for name in NOTEBOOKS) and not is_evalkits(out)
        if holds_notebooks or (self._folder and self._folder.resolve() == out.resolve()):
            raise InputError(f"{out} holds notebooks that the executed ones would replace. Choose another folder.")
        with tempfile.TemporaryDirectory() as scratch:
            handed_on = {"definition_file": str(Path(scratch, "definition.json"))}
            define, run = {**define, **handed_on}, {**run, **handed_on, "run_dir": _literally(out)}
            for name, given in {DEFINE: define, RUN: run, ANALYZE: [*analysis, "run_dir"]}.items():
                if problems := undeclared(given, _declared(self._source(name)), name):
                    raise InputError(*(f"{problem} {NEWER_COPY}" for problem in problems))
            planned = self._planned(analysis) | {"run_dir": str(out)}
            before = _last_begun(out)
            try:
                error = self._execute(DEFINE, Path(scratch), define)
                if not error:
                    error = self._execute(RUN, Path(scratch), run, **{PLANNED_ANALYSIS: json.dumps(planned)})
            finally:
                if _last_begun(out) != before:
                    RunFolder(out).drop([*OUTPUTS, *NOTEBOOKS])
                    _keep(Path(scratch), out)
        if error:
            raise error

    def folder_for(self, run_dir: Path, parameters: Values) -> Path:
        """Where the third notebook leaves its results."""
        planned = self._planned(parameters)
        return analysis_folder(run_dir, planned.get("baseline"), planned.get("rivals", ()))

    def analyze(
        self, run_dir: Path, parameters: Values, row_text: bool = True, report: str = ""
    ) -> EvalkitError | None:
        """The third notebook, and its report. Returns the error that the verdict or a failed cell calls for, if any.

        With the name of a `report` to write, the other kind of report is left as it is.
        """
        out = self.folder_for(run_dir, parameters)
        folder, outputs = RunFolder(out), [report, *FOR_CI] if report else OUTPUTS
        folder.drop(outputs)
        try:
            with tempfile.TemporaryDirectory() as scratch:
                given = {**parameters, "run_dir": _literally(run_dir)}
                error = self._execute(ANALYZE, Path(scratch), given, **{NO_ROW_TEXT: "" if row_text else "1"})
                _keep(Path(scratch), out)
            if not (out / "results.json").exists():
                raise error or ServiceError(f"{ANALYZE} wrote no results.json: it has to call report.write().")
            results = json.loads((out / "results.json").read_bytes())
            if error and results["passed"] is not False and results["outcome"] != "broken":
                raise error  # a cell failed after a good verdict was written
            folder.write(report or "report.html", [notebook_page(out / ANALYZE, row_text)])
        except BaseException:
            folder.drop(outputs)
            raise
        if error is None and results["passed"] is False:  # an edited notebook may have lost its last cell
            return GateError(results["verdict"])
        return error

    def _source(self, name: str) -> Path:
        return self._copies.get(name) or bundled("notebooks") / name

    def _planned(self, given: Values) -> dict[str, Any]:
        """The third notebook's options: those given, and those that are written out in its parameters cell."""
        notebook, planned = self._source(ANALYZE), {}
        for name, (_, value) in _declared(notebook).items():
            with contextlib.suppress(ValueError):  # it is computed, and known only once the notebook runs
                planned[name] = ast.literal_eval(value)
        planned |= given
        if any(re.search(r"chdir\(|%cd ", source) for _, source in _code_cells(notebook)):
            planned.pop("baseline", None)  # its path starts from a folder that is not known yet
        return {
            name: convert(value, OPTION_TYPES[name], f"The parameter {name!r} of {ANALYZE}")
            for name, value in planned.items()
            if name in vars(AnalyzeOptions()) and value is not None
        }

    @contextlib.contextmanager
    def _kernel_for(self, name: str) -> Iterator[Kernel]:
        if _code_cells(self._source(name)) != _code_cells(bundled("notebooks") / name):
            with Kernel.started() as kernel:
                yield kernel
            return
        if self._shared is None:
            self._shared = self.enter_context(Kernel.started(**{SHARED_KERNEL: "1"}))
            # The kernel loads its libraries while this process loads papermill.
            self._shared.side_door.execute("from evalkit import Experiment, Report", silent=True)
        yield self._shared

    def _execute(self, name: str, scratch: Path, given: Values, **variables: str) -> EvalkitError | None:
        copy = scratch / name  # papermill reads braces in a path as a template
        with self._kernel_for(name) as kernel:
            import papermill
            from nbclient.exceptions import DeadKernelError

            copy.write_text(_with_the_verdict_last(self._source(name)), encoding="utf-8")
            afresh = f"import os; os.environ.update({variables!r}); get_ipython().reset()"
            kernel.side_door.execute(afresh, silent=True, reply=True, timeout=120)
            quietly = {"progress_bar": False, "request_save_on_cell_execute": False, "stderr_file": sys.stderr}
            try:
                papermill.execute_notebook(
                    copy, copy, dict(given), kernel_name="python3", language="python", km=kernel, **quietly
                )
            except papermill.PapermillExecutionError as error:
                if error.ename in ERRORS:
                    return ERRORS[error.ename](error.evalue)
                return EvalkitError(f"Cell {error.exec_count} of {name} failed with {error.ename}: {error.evalue}")
            except KeyboardInterrupt:
                kernel.wind_down()
                raise
            except DeadKernelError:
                return EvalkitError(f"{name} was stopped early. {HOW_TO_RESUME}")
        return None


def _code_cells(notebook: Path) -> list[tuple[list[str], str]]:
    """The tags and the source of each."""
    try:
        cells = [cell for cell in json.loads(notebook.read_bytes())["cells"] if cell["cell_type"] == "code"]
        return [(cell["metadata"].get("tags", []), "".join(cell["source"])) for cell in cells]
    except (ValueError, LookupError, TypeError) as error:
        raise InputError(f"Cannot read the notebook {notebook}: it is damaged ({error}).") from error


def _with_the_verdict_last(notebook: Path) -> str:
    """The cell that fails on a hold would keep any that a user added below it out of the report."""
    book = json.loads(notebook.read_bytes())
    book["cells"].sort(key=lambda cell: "".join(cell["source"]).strip() == "report.raise_unless_passed()")
    return json.dumps(book)


def _declared(notebook: Path) -> dict[str, tuple[ast.expr | None, ast.expr]]:
    source = next((source for tags, source in _code_cells(notebook) if "parameters" in tags), "")
    return assignments(source)


def _literally(folder: Path) -> str:
    """To the notebooks, a bare "auto" or "latest" is not a folder's name."""
    return str(folder) if len(folder.parts) > 1 else f"./{folder}"


def _last_begun(out: Path) -> int | None:
    """When a run last began in the folder: each start writes one of these files anew."""
    return next(((out / name).stat().st_mtime_ns for name in (ROWS, EXPERIMENT) if (out / name).exists()), None)


def _keep(scratch: Path, out: Path) -> None:
    for executed in scratch.glob("*.ipynb"):
        RunFolder(out).write(executed.name, [executed.read_text(encoding="utf-8")])
