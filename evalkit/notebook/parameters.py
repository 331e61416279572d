"""A notebook's parameters: declared in a cell, overridden by papermill, and converted to their types."""

import ast
import contextlib
import json
import re
from collections.abc import Collection, Iterable
from typing import Any, get_args, get_origin

from evalkit.dataset.values import structured
from evalkit.display.progress import in_live_notebook
from evalkit.display.wording import did_you_mean, listed
from evalkit.errors import InputError, gathered
from evalkit.notebook.edits import Parameters
from evalkit.notebook.options import OPTION_TYPES, STAGES

INJECTED = "# Parameters\n"  # how papermill starts its cell
ANCHORS = {"data", "run_dir"}  # every parameters cell declares one of these
WORDS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
NAMES = {
    str: "text",
    bool: "true or false",
    int: "a whole number",
    float: "a number",
    list: "a list, such as a,b",
    dict: "pairs, such as a=b,c=d",
}


def parameters(namespace: dict[str, Any]) -> Parameters:
    """Call with `globals()` after the parameters cell. An unknown name or a value of the wrong type is an error."""
    sources = namespace.get("In", [])
    start = _parameters_cell(sources)
    declared = assignments(sources[start])
    injected = [name for source in sources[start:] if source.startswith(INJECTED) for name in assignments(source)]
    stage = max(STAGES, key=lambda stage: len(declared.keys() & vars(stage())))

    problems, values = undeclared(injected, declared), {}
    for name, (annotation, _) in declared.items():
        kind = OPTION_TYPES[name] if name in vars(stage()) else Any
        if annotation:
            kind = eval(ast.unparse(annotation), namespace)
        given = namespace[name]
        if name == "prompts" and isinstance(given, str) and not isinstance(structured(given), list):
            given = [given]  # a comma in a prompt starts no other prompt
        with gathered(problems):
            values[name] = convert(given, kind, f"The parameter {name!r}") if annotation or name in injected else given
    if problems:
        raise InputError(*problems)
    return Parameters(stage, values, use_edits=in_live_notebook())


def _parameters_cell(sources: list[str]) -> int:
    """Its place among the cells that have run. A kernel is not told their tags."""
    for at, source in reversed(list(enumerate(sources))):
        if source.startswith(INJECTED) and assignments(sources[at - 1]).keys() & ANCHORS:
            return at - 1  # papermill puts its own cell straight after it
    # A later cell may name the data or the run too, but it declares far fewer options.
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


def convert(value: Any, declared: Any, subject: str = "The value") -> Any:
    """The value as its declared type, since papermill's own guesses lose information. Raises InputError."""
    kind, inner = get_origin(declared) or declared, get_args(declared)
    if declared == float | dict[str, float]:
        return convert(value, inner[1] if isinstance(value, dict) or "=" in str(value) else float, subject)
    if declared == bool | None:
        return None if value is None else convert(value, bool, subject)
    if kind not in NAMES:
        return value
    if kind in (list, dict) and isinstance(value, str):
        value = _split(structured(value), kind)
    if kind is list and isinstance(value, list | tuple):
        return [convert(item, inner[0] if inner else Any, subject) for item in value]
    if kind is dict and isinstance(value, dict):
        return {key: convert(item, inner[1] if inner else Any, subject) for key, item in value.items()}
    if kind is bool and str(value).lower() in WORDS:
        return WORDS[str(value).lower()]
    if kind in (int, float) and not isinstance(value, bool):
        with contextlib.suppress(ValueError):
            return kind(str(value))
    if kind is str and isinstance(value, str):
        return value
    # By now papermill has read 1.10 as 1.1, so turning it back into text would be a guess.
    advice = " To pass text that looks like a number, use papermill's -r." if kind is str else ""
    raise InputError(f"{subject} must be {NAMES[kind]}; found {json.dumps(value, default=repr)}.{advice}")


def _split(value: Any, kind: type) -> Any:
    if not isinstance(value, str):
        return value
    items = [item.strip() for item in value.split(",") if item.strip()]
    if kind is list:
        return items
    pairs = [item.partition("=") for item in items]
    return {key.strip(): item.strip() for key, _, item in pairs} if all(sign for _, sign, _ in pairs) else value
