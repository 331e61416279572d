"""A checked run in its locked folder, going through the two stages that cost: answering and scoring."""

import sys
from collections.abc import Iterable, Set
from dataclasses import replace
from typing import TYPE_CHECKING

from evalkit.dataset.strict import digest
from evalkit.display.wording import Finding, sentences
from evalkit.errors import InputError
from evalkit.pipeline import reuse
from evalkit.pipeline.answer import answer
from evalkit.pipeline.call import Call
from evalkit.pipeline.check import Check
from evalkit.pipeline.folders import is_same_run, manifest_of, refuse_other_run
from evalkit.pipeline.score import score
from evalkit.planning.check import Work
from evalkit.store.folder import GENERATED, ROWS, SCORES, STATE, USAGE, Manifest, RunFolder
from evalkit.store.records import LOST, Answer
from evalkit.store.state import Pair, RunState

if TYPE_CHECKING:
    from evalkit.results.run import Run

FIRST_ANSWERS = 8  # that show whether a function hands back the columns that the evaluators need
RENEWED = (
    "fingerprint",
    "measures",
    "notes",
    "variant",
    "older_columns",
    "has_unversioned",
    "graded_as_written",
    "stopped",
)


class OpenRun:
    """`sample` is the rows to try, if not all. Rows that an earlier call began stay in the run beside them."""

    def __init__(
        self, check: Check, folder: RunFolder, sample: list[str] | None, overwrite: bool, resume: bool
    ) -> None:
        refuse_other_run(check, folder, overwrite, resume)  # again, now that the folder is locked
        self.check, self.folder, self.sample = check, folder, sample
        manifest, held = replace(manifest_of(check), sample=sample), folder.manifest()
        keeps_answers = not check.questions or reuse.trusts_answers(check.questions.source, resume)
        if held and not is_same_run(check, held):
            _clear(folder, check.keys, keep_answers=_has_the_same_answers(manifest, held))
            held = None

        results = folder.results()
        outdated = reuse.outdated(results, check, held, resume) if held else set()
        folder.forget(outdated)
        standing = [result for pair, result in results.items() if pair not in outdated]
        self.state = RunState(standing, folder.generated() if check.questions else {}, folder)
        if not keeps_answers:
            self.state.forget_answers({*self.state.answers, *(row_id for row_id, _ in results)})
        self._begun: set[Pair] = {pair for pair, result in self.state.results.items() if result.outcome not in LOST}
        if keeps_answers:
            self._begun |= folder.in_flight()
        if keeps_answers and check.sample:  # a sample must not leave a row worse off than it found it
            self._begun |= outdated

        if held and keeps_answers:
            renewed = {name: getattr(manifest, name) for name in RENEWED}
            manifest = replace(held, sample=_joined(held.sample, sample), **renewed)
        folder.begin(manifest, zip(check.ids, check.data.rows, strict=True))
        if check.data.generation and not check.questions:  # the answers came from `generate`
            spent = zip(check.ids, check.data.generation.spent, strict=True)
            folder.drop([GENERATED])
            folder.record_generated({row_id: Answer({}, figures) for row_id, figures in spent if figures})

    def grow(self, sample: list[str] | None) -> None:
        """Take in more rows."""
        held, self.sample = self.folder.existing_manifest(), sample
        self._update(held, sample=_joined(held.sample, sample), stopped="")

    def answer(self, call: Call) -> Work:
        """The scoring that the answers call for: the file's own, or those that the variant gives now."""
        check, state = self.check, self.state
        if not check.questions:
            return check
        begun = {*state.answers, *(row_id for row_id, _ in self._begun)}
        tried = set(self.sample or check.ids) | begun
        ids, cache = [row_id for row_id in check.ids if row_id in tried], check.answer_cache(call.cache)
        if not state.answers and self._awaits_columns():
            answer(check.questions, sorted(ids, key=digest)[:FIRST_ANSWERS], state, call, cache)
            if not call.stop.is_set() and (problems := check.on_answers(state.answers).problems):
                raise InputError(*dict.fromkeys(problems))
        failures = answer(check.questions, ids, state, call, cache)

        work = check.on_answers(state.answers)
        for row_id, why in failures.items():
            reason = sentences(Finding("no_answer"), why)
            work.decided += [step.result(row_id, "error", reason=reason) for step in work.steps]
        held = self.folder.existing_manifest()
        if state.answers:
            self._update(held, roles=work.roles | held.roles)  # such as the tool calls that a function handed back
        return work

    def score(self, work: Work, call: Call) -> None:
        assert self.check.backend
        if self.sample is not None:
            tried = set(self.sample)
            tasks = [task for task in work.tasks if task.row_id in tried or task.pair in self._begun]
            decided = [r for r in work.decided if r.row_id in tried or (r.row_id, r.evaluator) in self._begun]
            work = replace(work, tasks=tasks, decided=decided)
        score(work, self.check.backend, self.state, call)

    def opened(self) -> "Run":
        """The run as it stands."""
        from evalkit.results.run import Run  # with pandas, which no call should wait for

        rows = dict(zip(self.check.ids, self.check.data.rows, strict=True))
        return Run(self.folder, self.folder.existing_manifest(), rows)

    def _awaits_columns(self) -> bool:
        """Whether a function's answers could turn out not to suit the evaluators."""
        check = self.check
        read = {column for step in check.steps for column in step.fields.values()}
        settled = {check.roles.get(role) for role in ("query", "response", "ground_truth")}
        return bool(check.questions and check.questions.source.kind == "function" and read - settled)

    def _update(self, held: Manifest, **changes: object) -> None:
        if (manifest := replace(held, **changes)) != held:  # type: ignore[arg-type]
            self.folder.save_manifest(manifest)


def standing_work(check: Check, folder: RunFolder) -> RunState:
    """What a call without `resume` would find standing in the folder, which is left as it is."""
    held = folder.manifest()
    if not (held and is_same_run(check, held)) or (check.questions and not check.questions.source.is_versioned):
        return RunState()
    results = folder.results()
    outdated = reuse.outdated(results, check, held, resume=False)
    return RunState([result for pair, result in results.items() if pair not in outdated], folder.generated())


def _has_the_same_answers(wanted: Manifest, held: Manifest) -> bool:
    """Whether the same source was asked about the same rows, so that only the scoring differs."""
    is_same_source = "identity" in held.variant and held.variant["identity"] == wanted.variant.get("identity")
    return is_same_source and held.data_hash == wanted.data_hash


def _clear(folder: RunFolder, keys: Set[str], keep_answers: bool) -> None:
    """Remove another run, but for its cloud runs that are working on any of these keys."""
    useful = []
    for run in folder.state().get("cloud_runs", []):
        if run["settled"]:
            continue
        if any(not keys.isdisjoint(its_keys) for its_keys in run.get("keys", {}).values()):
            useful.append(run)
        elif run["run_id"]:
            command = f"evalkit import {run['eval_id']} {run['run_id']} --out DIR"
            print(f"The replaced run's cloud run goes on. To fetch it: {command}", file=sys.stderr)
    folder.drop_outputs()
    folder.drop([SCORES, USAGE, ROWS] if keep_answers else [SCORES, USAGE, ROWS, GENERATED])
    if useful:
        folder.save_state({"cloud_runs": useful})
    else:
        folder.drop([STATE])


def _joined(sample: Iterable[str] | None, other: Iterable[str] | None) -> list[str] | None:
    return None if sample is None or other is None else sorted({*sample, *other})
