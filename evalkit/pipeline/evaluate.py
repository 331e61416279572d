"""`evaluate`: check, open the run folder, and have the backend score what is left."""

import platform
import re
import sys
from collections.abc import Collection, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path
from threading import Event
from typing import Any

from evalkit.dataset.strict import digest
from evalkit.display.progress import Progress, Watch, Watcher
from evalkit.errors import InputError
from evalkit.evaluators.base import Evaluator
from evalkit.files import AnyPath
from evalkit.pipeline.answering import Answering
from evalkit.pipeline.define import Evaluators, backend_or_default
from evalkit.pipeline.foresee import foresee
from evalkit.pipeline.manner import Manner
from evalkit.pipeline.staleness import answered_by_others, by_replaced_models, graded_as_written, unversioned
from evalkit.pipeline.variant import Variant
from evalkit.planning.binding import ANSWER
from evalkit.planning.check import Check
from evalkit.planning.plan import Backend, Job
from evalkit.results.run import Run, load_run
from evalkit.store.folder import GENERATED, Manifest, RunFolder
from evalkit.store.records import LOST, Answer, Result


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
    wait: bool = True,
    progress: Watch = True,
    stop: Event | None = None,
) -> Run:
    """Score the data and return the run. The same call again redoes errors, missing rows and what may be stale.

    `definition` may be a list of evaluators, with `mapping` and `thresholds` as for `define`. A `variant` generates
    the answers, `repeats` to each question. `sample` tries that many questions, which a later full run in the same
    folder keeps. `overwrite` replaces a different run in `out`, or the work of a model that no longer stands behind
    its name.
    `wait=False` returns once a cloud run has started. Setting `stop` from another thread ends the run early.
    """
    check = foresee(data, definition, backend_or_default(backend), variant, repeats, sample, mapping, thresholds)
    return carry_out(check, out, Manner(overwrite, wait, progress, stop or Event()))


def carry_out(check: Check, out: AnyPath | None, manner: Manner) -> Run:
    """Do what the check foresaw."""
    folder = RunFolder(out or default_folder(check))
    refuse_other_run(check, folder, manner.overwrite)
    with folder.locked():
        tried = open_run(check, folder, manner.overwrite)
        forget_unversioned(check, folder, tried, with_errors=manner.overwrite)
        earlier = folder.done()
        go_on(check, folder, manner)
        if earlier and not manner.stop.is_set():
            results = folder.results()
            # A function whose errors outlast a retry is as finished as it will get.
            failing = {name for (_, name), result in results.items() if result.outcome == "error"}
            if stale := {key for key in unversioned(check, results, tried, True) & earlier if key[1] in failing}:
                folder.forget(stale)
                go_on(check, folder, replace(manner, overwrite=False, only={name for _, name in stale}))
    return load_run(folder.path)


def refuse_other_run(check: Check, folder: RunFolder, overwrite: bool) -> None:
    folder.refuse_other_run(_as_before_upgrade(check, folder) or manifest_of(check), overwrite, check.data.source)
    held = folder.manifest()
    is_asked_again = isinstance(check, Answering) and not check.is_repeatable
    if is_asked_again and check.sample and held and held.sample is None and not overwrite:
        raise InputError(
            f"{folder.path} holds a whole run of {check.variant['model']}, which has no version, so a sample would "
            "replace its answers. Choose another folder, or pass overwrite=True (--overwrite)."
        )


def open_run(check: Check, folder: RunFolder, overwrite: bool) -> set[str]:
    """Make the locked folder hold this run, and return the rows that it was last asked for."""
    manifest = manifest_of(check)
    if (held := folder.manifest()) and held.graded_as_written and held.data_hash == manifest.data_hash:
        folder.forget(graded_as_written(check.sampled(None)))
        folder.save_manifest(replace(held, graded_as_written=False))
    if before := _as_before_upgrade(check, folder):
        upgraded = {old.name for old, new in zip(before.measures, manifest.measures, strict=True) if old != new}
        folder.forget({key for key in folder.results() if key[1] in upgraded})
        folder.save_manifest(replace(manifest, sample=folder.existing_manifest().sample))
    _name_abandoned_runs(folder, manifest)
    held = folder.manifest()
    rows = check.data.rows
    if check.backend and check.backend.target:  # the file's answer must not show as the target's, where that failed
        rows = [row | {"response": ""} for row in rows]
    folder.begin(manifest, zip(check.ids, rows, strict=True), overwrite)
    if check.data.generation and not check.variant.get("identity"):
        folder.drop([GENERATED])
        spent = zip(check.ids, check.data.generation.spent, strict=True)
        folder.record_generated({row_id: Answer({}, figures) for row_id, figures in spent if figures})
    return set(held.sample if held and held.sample is not None else check.ids)


