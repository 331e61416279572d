"""A notebook run in this process as JupyterLab would run it, and its form worked through the widgets."""

import ast
import base64
import contextlib
import time
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import ipywidgets as w
import nbformat
import pandas as pd
from bs4 import BeautifulSoup

from evalkit.cli.chores import init
from evalkit.notebook.forms import base
from evalkit.notebook.forms.upload import Upload

# All that evalkit asks of a kernel: whether the request that it is serving came from a person.
LIVE_SHELL = SimpleNamespace(kernel=SimpleNamespace(get_parent=lambda: {"content": {"allow_stdin": True}}))
PATIENCE = 60  # seconds
CLOCK = SimpleNamespace(now=0.0)  # that of the clicks, so that a busy machine makes no double click of two


@contextlib.contextmanager
def notebooks(monkeypatch):
    """A new folder of notebooks, whose forms are closed afterwards."""
    monkeypatch.setattr(base, "LOOK_EVERY", 0.05)
    monkeypatch.setattr(base, "monotonic", lambda: CLOCK.now)
    init(Path())
    yield
    while base._newest:
        base._newest.popitem()[1].close()


def save_answers(path, count, **columns):
    """Two answers in three are right. `columns` renames some."""
    lines = [{"query": f"Q{n}?", "response": "yes" if n % 3 else "no", "ground_truth": "yes"} for n in range(count)]
    frame = pd.DataFrame(lines).rename(columns=columns)
    if str(path).endswith(".csv"):
        frame.to_csv(path, index=False)
    else:
        frame.to_json(path, orient="records", lines=True)


def add_cell(source):
    book = nbformat.read("03_analyze.ipynb", 4)
    book.cells.append(nbformat.v4.new_code_cell(source))
    nbformat.write(book, "03_analyze.ipynb")


def shown_in(widget):
    if widget.layout.display != "none":
        yield widget
        for child in getattr(widget, "children", ()):
            yield from shown_in(child)


class Notebook:
    """The one with this number in the working folder, run down to its form."""

    def __init__(self, number):
        [self.path] = Path().glob(f"0{number}_*.ipynb")
        self.names = {"In": [""]}
        self.run_to_form()

    def run_to_form(self):
        self._run(slice(2))

    def run_all(self):
        """Returns what the cells show, as text."""
        return "\n".join(map(repr, self._run(slice(None))))

    def _run(self, cells):
        sources = [cell.source for cell in nbformat.read(self.path, 4).cells if cell.cell_type == "code"]
        outputs = []
        with mock.patch("IPython.get_ipython", lambda: LIVE_SHELL):
            for source in sources[cells]:
                outputs.append(self._run_cell(source))
                if isinstance(outputs[-1], w.Widget):
                    self.form = outputs.pop()
        return outputs

    def _run_cell(self, source):
        self.names["In"].append(source)
        *statements, last = ast.parse(source).body
        if not isinstance(last, ast.Expr):
            return exec(source, self.names)
        exec(ast.unparse(ast.Module(statements, [])), self.names)
        return eval(ast.unparse(last), self.names)

    @property
    def text(self):
        pages = [widget.value for widget in shown_in(self.form) if isinstance(widget, w.HTML)]
        return " ".join(BeautifulSoup(f"<div>{' '.join(pages)}</div>", "html.parser").get_text().split())

    def all(self, label):
        """The controls in view whose label starts so."""
        return [each for each in shown_in(self.form) if getattr(each, "description", "").startswith(label)]

    def __getitem__(self, label):
        found = self.all(label)
        [control] = [each for each in found if each.description == label] or found
        return control

    @property
    def rows(self):
        """The list of rows in the third form."""
        [listed] = [each for each in shown_in(self.form) if type(each) is w.Select]
        return listed

    def enter(self, label, value):
        assert not self[label].disabled
        self[label].value = value

    def choose(self, label, caption):
        """The first option whose caption starts so."""
        self[label].label = next(each for each in self.captions(label) if each.startswith(caption))

    def captions(self, label):
        options = self[label].options
        return [each if isinstance(each, str) else each[0] for each in options]

    def press(self, label, after=1.0):
        """`after` is the seconds since the last click."""
        self.wait_for(lambda: self.all(label) and not self[label].disabled)
        CLOCK.now += after
        self[label].click()

    def upload(self, name, content):
        [upload] = [each for each in shown_in(self.form) if isinstance(each, Upload)]
        upload.children[1].value = f"0 {len(content.encode())} {name} {base64.b64encode(content.encode()).decode()}"

    def shows(self, text):
        """Wait until it does, since a form works and follows files in the background."""
        self.wait_for(lambda: text in self.text)

    def finishes(self, text):
        """Wait until it shows the text and takes input again."""
        self.shows(text)
        self.wait_for(lambda: not any(getattr(each, "disabled", False) for each in self._busy_controls()))

    def _busy_controls(self):
        return [*self.all("Run folder"), *self.all("Write the report")]

    def wait_for(self, condition):
        deadline = time.monotonic() + PATIENCE
        while not condition():
            assert time.monotonic() < deadline, self.text
            time.sleep(0.02)
