"""The form of 02_run.ipynb: judge, estimate, trial, run."""

import contextlib
import json
import shutil
import threading
import time
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import ipywidgets as w

from evalkit.comparison.ranking import runs_in
from evalkit.display import blocks
from evalkit.display.progress import Progress
from evalkit.display.wording import counted
from evalkit.errors import InputError
from evalkit.files import user_path
from evalkit.notebook.edits import remember, remembered
from evalkit.notebook.forms.base import BaseForm, html_of
from evalkit.notebook.forms.controls import checkbox, dropdown, heading, labelled, row, text_field, visible
from evalkit.notebook.forms.outcomes import TRIAL_ROWS, outcome, so_far
from evalkit.notebook.options import DEFAULTS, OPTION_TYPES, Plan, RunOptions, refuse_secrets
from evalkit.notebook.parameters import convert
from evalkit.pipeline.define import load_definition
from evalkit.results.run import Run
from evalkit.store.experiment import run_folders
from evalkit.store.folder import Manifest, RunFolder
from evalkit.store.records import LOST

PLACES = {
    "This machine: embedded judge (no account)": "embedded",
    "This machine: a chat model as judge": "chat",
    "Microsoft Foundry": "foundry",
}
ANSWERS = {"Those in the file": "file", "Generate them, with models and prompts or a function": "generated"}
CONTROLS = {  # for each option that has a text field: its label, its hint, and the choices that use it
    "more_data": ("More files", "optional: other files of answers, to rank against it", ["file"]),
    "target": ("Models", "such as gpt-6-luna, gpt-6-sol; or agent:NAME, or module:function", ["generated"]),
    "target_url": ("Their URL", "empty for the judge's server, OpenAI or Foundry", ["generated"]),
    "target_prices": ("Their prices", "optional, per million tokens: prompt, reply for each model", ["generated"]),
    "target_parameters": ("Their settings", "optional, such as temperature=0.7", ["generated"]),
    "prompt_file": ("Prompt files", "optional; or type prompts below", ["generated"]),
    "repeats": ("Repeats", "answers to each question", ["generated"]),
    "judge": ("Judge", "a model or deployment, such as gpt-6-luna", ["chat", "foundry"]),
    "judge_url": ("Server", "empty for OpenAI; or http://localhost:11434/v1", ["chat"]),
    "prices": ("Prices", "optional, per million tokens: prompt, reply, cached", ["chat"]),
    "judge_parameters": ("Settings", "optional, such as seed=1, reasoning_effort=low", ["chat"]),
    "judge_headers": ("Headers", "optional, such as x-team=search; secret ones go in EVALKIT_JUDGE_HEADERS", ["chat"]),
    "judge_language": ("Reasons in", "en or ja", ["chat"]),
    "concurrency": ("Calls at once", "empty finds the server's capacity", ["chat", "generated"]),
    "timeout": ("Timeout", "seconds for one call; empty is 300", ["chat", "generated"]),
}
PROMPT_HINT = (
    "A system prompt, or the whole message with {{query}} and other {{column}} slots. The first is the baseline."
)
SET_ASIDE = "typed for choices that are not in use"  # it comes back when they are chosen again


