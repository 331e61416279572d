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
from evalkit.notebook.forms.base import (
    LABEL,
    BaseForm,
    checkbox,
    definition_path,
    dropdown,
    heading,
    row,
    text_field,
    visible,
)
from evalkit.notebook.forms.messages import in_form_words
from evalkit.notebook.forms.outcomes import TRIAL_ROWS, outcome, so_far
from evalkit.notebook.options import RunOptions
from evalkit.notebook.parameters import OPTION_TYPES, convert, remember, remembered
from evalkit.notebook.secrets import refuse_secrets
from evalkit.pipeline.define import load_definition
from evalkit.pipeline.evaluate import default_folder
from evalkit.pipeline.experiment import Experiment
from evalkit.planning.check import Check
from evalkit.results.run import Run
from evalkit.store.experiment import run_folders
from evalkit.store.folder import RunFolder
from evalkit.store.records import LOST

PLACES = {
    "This machine: embedded judge (no account)": "embedded",
    "This machine: a chat model as judge": "chat",
    "Microsoft Foundry": "foundry",
}
ANSWERS = {"Those in the file": "file", "Generate them, with models and prompts or a function": "generated"}
CONTROLS = {  # for each option that has a text field: its label, its hint, and the choices that use it
    "more_data": ("More files", "optional: other files of answers, to rank against it", ["file"]),
    "target": ("Models", "such as gpt-4.1-mini, gpt-4.1; or agent:NAME, or module:function", ["generated"]),
    "target_url": ("Their URL", "empty for the judge's server, OpenAI or Foundry", ["generated"]),
    "target_prices": ("Their prices", "optional, per million tokens: prompt, reply for each model", ["generated"]),
    "target_parameters": ("Their settings", "optional, such as temperature=0.7", ["generated"]),
    "prompt_file": ("Prompt files", "optional; or type prompts below", ["generated"]),
    "repeats": ("Repeats", "answers to each question", ["generated"]),
    "judge": ("Judge", "a model or deployment, such as gpt-4.1-mini", ["chat", "foundry"]),
    "judge_url": ("Server", "empty for OpenAI; or http://localhost:11434/v1", ["chat"]),
    "prices": ("Prices", "optional, per million tokens: prompt, reply", ["chat"]),
    "judge_parameters": ("Settings", "optional, such as seed=1, reasoning_effort=low", ["chat"]),
    "judge_headers": ("Headers", "optional, such as x-team=search; secret ones go in EVALKIT_JUDGE_HEADERS", ["chat"]),
    "judge_language": ("Reasons in", "en or ja", ["chat"]),
    "concurrency": ("Calls at once", "empty finds the server's capacity", ["chat", "generated"]),
    "timeout": ("Timeout", "seconds for one call; empty is 300", ["chat", "generated"]),
}
PROMPT_HINT = (
    "A system prompt, or the whole message with {{query}} and other {{column}} slots. The first is the baseline."
)
SET_ASIDE = "typed for choices that are not in use"
READING = ("sheet", "encoding")


