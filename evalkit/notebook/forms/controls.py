"""Plain controls, with the look that the forms share."""

from collections.abc import Sequence
from html import escape
from typing import Any

import ipywidgets as w


def heading(text: str) -> w.HTML:
    return w.HTML(f'<div class="ek-heading">{escape(text)}</div>')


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


def offer(control: w.Widget, options: Sequence[tuple[str, object]]) -> None:
    """Set the options, keeping the choice if it is still among them."""
    chosen, values = control.value, [value for _, value in options]
    control.options = options
    first = 0 if values else None
    control.index = values.index(chosen) if chosen in values else first
