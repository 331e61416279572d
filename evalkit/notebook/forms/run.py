"""The form of 02_run.ipynb: judge, estimate, trial, run."""

import contextlib
import json
import shutil
import time
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import ipywidgets as w

from evalkit.chat.pacing import Stop
from evalkit.comparison.ranking import runs_in
from evalkit.display import blocks
from evalkit.display.progress import Progress
from evalkit.errors import InputError
from evalkit.files import user_path
from evalkit.notebook.edits import Parameters, remember, remembered
from evalkit.notebook.forms.base import banner, html_of, stamp_of
from evalkit.notebook.forms.controls import (
    checkbox,
    dropdown,
    fold,
    heading,
    labelled,
    link,
    row,
    say,
    text_field,
    visible,
)
from evalkit.notebook.forms.data import UNSAVED, DataForm
from evalkit.notebook.forms.outcomes import TRIAL_ROWS, outcome, prompts_of, so_far
from evalkit.notebook.options import DEFAULTS, OPTION_TYPES, Plan, RunOptions, refuse_secrets
from evalkit.notebook.parameters import convert
from evalkit.planning.columns import UnmappedInput
from evalkit.results.run import Run
from evalkit.settings import env_files
from evalkit.store.experiment import run_folders
from evalkit.store.folder import SCORES, Manifest, RunFolder
from evalkit.store.records import LOST

SET_ASIDE = "typed for choices that are not in use"  # it comes back when they are chosen again


def text_controls() -> dict[str, tuple[str, str, list[str]]]:
    """For each option that has a text field: its label, its hint, and the choices that use it."""
    generated, chat = ["generated"], ["chat"]
    return {
        "target": (say("Models"), say("such as gpt-6-luna, gpt-6-sol; or agent:NAME, or module:function"), generated),
        "judge": (say("Judge"), say("a model or deployment, such as gpt-6-luna"), ["chat", "foundry"]),
        "judge_url": (say("Server"), say("empty for OpenAI; or http://localhost:11434/v1"), chat),
        "more_data": (say("More files"), say("other files of answers, to rank against it"), ["file"]),
        "target_url": (say("Models' URL"), say("empty for the judge's server, OpenAI or Foundry"), generated),
        "target_prices": (say("Models' prices"), say("per million tokens: prompt, reply for each model"), generated),
        "target_parameters": (say("Models' settings"), say("such as temperature=0.7"), generated),
        "prompt_file": (say("Prompt files"), say("in place of typed prompts, or beside them"), generated),
        "repeats": (say("Repeats"), say("answers to each question"), generated),
        "prices": (say("Judge's prices"), say("per million tokens: prompt, reply, cached"), chat),
        "judge_parameters": (say("Its settings"), say("such as seed=1, reasoning_effort=low"), chat),
        "judge_headers": (say("Its headers"), say("such as x-team=a; secret ones go in EVALKIT_JUDGE_HEADERS"), chat),
        "judge_language": (say("Reasons in"), "en / ja", chat),
        "concurrency": (say("Calls at once"), say("empty finds the server's capacity"), chat + generated),
        "timeout": (say("Timeout"), say("seconds for one call; empty is 300"), chat + generated),
    }


