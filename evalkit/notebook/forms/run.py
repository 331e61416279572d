"""The form of 02_run.ipynb: judge, estimate, trial, run."""

import threading
import time
from html import escape
from typing import Any

import ipywidgets as w

from evalkit.display import blocks
from evalkit.display.progress import Progress
from evalkit.errors import InputError, counted
from evalkit.notebook.forms.base import BaseForm, checkbox, dropdown, heading, row, text_field, visible
from evalkit.notebook.options import load_data, make_backend, refuse_secret_in
from evalkit.notebook.parameters import convert
from evalkit.pipeline.define import load_definition
from evalkit.pipeline.evaluate import default_folder, evaluate, manifest_of
from evalkit.report import rows
from evalkit.report.row_index import Browser
from evalkit.store.folder import RunFolder
from evalkit.store.records import LOST

PLACES = {
    "This machine: embedded judge (no account)": "embedded",
    "This machine: a chat model as judge": "chat",
    "Microsoft Foundry": "foundry",
}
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
        self._place = self.watch(dropdown("Score on", PLACES, place, "520px"), self._choose_judge)
        self._fields = {
            "judge": text_field("Judge", p.judge, "a model or deployment, such as gpt-4.1-mini"),
            "judge_url": text_field("Server", p.judge_url, "empty for OpenAI; or http://localhost:11434/v1"),
            "prices": text_field(
                "Prices", ", ".join(map(str, p.prices)), "optional, per million tokens: prompt, reply"
            ),
            "target": text_field("Answers from", p.target, "optional: a deployment, or agent:NAME"),
            "prompt_file": text_field("Prompt file", p.prompt_file, "optional: that deployment's system prompt"),
        }
        for field in self._fields.values():
            self.watch(field, self._choose_judge)
        self._estimate, self._live = w.HTML(), w.HTML()
        self._bar = w.IntProgress(layout={"width": "99%", "display": "none"})
        self._try = self.button(f"Try {TRIAL_ROWS} rows", lambda: self._start(TRIAL_ROWS))
        self._go = self.button("Start", lambda: self._start(p.sample or None), primary=True)
        self._halt = self.button("Stop", self._stop_scoring)
        self._cancel = self.button("Cancel the cloud run", self._cancel_cloud_run)
        self._halt.disabled = True
        # Not a saved edit: leave to replace a run should not outlive this sitting.
        self._overwrite = checkbox("replace a different run there", p.overwrite)
        self._sources = [
            self.bound(text_field("Data", p.data), "data", str.strip),
            self.bound(text_field("Definition", p.definition_file), "definition_file", str.strip),
            self.bound(text_field("Run folder", p.run_dir), "run_dir", lambda folder: folder.strip() or "auto"),
        ]
        return [
            heading("1. What to score"),
            *self._sources[:2],
            row(self._sources[2], self._overwrite),
            heading("2. Who judges"),
            self._place,
            *self._fields.values(),
            heading("3. What will happen"),
            self._estimate,
            row(self._try, self._go, self._halt, self._cancel),
            self._bar,
            self.message,
            self._live,
        ]

    def refresh(self) -> None:
        used = self._used()
        for name, field in self._fields.items():
            visible(field, name in used)
        visible(self._cancel, self._place.value == "foundry")
        self._estimate.value = self._live.value = ""
        self._try.disabled = self._go.disabled = True
        if self._place.value == "chat" and not self.p.judge:
            return self.say(
                "Name the chat model. Its key comes from OPENAI_API_KEY or EVALKIT_JUDGE_API_KEY.", "waiting"
            )
        data, definition, backend = self._job()
        check = definition.check(data, backend, sample=self.p.sample or None)
        self._estimate.value = check._repr_html_()
        self._folder = (
            default_folder(manifest_of(definition, check, backend)) if self.p.run_dir == "auto" else self.p.run_dir
        )
        self._name_start_button()
        self._try.disabled = self._go.disabled = False

    def _used(self) -> tuple[str, ...]:
        return {"chat": ("judge", "judge_url", "prices"), "foundry": ("judge", "target", "prompt_file")}.get(
            self._place.value, ()
        )

    def _choose_judge(self) -> None:
        self._try.disabled = self._go.disabled = True
        try:
            refuse_secret_in(self._fields["judge_url"].value)
        except InputError:
            with self.quietly():
                self._fields["judge_url"].value = ""  # a widget's value is saved with the notebook
            raise
        chosen: dict[str, Any] = {
            name: field.value.strip() if name in self._used() else "" for name, field in self._fields.items()
        }
        try:
            chosen["prices"] = convert(chosen["prices"], list[float])
        except ValueError as error:
            raise InputError(f"Each price {error}") from None
        self.edit(backend="foundry" if self._place.value == "foundry" else "local", **chosen)

    def _job(self) -> tuple[Any, Any, Any]:
        p = self.p
        backend = make_backend(
            p.backend, p.judge, p.judge_url, target=p.target, prompt_file=p.prompt_file, cache=p.cache, prices=p.prices
        )
        return load_data(p.data, p.encoding, p.sheet), load_definition(p.definition_file), backend

    def _name_start_button(self) -> None:
        resume = "Reattach or resume" if self.p.backend == "foundry" else "Resume"
        manifest = RunFolder(self._folder).manifest()
        started = manifest is not None and manifest.sample is None
        self._go.description = resume if started else "Start"

    def _start(self, sample: int | None) -> None:
        data, definition, backend = self._job()
        self._stop = stop = threading.Event()
        folder, overwrite = self._folder, self._overwrite.value

        def score() -> None:
            self._halt.disabled, self._live.value, self._bar.value = False, "", 0
            visible(self._bar, True)
            try:
                run = evaluate(
                    data,
                    definition,
                    folder,
                    backend=backend,
                    sample=sample,
                    overwrite=overwrite,
                    progress=self._watch,
                    stop=stop,
                )
            finally:
                self._halt.disabled = True
                visible(self._bar, False)
                self._name_start_button()
            shown = [run._repr_html_()]
            if sample:
                browser = Browser(run)
                table, notes = rows.row_table(
                    [browser.view(row_id) for row_id in browser.worst_first[:TRIAL_ROWS]], 200_000
                )
                shown.append(blocks.card(parts=[table], notes=notes).html)
            if run.report_url:
                link = f'href="{escape(run.report_url)}" target="_blank" rel="noreferrer"'
                shown.append(f"<a {link}>Open it in the Foundry portal</a>")
            self._live.value = "".join(shown)
            self._conclude(
                sum(result.outcome in LOST for result in run.results), stop.is_set(), run.manifest.sample is not None
            )

        fixed = [self._try, self._go, self._place, *self._sources, *self._fields.values()]
        _running.append((stop, self.in_background(score, fixed)))

    def _conclude(self, lost: int, stopped: bool, trial: bool) -> None:
        if stopped:
            cloud = " A cloud run goes on until you cancel it." if self.p.backend == "foundry" else ""
            self.say(
                f"Stopped. What was scored is kept, and {self._go.description} goes on from there.{cloud}", "waiting"
            )
        elif lost:
            self.say(
                f"{counted(lost, 'result')} errored or went missing. {self._go.description} retries only those.", "fail"
            )
        else:
            self.say(
                "Tried. Start scores the other rows."
                if trial
                else f"Done, in {self._folder}. Go on to 03_analyze.ipynb."
            )

    def _watch(self, progress: Progress) -> None:
        if time.monotonic() - self._drawn < 0.3 and progress.status == self._status:
            return
        self._status = progress.status
        self._drawn, self._bar.max, self._bar.value = time.monotonic(), progress.total, progress.done
        lines = [
            {
                "evaluator": name,
                "pass rate so far": f"{n['pass'] / scored:.1%}" if (scored := n["pass"] + n["fail"]) else "",
            }
            | {"passed": n["pass"], "failed": n["fail"], "errored": n["error"], "skipped": n["skipped"]}
            for name, n in list(progress.outcomes.items())
        ]
        self._live.value = blocks.card(
            f"{progress.done:,} of {progress.total:,} results. {progress.status}", [blocks.table(lines)]
        ).html

    def _stop_scoring(self) -> None:
        self._stop.set()

    def _cancel_cloud_run(self) -> None:
        cancelled = self._job()[2].cancel(self._folder)
        self.say(f"Cancelled {counted(len(cancelled), 'cloud run')}.", "waiting")
