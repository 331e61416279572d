"""The part of the analysis form in which a person checks a comparison's verdict, blind."""

import functools
from collections.abc import Callable
from html import escape
from pathlib import Path

import ipywidgets as w

from evalkit.comparison.compare import Comparison
from evalkit.comparison.sheet import in_blind_order, sheet_of, shown, shuffled
from evalkit.dataset import load
from evalkit.display import blocks
from evalkit.display.tables import word_diff
from evalkit.errors import InputError
from evalkit.notebook.forms.base import BaseForm
from evalkit.notebook.forms.controls import dropdown, heading, offer, row, say, visible, worded
from evalkit.notebook.forms.upload import Upload
from evalkit.pipeline.folders import slug
from evalkit.report.rows import LABELS
from evalkit.results.answer_texts import ANSWERED, ASKED
from evalkit.results.labels import IN_PAIRS, PICKED, Labels, Reading, save_label
from evalkit.results.spreadsheet import export

BATCH = 20


class Checker(w.VBox):
    def __init__(self, form: BaseForm, on_label: Callable[[], None]) -> None:
        self._form, self._on_label, self._subject = form, on_label, ""
        self._title, self._progress, self._question, self._message = (w.HTML() for _ in range(4))
        self._evaluator = form.watch(dropdown(say("Check"), [], None), self._begin, self._message)
        button = functools.partial(form.button, beside=self._message)
        meanings = {
            say("Both pass"): (True, True),
            say("Only A"): (True, False),
            say("Only B"): (False, True),
            say("Both fail"): (False, False),
        }
        marks = [button(caption, functools.partial(self._mark, meant), True) for caption, meant in meanings.items()]
        self._marking = row(w.HTML(f"<b>{say('Which answers pass?')}</b>"), *marks, button(say("Skip"), self._skip))
        self._back = button(say("Back"), self._go_back)
        self._more = button(say("{count} more", count=BATCH), self._draw_more, True)
        upload = Upload(form, self._message, self._take_workbook, say("Upload it filled in"))
        workbook = row(button(say("Export as a workbook"), self._export), upload)
        controls = [row(self._evaluator, self._progress), row(self._marking, self._more, self._back)]
        super().__init__([self._title, *controls, self._question, workbook, self._message])

    def show(self, comparison: Comparison | None, variant: str) -> None:
        """A comparison of the same runs keeps its place."""
        visible(self, comparison is not None)
        if comparison is None:
            return
        self._comparison = comparison
        title = say("Check this verdict on {variant}" if variant else "Check this verdict", variant=variant)
        self._title.value = heading(title).value
        subject = repr([(run.path, run.stamp, run.measures) for run in comparison.paired.runs])
        if subject != self._subject:
            self._subject = subject
            with self._form.quietly():
                offer(self._evaluator, [(name, name) for name in comparison.measures])
                self._evaluator.value = comparison.deciding_evaluator
            self._begin()

    def _begin(self) -> None:
        """Where the saved labels leave off."""
        self._ids: list[str] = []
        self._draw_more()
        while self._at == len(self._ids) and self._has_more and self._is_marked(self._drawn(len(self._ids) + 1)[-1]):
            self._draw_more()

    def _drawn(self, count: int) -> list[str]:
        return self._comparison.people(self._evaluator.value).draw(count, seed=0)

    def _draw_more(self) -> None:
        size = len(self._ids) + BATCH
        drawn = self._drawn(size + 1)
        self._ids += shuffled(drawn[len(self._ids) : size])
        self._has_more = len(drawn) > size
        self._go_on_from(0)

    def _is_marked(self, row_id: str) -> bool:
        sides = self._comparison.people(self._evaluator.value).labels
        return all(row_id in side and side[row_id].chosen != PICKED for side in sides)

    def _go_on_from(self, start: int) -> None:
        unmarked = (at for at in range(start, len(self._ids)) if not self._is_marked(self._ids[at]))
        self._go_to(next(unmarked, len(self._ids)))

    def _go_to(self, at: int) -> None:
        self._at, is_done = at, at == len(self._ids)
        marked = say(
            "{some} of {count:question} marked.", some=sum(map(self._is_marked, self._ids)), count=len(self._ids)
        )
        about = say(self._comparison.measures[self._evaluator.value].about)
        self._progress.value = f"<b>{marked}</b> {escape(about)}" if self._ids else say("No answer differs.")
        self._question.value = "" if is_done else self._side_by_side(self._ids[at])
        self._back.disabled = at == 0
        visible(self._marking, not is_done)
        visible(self._more, is_done and self._has_more)

    def _skip(self) -> None:
        self._go_on_from(self._at + 1)

    def _go_back(self) -> None:
        self._go_to(self._at - 1)

    def _mark(self, verdicts: tuple[bool, bool]) -> None:
        if self._at == len(self._ids):
            return
        row_id = self._ids[self._at]
        for run, passed in zip(in_blind_order(self._comparison, row_id), verdicts, strict=True):
            save_label(run, row_id, self._evaluator.value, passed, IN_PAIRS)
        self._on_label()
        self._skip()

    @worded()
    def _side_by_side(self, row_id: str) -> str:
        """What both answers share stands above them."""
        first, second = (shown(run, row_id, self._evaluator.value) for run in in_blind_order(self._comparison, row_id))
        shared, differing = [], []
        for name in dict.fromkeys([*ASKED, *ANSWERED, *first, *second]):
            label, texts = say(LABELS.get(name, name.replace("_", " "))), (first.get(name, ""), second.get(name, ""))
            if texts[0] != texts[1]:
                differing.append((label, *word_diff(*texts)))
            elif texts[0]:
                shared.append((label, texts[0]))
        page = blocks.render("blind.html", shared=shared, differing=differing)
        return blocks.card(parts=[blocks.Block(page, "")]).html

    def _export(self) -> None:
        comparison, evaluator = self._comparison, self._evaluator.value
        if not (ids := [row_id for row_id in self._ids if not self._is_marked(row_id)]):
            raise InputError(f'These questions are all marked. Press "{BATCH} more" first.')
        sheet = sheet_of([(run, row_id) for row_id in ids for run in in_blind_order(comparison, row_id)], evaluator)
        sheet.insert(len(sheet.columns) - 1, "evaluator", evaluator)  # so that it finds its way back
        path = export(sheet, comparison.candidate.path / f"{slug(evaluator)}-to-label-{len(self._ids)}.xlsx")
        self._message.value = say(
            "Wrote {file}. Upload it here once it is filled in.", file=f"<code>{escape(str(path))}</code>"
        )

    def _take_workbook(self, path: Path) -> None:
        named = next(load(path).values("evaluator"))
        if named in self._comparison.measures:
            with self._form.quietly():
                self._evaluator.value = named
        evaluator, runs = self._evaluator.value, self._comparison.paired.runs
        labels = Labels(runs, {evaluator: path}, Reading(is_alone=True))
        found = [(run, row_id, label) for run in runs for row_id, label in labels.on(run, evaluator).items()]
        for run, row_id, label in found:
            save_label(run, row_id, evaluator, label.passed, label.chosen, rater=path.name)
        self._on_label()
        self._begin()
        said = say(
            "Took {count:label} for {evaluator} from {file}.", count=len(found), evaluator=evaluator, file=path.name
        )
        self._message.value = escape(said)
