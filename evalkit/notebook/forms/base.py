"""What the forms share: controls bound to parameters, and errors shown in the form."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from html import escape
from typing import Any

import ipywidgets as w

from evalkit.display import blocks
from evalkit.errors import EvalkitError
from evalkit.notebook.parameters import Parameters
from evalkit.planning.columns import UnmappedInput

LABEL = {"description_width": "110px"}
TURNS = {
    "score the final answer": "",
    "last: score the last answered turn": "last",
    "each: score every answered turn": "each",
    "whole: score all after the first question": "whole",
}


class BaseForm:
    def __init__(self, parameters: Parameters) -> None:
        self.p = parameters
        self.box = w.VBox().add_class("ek-form")
        self.message = w.HTML()
        self._quiet = False
        self._edited = w.HTML()
        self._reset = self.button("Discard edits", self._discard_edits)
        self._show()

    def build(self) -> list[w.Widget]:
        raise NotImplementedError

    def refresh(self) -> None:
        """Bring what is shown in line with the parameters."""
        raise NotImplementedError

    def edit(self, **values: Any) -> None:
        self.p.edit(**values)
        self._note_edits()
        self.refresh()

    def bound(self, control: w.Widget, name: str, read: Callable[[Any], Any] = lambda value: value) -> w.Widget:
        """Make a control edit the parameter `name`."""
        return self.watch(control, lambda: self.edit(**{name: read(control.value)}))

    def watch(self, control: w.Widget, action: Callable[[], object]) -> w.Widget:
        def changed(_: object) -> None:
            if not self._quiet:
                with self.errors_shown():
                    action()

        control.observe(changed, "value")
        return control

    def turns_control(self, changed: Callable[[str], object]) -> list[w.Widget]:
        """The choice of turns, unless this is a copy of a notebook that has no such parameter."""
        if "turns" not in self.p.to_dict():
            return []
        choice = dropdown("Conversations", TURNS, self.p.turns if self.p.turns in TURNS.values() else "", "520px")
        return [self.watch(choice, lambda: changed(choice.value))]

    def button(self, label: str, action: Callable[[], object], primary: bool = False) -> w.Button:
        def clicked(_: object) -> None:
            with self.errors_shown():
                action()

        button = w.Button(description=label, button_style="primary" if primary else "", layout={"width": "auto"})
        button.on_click(clicked)
        return button

    def in_background(self, action: Callable[[], object], disabling: list[w.Widget]) -> threading.Thread:
        """Keep the kernel free, so that the other buttons still answer."""

        def work() -> None:
            with self.errors_shown():
                action()
            for control in disabling:
                control.disabled = False

        for control in disabling:
            control.disabled = True
        thread = threading.Thread(target=work, daemon=True)
        thread.start()
        return thread

    def say(self, text: str, outcome: str = "pass") -> None:
        self.message.value = blocks.card(text, outcome=outcome).html

    @contextlib.contextmanager
    def errors_shown(self) -> Iterator[None]:
        """An error in a widget's callback would otherwise reach only the browser's log."""
        self.message.value = ""
        try:
            yield
        except Exception as error:
            self.message.value = error_card(error)

    @contextlib.contextmanager
    def quietly(self) -> Iterator[None]:
        """Set controls from code without it counting as the user's edit."""
        before, self._quiet = self._quiet, True
        try:
            yield
        finally:
            self._quiet = before

    def _show(self) -> None:
        style = w.HTML(f"<style>{blocks.render('form.css')}</style>")
        self.box.children = [style, *self.build(), row(self._edited, self._reset)]
        self._note_edits()
        with self.errors_shown():
            self.refresh()

    def _note_edits(self) -> None:
        edited = escape(", ".join(self.p.edited))
        self._edited.value = f"<i>Edits that override the parameters cell: {edited}.</i>" if edited else ""
        visible(self._reset, bool(edited))

    def _discard_edits(self) -> None:
        self.p.reset()
        self._show()


def error_card(error: Exception) -> str:
    problems = getattr(error, "problems", [str(error) if isinstance(error, EvalkitError) else repr(error)])
    # The form has dropdowns for what the usual advice says to type.
    advice = "Choose it in the first notebook's form."
    problems = [f"{each.fault} {advice}" if isinstance(each, UnmappedInput) else each for each in problems]
    if len(problems) == 1:
        return blocks.card(problems[0], outcome="fail").html
    return blocks.card(f"{len(problems)} problems", notes=problems, outcome="fail").html


def heading(text: str) -> w.HTML:
    return w.HTML(f'<div class="ek-heading">{escape(text)}</div>')


def row(*children: w.Widget) -> w.HBox:
    return w.HBox(children, layout={"flex_flow": "row wrap", "align_items": "center"})


def text_field(label: str, value: str, hint: str = "", width: str = "520px") -> w.Text:
    layout = {"width": width, "max_width": "98%"}
    return w.Text(value, description=label, placeholder=hint, continuous_update=False, style=LABEL, layout=layout)


def dropdown(label: str, options: Any, value: Any, width: str = "330px") -> w.Dropdown:
    layout = {"width": width, "max_width": "98%", "margin": "2px 16px 2px 2px"}
    return w.Dropdown(options=options, value=value, description=label, style=LABEL, layout=layout)


def checkbox(label: str, value: bool, width: str = "auto") -> w.Checkbox:
    return w.Checkbox(value, description=label, indent=False, layout={"width": width, "max_width": "98%"})


def visible(widget: w.Widget, shown: bool) -> None:
    widget.layout.display = None if shown else "none"
