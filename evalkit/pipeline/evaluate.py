"""`evaluate`: check, open the run folder, and have the backend score what is left."""

import platform
import re
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path
from threading import Event, Lock
from typing import Any

from evalkit.dataset.strict import digest
from evalkit.display.progress import Progress, progress_bar
from evalkit.evaluators.base import Evaluator
from evalkit.files import AnyPath
from evalkit.pipeline.define import Definition, backend_or_default, checked
from evalkit.pipeline.staleness import Key, by_replaced_models, graded_as_written, unversioned
from evalkit.planning.check import Check
from evalkit.planning.infer import Wanted
from evalkit.planning.plan import Backend, Job
from evalkit.results.run import Run, load_run
from evalkit.store.folder import Manifest, RunFolder
from evalkit.store.records import LOST, Result

Watch = bool | Callable[[Progress], None]  # whether to show a bar, or a function to give the live counts to


def evaluate(
    data: Any,
    definition: Definition | Mapping[str, Any] | Iterable[Wanted],
    out: AnyPath | None = None,
    *,
    backend: Backend | None = None,
    mapping: Mapping[str, str] | None = None,
    thresholds: Mapping[str, float] | None = None,
    sample: int | None = None,
    overwrite: bool = False,
    wait: bool = True,
    progress: Watch = True,
    stop: Event | None = None,
) -> Run:
    """Score the data and return the run. The same call again redoes errors, missing rows and what may be stale.

    `definition` may be a list of evaluators, with `mapping` and `thresholds` as for `define`. `sample` tries that
    many rows, which a later full run in the same folder keeps. `overwrite` replaces a different run in `out`,
    or the scores of a model that no longer stands behind the judge's name.
    `wait=False` returns once a cloud run has started. Setting `stop` from another thread ends the run early.
    """
    check = checked(data, definition, backend_or_default(backend), sample, mapping, thresholds)
    return carry_out(check, out, overwrite, wait, progress, stop)


def carry_out(
    check: Check, out: AnyPath | None, overwrite: bool, wait: bool, progress: Watch, stop: Event | None
) -> Run:
    """Do what the check foresaw. The arguments are those of `evaluate`."""
    manifest = manifest_of(check)
    folder = RunFolder(out or default_folder(manifest))
    stop = stop or Event()
    folder.refuse_other_run(_as_before_upgrade(check, folder) or manifest, overwrite, check.data.source)
    with folder.locked():
        if (held := folder.manifest()) and held.graded_as_written and held.data_hash == manifest.data_hash:
            folder.forget(graded_as_written(check))
            folder.save_manifest(replace(held, graded_as_written=False))
        if before := _as_before_upgrade(check, folder):
            upgraded = {old.name for old, new in zip(before.measures, manifest.measures, strict=True) if old != new}
            folder.forget({key for key in folder.results() if key[1] in upgraded})
            folder.save_manifest(replace(manifest, sample=folder.existing_manifest().sample))
        _name_abandoned_runs(folder, manifest)
        held = folder.manifest()
        tried = set(held.sample if held and held.sample is not None else check.ids)
        folder.begin(manifest, zip(check.ids, check.data.rows, strict=True), overwrite)
        earlier = folder.results()
        stale = unversioned(check, earlier, tried, with_errors=overwrite)
        folder.forget(stale)
        serving = _score(check, folder, wait, progress, stop, recheck=overwrite)
        earlier = {key: result for key, result in earlier.items() if key not in stale}
        if earlier and not stop.is_set():
            results = folder.results()
            # A function whose errors outlast a retry is as finished as it will get.
            failing = {name for (_, name), result in results.items() if result.outcome == "error"}
            stale = {key for key in unversioned(check, results, tried, True) & _done(earlier) if key[1] in failing}
            stale |= by_replaced_models(results, serving)
            if stale:
                folder.forget(stale)
                _score(check, folder, wait, progress, stop)
    return load_run(folder.path)


def _done(results: Mapping[Key, Result]) -> set[Key]:
    return {key for key, result in results.items() if result.outcome not in LOST}


