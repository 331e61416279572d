"""`experiment`: an ordinary run for each variant, in one folder, and their ranking."""

import sys
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from threading import Event
from typing import Any

from evalkit.chat.model import ChatJudge
from evalkit.comparison.ranking import Ranking, Standard, looks
from evalkit.comparison.stopping import Stop, losers, still_in_doubt
from evalkit.dataset import load
from evalkit.dataset.repeats import first_questions, questions_of
from evalkit.dataset.strict import digest
from evalkit.display import blocks
from evalkit.display.progress import Watch
from evalkit.display.wording import counted, listed
from evalkit.errors import InputError
from evalkit.evaluators.fingerprint import running
from evalkit.files import AnyPath, user_path
from evalkit.pipeline.answer_files import answers_to
from evalkit.pipeline.answering import Answering
from evalkit.pipeline.define import Evaluators, backend_or_default, reusable
from evalkit.pipeline.evaluate import (
    default_folder,
    forget_unversioned,
    go_on,
    manifest_of,
    open_run,
    refuse_other_run,
    slug,
)
from evalkit.pipeline.foresee import NOTHING_TO_REPEAT, foresee
from evalkit.pipeline.manner import Manner
from evalkit.pipeline.plan import RunPlan
from evalkit.pipeline.preflight import refuse_unusable
from evalkit.pipeline.variant import Variant
from evalkit.planning.check import Check, estimated
from evalkit.planning.plan import Backend
from evalkit.results.run import load_run
from evalkit.store.experiment import Members, members_of
from evalkit.store.folder import MANIFEST, OUTPUTS, RunFolder
from evalkit.store.records import Usage, added_up


