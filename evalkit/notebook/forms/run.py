"""The form of 02_run.ipynb: judge, estimate, trial, run."""

import json
import threading
import time
from dataclasses import replace
from html import escape
from typing import Any, cast

import ipywidgets as w

from evalkit.comparison.ranking import Ranking
from evalkit.display import blocks
from evalkit.display.progress import Progress
from evalkit.display.wording import Names, counted
from evalkit.errors import InputError
from evalkit.notebook.forms.base import LABEL, BaseForm, checkbox, dropdown, heading, row, text_field, visible
from evalkit.notebook.options import RunOptions, refuse_secrets
from evalkit.notebook.parameters import OPTION_TYPES, convert
from evalkit.pipeline.define import load_definition
from evalkit.pipeline.evaluate import default_folder
from evalkit.pipeline.experiment import Experiment
from evalkit.planning.check import Check
from evalkit.report import rows, variants
from evalkit.report.row_index import RowIndex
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
    "target_url": ("Their server", "empty for the judge's server, OpenAI or Foundry", ["generated"]),
    "target_prices": ("Their prices", "optional, per million tokens: prompt, reply for each model", ["generated"]),
    "target_parameters": ("Their settings", "optional, such as temperature=0.7", ["generated"]),
    "prompt_file": ("Prompt files", "optional; or type prompts below", ["generated"]),
    "repeats": ("Repeats", "answers to each question", ["generated"]),
    "judge": ("Judge", "a model or deployment, such as gpt-4.1-mini", ["chat", "foundry"]),
    "judge_url": ("Server", "empty for OpenAI; or http://localhost:11434/v1", ["chat"]),
    "prices": ("Prices", "optional, per million tokens: prompt, reply", ["chat"]),
    "judge_parameters": ("Settings", "optional, such as seed=1, reasoning_effort=low", ["chat"]),
    "judge_headers": ("Headers", "optional, such as x-team=search; secret ones go in EVALKIT_JUDGE_HEADERS", ["chat"]),
    "concurrency": ("Calls at once", "empty finds the server's capacity", ["chat", "generated"]),
    "timeout": ("Timeout", "seconds for one call; empty is 300", ["chat", "generated"]),
}
PROMPT_HINT = (
    "A system prompt, or the whole message with {{query}} and other {{column}} slots. The first is the baseline."
)
TRIAL_ROWS = 5
_running: list[tuple[threading.Event, threading.Thread]] = []


