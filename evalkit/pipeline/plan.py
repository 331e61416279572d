"""A checked run, ready to start."""

from pathlib import Path
from threading import Event

from evalkit.display.progress import Watch
from evalkit.files import AnyPath, user_path
from evalkit.pipeline.evaluate import carry_out, default_folder, manifest_of
from evalkit.pipeline.manner import Manner
from evalkit.planning.check import Check
from evalkit.results.run import Run
from evalkit.store.experiment import members_of
from evalkit.store.folder import RunFolder
from evalkit.store.records import Usage


class RunPlan:
    """One run and its folder. It shows as its estimate, and nothing is spent until `run`."""

    def __init__(self, check: Check, out: AnyPath | None = None) -> None:
        self.checks = {"": check}
        self.path: Path = user_path(out) if out else default_folder(check)

    @property
    def estimate(self) -> list[Usage]:
        return self.checks[""].estimate

    def holds_another_run(self) -> bool:
        held = RunFolder(self.path).manifest()
        return bool(members_of(self.path) or (held and held.fingerprint != manifest_of(self.checks[""]).fingerprint))

    def run(
        self,
        overwrite: bool = False,
        progress: Watch = True,
        stop: Event | None = None,
        wait: bool = True,
        resume: bool = False,
    ) -> Run:
        return carry_out(self.checks[""], self.path, Manner(overwrite, wait, progress, stop or Event()))

    def __repr__(self) -> str:
        return repr(self.checks[""])

    def _repr_html_(self) -> str:
        return self.checks[""]._repr_html_()