class Form(BaseForm):
    def build(self) -> list[w.Widget]:
        p = self.p
        self._stop, self._drawn, self._status = threading.Event(), 0.0, ""
        place = "foundry" if p.backend == "foundry" else "chat" if p.judge else "embedded"
        self._place = self.watch(dropdown("Score on", PLACES, place, "520px"), self._choose)
        answers = "generated" if p.target else "file"
        self._answers = self.watch(dropdown("Answers", ANSWERS, answers, "520px"), self._choose)
        self._prompts, self._add = w.VBox(), self.button("Add a prompt", self._add_prompt)
        aside = remembered(SET_ASIDE, {})
        prompts = p.to_dict().get("prompts") or (answers == "file" and aside.get("prompts")) or [""]
        for prompt in prompts if "prompts" in p.to_dict() else ():
            self._add_prompt(prompt)
        self._early = self.watch(
            checkbox("stop a variant as soon as it is shown to lose", RunOptions.of(p).stop_early), self._choose
        )
        self._fields = {
            name: text_field(label, _as_typed(getattr(p, name)), hint)
            for name, (label, hint, _) in CONTROLS.items()
            if name in p.to_dict()
        }
        for name, field in self._fields.items():
            if name in aside and not self._is_used(name):
                field.value = aside[name]
            self.watch(field, self._choose)
        self._estimate, self._live = w.HTML(), w.HTML()
        self._bar = w.IntProgress(layout={"width": "99%", "display": "none"})
        self._try = self.button(f"Try {TRIAL_ROWS} rows", lambda: self._start(TRIAL_ROWS))
        self._go = self.button("Start", lambda: self._start(p.sample), primary=True)
        self._halt = self.button("Stop", lambda: self._stop.set())
        self._cancel = self.button("Cancel the cloud run", self._cancel_cloud_run)
        self._halt.disabled = True
        # Not saved as an edit: permission to replace a run is for one start.
        self._overwrite = self.watch(checkbox("replace a different run there", p.overwrite), self._tick)
        self._sources = [
            self.watch(text_field("Data", p.data), self._choose_data),
            self.bound(text_field("Definition", p.definition_file), "definition_file", definition_path),
            self.bound(text_field("Run folder", p.run_dir), "run_dir", lambda folder: folder.strip() or "auto"),
            *self.turns_control(lambda turns: self.edit(turns=turns)),
        ]
        self._reading = {name: text_field(name.title(), getattr(p, name), "automatic", "260px") for name in READING}
        self._sources += [self.bound(field, name, str.strip) for name, field in self._reading.items()]
        judging = [name for name, (_, _, choices) in CONTROLS.items() if "chat" in choices]
        return [
            heading("1. What to score"),
            self._sources[0],
            row(*self._reading.values()),
            *self._sources[3 : -len(READING)],
            self._sources[1],
            row(self._sources[2], self._overwrite),
            heading("2. Who answers"),
            self._answers,
            *(field for name, field in self._fields.items() if name not in judging),
            self._prompts,
            row(self._add, self._early),
            heading("3. Who judges"),
            self._place,
            *(field for name, field in self._fields.items() if name in judging),
            heading("4. What will happen"),
            self._estimate,
            row(self._try, self._go, self._halt, self._cancel),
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

    def edit(self, **values: Any) -> None:
        with self.quietly():
            self._overwrite.value = False
        super().edit(**values, overwrite=False)  # or Run All would go by the parameters cell

    def refresh(self) -> None:
        for name, field in self._fields.items():
            visible(field, self._is_used(name))
        generates, options = self._answers.value == "generated", RunOptions.of(self.p)
        visible(self._prompts, generates)
        visible(self._add, generates and bool(self._prompts.children))
        visible(self._early, _has_variants(options))
        visible(self._cancel, self._place.value == "foundry")
        self._estimate.value = self._live.value = ""
        self._try.disabled = self._go.disabled = True
        self._typed()  # raises for as long as a field cannot be read
        takes_any_target = "prompts" in self.p.to_dict()
        if options.target and not takes_any_target and (self.p.backend != "foundry" or len(options.target) > 1):
            raise InputError("This copy of the notebook takes one model, on Foundry. `evalkit init` makes a new one.")
        if lacking := self._lacking():
            return self.say(lacking, "waiting")
        self._show_plan()
        self._try.disabled = self._go.disabled = False

    def _show_plan(self) -> None:
        _, check, self._folder = _planned(replace(RunOptions.of(self.p), overwrite=self._overwrite.value))
        where = f"The results go in {self._folder}."
        if self.p.run_dir not in ("auto", self._folder):
            where = f"{self.p.run_dir} holds a different run, so the results go in a new folder, {self._folder}."
        self._estimate.value = in_form_words(check._repr_html_()) + blocks.card(notes=[where]).html
        self._name_start_button()

    def unfinished(self) -> str:
        if self._overwrite.value and not self.p.overwrite:
            return "Run All replaces no run. Press Start to replace it, or untick the box."
        return self._lacking()

    def _lacking(self) -> str:
        try:
            typed = self._typed()
        except InputError as error:
            return str(error)
        if self._place.value == "chat" and not typed.get("judge"):
            return "Name the chat model. Its key comes from OPENAI_API_KEY or EVALKIT_JUDGE_API_KEY."
        if self._answers.value == "generated" and not typed.get("target"):
            return "Name the models that are to answer."
        return ""

    def _tick(self) -> None:
        if self._overwrite.value:
            self._redraw()
        else:
            self.edit()

    def _choose_data(self) -> None:
        with self.quietly():
            for field in self._reading.values():
                field.value = ""  # they were those of the file before
        self.edit(data=self._sources[0].value.strip().strip('"'), **dict.fromkeys(READING, ""))

    def _is_used(self, name: str) -> bool:
        return not {self._place.value, self._answers.value}.isdisjoint(CONTROLS[name][-1])

    def _add_prompt(self, prompt: str = "") -> None:
        label, layout = f"Prompt {len(self._prompts.children) + 1}", {"width": "760px", "max_width": "98%"}
        box = w.Textarea(
            prompt,
            description=label,
            placeholder=PROMPT_HINT,
            continuous_update=False,
            rows=3,
            style=LABEL,
            layout=layout,
        )
        self._prompts.children += (self.watch(box, self._choose),)

    def _close_gaps(self) -> None:
        """Drop the empty boxes above a prompt, so that each has the number that its variant is named by."""
        boxes = self._prompts.children
        last = max((at for at, box in enumerate(boxes) if box.value.strip()), default=0)
        self._prompts.children = [box for at, box in enumerate(boxes) if at >= last or box.value.strip()]
        for number, box in enumerate(self._prompts.children, 1):
            box.description = f"Prompt {number}"

    def _choose(self) -> None:
        self._try.disabled = self._go.disabled = True
        self._close_gaps()
        aside = {name: field.value for name, field in self._fields.items() if field.value and not self._is_used(name)}
        remember(SET_ASIDE, aside | {"prompts": [box.value for box in self._prompts.children if box.value]})
        self.edit(backend="foundry" if self._place.value == "foundry" else "local", **self._typed())

    def _typed(self) -> dict[str, Any]:
        chosen = {name: getattr(RunOptions(), name) for name in self._fields}
        for name, field in self._fields.items():
            if self._is_used(name) and field.value.strip():
                try:
                    chosen[name] = convert(field.value.strip(), OPTION_TYPES[name])
                except ValueError as error:
                    raise InputError(f"{field.description} {error}") from None
                try:
                    refuse_secrets({name: chosen[name]})
                except InputError:
                    with self.quietly():
                        field.value = ""  # a widget's value is saved with the notebook
                    raise
        if self._prompts.children:
            typed = [box.value for box in self._prompts.children if box.value.strip()]
            chosen["prompts"] = typed if self._answers.value == "generated" else []
            chosen["stop_early"] = self._early.value and _has_variants(RunOptions(**chosen))
        return chosen

    def _name_start_button(self) -> None:
        resume = "Reattach or resume" if self.p.backend == "foundry" else "Resume"
        manifests = [RunFolder(path).manifest() for path in run_folders(self._folder)]
        started = any(manifest is not None and manifest.sample is None for manifest in manifests)
        self._go.description = resume if started and not self._overwrite.value else "Start"

    def _start(self, sample: int) -> None:
        if self.caught_up():
            return self.say("The inputs have changed since they were shown. Check them, and press again.", "waiting")
        overwrite = self._overwrite.value and sample == self.p.sample  # a trial never replaces a run
        options, check, folder = _planned(replace(RunOptions.of(self.p), sample=sample, overwrite=overwrite, wait=True))
        if sample == self.p.sample:
            with self.quietly():
                self._overwrite.value, self._sources[2].value = False, options.run_dir
            self.p.edit(overwrite=False, run_dir=options.run_dir)
            self._values = self.p.to_dict()
        self._stop = stop = threading.Event()

        def score() -> None:
            is_new = not user_path(folder).exists()
            try:
                run = options.evaluate(check, self._watch, stop)
            except Exception:
                if is_new and not any(RunFolder(path).holds_work() for path in run_folders(folder)):
                    shutil.rmtree(user_path(folder), ignore_errors=True)
                raise
            finally:
                self._halt.disabled = True
                visible(self._bar, False)
                self._name_start_button()
            with contextlib.suppress(InputError):  # a file that has been spoilt since is told of once the run is shown
                self._show_plan()
            self._live.value = outcome(run, with_rows=bool(sample))
            self._conclude(runs_in(run), folder, stop.is_set())

        self._halt.disabled, self._live.value, self._bar.value = False, "", 0
        visible(self._bar, True)
        choices = [self._place, self._answers, self._add, self._early, self._overwrite, *self._prompts.children]
        self.in_background(score, [self._try, self._go, *choices, *self._sources, *self._fields.values()])

    def _conclude(self, runs: list[Run], folder: str, stopped: bool) -> None:
        resume = self._go.description
        if stopped:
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


def _planned(options: RunOptions) -> tuple[RunOptions, Check | Experiment, str]:
    """With their check and their folder: a new one, if other inputs have their results in the one that is named."""
    check = options.check(options.dataset(), load_definition(options.definition_file))
    if options.run_dir == "auto":
        return options, check, str(default_folder(check) if isinstance(check, Check) else check.path)
    if options.is_displaced(check):
        return _planned(replace(options, run_dir="auto"))
    return options, check, options.run_dir


def _as_typed(value: Any) -> str:
    if isinstance(value, dict):
        is_plain = all(isinstance(held, str) and "," not in held for held in value.values())
        return ", ".join(f"{name}={held}" for name, held in value.items()) if is_plain else json.dumps(value)
    return ", ".join(map(str, value)) if isinstance(value, list) else str(value or "")