class Experiment(blocks.Shown):
    """A checked experiment. It shows as its estimate, and nothing is spent until `run`. See `experiment`."""

    def __init__(
        self,
        questions: Any,
        variants: Mapping[str, Any],
        evaluators: Evaluators,
        out: AnyPath | None = None,
        backend: Backend | None = None,
        repeats: int = 1,
        stop_early: bool = False,
        *,
        mapping: Mapping[str, str] | None = None,
        thresholds: Mapping[str, float] | None = None,
        sample: int | None = None,
        gates: Iterable[str] = (),
        **standard: Any,
    ) -> None:
        _refuse_misuse(questions, variants, repeats)
        self.backend, self.stop_early, self.sample = backend_or_default(backend), stop_early, sample
        self.standard = Standard(gates, **standard)  # type: ignore[arg-type]
        evaluators, self.checks = reusable(evaluators), dict[str, Check]()
        questions = None if questions is None else load(questions)
        adjusted: dict[str, Any] = {"sample": sample, "mapping": mapping, "thresholds": thresholds}
        check_of = partial(foresee, definition=evaluators, backend=self.backend, **adjusted)
        problems: dict[str, list[str]] = {}
        for name, variant in variants.items():
            try:
                if isinstance(variant, Variant):
                    self.checks[name] = check_of(data=questions, variant=variant, repeats=repeats)
                else:
                    self.checks[name] = check_of(data=answers_to(questions, load(variant), evaluators, mapping))
            except InputError as error:
                for problem in error.problems:
                    problems.setdefault(problem, []).append(name)
        if problems:
            raise InputError(*(p if len(of) == len(variants) else f"{listed(of)}: {p}" for p, of in problems.items()))
        refuse_unusable(self.checks, self.standard)
        self.path, self._is_named = user_path(out) if out else self._default_path(), bool(out)
        # Under a name of the user's, a changed variant is refused. Otherwise it gets a folder of its own.
        folders = {name: self.path / slug(name) for name in self.checks}
        folders = folders if out else {name: default_folder(check, self.path) for name, check in self.checks.items()}
        if len({str(folder).casefold() for folder in folders.values()}) < len(folders):
            raise InputError(
                f"Two of {listed(list(folders))} are the same variant, or are named too much alike for a folder."
            )
        self.folders = {name: RunFolder(folder) for name, folder in folders.items()}

    @property
    def estimate(self) -> list[Usage]:
        """The calls and tokens that each model would be asked for, if no variant stops early."""
        return self._estimate_of(self._unfinished())

    def holds_another_run(self) -> bool:
        """Whether running it would replace, or be refused by, the results of other inputs in its folder."""
        held = members_of(self.path)
        ranked = (held.folders if held else self.checks).keys()
        # Variants may be added to a ranking, though not by a trial.
        is_kept = ranked == self.checks.keys() or (ranked < self.checks.keys() and not self.sample)
        others = (RunPlan(check, self.folders[name].path).holds_another_run() for name, check in self.checks.items())
        return (self.path / MANIFEST).exists() or not is_kept or any(others)

    def run(
        self,
        overwrite: bool = False,
        progress: Watch = True,
        stop: Event | None = None,
        wait: bool = True,
        resume: bool = False,
    ) -> Ranking:
        """Run every variant, and rank them. The arguments are as for `evaluate`."""
        manner = Manner(overwrite, wait, progress, stop or Event())
        self._refuse_other_runs(manner)
        for name, folder in self.folders.items():
            if (earlier := self._paid_for(name)) is not folder:
                folder.copy_from(earlier)
        functions = [
            check.source for check in self.checks.values() if isinstance(check, Answering) and callable(check.source)
        ]
        with ExitStack() as held, running(functions):
            for folder in [RunFolder(self.path), *self.folders.values()]:
                held.enter_context(folder.locked())
            self._begin(overwrite)
            ranking = self._race(manner, barred=set())
            barred: set[str] = set()
            # A variant that lost to one which then may not ship is back in the race.
            while not manner.stop.is_set() and (doubted := still_in_doubt(self._stops, ranking) - barred):
                barred |= doubted
                ranking = self._race(replace(manner, overwrite=False), barred)
            self._members(finished=wait and not manner.stop.is_set()).save(self.path)
        return ranking

    def _begin(self, overwrite: bool) -> None:
        held = members_of(self.path)
        is_resumed = held == self._members(finished=False)
        if not held or list(held.folders.items()) != list(self._members(finished=False).folders.items()):
            RunFolder(self.path).drop_outputs()  # otherwise they go once a score changes
        for name, check in self.checks.items():
            first = check.sampled(self._looks[0]) if self._looks else check
            tried = open_run(first, self.folders[name], overwrite)
            if not is_resumed:
                forget_unversioned(check, self.folders[name], tried, with_errors=True)
        self._members(finished=False).save(self.path)

    def _race(self, manner: Manner, barred: Collection[str]) -> Ranking:
        """Score more and more rows of the variants that have not lost. None is stopped for losing to one `barred`."""
        self._stops: dict[str, Stop] = {}
        for size in self._looks:
            left = {name: check.sampled(size) for name, check in self.checks.items() if name not in self._stops}
            self._advance(left, manner)
            manner = replace(manner, overwrite=False)  # the models behind the names are confirmed once
            if manner.stop.is_set():
                break
            runs = {name: load_run(self.folders[name].path) for name in left}
            first = next(iter(left.values()))
            questions = first_questions(questions_of(first.data, first.ids), size)
            self._stops |= losers(runs, questions, self.standard, len(self._looks) * (len(self.checks) - 1), barred)
        if not manner.stop.is_set():
            self._advance({name: check for name, check in self.checks.items() if name not in self._stops}, manner)
        for name, stop in self._stops.items():
            manifest = self.folders[name].existing_manifest()
            seen = {row_id for row_id, _ in self.folders[name].results()}
            if len(seen) < manifest.row_count:  # one that an earlier call finished has seen every row
                self.folders[name].save_manifest(replace(manifest, sample=sorted(seen), stopped=stop.why))
        return Ranking({name: load_run(folder.path) for name, folder in self.folders.items()}, self.standard, self.path)

    def _advance(self, checks: Mapping[str, Check], manner: Manner) -> None:
        for name, check in checks.items():
            open_run(check, self.folders[name], overwrite=False)
        passes = [manner]
        if self.backend.name == "Foundry" and manner.wait:  # start every cloud run before waiting for any
            passes = [replace(manner, wait=False, comes_back=True), replace(manner, overwrite=False)]
        for how in passes:
            for name, check in checks.items():
                if not manner.stop.is_set():
                    go_on(check, self.folders[name], replace(how, label=name))

    @property
    def _looks(self) -> list[int]:
        first = next(iter(self.checks.values()))
        return looks(len(set(questions_of(first.data, first.ids)))) if self.stop_early and not self.sample else []

    def _members(self, finished: bool) -> Members:
        return Members({name: folder.path.name for name, folder in self.folders.items()}, finished, vars(self.standard))

    def _default_path(self) -> Path:
        """Other variants get another folder, so that no ranking and its report are replaced."""
        first = next(iter(self.checks.values()))
        variants = [(name, manifest_of(check).fingerprint) for name, check in self.checks.items()]
        return Path("runs", f"{slug(Path(first.data.name).stem)}-variants-{digest(variants)[:8]}")

    def _paid_for(self, name: str) -> RunFolder:
        """The variant's folder or, if evalkit names the folders, its copy in the experiment that got furthest."""
        own = self.folders[name]
        if self._is_named or own.path.exists() or not getattr(self.checks[name], "is_repeatable", True):
            return own
        copies = self.path.parent.glob(f"*-variants-*/*-{manifest_of(self.checks[name]).fingerprint[:8]}")
        return max(map(RunFolder, copies), key=lambda copy: len(copy.results()), default=own)

    def _refuse_other_runs(self, manner: Manner) -> None:
        if self.stop_early and not manner.wait:
            raise InputError("Stopping early needs each look's results, so it cannot go without waiting.")
        if self.path.is_file() or (self.path / MANIFEST).exists():
            raise InputError(f"{self.path} is a file or holds a single run. Give the experiment a folder of its own.")
        if not members_of(self.path) and (taken := [name for name in OUTPUTS if (self.path / name).exists()]):
            raise InputError(f"{self.path} is not an experiment's folder and has its own {taken[0]}. Choose another.")
        for name, check in self.checks.items():
            refuse_other_run(check, self.folders[name], manner.overwrite)

    def _unfinished(self) -> list[str]:
        """The variants for which there may be something to pay."""

        def is_finished(check: Check, folder: RunFolder) -> bool:
            held = folder.manifest()
            if (
                not held
                or held.fingerprint != manifest_of(check).fingerprint
                or not getattr(check, "is_repeatable", True)
            ):
                return False
            done = folder.done()
            return all((task.row_id, task.step.measure.name) in done for task in check.tasks)

        return [name for name, check in self.checks.items() if not is_finished(check, self._paid_for(name))]

    def _estimate_of(self, names: Iterable[str]) -> list[Usage]:
        return added_up(usage for name in names for usage in self.checks[name].estimate)

    def _remarks(self) -> Iterator[str]:
        """Each once. One that counts for some variants, or for each by itself, names them."""
        holders = defaultdict(list)
        for name, check in self.checks.items():
            for note in dict.fromkeys(check.remarks()):
                holders[note].append(name)
        for note, names in holders.items():
            is_of_all = len(names) == len(self.checks) and note not in self.checks[names[0]].review.savings
            yield note if is_of_all else f"{'Each of ' if names[1:] else ''}{listed(names)}: {note}"

    def _view(self) -> blocks.Block:
        unfinished, lines = self._unfinished(), []
        for name, check in self.checks.items():
            calls = sum(usage.calls for usage in check.estimate) if name in unfinished else 0
            source = manifest_of(check).made_by or check.data.name
            lines.append(
                {"variant": name, "answers from": source, "rows": len(check.sample or check.ids), "calls": calls}
            )
        estimate = self._estimate_of(unfinished)
        notes = list(map(estimated, estimate))
        if len(costs := [usage.cost for usage in estimate if usage.cost is not None]) > 1:
            notes.append(f"In all, about {sum(costs):,.4g} for the models that have prices.")
        notes += ["That is the most, since losers will stop early."] if self._looks else []
        notes += self._remarks()
        first = next(iter(self.checks))
        title = f"Ready: {counted(len(lines), 'variant')}, with {first} as the baseline."
        return blocks.card(title, [blocks.table(lines)], map(blocks.private, notes))


