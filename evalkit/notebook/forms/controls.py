"""Plain controls, with the look and the language that the forms share."""

import contextlib
from collections.abc import Iterator, Sequence
from html import escape
from typing import Any

import ipywidgets as w

from evalkit.display import wording
from evalkit.notebook.edits import LANGUAGE, remembered

LANGUAGES = {"English": "en", "日本語": "ja"}


def language() -> str:
    return str(remembered(LANGUAGE, "en"))


@contextlib.contextmanager
def worded() -> Iterator[None]:
    """For what is shown, on any thread. The work itself stays outside, so that nothing is stored in translation."""
    with wording.speaking(wording.IN_A_FORM if language() == "en" else language()):
        yield


say = worded()(wording.say)


def heading(text: str) -> w.HTML:
    return w.HTML(f'<div class="ek-heading">{escape(text)}</div>')


def hint(text: str) -> w.HTML:
    return w.HTML(escape(text), layout={"flex": "1 1 220px"}).add_class("ek-hint")


def fold(title: str, *children: w.Widget) -> w.Accordion:
    return w.Accordion([w.VBox(children)], titles=[title])


def link(words: str, notebook: str) -> w.Output:
    """As Markdown, whose links JupyterLab opens in a tab of its own. One in HTML would load the whole page again."""
    shown = {"output_type": "display_data", "metadata": {}, "data": {"text/markdown": f"[{words} →]({notebook})"}}
    return w.Output(outputs=[shown]).add_class("ek-link")


def row(*children: w.Widget) -> w.HBox:
    return w.HBox(children, layout={"flex_flow": "row wrap", "align_items": "center"})


def labelled(label: str, width: str, **layout: str) -> dict[str, Any]:
    """The keywords that give a control its label, and line it up with the others."""
    layout |= {"width": width, "max_width": "98%"}
    return {"description": label, "style": {"description_width": "110px"}, "layout": layout}


def text_field(label: str, value: str, hint: str = "", width: str = "520px") -> w.Text:
    return w.Text(value, placeholder=hint, continuous_update=False, **labelled(label, width))


def dropdown(label: str, options: Any, value: Any, width: str = "330px") -> w.Dropdown:
    return w.Dropdown(options=options, value=value, **labelled(label, width, margin="2px 16px 2px 2px"))


def checkbox(label: str, value: bool, width: str = "auto") -> w.Checkbox:
    return w.Checkbox(value, description=label, indent=False, layout={"width": width, "max_width": "98%"})


def visible(widget: w.Widget, shown: bool) -> None:
    widget.layout.display = None if shown else "none"


def controls_in(box: w.Widget) -> list[w.Widget]:
    if isinstance(box, w.Box):
        return [control for child in box.children for control in controls_in(child)]
    return [box] if hasattr(box, "disabled") else []


def offer(control: w.Widget, options: Sequence[tuple[str, object]]) -> None:
    """Set the options, keeping the choice if it is still among them."""
    chosen, values = control.value, [value for _, value in options]
    control.options = options
    first = 0 if values else None
    control.index = values.index(chosen) if chosen in values else first
