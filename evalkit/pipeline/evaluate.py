"""`evaluate`: load the data, check it, answer, score, and open the run."""

from collections.abc import Mapping
from threading import Event
from typing import TYPE_CHECKING, Any

from evalkit.answers.variant import Variant
from evalkit.dataset import load
from evalkit.display.progress import Watch
from evalkit.files import AnyPath, user_path
from evalkit.pipeline.call import calling
from evalkit.pipeline.check import Check
from evalkit.pipeline.define import Evaluators, checked
from evalkit.pipeline.folders import default_folder, holds_another_run, refuse_other_run
from evalkit.pipeline.open_run import OpenRun
from evalkit.planning.plan import Backend
from evalkit.store.folder import RunFolder

if TYPE_CHECKING:
    from evalkit.results.run import Run


def evaluate(
    data: Any,
    definition: Evaluators,
    out: AnyPath | None = None,
    *,
    backend: Backend | None = None,
    variant: Variant | None = None,
    repeats: int = 1,
    mapping: Mapping[str, str] | None = None,
    thresholds: Mapping[str, float] | None = None,
    sample: int | None = None,
    overwrite: bool = False,
    resume: bool = False,
    wait: bool = True,
    progress: Watch = True,
    stop: Event | None = None,
) -> "Run":
    """Score the data and return the run. The same call again redoes only errors and missing rows.

    `definition` may be a list of evaluators, with `mapping` and `thresholds` as for `define`. A `variant` generates
    the answers, `repeats` to each question. `sample` tries that many questions, which a later full run in the same
    folder keeps. `overwrite` replaces a different run in `out`, or the work of a model that no longer stands behind
    its name. A function with no version starts afresh at each call, unless `resume` says that it has not changed.
    `wait=False` returns once a cloud run has started. Setting `stop` from another thread ends the run early.
    """
    dataset = load(data)
    check = checked(dataset, definition, backend, variant, repeats, sample, mapping, thresholds)
    return RunPlan(check, out).run(overwrite, progress, stop, wait, resume)


class RunPlan:
    """A checked run and its folder. It shows as its estimate, and nothing is spent until `run`."""

    def __init__(self, check: Check, out: AnyPath | None = None) -> None:
        self.check, self.estimate = check, check.estimate
        self.checks = {"": check}  # by variant, as an Experiment has them
        self.path = user_path(out) if out else default_folder(check)

    def run(
        self,
        overwrite: bool = False,
        progress: Watch = True,
        stop: Event | None = None,
        wait: bool = True,
        resume: bool = False,
    ) -> "Run":
        """The arguments are as for `evaluate`."""
        check, folder = self.check, RunFolder(self.path)
        assert check.backend
        refuse_other_run(check, folder, overwrite, resume)
        with folder.locked(), calling(check.backend.cache, overwrite, progress, stop, wait, check.unversioned) as call:
            run = OpenRun(check, folder, check.sample, overwrite, resume)
            to_score = run.answer(call)  # see pipeline/answer.py
            run.score(to_score, call)  # see pipeline/score.py, and pipeline/reuse.py for what is not paid for again
        return run.opened()

    def holds_another_run(self) -> bool:
        """Whether its folder has the results of other inputs."""
        return holds_another_run(self.check, RunFolder(self.path))

    def __repr__(self) -> str:
        return repr(self.check)

    def _repr_html_(self) -> str:
        return self.check._repr_html_()
