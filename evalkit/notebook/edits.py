"""A notebook's parameters as its form has edited them, and the file that keeps the edits.

The file is {notebook: {name: {"cell": the repr of the value in the parameters cell, "value": the edit}}}. So an edit
survives Run All and a restart, and gives way once the cell has another value.
"""

import contextlib
import json
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from evalkit.errors import InputError
from evalkit.files import write_text
from evalkit.notebook.options import (
    DEFAULTS,
    NEWER_COPY,
    AnalyzeOptions,
    DataOptions,
    DefineOptions,
    Options,
    RunOptions,
)

EDITS = Path(".evalkit-edits.json")
SHARED = (*vars(DataOptions()), "definition_file")  # the second notebook follows the first in these
# Two more parts of the file: what the first notebook last chose for the second, and choices that are no parameter.
HANDED_ON, REMEMBERED = "handed on", "remembered"
LANGUAGE = "the forms' language"
Edits = dict[str, dict[str, Any]]


class Parameters:
    """Read values as attributes. An option that the cell does not declare has its default."""

    def __init__(self, stage: type[Options], cell: dict[str, Any], use_edits: bool = True) -> None:
        self._notebook, self._defaults = stage.notebook, vars(stage())
        self._cell, self._use_edits = cell, use_edits

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name not in self._defaults | self._cell:
            raise AttributeError(f"The parameters cell declares no {name!r}.")
        return (self._defaults | self.to_dict())[name]

    def to_dict(self) -> dict[str, Any]:
        """The cell's values by name, edits included."""
        if not self._use_edits:
            return dict(self._cell)
        edits = _read()
        return self._cell | self._followed(edits) | self._own(edits)

    @property
    def edited(self) -> list[str]:
        """Those that this notebook's form has changed."""
        return list(self._own(_read()))

    def edit(self, **values: Any) -> None:
        with _changing() as edits:
            unedited = self._defaults | self._cell | self._followed(edits)
            for name, value in values.items():
                if value == unedited[name]:
                    edits[self._notebook].pop(name, None)
                elif name in self._cell:
                    edits[self._notebook][name] = {"cell": repr(self._cell[name]), "value": value}
                else:
                    raise InputError(f"This notebook has no parameter {name!r}. {NEWER_COPY}")

    def reset(self, *names: str) -> None:
        """Drop these edits."""
        with _changing() as edits:
            for name in names:
                edits[self._notebook].pop(name, None)

    def hand_on(self, *just_edited: str) -> None:
        """For the first notebook. These values, and any that changed in its cell, replace the second's own edits."""
        with _changing() as edits:
            for name in self._cell.keys() & SHARED:
                cell = repr(self._cell[name])
                last_cell = edits[HANDED_ON].get(name, {}).get("cell", repr(DEFAULTS[name]))
                if name in just_edited or cell != last_cell:
                    edits[HANDED_ON][name] = {"cell": cell, "value": getattr(self, name)}
                    edits[RunOptions.notebook].pop(name, None)

    def take_over(self) -> None:
        """For the first notebook, while it has made no choice: the data that the second has chosen becomes its own."""
        chosen = {
            name: edit["value"] for name, edit in _read()[RunOptions.notebook].items() if name in vars(DataOptions())
        }
        if chosen and not self.edited and self.data == DEFAULTS["data"]:
            self.edit(**{name: value for name, value in chosen.items() if name in self._cell})

    def _own(self, edits: Edits) -> dict[str, Any]:
        own = edits[self._notebook]
        names = [name for name, value in self._cell.items() if name in own and own[name]["cell"] == repr(value)]
        return {name: own[name]["value"] for name in names}

    def _followed(self, edits: Edits) -> dict[str, Any]:
        """What the second notebook takes from the first, and the third from the forms, unless its cell has a value."""
        handed_on = edits[HANDED_ON] if self._notebook == RunOptions.notebook else {}
        if self._notebook == AnalyzeOptions.notebook:
            handed_on = {"language": {"cell": "", "value": edits[REMEMBERED].get(LANGUAGE, DEFAULTS["language"])}}
        return {
            name: choice["value"]
            for name, choice in handed_on.items()
            if name in self._cell and repr(self._cell[name]) in (choice["cell"], repr(DEFAULTS[name]))
        }

    def __repr__(self) -> str:
        return "\n".join(f"{name} = {value!r}" for name, value in self.to_dict().items())


def remembered(name: str, default: Any) -> Any:
    return _read()[REMEMBERED].get(name, default)


def remember(name: str, value: Any) -> None:
    if remembered(name, None) != value:
        with _changing() as edits:
            edits[REMEMBERED][name] = value


@contextlib.contextmanager
def _changing() -> Iterator[Edits]:
    edits = _read()
    yield edits
    write_text(EDITS, [json.dumps({"format_version": 2, **edits}, ensure_ascii=False, indent=2)])


def _read() -> Edits:
    try:
        stored = json.loads(EDITS.read_bytes()) if EDITS.exists() else {}
    except ValueError as error:
        raise InputError(f"{EDITS}, which keeps the forms' edits, is damaged. Delete it.") from error
    return defaultdict(dict, stored) if stored.pop("format_version", None) else _from_format_1(stored)


def _from_format_1(stored: dict[str, Any]) -> Edits:
    """Its keys were such as "data = 'sample:v2'". Only a name that two notebooks have was marked, with "run: "."""
    edits: Edits = defaultdict(dict)
    for key, value in stored.items():
        name, _, cell = key.removeprefix("run: ").partition(" = ")
        stages = (RunOptions,) if key.startswith("run: ") else (DefineOptions, AnalyzeOptions, RunOptions)
        if notebooks := [stage.notebook for stage in stages if name in vars(stage())]:
            edits[notebooks[0]][name] = {"cell": cell, "value": value}
        elif key.startswith("define: "):
            edits[HANDED_ON][key.removeprefix("define: ")] = {"cell": repr(value), "value": value}
        else:
            edits[REMEMBERED][key] = value
    edits[HANDED_ON] |= {name: edit for name, edit in edits[DefineOptions.notebook].items() if name in SHARED}
    return edits
