"""What the forms share: controls bound to parameters, and errors shown in the form."""

import contextlib
import threading
from collections.abc import Callable, Collection, Iterable, Iterator
from pathlib import Path
from time import monotonic
from typing import Any

import ipywidgets as w
from IPython.display import display

from evalkit.display import blocks
from evalkit.display.wording import IN_A_FORM, restated, speaking
from evalkit.errors import EvalkitError, InputError
from evalkit.notebook.edits import LANGUAGE, Parameters, remember
from evalkit.notebook.forms.controls import (
    LANGUAGES,
    controls_in,
    dropdown,
    hint,
    language,
    row,
    say,
    text_field,
    visible,
    worded,
)

LOOK_EVERY = 1.0  # seconds, for files that were saved elsewhere
DOUBLE_CLICK = 0.4  # seconds, in which nobody can read a row and mean the next click
IN_LINE = 0.1  # a click that comes this soon after an action has ended was made before its result showed
_newest: dict[type, "BaseForm"] = {}  # running a form's cell again makes a new form, which closes the one before


class BaseForm:
    """Errors and outcomes show in `message`, or in the `beside` of a control that is far from it."""

    def __init__(self, parameters: Parameters) -> None:
        if earlier := _newest.get(type(self)):
            earlier.close()
        _newest[type(self)] = self
        self.p, self.box, self.message = parameters, w.VBox().add_class("ek-form"), w.HTML()
        self._quiet, self._closed, self._acting = False, threading.Event(), threading.RLock()
        self._work: threading.Thread | None = None
        self._last_click: tuple[w.Button | None, float] = None, 0  # the button, and until when a click repeats it
        self._show()
        threading.Thread(target=self._follow_files, daemon=True).start()

    @classmethod
    def opened(cls, parameters: Parameters) -> w.Widget:
        """A new form. Raises InputError if the one before is half filled in, which stops Run All."""
        earlier = _newest.get(cls)
        if earlier and earlier.p.to_dict() == parameters.to_dict() and (lacking := earlier.unfinished()):
            display(earlier.box)
            raise InputError(f"The form is not finished. {lacking}")
        return cls(parameters).box

    def unfinished(self) -> str:
        """What the user has still to fill in, if anything."""
        return ""

    def build(self) -> list[w.Widget]:
        """Its controls, and last the link to another notebook."""
        raise NotImplementedError

    def refresh(self) -> None:
        """Bring what is shown in line with the parameters and the files."""
        raise NotImplementedError

    def files(self) -> Iterable[Path]:
        """The form is refreshed when one of these changes."""
        raise NotImplementedError

    def glance(self) -> None:
        """Keep up with what has changed elsewhere and calls for no refresh."""

    def close(self) -> None:
        """A newer form has taken its place."""
        with self._acting:  # so that it is not left halfway through catching up
            self._closed.set()

    def edit(self, **values: Any) -> None:
        is_behind = self._is_behind()
        self.save_edits(values)
        if is_behind:
            self._show()
        else:
            self._redraw()

    def save_edits(self, values: dict[str, Any]) -> None:
        self.p.edit(**values)

    def _is_behind(self) -> bool:
        return self.p.to_dict() != self._values or language() != self._language.value

    def caught_up(self) -> bool:
        """Show what has been changed elsewhere, and say whether anything had."""
        if self._is_behind():
            self._show()
        elif stamp_of(self.files()) != self._seen:
            self._redraw()
        else:
            return False
        return True

    def bound(self, control: w.Widget, name: str, read: Callable[[Any], Any] = lambda value: value) -> w.Widget:
        """Make a control edit the parameter `name`."""
        return self.watch(control, lambda: self.edit(**{name: read(control.value)}))

    def name_field(self, label: str, name: str, if_empty: str = "", hint: str = "", width: str = "520px") -> w.Text:
        """A field for the name of a file or the like. It edits the parameter `name`, and follows other edits of it."""
        field = self._following[name] = text_field(label, "", hint, width)
        return self.bound(field, name, lambda text: text.strip().strip('"') or if_empty)  # Windows copies with quotes

    def watch(self, control: w.Widget, action: Callable[[], object], beside: w.HTML | None = None) -> w.Widget:
        def changed(change: Any) -> None:
            with self._acting:
                if not self._quiet:
                    with self.errors_shown(beside):
                        with self.quietly():  # a redraw that this waited for may have put the old value back
                            control.value = change.new
                        action()

        control.observe(changed, "value")
        return control

    def button(
        self, label: str, action: Callable[[], object], primary: bool = False, beside: w.HTML | None = None
    ) -> w.Button:
        """A double click counts once. A click on another button always counts."""
        button = w.Button(description=label, button_style="primary" if primary else "", layout={"width": "auto"})

        def clicked(_: object) -> None:
            with self._acting:
                now, (last, repeats_until) = monotonic(), self._last_click
                is_withdrawn = button.disabled or button.layout.display == "none"  # the browser hears of that later
                if is_withdrawn or (button is last and now < repeats_until):
                    return
                with self.errors_shown(beside):
                    action()
                self._last_click = button, max(now + DOUBLE_CLICK, monotonic() + IN_LINE)

        button.on_click(clicked)
        return button

    def in_background(
        self, action: Callable[[], object], sparing: Collection[w.Widget] = (), beside: w.HTML | None = None
    ) -> None:
        """Keep the kernel free. No control takes input meanwhile, but for those that are spared."""
        controls = [control for control in controls_in(self.box) if not control.disabled and control not in sparing]

        def work() -> None:
            with self.errors_shown(beside):
                action()
            with self._acting:
                self._work = None
                for control in controls:
                    control.disabled = False

        for control in controls:
            control.disabled = True
        self._work = threading.Thread(target=work, daemon=True)
        self._work.start()

    def tell(self, text: str, outcome: str = "pass") -> None:
        self.message.value = banner(text, outcome)

    @contextlib.contextmanager
    def errors_shown(self, beside: w.HTML | None = None) -> Iterator[None]:
        """An error in a widget's callback would otherwise reach only the browser's log."""
        place = beside or self.message
        place.value = ""
        try:
            yield
        except Exception as error:
            place.value = error_card(error)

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
        self._following: dict[str, w.Widget] = {}
        self._language = self.watch(dropdown("Language / 言語", LANGUAGES, language(), "240px"), self._choose_language)
        self._edited = hint("")
        self._reset = self.button(say("Discard edits"), lambda: self._note_edits(asking=True))
        self._answers_to_reset = [  # "No" takes the place of Discard, where the rest of a double click lands
            self.button(say("No, keep them"), self._note_edits),
            self.button(say("Yes, drop them"), self.discard_edits),
        ]
        *controls, onward = self.build()
        edits = row(self._reset, *self._answers_to_reset, self._edited)
        self.box.children = [style, self._language.add_class("ek-language"), *controls, edits, onward]
        self._redraw()

    def _choose_language(self) -> None:
        remember(LANGUAGE, self._language.value)
        self._show()

    def _redraw(self) -> None:
        self._values, self._seen = self.p.to_dict(), stamp_of(self.files())
        self.glance()
        with self.quietly():
            for name, field in self._following.items():
                field.value = "" if (value := getattr(self.p, name)) is None else value
        self._note_edits()
        with self.errors_shown():
            self.refresh()

    def _follow_files(self) -> None:
        """Catch up with changes made elsewhere, once the files have stopped changing."""
        before = None
        while not self._closed.wait(LOOK_EVERY):
            with self._acting, contextlib.suppress(InputError, OSError):  # a folder may go while it is being listed
                now = stamp_of(self.files())
                if now == before and self._work is None and not self._closed.is_set():
                    self.caught_up()
                    self.glance()
                before = now

    def _note_edits(self, asking: bool = False) -> None:
        edited = ", ".join(self.p.edited)
        said = say(
            "Drop your edits of {names}?" if asking else "Edits that override the parameters cell: {names}.",
            names=edited,
        )
        self._edited.value = said if edited else ""
        visible(self._reset, bool(edited) and not asking)
        for button in self._answers_to_reset:
            visible(button, asking)

    def discard_edits(self) -> None:
        self.p.reset(*self.p.edited)
        self._show()


@worded()
def banner(text: str, outcome: str) -> str:
    return blocks.card(text, outcome=outcome).html


@worded()
def html_of(shown: Any) -> str:
    """Its usual display, with advice that names the forms' fields."""
    return shown._repr_html_()


@speaking(IN_A_FORM)
def error_card(error: Exception) -> str:
    problems = getattr(error, "problems", [str(error) if isinstance(error, EvalkitError) else repr(error)])
    problems = list(map(restated, problems))
    if len(problems) == 1:
        return blocks.card(problems[0], outcome="fail").html
    return blocks.card(f"{len(problems)} problems", notes=problems, outcome="fail").html


def stamp_of(paths: Iterable[Path]) -> dict[Path, tuple[int, int]]:
    """It changes whenever one of the files does."""
    found = {}
    for path in paths:
        with contextlib.suppress(OSError, ValueError):  # what is wrong with a file is for `refresh` to say
            found[path] = path.stat().st_size, path.stat().st_mtime_ns
    return found
