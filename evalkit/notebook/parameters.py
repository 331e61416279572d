"""A notebook's parameters: declared in a cell, overridden by papermill or edited in a form."""

import ast
import contextlib
import dataclasses
import json
import re
from collections.abc import Collection, Iterable
from pathlib import Path
from types import UnionType
from typing import Any, get_args, get_origin

from evalkit.dataset.values import structured
from evalkit.display.progress import in_live_notebook
from evalkit.display.wording import did_you_mean, listed
from evalkit.errors import InputError
from evalkit.files import write_text
from evalkit.notebook.options import STAGES, RunOptions

EDITS = Path(".evalkit-edits.json")
INJECTED = "# Parameters\n"  # how papermill starts its cell
HANDED_ON = ("data", "encoding", "sheet", "turns", "definition_file")  # from the first notebook to the second
FIRST, SECOND = "define: ", "run: "  # mark what the first hands on, and the second's own edits
DEFAULTS = vars(RunOptions())
ANCHORS = {"data", "run_dir"}
OPTION_TYPES: dict[str, Any] = {option.name: option.type for stage in STAGES for option in dataclasses.fields(stage)}
WORDS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
NAMES = {
    str: "text",
    bool: "true or false",
    int: "a whole number",
    float: "a number",
    list: "a list, such as a,b",
    dict: "pairs, such as a=b,c=d",
}


class Parameters:
    """Read values as attributes.

    A form's edits are kept in a file, each under the cell's value that it replaced. So they survive "Run All" and a
    restart, and give way once that value is changed in the cell. The second notebook follows the first one's choice
    of data, and never the other way round.
    """

    def __init__(self, declared: dict[str, Any], use_edits: bool = True) -> None:
        self._declared, self._use_edits = declared, use_edits
        self._is_second = "backend" in declared

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name not in self._declared:
            raise AttributeError(f"The parameters cell declares no {name!r}.")
        return self.to_dict()[name]

    def to_dict(self) -> dict[str, Any]:
        """The values by name, edits included."""
        edits = _read_edits() if self._use_edits else {}
        return {name: edits.get(self._key(name), self._without_own_edit(name, edits)) for name in self._declared}

    @property
    def edited(self) -> list[str]:
        """Those that this notebook's form has changed."""
        edits = _read_edits()
        return [name for name in self._declared if self._key(name) in edits]

    def edit(self, **values: Any) -> None:
        edits = _read_edits()
        for name, value in values.items():
            edits.pop(self._key(name), None)
            if value != self._without_own_edit(name, edits):
                edits[self._key(name)] = value
        _write_edits(edits)

    def hand_on(self) -> None:
        """For the first notebook: offer its choice of data to the second. A new choice replaces the second's own."""
        before, edits = _read_edits(), _read_edits()
        for name, value in self.to_dict().items():
            if name in HANDED_ON:
                if edits.get(FIRST + name, value) != value:
                    edits = {key: held for key, held in edits.items() if not key.startswith(f"{SECOND}{name} = ")}
                edits[FIRST + name] = value
        if edits != before:
            _write_edits(edits)

    def reset(self, *only: str) -> None:
        """Drop this notebook's edits, or some. The second keeps what it had taken over from the first."""
        edits = _read_edits()
        for name in [name for name in self.edited if name in only or not only]:
            value = edits.pop(self._key(name))
            if name in HANDED_ON and not self._is_second:
                edits.setdefault(f"{SECOND}{name} = {DEFAULTS[name]!r}", value)
                edits.pop(FIRST + name, None)
        _write_edits(edits)

    def _key(self, name: str) -> str:
        is_shared = name in HANDED_ON or name == "run_dir"
        return f"{SECOND if self._is_second and is_shared else ''}{name} = {self._declared[name]!r}"

    def _without_own_edit(self, name: str, edits: dict[str, Any]) -> Any:
        declared = self._declared[name]
        if not (self._is_second and name in HANDED_ON):
            return declared
        handed_on = edits.get(self._key(name).removeprefix(SECOND), declared)
        return edits.get(FIRST + name, handed_on) if declared == DEFAULTS[name] else handed_on

    def __repr__(self) -> str:
        return "\n".join(f"{name} = {value!r}" for name, value in self.to_dict().items())


def parameters(namespace: dict[str, Any]) -> Parameters:
    """Call with `globals()` after the parameters cell. An unknown name or a value of the wrong type is an error."""
    sources = namespace.get("In", [])
    start = _parameters_cell(sources)
    declared = assignments(sources[start])
    injected = [name for source in sources[start:] if source.startswith(INJECTED) for name in assignments(source)]
    own_options = max((vars(stage()).keys() for stage in STAGES), key=lambda names: len(names & declared.keys()))

    problems, values = undeclared(injected, declared), {}
    for name, (annotation, _) in declared.items():
        usual = OPTION_TYPES[name] if name in own_options else Any
        kind = eval(ast.unparse(annotation), namespace) if annotation else usual
        if isinstance(usual, UnionType):  # an older copy of the notebook declares only one of the option's forms
            kind = usual
        given = namespace[name]
        if name == "prompts" and isinstance(given, str) and not isinstance(structured(given), list):
            given = [given]  # a comma in a prompt starts no other prompt
        try:
            values[name] = convert(given, kind) if annotation or name in injected else given
        except ValueError as error:
            problems.append(f"The parameter {name!r} {error}")
    if problems:
        raise InputError(*problems)
    return Parameters(values, use_edits=in_live_notebook())


