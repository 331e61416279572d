"""An upload in pieces. ipywidgets' own sends one message, which Jupyter drops without a word if it is over 10 MB."""

import base64
from collections.abc import Callable
from pathlib import Path
from urllib.parse import unquote

import ipywidgets as w

from evalkit.display import blocks
from evalkit.errors import InputError
from evalkit.notebook.forms.base import BaseForm

MOST_MB = 200


class Upload(w.HBox):
    """The browser puts each piece in a hidden field, and sends the next once that has been emptied."""

    def __init__(self, form: BaseForm, message: w.HTML, on_arrival: Callable[[Path], None], caption: str) -> None:
        self._piece, self._content, self._on_arrival = w.Textarea(layout={"display": "none"}), bytearray(), on_arrival
        script = (blocks.TEMPLATES / "upload.js").read_text(encoding="utf-8")
        super().__init__(
            [w.HTML(blocks.render("upload.html", script=script, most=MOST_MB, caption=caption)), self._piece]
        )
        self.add_class("ek-upload")
        form.watch(self._piece, self._take, message)

    def _take(self) -> None:
        piece, self._piece.value = self._piece.value, ""
        if not piece:
            return
        if self._piece.disabled:
            raise InputError("The form is at work. Upload the file once that has ended.")
        offset, size, name, content = piece.split(" ")
        if int(offset) not in (0, len(self._content)):
            raise InputError(f"A part of {unquote(name)} was lost. Upload it again.")
        self._content[int(offset) :] = base64.b64decode(content)
        if len(self._content) == int(size):
            whole, self._content = bytes(self._content), bytearray()
            self._on_arrival(_kept(Path(unquote(name)), whole))


def _kept(name: Path, content: bytes) -> Path:
    """Under data/, and never in the place of another file."""
    if not content:
        raise InputError(f"{name} is empty.")
    target, copies = Path("data", name.name), 1
    while target.exists() and target.read_bytes() != content:
        copies += 1
        target = Path("data", f"{name.stem}-{copies}{name.suffix}")
    target.parent.mkdir(exist_ok=True)
    target.write_bytes(content)
    return target