def _as_before_upgrade(check: Check, folder: RunFolder) -> Manifest | None:
    """The run that the folder holds, if it is this one by an older version of a metric that costs nothing to redo."""
    held = folder.manifest()
    older = {m.name: m.version for m in held.measures if m.judge == Evaluator.judge} if held else {}
    if not held or all(older.get(step.measure.name) in (None, step.measure.version) for step in check.steps):
        return None
    steps = [
        replace(s, measure=replace(s.measure, version=older.get(s.measure.name, s.measure.version)))
        for s in check.steps
    ]
    before = manifest_of(replace(check, steps=steps))
    return before if before.fingerprint == held.fingerprint else None


def default_folder(manifest: Manifest) -> Path:
    slug = re.sub(r"[^\w-]+", "-", manifest.name).strip("-")[:60]
    return Path("runs", f"{slug}-{manifest.fingerprint[:8]}")


def manifest_of(check: Check) -> Manifest:
    backend = check.backend
    assert backend is not None
    # A stored run resumes only while this recipe for its fingerprint stays the same.
    scoring = []
    for step in check.steps:
        m = step.measure
        scoring.append(digest(m.name, m.signature, m.threshold, m.judge, m.version, step.fields, step.generated))
    return Manifest(
        name=check.definition["name"],
        fingerprint=digest(check.data.fingerprint, check.ids, sorted(scoring), backend.target),
        created=datetime.now(UTC).isoformat(timespec="milliseconds"),
        definition=dict(check.definition),
        measures=[step.measure for step in check.steps],
        roles=check.roles | ({"response": "response"} if backend.target else {}),
        data_name=check.data.name,
        data_hash=check.data.fingerprint,
        backend=backend.name,
        row_count=len(check.ids),
        notes=check.notes,
        versions={"evalkit": metadata.version("evalkit"), "python": platform.python_version()},
        sample=check.sample,
    )


def _name_abandoned_runs(folder: RunFolder, wanted: Manifest) -> None:
    if (held := folder.manifest()) and held.fingerprint != wanted.fingerprint:
        for ids in folder.state().get("service", {}).get("uncollected", []):
            print(f"The replaced run's cloud run goes on. To fetch it: evalkit import {ids} --out DIR", file=sys.stderr)


def _score(
    check: Check, folder: RunFolder, wait: bool, watch: Watch, stop: Event, recheck: bool = False
) -> dict[str, set[str]]:
    """Score what the folder lacks, and return the models that were found behind the judges' names."""
    assert check.backend is not None
    kept = {key: result for key, result in folder.results().items() if result.outcome not in LOST}
    decided = [result for result in check.decided if (result.row_id, result.evaluator) not in kept]
    keys = [(task.row_id, task.step.measure.name) for task in check.tasks]
    tasks = [task for task, key in zip(check.tasks, keys, strict=True) if key not in kept]
    named = {task.step: task for task, key in zip(check.tasks, keys, strict=True) if key in kept and kept[key].model}
    if tasks or decided:
        folder.drop_outputs()
    folder.record(decided)
    progress = Progress(total=len(check.tasks) + len(check.decided))
    progress.add((r.evaluator, r.outcome) for r in [*check.decided, *(kept[key] for key in keys if key in kept)])
    del kept, keys  # they can be large, and scoring takes long
    reporting = Lock()

    with progress_bar(progress.total, progress.done, show=watch is True) as bar:

        def record(results: Sequence[Result]) -> None:
            folder.record(results)
            with reporting:
                progress.add((result.evaluator, result.outcome) for result in results)
                bar.update(len(results))
                if callable(watch):
                    watch(progress)

        def status(text: str) -> None:
            progress.status = text
            bar.set_postfix_str(text)
            if callable(watch):
                watch(progress)

        witnesses = list(named.values()) if recheck else []
        job = Job(check.definition["name"], check.steps, tasks, folder, record, status, stop, wait, witnesses)
        try:
            check.backend.score(job)
        except BaseException:
            stop.set()
            raise
    return job.serving