class Form(BaseForm):
    def build(self) -> list[w.Widget]:
        p = self.p
        # A run that an earlier form started would go on with no Stop button, and hold its folder.
        while _running:
            stop, thread = _running.pop()
            stop.set()
            thread.join()
        self._stop, self._drawn, self._status = threading.Event(), 0.0, ""
        place = "foundry" if p.backend == "foundry" else "chat" if p.judge else "embedded"
        self._place = self.watch(dropdown("Score on", PLACES, place, "520px"), self._choose)
        answers = "generated" if p.target else "file"
        self._answers = self.watch(dropdown("Answers", ANSWERS, answers, "520px"), self._choose)
        self._prompts, self._add = w.VBox(), self.button("Add a prompt", self._add_prompt)
        for prompt in p.to_dict().get("prompts") or [""] * ("prompts" in p.to_dict()):
            self._add_prompt(prompt)
        self._early = self.watch(
            checkbox("stop a variant as soon as it is shown to lose", RunOptions.of(p).stop_early), self._choose
        )
        self._fields = {
            name: text_field(label, _as_typed(getattr(p, name)), hint)
            for name, (label, hint, _) in CONTROLS.items()
            if name in p.to_dict()
        }
        for field in self._fields.values():
            self.watch(field, self._choose)
        self._estimate, self._live = w.HTML(), w.HTML()
        self._bar = w.IntProgress(layout={"width": "99%", "display": "none"})
        self._try = self.button(f"Try {TRIAL_ROWS} rows", lambda: self._start(TRIAL_ROWS))
        self._go = self.button("Start", lambda: self._start(p.sample), primary=True)
        self._halt = self.button("Stop", lambda: self._stop.set())
        self._cancel = self.button("Cancel the cloud run", self._cancel_cloud_run)
        self._halt.disabled = True
        # Not saved as an edit, so that permission to replace a run is gone after a restart.
        self._overwrite = checkbox("replace a different run there", p.overwrite)
        self._sources = [
            self.bound(text_field("Data", p.data), "data", str.strip),
            self.bound(text_field("Definition", p.definition_file), "definition_file", str.strip),
            self.bound(text_field("Run folder", p.run_dir), "run_dir", lambda folder: folder.strip() or "auto"),
            *self.turns_control(lambda turns: self.edit(turns=turns)),
        ]
        judging = [name for name, (_, _, choices) in CONTROLS.items() if "chat" in choices]
        return [
            heading("1. What to score"),
            self._sources[0],
            *self._sources[3:],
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
        if self._place.value == "chat" and not self.p.judge:
            return self.say(
                "Name the chat model. Its key comes from OPENAI_API_KEY or EVALKIT_JUDGE_API_KEY.", "waiting"
            )
        if generates and not options.target:
            return self.say("Name the models that are to answer.", "waiting")
        check = _check(options)
        self._estimate.value = check._repr_html_()
        automatic = default_folder(check) if isinstance(check, Check) else check.path
        self._folder = str(automatic) if self.p.run_dir == "auto" else self.p.run_dir
        self._name_start_button()
        self._try.disabled = self._go.disabled = False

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

    def _choose(self) -> None:
        self._try.disabled = self._go.disabled = True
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
        self.edit(backend="foundry" if self._place.value == "foundry" else "local", **chosen)

    def _name_start_button(self) -> None:
        resume = "Reattach or resume" if self.p.backend == "foundry" else "Resume"
        manifests = [RunFolder(path).manifest() for path in run_folders(self._folder)]
        started = any(manifest is not None and manifest.sample is None for manifest in manifests)
        self._go.description = resume if started else "Start"

    def _start(self, sample: int) -> None:
        chosen = {"sample": sample, "overwrite": self._overwrite.value, "wait": True}
        options = replace(RunOptions.of(self.p), **chosen)
        check = _check(options)
        self._stop = stop = threading.Event()

        def score() -> None:
            self._halt.disabled, self._live.value, self._bar.value = False, "", 0
            visible(self._bar, True)
            try:
                run = options.evaluate(check, self._watch, stop)
            finally:
                self._halt.disabled = True
                visible(self._bar, False)
                self._name_start_button()
            self._folder = str(run.path)
            self._live.value = _outcome(run, with_rows=bool(sample))
            self._conclude(list(run.runs.values()) if isinstance(run, Ranking) else [run], stop.is_set())

        choices = [self._place, self._answers, self._add, self._early, *self._prompts.children]
        fixed = [self._try, self._go, *choices, *self._sources, *self._fields.values()]
        _running.append((stop, self.in_background(score, fixed)))

    def _conclude(self, runs: list[Run], stopped: bool) -> None:
        resume = self._go.description
        if stopped:
            cloud = " A cloud run goes on until you cancel it." if self.p.backend == "foundry" else ""
            self.say(f"Stopped. What was scored is kept, and {resume} goes on from there.{cloud}", "waiting")
        elif lost := sum(result.outcome in LOST for run in runs for result in run.results):
            self.say(f"{counted(lost, 'result')} errored or went missing. {resume} retries only those.", "fail")
        elif runs[0].manifest.sample is not None:
            self.say("Tried. Start scores the other rows.")
        else:
            self.say(f"Done, in {self._folder}. Go on to 03_analyze.ipynb.")

    def _watch(self, progress: Progress) -> None:
        if time.monotonic() - self._drawn < 0.3 and progress.status == self._status:
            return
        self._status = progress.status
        self._drawn, self._bar.max, self._bar.value = time.monotonic(), progress.total, progress.done
        lines = []
        for name, n in list(progress.outcomes.items()):
            scored = n["pass"] + n["fail"]
            rate = f"{n['pass'] / scored:.1%}" if scored else ""
            counts = {"passed": n["pass"], "failed": n["fail"], "errored": n["error"], "skipped": n["skipped"]}
            lines.append({"evaluator": name, "pass rate so far": rate, **counts})
        title = f"{progress.label}: {progress.done:,} of {progress.total:,}. {progress.status}"
        self._live.value = blocks.card(title, [blocks.table(lines)]).html

    def _cancel_cloud_run(self) -> None:
        cancelled = cast(Any, RunOptions.of(self.p).make_backend()).cancel(self._folder)
        self.say(f"Cancelled {counted(len(cancelled), 'cloud run')}.", "waiting")


def _has_variants(options: RunOptions) -> bool:
    prompts = len(options.prompts) + len(options.prompt_file)
    return bool(options.more_data) or len(options.target) * max(prompts, 1) > 1


def _check(options: RunOptions) -> Check | Experiment:
    return options.check(options.dataset(), load_definition(options.definition_file))


def _as_typed(value: Any) -> str:
    if isinstance(value, dict):
        is_plain = all(isinstance(held, str) and "," not in held for held in value.values())
        return ", ".join(f"{name}={held}" for name, held in value.items()) if is_plain else json.dumps(value)
    return ", ".join(map(str, value)) if isinstance(value, list) else str(value or "")


def _outcome(run: Run | Ranking, with_rows: bool) -> str:
    shown = run._repr_html_()
    if isinstance(run, Ranking):
        return shown + (variants.side_by_side(run, Names()).html if with_rows else "")
    if with_rows:
        index = RowIndex(run)
        table, notes = rows.row_table([index.view(row_id) for row_id in index.worst_first[:TRIAL_ROWS]], 200_000)
        shown += blocks.card(parts=[table], notes=notes).html
    if run.report_url:
        link = f'href="{escape(run.report_url)}" target="_blank" rel="noreferrer"'
        shown += f"<a {link}>Open it in the Foundry portal</a>"
    return shown