def _parameters_cell(sources: list[str]) -> int:
    """Its place among the cells that have run. A kernel is not told their tags."""
    for at, source in reversed(list(enumerate(sources))):
        if source.startswith(INJECTED) and assignments(sources[at - 1]).keys() & ANCHORS:
            return at - 1  # papermill puts its own cell straight after it
    # Every parameters cell names the data or the run. A later cell that does so too declares far fewer options.
    cells = {at: assignments(source) for at, source in enumerate(sources) if not source.startswith(INJECTED)}
    counts = {at: len(cell.keys() & OPTION_TYPES) for at, cell in cells.items() if cell.keys() & ANCHORS}
    if not counts:
        raise InputError("Run the parameters cell first.")
    return max(at for at, count in counts.items() if count > max(counts.values()) / 2)


def undeclared(names: Iterable[str], declared: Collection[str], notebook: str = "This notebook") -> list[str]:
    """A problem for each name that the parameters cell lacks. papermill itself would only warn."""
    return [
        f"There is no parameter {name!r}.{did_you_mean(name, declared)} {notebook} takes: {listed(list(declared))}."
        for name in names
        if name not in declared and not name.startswith("PAPERMILL_")
    ]


def assignments(source: str) -> dict[str, tuple[ast.expr | None, ast.expr]]:
    """Each name that a cell assigns, with its annotation and its value."""
    assigned: dict[str, tuple[ast.expr | None, ast.expr]] = {}
    without_magics = re.sub(r"(?m)^[%!].*", "", source)
    with contextlib.suppress(SyntaxError):
        for statement in ast.parse(without_magics).body:
            match statement:
                case ast.AnnAssign(target=ast.Name(id=name), annotation=annotation, value=ast.expr() as value):
                    assigned[name] = annotation, value
                case ast.Assign(targets=[ast.Name(id=name)], value=value):
                    assigned[name] = None, value
    return assigned


def remembered(name: str, default: Any) -> Any:
    """A choice in a form that is no parameter."""
    return _read_edits().get(name, default)


def remember(name: str, value: Any) -> None:
    _write_edits(_read_edits() | {name: value})


def _write_edits(edits: dict[str, Any]) -> None:
    write_text(EDITS, [json.dumps(edits, ensure_ascii=False, indent=2)])


def _read_edits() -> dict[str, Any]:
    try:
        return json.loads(EDITS.read_bytes()) if EDITS.exists() else {}
    except ValueError as error:
        raise InputError(f"{EDITS}, which keeps the forms' edits, is damaged. Delete it.") from error


def convert(value: Any, declared: Any) -> Any:
    """The value as its declared type, since papermill's own guesses lose information. Raises ValueError."""
    kind, inner = get_origin(declared) or declared, get_args(declared)
    if declared == float | dict[str, float]:
        return convert(value, inner[1] if isinstance(value, dict) or "=" in str(value) else float)
    if kind not in NAMES:
        return value
    if kind in (list, dict) and isinstance(value, str):
        value = _split(structured(value), kind)
    if kind is list and isinstance(value, list | tuple):
        return [convert(item, inner[0] if inner else Any) for item in value]
    if kind is dict and isinstance(value, dict):
        return {key: convert(item, inner[1] if inner else Any) for key, item in value.items()}
    if kind is bool and str(value).lower() in WORDS:
        return WORDS[str(value).lower()]
    if kind in (int, float) and not isinstance(value, bool):
        try:
            return kind(str(value))
        except ValueError:
            pass
    if kind is str and isinstance(value, str):
        return value
    if kind is str and isinstance(value, list) and len(value) == 1:  # for a notebook that takes one target
        return convert(value[0], str)
    # By now papermill has read 1.10 as 1.1, so turning it back into text would be a guess.
    advice = " To pass text that looks like a number, use papermill's -r." if kind is str else ""
    raise ValueError(f"must be {NAMES[kind]}; found {json.dumps(value, default=repr)}.{advice}")


def _split(value: Any, kind: type) -> Any:
    if not isinstance(value, str):
        return value
    items = [item.strip() for item in value.split(",") if item.strip()]
    if kind is list:
        return items
    pairs = [item.partition("=") for item in items]
    return {key.strip(): item.strip() for key, _, item in pairs} if all(sign for _, sign, _ in pairs) else value