def experiment(
    questions: Any,
    variants: Mapping[str, Any],
    evaluators: Evaluators,
    out: AnyPath | None = None,
    backend: Backend | None = None,
    repeats: int = 1,
    stop_early: bool = False,
    *,
    overwrite: bool = False,
    progress: Watch = True,
    stop: Event | None = None,
    **options: Any,
) -> Ranking:
    """Run each variant into a folder of its name under `out`, and rank them against the first.

    A variant is a `Variant`, or a file or Dataset of answers. The same call resumes, and one with a variant added
    pays for that one. `stop_early` drops a variant once it is shown to be worse than the leader or cannot pass a gate.
    `mapping`, `thresholds`, `sample` and the arguments listed here are as for `evaluate`, and `gates`, `margin` and the
    rest as for `rank`.
    """
    planned = Experiment(questions, variants, evaluators, out, backend, repeats, stop_early, **options)
    if progress is True:
        print(planned, file=sys.stderr)
    return planned.run(overwrite, progress, stop)


def _refuse_misuse(questions: Any, variants: Any, repeats: int) -> None:
    if (
        not isinstance(variants, Mapping)
        or not variants
        or not all(isinstance(name, str) and name for name in variants)
    ):
        raise InputError('variants go by name, as in {"current": "answers.jsonl", "short": ek.Variant(model, prompt)}.')
    for name, variant in variants.items():
        if callable(variant) or isinstance(variant, ChatJudge):
            raise InputError(f"{name}: a model or a function goes inside ek.Variant(...).")
    generates = any(isinstance(variant, Variant) for variant in variants.values())
    if questions is None and generates:
        raise InputError("A model or a function needs questions to answer.")
    if repeats != 1 and not generates:
        raise InputError(NOTHING_TO_REPEAT)
