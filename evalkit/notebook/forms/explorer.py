"""The part of the analysis form that filters rows, shows one whole, and takes labels."""

import dataclasses
import functools
from collections.abc import Callable

import ipywidgets as w

from evalkit.comparison.calibration import agreements
from evalkit.comparison.sheet import sample_to_label
from evalkit.dataset.inputs import words
from evalkit.notebook.forms.base import BaseForm, html_of
from evalkit.notebook.forms.controls import checkbox, dropdown, fold, offer, row, say, text_field, visible, worded
from evalkit.report.row_index import RowIndex
from evalkit.report.rows import whole_row
from evalkit.results.labels import AT_RANDOM, PICKED, Label, Labels, save_label
from evalkit.results.slices import each_slice
from evalkit.stats.agreement import VERDICTS

MOST_LISTED = 300
TO_LABEL = 50


class Explorer:
    def __init__(self, form: BaseForm, on_label: Callable[[], None], on_blind: Callable[[bool], None]) -> None:
        self._form, self._on_label, self._on_blind = form, on_label, on_blind
        self._evaluator, self._outcome, self._slice = (
            dropdown(label, [], None) for label in (say("Evaluator"), say("Outcome"), say("Slice"))
        )
        self._words = text_field(say("Search"), "", width="330px")
        self._blind = checkbox(say("label {count} random rows, with the judge's scores hidden", count=TO_LABEL), False)
        self._list = w.Select(rows=7, layout={"width": "99%"})
        self._labelled = dropdown(say("Your label for"), [], None)
        self._count, self._detail, self._label, self._agreement, message = (w.HTML() for _ in range(5))
        for control in (self._evaluator, self._outcome, self._slice, self._words):
            form.watch(control, self._filter, message)
        form.watch(self._blind, self._switch_blind, message)
        form.watch(self._list, self.show_row, message)
        form.watch(self._labelled, self.show_row, message)
        self._buttons = [
            form.button(caption, functools.partial(self._save, label), beside=message)
            for caption, label in ((say("✓ Pass"), True), (say("✗ Fail"), False), (say("Clear"), None))
        ]
        self._adopt = form.button("", self._adopt_threshold, primary=True)
        self.widgets = [
            row(self._evaluator, self._outcome, self._slice, self._words),
            self._blind,
            self._count,
            self._list,
            row(self._labelled, *self._buttons, self._label),
            message,
            self._adopt,
            self._detail,
            fold(say("How well does the judge agree with your labels?"), self._agreement),
        ]

    def show(self, index: RowIndex) -> None:
        self._index, names, groups = index, list(index.run.measures), index.groups
        self._shown = "query" if "query" in index.run.manifest.roles else "response"
        self._questions = index.run.values(self._shown)
        outcomes = ["fail", "pass", "error", "missing", "skipped"]
        if index.baseline:
            outcomes += ["regressed", "improved"]
        slices = [(f"{column}: {value}", (column, value)) for column, value, _ in each_slice(groups, smallest=2)]
        with self._form.quietly():
            offer(self._evaluator, [(say("any"), ""), *zip(names, names, strict=True)])
            offer(self._outcome, [(say("any"), ""), *zip(map(say, outcomes), outcomes, strict=True)])
            offer(self._slice, [(say("any"), ()), *slices])
            offer(self._labelled, list(zip(names, names, strict=True)))
        self._filter()

    def _switch_blind(self) -> None:
        self._filter()
        self._on_blind(self._blind.value)
        if self._blind.value:
            self._go_to_unlabelled(start=0)

    def _go_to_unlabelled(self, start: int) -> None:
        """The next from that place in the list, or else from its top."""
        labels, onwards = self._labels(), [*self._listed[start:], *self._listed[:start]]
        with self._form.quietly():
            self._list.value = next((key for key in onwards if key not in labels), self._list.value)
        self.show_row()

    def _labels(self) -> dict[str, Label]:
        labels = Labels([self._index.run]).on(self._index.run, self._labelled.value)
        # A label given with the scores in view does not count for the sample.
        return {key: label for key, label in labels.items() if label.chosen == AT_RANDOM or not self._blind.value}

    def _filter(self) -> None:
        filters = (self._evaluator, self._outcome, self._slice, self._words)
        for control in filters:
            control.disabled = self._blind.value
        if self._blind.value:
            ids = list(sample_to_label(self._index.run, TO_LABEL)["row_id"])
            self._count.value = say("{count:row} at random. Label them all, to correct the pass rate.", count=len(ids))
        else:
            ids = self._index.find(*(control.value for control in filters))
            found = say("{some:,} of {count:row}, worst first.", some=len(ids), count=len(self._index.run.rows))
            cut = say("The first {count} are listed.", count=MOST_LISTED) if len(ids) > MOST_LISTED else ""
            self._count.value = f"{found} {cut}"
        self._listed = ids[:MOST_LISTED]
        with self._form.quietly():
            self._labelled.value = self._evaluator.value or self._labelled.value
        self.show_row()

    @worded()
    def show_row(self) -> None:
        run, evaluator, labels = self._index.run, self._labelled.value, self._labels()
        captions = [
            f"{'● ' if key in labels else ''}{key}  {words(self._questions[key], self._shown)[:140]}"
            for key in self._listed
        ]
        with self._form.quietly():
            offer(self._list, list(zip(captions, self._listed, strict=True)))
        row_id = self._list.value
        for button in self._buttons:
            button.disabled = row_id is None
        own = say("no label" if row_id not in labels else VERDICTS[labels[row_id].passed])
        saved = say("This row: {own}. {count:label} saved (●).", own=f"<b>{own}</b>", count=len(labels))
        done = say("The sample is complete.") if self._blind.value and labels.keys() >= set(self._listed) else ""
        self._label.value = f"{saved} {done}"
        agreement = agreements(run, Labels([run])).get(evaluator)
        self._agreement.value = html_of(agreement) if agreement else say("Label some rows first.")
        self._better = agreement.threshold if agreement else None
        self._adopt.description = say(
            "Pass {evaluator} at {mark}, which agrees better with your labels", evaluator=evaluator, mark=self._better
        )
        visible(self._adopt, self._better is not None)
        self._detail.value = ""
        if row_id is not None:
            view = self._index.view(row_id, paired=not self._blind.value)
            self._detail.value = whole_row(dataclasses.replace(view, results=[]) if self._blind.value else view).html

    def _save(self, label: bool | None) -> None:
        run, row_id = self._index.run, self._list.value
        save_label(run, row_id, self._labelled.value, label, AT_RANDOM if self._blind.value else PICKED)
        self._on_label()
        if label is not None and self._blind.value:
            self._go_to_unlabelled(start=self._list.index + 1)
        else:
            self.show_row()

    def _adopt_threshold(self) -> None:
        self._form.edit(pass_marks=self._form.p.pass_marks | {self._labelled.value: self._better})