def forget_unversioned(check: Check, folder: RunFolder, tried: Collection[str], with_errors: bool) -> None:
    """Once the rows `tried` are finished, forget what came from functions that may since have changed."""
    results = folder.results()
    is_finished = all((task.row_id, task.step.measure.name) in results for task in check.tasks if task.row_id in tried)
    if isinstance(check, Answering) and not check.is_repeatable and is_finished:
        folder.forget_answers(set(check.ids))
        if check.sample:
            folder.save_manifest(replace(folder.existing_manifest(), sample=check.sample))
    else:
        folder.forget(unversioned(check, results, tried, with_errors))


def go_on(check: Check, folder: RunFolder, manner: Manner) -> None:
    """Generate and score what the open folder lacks."""
    if isinstance(check, Answering):
        check = check.answered(folder, manner)
        held = folder.existing_manifest()
        if check.roles.keys() - held.roles.keys():  # such as the tool calls that a function handed back
            folder.save_manifest(replace(held, roles=check.roles | held.roles))
    serving = _score(check, folder, manner)
    if manner.stop.is_set() or not serving:
        return
    stale = by_replaced_models(folder.results(), serving)
    outdated = answered_by_others(folder.generated(), serving[ANSWER]) if ANSWER in serving else set()
    if stale or outdated:
        folder.forget(stale)
        folder.forget_answers(outdated)
        _score(check, folder, replace(manner, overwrite=False))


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


def default_folder(check: Check, root: Path = Path("runs")) -> Path:
    """Named after the data, the model and the prompt. A folder that holds the run already keeps its name."""
    mark = manifest_of(check).fingerprint[:8]
    parts = [Path(check.data.name).stem, check.variant.get("model"), check.variant.get("prompt_name")]
    return next(root.glob(f"*-{mark}"), root / f"{slug('-'.join(filter(None, parts)))}-{mark}")


def slug(name: str) -> str:
    """A folder's name that any system takes."""
    return re.sub(r"[^\w.-]+", "-", name)[:60].strip("-.") or "run"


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
        fingerprint=digest(check.data.fingerprint, check.ids, sorted(scoring), check.variant.get("identity")),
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
        variant=check.variant,
        older_columns=list(check.data.older_columns),
    )


def _name_abandoned_runs(folder: RunFolder, wanted: Manifest) -> None:
    if (held := folder.manifest()) and held.fingerprint != wanted.fingerprint:
        for ids in folder.state().get("service", {}).get("uncollected", []):
            print(f"The replaced run's cloud run goes on. To fetch it: evalkit import {ids} --out DIR", file=sys.stderr)


def _score(check: Check, folder: RunFolder, manner: Manner) -> dict[str, set[str]]:
    """Score what the folder lacks, and return the models that were found behind the judges' names."""
    assert check.backend is not None
    kept = {key: result for key, result in folder.results().items() if result.outcome not in LOST}
    decided = [result for result in check.decided if (result.row_id, result.evaluator) not in kept]
    keys = [(task.row_id, task.step.measure.name) for task in check.tasks]
    tasks = [task for task, key in zip(check.tasks, keys, strict=True) if key not in kept]
    tasks = [task for task in tasks if not manner.only or task.step.measure.name in manner.only]
    target, unanswered = check.backend.target, manner.failures.setdefault(manner.label, {})
    tasks = [task for task in tasks if task.row_id not in unanswered]
    scored = ((task, kept[key]) for task, key in zip(check.tasks, keys, strict=True) if key in kept)
    named = {task.step: task for task, result in scored if result.model or target}
    if tasks or decided:
        folder.drop_outputs()
    folder.record(decided)
    progress = Progress(len(check.tasks) + len(check.decided), label=f"Scoring {manner.label}".strip())
    progress.add((r.evaluator, r.outcome) for r in [*check.decided, *(kept[key] for key in keys if key in kept)])
    errors: dict[str, str] = {}
    del kept, keys  # they can be large, and scoring takes long

    with closing(Watcher(progress, manner.progress)) as watcher:

        def record(results: Sequence[Result]) -> None:
            folder.record(results)
            errors.update({result.row_id: result.reason for result in results if result.outcome == "error"})
            watcher.advance((result.evaluator, result.outcome) for result in results)

        witnesses = list(named.values()) if manner.overwrite else []
        how = manner.stop, manner.wait, manner.comes_back, witnesses
        job = Job(check.definition["name"], check.steps, tasks, folder, record, watcher.status, *how)
        try:
            check.backend.score(job)
        except BaseException:
            manner.stop.set()
            raise
    if target and errors:
        unanswered |= {row_id: errors[row_id] for row_id in errors.keys() - folder.generated().keys()}
    return job.serving