class Form(BaseForm):
    def build(self) -> list[w.Widget]:
        p, aside = self.p, remembered(SET_ASIDE, {})
        self._stop, self._drawn, self._status = threading.Event(), 0.0, ""
        place = "foundry" if p.backend == "foundry" else "chat" if p.judge else "embedded"
        self._place = self.watch(dropdown("Score on", PLACES, place, "520px"), self._choose)
        answers = "generated" if p.target else "file"
        self._answers = self.watch(dropdown("Answers", ANSWERS, answers, "520px"), self._choose)
        self._prompts, self._add = w.VBox(), self.button("Add a prompt", self._add_prompt)
        for prompt in p.prompts or (answers == "file" and aside.get("prompts")) or [""]:
            self._add_prompt(prompt)
        self._early = self.watch(checkbox("stop a variant as soon as it is shown to lose", p.stop_early), self._choose)
        self._fields = {}
        for name, (label, hint, _) in CONTROLS.items():
            typed = aside[name] if name in aside and not self._is_used(name) else _as_typed(getattr(p, name))
            self._fields[name] = self.watch(text_field(label, typed, hint), self._choose)
        self._estimate, self._live = w.HTML(), w.HTML()
        self._bar = w.IntProgress(layout={"width": "99%", "display": "none"})
        self._try = self.button(f"Try {TRIAL_ROWS} rows", lambda: self._start(TRIAL_ROWS))
        self._go = self.button("Start", lambda: self._start(p.sample, may_resume=True), primary=True)
        self._replace = self.button("Replace it and start", lambda: self._start(p.sample, overwrite=True))
        self._halt = self.button("Stop", lambda: self._stop.set())
        self._halt.disabled = True
        self._cancel = self.button("Cancel the cloud run", self._cancel_cloud_run)
        judging = [name for name, (_, _, choices) in CONTROLS.items() if "chat" in choices]
        return [
            heading("1. What to score"),
            self.name_field("Data", "data"),
            *self.reading_controls(),
            self.name_field("Definition", "definition_file", "definition.json"),
            self.name_field("Run folder", "run_dir", "auto"),
            heading("2. Who answers"),
            self._answers,
            *(field for name, field in self._fields.items() if name not in judging),
            self._prompts,
            row(self._add, self._early),
            heading("3. Who judges"),
            self._place,
            *(self._fields[name] for name in judging),
            heading("4. What will happen"),
            self._estimate,
            row(self._try, self._go, self._replace, self._halt, self._cancel),
            self._bar,
            self.message,
            self._live,
        ]

    def files(self) -> list[Path]:
        o = RunOptions.of(self.p)
        return list(map(user_path, [o.data, o.definition_file, *o.more_data, *o.prompt_file]))

    def close(self) -> None:
        """Its run would otherwise go on with no Stop button, and hold its folder."""
        super().close()
        if work := self._work:
            self._stop.set()
            work.join()

    def refresh(self) -> None:
        for name, field in self._fields.items():
            visible(field, self._is_used(name))
        visible(self._prompts, self._answers.value == "generated")
        visible(self._add, self._answers.value == "generated")
        visible(self._early, _has_variants(RunOptions.of(self.p)))
        visible(self._cancel, self._place.value == "foundry")
        visible(self._replace, False)
        self._estimate.value = self._live.value = ""
        self._allow_start(False)
        self._typed()  # raises for as long as a field cannot be read
        if lacking := self.unfinished():
            return self.say(lacking, "waiting")
        self._show_plan()
        self._allow_start(True)

    def unfinished(self) -> str:
        try:
            typed = self._typed()
        except InputError as error:
            return str(error)
        if self._place.value == "chat" and not typed["judge"]:
            return "Name the chat model. Its key comes from OPENAI_API_KEY or EVALKIT_JUDGE_API_KEY."
        if self._answers.value == "generated" and not typed["target"]:
            return "Name the models that are to answer."
        return ""

    def _allow_start(self, allowed: bool) -> None:
        self._try.disabled = self._go.disabled = self._replace.disabled = not allowed

    def _plan(self, sample: int, overwrite: bool = False) -> Plan:
        options = replace(RunOptions.of(self.p), sample=sample, overwrite=overwrite)
        return options.check(options.dataset(), load_definition(options.definition_file), from_form=True)

    def _show_plan(self) -> None:
        plan, named = self._plan(self.p.sample), RunOptions.of(self.p).out
        self._folder = plan.path
        self._name_start_button()
        is_moved = named not in (None, plan.path)
        is_finished = bool(_manifests(plan.path)) and not self._can_resume(plan.path)
        where = f"The results go in {plan.path}."
        if is_moved:
            where = f"{self.p.run_dir} holds a different run. Unless you replace it, the results go in {plan.path}."
            where += " Run All would replace that run, since overwrite is set." if self.p.overwrite else ""
        elif is_finished:
            where += " It holds this run already. Replacing it keeps the work of each model that has not changed."
        visible(self._replace, is_moved or is_finished)
        self._estimate.value = html_of(plan) + blocks.card(notes=[where]).html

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
        resume = "Reattach or resume" if self.p.backend == "foundry" else "Resume"
        self._go.description = resume if self._can_resume(self._folder) else "Start"

    def _is_used(self, name: str) -> bool:
        _, _, choices = CONTROLS[name]
        return self._place.value in choices or self._answers.value in choices

    def _add_prompt(self, prompt: str = "") -> None:
        label = f"Prompt {len(self._prompts.children) + 1}"
        box = w.Textarea(prompt, placeholder=PROMPT_HINT, continuous_update=False, rows=3, **labelled(label, "760px"))
        self._prompts.children += (self.watch(box, self._choose),)

    def _close_gaps(self) -> None:
        """Drop the empty boxes above a prompt, so that each has the number that its variant is named by."""
        boxes = self._prompts.children
        last = max((at for at, box in enumerate(boxes) if box.value.strip()), default=0)
        self._prompts.children = [box for at, box in enumerate(boxes) if at >= last or box.value.strip()]
        for number, box in enumerate(self._prompts.children, 1):
            box.description = f"Prompt {number}"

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
            return self.say("The inputs have changed since they were shown. Check them, and press again.", "waiting")
        plan = self._plan(sample, overwrite)
        # Resuming trusts a function that has no version. On a finished run it may have been edited, so it is asked.
        resume = may_resume and self._can_resume(plan.path)
        self._stop = threading.Event()
        self._halt.disabled, self._live.value, self._bar.value = False, "", 0
        visible(self._bar, True)
        controls = [each for each in _controls_in(self.box) if each not in (self._halt, self._cancel)]
        self.in_background(lambda: self._run(plan, overwrite, resume, with_rows=bool(sample)), controls)

    def _run(self, plan: Plan, overwrite: bool, resume: bool, with_rows: bool) -> None:
        self._folder, is_new = plan.path, not plan.path.exists()
        try:
            run = plan.run(overwrite=overwrite, progress=self._watch, stop=self._stop, resume=resume)
        except Exception:
            if is_new and not any(folder.holds_work() for folder in _manifests(plan.path)):
                shutil.rmtree(plan.path, ignore_errors=True)
            raise
        finally:
            self._halt.disabled = True
            visible(self._bar, False)
            self._name_start_button()
        with contextlib.suppress(InputError):  # if a file has been spoilt since, the run is still shown first
            self._show_plan()
        self._live.value = outcome(run, with_rows)
        self._conclude(runs_in(run), plan.path)

    def _conclude(self, runs: list[Run], folder: Path) -> None:
        resume = self._go.description
        if self._stop.is_set():
            cloud = " A cloud run goes on until you cancel it." if self.p.backend == "foundry" else ""
            self.say(f"Stopped. What was scored is kept, and {resume} goes on from there.{cloud}", "waiting")
        elif lost := sum(result.outcome in LOST for run in runs for result in run.results):
            self.say(f"{counted(lost, 'result')} errored or went missing. {resume} retries only those.", "fail")
        elif any(run.manifest.sample is not None and not run.manifest.stopped for run in runs):
            self.say(f"Tried. {resume} scores the other rows.")
        else:
            self.say(f"Done, in {folder}. Go on to 03_analyze.ipynb.")

    def _watch(self, progress: Progress) -> None:
        if time.monotonic() - self._drawn < 0.3 and progress.status == self._status:
            return
        self._status = progress.status
        self._drawn, self._bar.max, self._bar.value = time.monotonic(), progress.total, progress.done
        self._live.value = so_far(progress)

    def _cancel_cloud_run(self) -> None:
        cancelled = cast(Any, RunOptions.of(self.p).make_backend()).cancel(self._folder)
        self.say(f"Cancelled {counted(len(cancelled), 'cloud run')}.", "waiting")


def _has_variants(options: RunOptions) -> bool:
    prompts = len(options.prompts) + len(options.prompt_file)
    return bool(options.more_data) or len(options.target) * max(prompts, 1) > 1


def _manifests(path: Path) -> dict[RunFolder, Manifest]:
    """Of the run in this folder, or of each variant's."""
    folders = map(RunFolder, run_folders(path))
    return {folder: manifest for folder in folders if (manifest := folder.manifest())}


def _controls_in(box: w.Widget) -> list[w.Widget]:
    if isinstance(box, w.Box):
        return [control for child in box.children for control in _controls_in(child)]
    return [box] if hasattr(box, "disabled") else []


def _as_typed(value: Any) -> str:
    if isinstance(value, dict):
        is_plain = all(isinstance(held, str) and "," not in held for held in value.values())
        return ", ".join(f"{name}={held}" for name, held in value.items()) if is_plain else json.dumps(value)
    return ", ".join(map(str, value)) if isinstance(value, list) else str(value or "")
