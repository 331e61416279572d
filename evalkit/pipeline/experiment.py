"""`experiment`: an ordinary run for each variant, in one folder, and their ranking."""

import sys
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from threading import Event
from typing import Any

from evalkit.answers.prompt_names import names_of
from evalkit.answers.sources import FunctionSource
from evalkit.answers.variant import Variant
from evalkit.chat.model import ChatJudge
from evalkit.comparison.ranking import Ranking, looks
from evalkit.comparison.standard import Standard
from evalkit.comparison.stopping import Stop, losers, still_in_doubt
from evalkit.dataset import load
from evalkit.dataset.repeats import first_questions, has_repeats, questions_of
from evalkit.dataset.strict import digest
from evalkit.dataset.trials import trials_in
from evalkit.display import blocks
from evalkit.display.progress import Watch
from evalkit.display.wording import advised, listed, say, sentences
from evalkit.errors import InputError
from evalkit.evaluators.fingerprint import running
from evalkit.files import AnyPath, user_path
from evalkit.pipeline.answer_files import answers_to
from evalkit.pipeline.call import Call, calling
from evalkit.pipeline.check import NOTHING_TO_REPEAT, Check, estimate_of, estimated, unpaid
from evalkit.pipeline.define import Evaluators, backend_or_default, checked, reusable
from evalkit.pipeline.folders import (
    default_folder,
    fingerprint,
    holds_another_run,
    is_same_run,
    manifest_of,
    refuse_other_run,
    slug,
)
from evalkit.pipeline.open_run import OpenRun, standing_work
from evalkit.pipeline.preflight import refuse_unusable
from evalkit.planning.plan import Backend
from evalkit.store.cache import Cache
from evalkit.store.experiment import Members, members_of, move, run_folders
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
        check_of = partial(checked, definition=evaluators, backend=self.backend, **adjusted)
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
            whose = {problem: f"{listed(of)}:" for problem, of in problems.items() if len(of) < len(variants)}
            raise InputError(*(sentences(whose.get(problem, ""), problem) for problem in problems))
        refuse_unusable(self.checks, self.standard)
        self._name_prompts(variants)
        self.path = user_path(out) if out else self._default_path()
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
        return added_up(usage for usages in self._estimates().values() for usage in usages)

    def holds_another_run(self) -> bool:
        """Whether running it would replace, or be refused by, the results of other inputs in its folder."""
        held = members_of(self.path)
        new_names = {folder.path.name: name for name, folder in self._renamed().items()}
        ranked = {new_names.get(inner, name) for name, inner in held.folders.items()} if held else set(self.checks)
        # Variants may be added to a ranking, though not by a trial.
        is_kept = ranked == self.checks.keys() or (ranked < self.checks.keys() and not self.sample)
        others = (holds_another_run(check, self.folders[name]) for name, check in self.checks.items())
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
        self._refuse_misplaced(overwrite, wait, resume)
        sources = [check.questions.source for check in self.checks.values() if check.questions]
        functions = [source.function for source in sources if isinstance(source, FunctionSource)]
        unversioned = {name for check in self.checks.values() for name in check.unversioned}
        with ExitStack() as stack, running(functions):
            stack.enter_context(RunFolder(self.path).locked())
            for name, folder in self._renamed().items():
                move(folder, self.folders[name].path)
            for folder in self.folders.values():
                stack.enter_context(folder.locked())
            call = stack.enter_context(calling(self.backend.cache, overwrite, progress, stop, wait, unversioned))
            runs = self._open(overwrite, resume)
            ranking, stops = self._race(runs, call, barred=set())
            barred: set[str] = set()
            # A variant that lost to one which then may not ship is back in the race.
            while not call.stop.is_set() and (doubted := still_in_doubt(stops, ranking) - barred):
                barred |= doubted
                ranking, stops = self._race(runs, call, barred)
            self._members(finished=wait and not call.stop.is_set()).save(self.path)
        return ranking

    def _name_prompts(self, variants: Mapping[str, Any]) -> None:
        """Each typed prompt's run records it under the words in which it differs from the others."""
        typed = [name for name, variant in variants.items() if isinstance(getattr(variant, "prompt", None), str)]
        for name, words in zip(typed, names_of([variants[name].prompt for name in typed]), strict=True):
            if words and (generation := self.checks[name].data.generation):
                generation.variant["prompt_name"] = words

    def _renamed(self) -> dict[str, RunFolder]:
        """The folders that hold variants under earlier names, since a prompt's name depends on the other prompts."""
        in_use = [self.path, *(folder.path for folder in self.folders.values())]
        spare = [RunFolder(path) for path in run_folders(self.path) if path not in in_use]
        found = {}
        for name in [name for name, folder in self.folders.items() if not folder.path.exists()]:
            if same := [folder for folder in spare if is_same_run(self.checks[name], folder.manifest())]:
                found[name] = same[0]
                spare.remove(same[0])
        return found

    def _open(self, overwrite: bool, resume: bool) -> dict[str, OpenRun]:
        held, members = members_of(self.path), self._members(finished=False)
        if not held or list(held.folders.items()) != list(members.folders.items()) or held.standard != members.standard:
            RunFolder(self.path).drop_outputs()  # otherwise they go once a score changes
        members.save(self.path)
        size = next(iter(self._looks), self.sample)
        return {
            name: OpenRun(check, self.folders[name], check.first_rows(size), overwrite, resume)
            for name, check in self.checks.items()
        }

    def _race(
        self, runs: Mapping[str, OpenRun], call: Call, barred: Collection[str]
    ) -> tuple[Ranking, dict[str, Stop]]:
        """Score more and more rows of the variants that have not lost. None is stopped for losing to one `barred`."""
        stops: dict[str, Stop] = {}
        first, looks = next(iter(self.checks.values())), self._looks
        for size in [*looks, self.sample]:
            left = {name: run for name, run in runs.items() if name not in stops}
            self._advance(left, size, call)
            if call.stop.is_set() or size == self.sample:
                break
            so_far = {name: run.opened() for name, run in left.items()}
            questions = first_questions(questions_of(first.data, first.ids), size or 0)
            stops |= losers(so_far, questions, self.standard, len(looks) * (len(runs) - 1), barred)
        for name, stop in stops.items():
            manifest = self.folders[name].existing_manifest()
            seen = {row_id for row_id, _ in runs[name].state.results}
            if len(seen) < manifest.row_count:  # one that an earlier call finished has seen every row
                self.folders[name].save_manifest(replace(manifest, sample=sorted(seen), stopped=stop.why))
        ranked = {name: run.opened() for name, run in runs.items()}
        return Ranking(ranked, self.standard, self.path), stops

    def _advance(self, runs: Mapping[str, OpenRun], size: int | None, call: Call) -> None:
        """Answer and score that many questions of each variant."""
        for run in runs.values():
            run.grow(run.check.first_rows(size))
        passes = [(call, call)]  # how to answer, and how to score
        if self.backend.name == "Foundry" and call.wait:  # start every cloud run of a stage before waiting for any
            starting = replace(call, wait=False, comes_back=True)
            passes = [(starting, starting), (call, starting), (call, call)]
        for answering, scoring in passes:
            for name, run in runs.items():
                if not call.stop.is_set():
                    run.score(run.answer(replace(answering, label=name)), replace(scoring, label=name))
        if not call.models.checks_finished_work:
            _refuse_two_models(runs)

    @cached_property
    def _looks(self) -> list[int]:
        """Files of trials are scored whole, since a look would split a question's trials."""
        if not self.stop_early or self.sample:
            return []
        first, *_ = checks = self.checks.values()
        if any(not has_repeats(check.data) and trials_in(check.data, check.roles) for check in checks):
            return []
        return looks(len(set(questions_of(first.data, first.ids))))

    def _members(self, finished: bool) -> Members:
        return Members({name: folder.path.name for name, folder in self.folders.items()}, finished, vars(self.standard))

    def _default_path(self) -> Path:
        """Other variants get another folder, so that no ranking and its report are replaced."""
        first = next(iter(self.checks.values()))
        variants = [(name, fingerprint(check)) for name, check in self.checks.items()]
        return Path("runs", f"{slug(Path(first.data.name).stem)}-variants-{digest(variants)[:8]}")

    def _refuse_misplaced(self, overwrite: bool, wait: bool, resume: bool) -> None:
        if self.stop_early and not wait:
            raise InputError("Stopping early needs each look's results, so it cannot go without waiting.")
        if self.path.is_file() or (self.path / MANIFEST).exists():
            raise InputError(f"{self.path} is a file or holds a single run. Give the experiment a folder of its own.")
        if not members_of(self.path) and (taken := [name for name in OUTPUTS if (self.path / name).exists()]):
            raise InputError(f"{self.path} is not an experiment's folder and has its own {taken[0]}. Choose another.")
        for name, check in self.checks.items():
            refuse_other_run(check, self.folders[name], overwrite, resume)

    def _estimates(self) -> dict[str, list[Usage]]:
        """Each variant's, without what its folder holds or an earlier variant pays for."""
        counted_keys: set[str] = set()
        folders = self.folders | self._renamed()
        with closing(Cache(self.backend.cache)) as cache:
            return {
                name: estimate_of(check, unpaid(check, standing_work(check, folders[name]), cache), counted_keys)
                for name, check in self.checks.items()
            }

    def _remarks(self) -> Iterator[str]:
        """Each once. One that counts for some variants, or for each by itself, names them."""
        holders = defaultdict(list)
        for name, check in self.checks.items():
            for note in dict.fromkeys(check.remarks()):
                holders[note].append(name)
        for note, names in holders.items():
            is_of_all = len(names) == len(self.checks) and note not in self.checks[names[0]].savings
            whose = say("Each of {names}:" if names[1:] else "{names}:", names=listed(names))
            yield note if is_of_all else sentences(whose, note)

    def _view(self) -> blocks.Block:
        estimates, lines = self._estimates(), []
        for name, check in self.checks.items():
            source, rows = manifest_of(check).made_by or check.data.name, len(check.sample or check.ids)
            calls = sum(usage.calls for usage in estimates[name])
            lines.append({say("variant"): name, say("answers from"): source, say("rows"): rows, say("calls"): calls})
        estimate = added_up(usage for usages in estimates.values() for usage in usages)
        notes = list(map(estimated, estimate))
        if len(costs := [usage.cost for usage in estimate if usage.cost is not None]) > 1:
            notes.append(say("In all, about {cost:,.4g} for the models that have prices.", cost=sum(costs)))
        notes += [say("That is the most, since losers will stop early.")] if self._looks else []
        notes += self._remarks()
        first = next(iter(self.checks))
        title = say("Ready: {count:variant}, with {first} as the baseline.", count=len(lines), first=first)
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
    resume: bool = False,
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
    return planned.run(overwrite, progress, stop, resume=resume)


def _refuse_two_models(runs: Mapping[str, OpenRun]) -> None:
    """A finished variant is not asked again, so a newer model may have answered for the others under the same name."""
    first_of: dict[str, tuple[str, set[str]]] = {}
    for name, run in runs.items():
        models = {answer.model for answer in run.state.answers.values()} - {""}
        if run.check.questions and run.check.questions.source.kind == "model" and models:
            asked = run.check.questions.source.name
            other, theirs = first_of.setdefault(asked, (name, models))
            if models.isdisjoint(theirs):
                found = f"{asked} was {listed(sorted(theirs))} for {other} and {listed(sorted(models))} for {name},"
                raise InputError(sentences(found, "so a difference could be the model's.", advised("ask_all_again")))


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