class Form(DataForm):
    def __init__(self, parameters: Parameters) -> None:
        self._live = w.HTML()  # the last run stays in view, whatever is chosen next
        self._folder: Path | None = None
        self._scores_seen: object = None
        super().__init__(parameters)

    def build(self) -> list[w.Widget]:
        p, aside, self._controls = self.p, remembered(SET_ASIDE, {}), text_controls()
        self._stop, self._drawn, self._status = Stop(), 0.0, ""
        places = {
            say("This machine: embedded judge (no account)"): "embedded",
            say("This machine: a chat model as judge"): "chat",
            "Microsoft Foundry": "foundry",
        }
        place = "foundry" if p.backend == "foundry" else "chat" if p.judge else "embedded"
        self._place = self.watch(dropdown(say("Score on"), places, place, "520px"), self._choose)
        sources = {say("Those in the file"): "file", say("Generate them, with models or a function"): "generated"}
        answers = "generated" if p.target else "file"
        self._answers = self.watch(dropdown(say("Answers"), sources, answers, "520px"), self._choose)
        self._prompts, self._add = w.VBox(), self.button(say("Add a prompt"), self._add_prompt)
        for prompt in p.prompts or (answers == "file" and aside.get("prompts")) or [""]:
            self._add_prompt(prompt)
        self._early = checkbox(say("stop a variant as soon as it is shown to lose"), p.stop_early)
        self.watch(self._early, self._choose)
        self._fields = {}
        for name, (label, hint, _) in self._controls.items():
            typed = aside[name] if name in aside and not self._is_used(name) else _as_typed(getattr(p, name))
            self._fields[name] = self.watch(text_field(label, typed, hint), self._choose)
        models, judge, server, *rarely_used = self._fields.values()
        self._usual = checkbox(say("measure what this file can feed, and not what the first notebook saved"), False)
        self.bound(self._usual, "definition_file", lambda ticked: "" if ticked else "definition.json")
        self._estimate, self._unsaved = w.HTML(), w.HTML()
        self._bar = w.IntProgress(layout={"width": "99%", "display": "none"})
        self._try = self.button(say("Try {count:row}", count=TRIAL_ROWS), lambda: self._start(TRIAL_ROWS))
        self._go = self.button(say("Start"), lambda: self._start(p.sample, may_resume=True), primary=True)
        self._replace = self.button(say("Replace it and start"), lambda: self._start(p.sample, overwrite=True))
        self._halt = self.button(say("Stop"), lambda: self._stop.set())
        self._abandon = self.button(say("Give them up, though they may be billed"), lambda: self._stop.abandon())
        self._halt.disabled = True
        visible(self._abandon, False)
        self._cancel = self.button(say("Cancel the cloud run"), self._cancel_cloud_run)
        return [
            heading(say("1. What to score")),
            *self.data_controls(),
            self._usual,
            heading(say("2. Who answers, and who judges")),
            self._answers,
            models,
            self._prompts,
            row(self._add, self._early),
            self._place,
            judge,
            server,
            fold(
                say("More settings"),
                self.name_field(say("Definition"), "definition_file", "definition.json"),
                self.name_field(say("Run folder"), "run_dir", "auto"),
                *rarely_used,
            ),
            heading(say("3. What will happen")),
            self._unsaved,
            self._estimate,
            row(self._try, self._go, self._replace, self._halt, self._cancel, self._abandon),
            self._bar,
            self.message,
            self._live,
            link(say("Next: see the verdict"), "03_analyze.ipynb"),
        ]

    def files(self) -> list[Path]:
        o = RunOptions.of(self.p)
        named = filter(None, [o.data, o.definition_file, *o.more_data, *o.prompt_file])
        return [*map(user_path, named), *env_files()]

    def glance(self) -> None:
        super().glance()
        path = self.p.definition_file
        warning = say("What the first form shows is not saved. This run uses {path} as it was before.", path=path)
        self._unsaved.value = banner(warning, "waiting") if path and remembered(UNSAVED, "") == path else ""
        scores = stamp_of(self._folder.rglob(SCORES)) if self._folder else None
        if scores != self._scores_seen:  # Run All or the command may have finished the run
            self._scores_seen = scores
            with contextlib.suppress(InputError):  # the plan says what is wrong with a folder
                self._name_start_button()

    def close(self) -> None:
        """Its run would otherwise go on with no Stop button, and hold its folder."""
        super().close()
        if work := self._work:
            self._stop.set()
            try:
                work.join()
            finally:
                self._stop.abandon()  # if the wait was interrupted

    def refresh(self) -> None:
        for name, field in self._fields.items():
            visible(field, self._is_used(name))
        visible(self._prompts, self._answers.value == "generated")
        visible(self._add, self._answers.value == "generated")
        visible(self._early, _has_variants(RunOptions.of(self.p)))
        visible(self._cancel, self._place.value == "foundry")
        visible(self._replace, False)
        is_usual = not self.p.definition_file
        visible(self._usual, is_usual)
        with self.quietly():
            self._usual.value = is_usual
        self._estimate.value = ""
        self._allow_start(False)
        self._typed()  # raises for as long as a field cannot be read
        if lacking := self.unfinished():
            return self.tell(lacking, "waiting")
        try:
            self._show_plan()
        except InputError as error:
            lacks_a_column = any(isinstance(problem, UnmappedInput) for problem in error.problems)
            visible(self._usual, is_usual or (lacks_a_column and user_path(self.p.definition_file).exists()))
            raise
        self._allow_start(True)

    def unfinished(self) -> str:
        try:
            typed = self._typed()
        except InputError as error:
            return str(error)
        if self._place.value == "chat" and not typed["judge"]:
            return say("Name the chat model. Its key is OPENAI_API_KEY or EVALKIT_JUDGE_API_KEY, as in a .env file.")
        if self._answers.value == "generated" and not typed["target"]:
            return say("Name the models that are to answer.")
        return ""

    def _allow_start(self, allowed: bool) -> None:
        self._try.disabled = self._go.disabled = self._replace.disabled = not allowed

    def _plan(self, sample: int, overwrite: bool = False) -> Plan:
        options = replace(RunOptions.of(self.p), sample=sample, overwrite=overwrite)
        dataset = self.dataset(options)
        return options.check(dataset, options.definition(dataset, from_form=True), from_form=True)

    def _show_plan(self) -> None:
        plan, named = self._plan(self.p.sample), RunOptions.of(self.p).out
        self._folder = plan.path
        self._name_start_button()
        is_moved = named not in (None, plan.path)
        is_finished = bool(_manifests(plan.path)) and not self._can_resume(plan.path)
        notes = [say("The results go in {path}.", path=plan.path)]
        if is_moved:
            notes.append(say("{path} holds a different run. You can replace it instead.", path=self.p.run_dir))
            notes += [say("Run All would replace that run, since overwrite is set.")] if self.p.overwrite else []
        elif is_finished:
            notes.append(say("It holds this run already. Replacing it keeps the work of each unchanged model."))
        visible(self._replace, is_moved or is_finished)
        prompts = prompts_of({name: check.variant for name, check in plan.checks.items()})
        self._estimate.value = html_of(plan) + prompts + html_of(blocks.card(notes=notes))

    def _can_resume(self, path: Path) -> bool:
        """Whether the folder holds a trial, or a run with rows that are missing or errored."""
        for folder, manifest in _manifests(path).items():
            is_trial = manifest.sample is not None and not manifest.stopped and not self.p.sample
            rows = manifest.row_count if manifest.sample is None else len(manifest.sample)
            done = sum(result.outcome not in LOST for result in folder.results().values())
            if is_trial or done < rows * len(manifest.measures):
                return True
        return False

    def _name_start_button(self) -> None:
        resume = say("Reattach or resume" if self.p.backend == "foundry" else "Resume")
        self._go.description = resume if self._folder and self._can_resume(self._folder) else say("Start")

    def _is_used(self, name: str) -> bool:
        _, _, choices = self._controls[name]
        return self._place.value in choices or self._answers.value in choices

    def _add_prompt(self, prompt: str = "") -> None:
        label = say("Prompt {number}", number=len(self._prompts.children) + 1)
        hint = say("A system prompt, or the whole message with {{query}} and other slots. The first is the baseline.")
        box = w.Textarea(prompt, placeholder=hint, continuous_update=False, rows=3, **labelled(label, "760px"))
        self._prompts.children += (self.watch(box, self._choose),)

    def _close_gaps(self) -> None:
        """Drop the empty boxes above a prompt, so that each has the number that its variant is named by."""
        boxes = self._prompts.children
        last = max((at for at, box in enumerate(boxes) if box.value.strip()), default=0)
        self._prompts.children = [box for at, box in enumerate(boxes) if at >= last or box.value.strip()]
        for number, box in enumerate(self._prompts.children, 1):
            box.description = say("Prompt {number}", number=number)

    def _choose(self) -> None:
        self._allow_start(False)  # it stays so if a field cannot be read
        self._close_gaps()
        aside = {name: field.value for name, field in self._fields.items() if field.value and not self._is_used(name)}
        remember(SET_ASIDE, aside | {"prompts": [box.value for box in self._prompts.children if box.value]})
        self.edit(backend="foundry" if self._place.value == "foundry" else "local", **self._typed())

    def _typed(self) -> dict[str, Any]:
        chosen = {name: DEFAULTS[name] for name in self._fields}
        for name, field in self._fields.items():
            if self._is_used(name) and field.value.strip():
                chosen[name] = convert(field.value.strip(), OPTION_TYPES[name], field.description)
                try:
                    refuse_secrets({name: chosen[name]})
                except InputError:
                    with self.quietly():
                        field.value = ""  # a widget's value is saved with the notebook
                    raise
        prompts = [box.value for box in self._prompts.children if box.value.strip()]
        chosen["prompts"] = prompts if self._answers.value == "generated" else []
        chosen["stop_early"] = self._early.value and _has_variants(RunOptions(**chosen))
        return chosen

    def _start(self, sample: int, overwrite: bool = False, may_resume: bool = False) -> None:
        if self.caught_up():
            return self.tell(
                say("The inputs have changed since they were shown. Check them, and press again."), "waiting"
            )
        plan = self._plan(sample, overwrite)
        # Resuming trusts a function that has no version. On a finished run it may have been edited, so it is asked.
        resume = may_resume and self._can_resume(plan.path)
        self._stop = Stop()
        self._halt.disabled, self._live.value, self._bar.value = False, "", 0
        visible(self._bar, True)
        sparing = [self._halt, self._abandon, self._cancel]
        self.in_background(lambda: self._run(plan, overwrite, resume, with_rows=bool(sample)), sparing)

    def _run(self, plan: Plan, overwrite: bool, resume: bool, with_rows: bool) -> None:
        self._folder, is_new = plan.path, not plan.path.exists()
        try:
            run = plan.run(overwrite=overwrite, progress=self._watch, stop=self._stop, resume=resume)
        except Exception:
            self._live.value = ""
            if is_new and not any(folder.holds_work() for folder in _manifests(plan.path)):
                shutil.rmtree(plan.path, ignore_errors=True)
            raise
        finally:
            self._halt.disabled = True
            visible(self._bar, False)
            visible(self._abandon, False)
            self._name_start_button()
        with contextlib.suppress(InputError):  # if a file has been spoilt since, the run is still shown first
            self._show_plan()
        self._live.value = outcome(run, with_rows)
        self._conclude(runs_in(run), plan.path)

    def _conclude(self, runs: list[Run], folder: Path) -> None:
        resume = self._go.description
        if self._stop.is_set():
            stopped = say("Stopped. What was scored is kept, and {button} goes on from there.", button=resume)
            cloud = say("A cloud run goes on until you cancel it.") if self.p.backend == "foundry" else ""
            self.tell(f"{stopped} {cloud}", "waiting")
        elif lost := sum(result.outcome in LOST for run in runs for result in run.results):
            said = say("{count:score} errored or went missing. {button} retries only those.", count=lost, button=resume)
            self.tell(said, "fail")
        elif any(run.manifest.sample is not None and not run.manifest.stopped for run in runs):
            self.tell(say("Tried. {button} scores the other rows.", button=resume))
        else:
            self.tell(say("Done, in {path}.", path=folder))

    def _watch(self, progress: Progress) -> None:
        if time.monotonic() - self._drawn < 0.3 and progress.status == self._status:
            return
        self._status = progress.status
        visible(self._abandon, getattr(progress.status, "kind", "") == "abandon_calls")
        self._drawn, self._bar.max, self._bar.value = time.monotonic(), progress.total, progress.done
        self._live.value = so_far(progress)

    def _cancel_cloud_run(self) -> None:
        cancelled = cast(Any, RunOptions.of(self.p).make_backend()).cancel(self._folder)
        self.tell(say("Cloud runs cancelled: {count}.", count=len(cancelled)), "waiting")


def _has_variants(options: RunOptions) -> bool:
    prompts = len(options.prompts) + len(options.prompt_file)
    return bool(options.more_data) or len(options.target) * max(prompts, 1) > 1


def _manifests(path: Path) -> dict[RunFolder, Manifest]:
    """Of the run in this folder, or of each variant's."""
    folders = map(RunFolder, run_folders(path))
    return {folder: manifest for folder in folders if (manifest := folder.manifest())}


def _as_typed(value: Any) -> str:
    if isinstance(value, dict):
        is_plain = all(isinstance(held, str) and "," not in held for held in value.values())
        return ", ".join(f"{name}={held}" for name, held in value.items()) if is_plain else json.dumps(value)
    return ", ".join(map(str, value)) if isinstance(value, list) else str(value or "")
