"""A hash of what a user's function does: its code, and the values and helpers of the user's that it refers to.

It reads the code that is loaded and not its source, which a REPL lacks and an editor may have changed since.
"""

import contextlib
import copyreg
import dis
import functools
import hashlib
import importlib.util
import os
import pickle
import sys
import sysconfig
from collections.abc import Iterable, Iterator, MappingView, Sequence
from pathlib import Path
from types import CodeType, FunctionType, MappingProxyType, MethodType, ModuleType
from typing import Any, cast

from evalkit.dataset.hashing import digest

SIMPLE = (str, int, float, complex, type(None), type(Ellipsis))
NOT_THE_USERS = (sysconfig.get_path("stdlib"), f"{Path(__file__).parents[1]}{os.sep}", "<frozen")
_before_running: dict[str, str] = {}


def fingerprint(function: Any) -> str:
    now = _hash(function)
    return _before_running.get(now, now)


@contextlib.contextmanager
def running(functions: Sequence[Any]) -> Iterator[None]:
    """What functions change by running, such as a counter or a memo, does not make them new versions."""
    before = [fingerprint(function) for function in functions]
    try:
        yield
    finally:
        _before_running.update(zip(map(_hash, functions), before, strict=True))


def _hash(function: Any) -> str:
    home = getattr(getattr(function, "func", function), "__module__", None) or ""
    return digest(_Walk(home.partition(".")[0]).describe(function))[:10]


class _Walk:
    def __init__(self, package: str) -> None:
        self.package = package  # the function's own, which is the user's even where pip installed it
        self.seen: dict[int, tuple[Any, str]] = {}  # holds each value, so that its id is not used again

    def describe(self, value: Any, names: Sequence[str] = ()) -> Any:
        """`value` as JSON. `names` are those that the code at hand mentions: they pick a module's attributes."""
        if type(value) in (*SIMPLE, bool):
            return repr(value)
        if isinstance(value, ModuleType):
            used = {name: vars(value)[name] for name in names if name in vars(value)} if self._is_users(value) else {}
            return [value.__name__, {k: self.describe(v, [n for n in names if n != k]) for k, v in used.items()}]
        if id(value) not in self.seen:
            self.seen[id(value)] = value, "cycle"
            try:
                self.seen[id(value)] = value, digest(self._parts(value))
            except Exception:  # arbitrary objects run arbitrary code when asked for their state
                self.seen[id(value)] = value, type(value).__qualname__
        return self.seen[id(value)][1]

    def _parts(self, value: Any) -> Any:
        each = self.describe
        if isinstance(value, bytes | bytearray):
            return hashlib.sha256(value).hexdigest()
        if isinstance(value, set | frozenset):
            return sorted(digest(each(item)) for item in value)
        if type(value) in (list, tuple) or isinstance(value, MappingView):
            return [each(item) for item in cast(Iterable[Any], value)]
        if type(value) in (dict, MappingProxyType):
            return [[each(key), each(item)] for key, item in value.items()]
        if isinstance(value, CodeType):
            return [value.co_code.hex(), value.co_names, value.co_varnames, each(value.co_consts)]
        if isinstance(value, FunctionType):
            return self._function(value)
        if isinstance(value, type):
            if not self._is_users(sys.modules.get(value.__module__)):
                return [value.__module__, value.__qualname__]
            own = {k: v for k, v in vars(value).items() if callable(v) or not k.startswith(("__", "_abc"))}
            return each([value.__bases__, own])
        if isinstance(value, MethodType):
            return each([value.__func__, value.__self__])
        if isinstance(value, functools.partial):
            return each([value.func, value.args, value.keywords])
        if isinstance(value, property | functools.cached_property):
            return each(value.fget if isinstance(value, property) else value.func)
        if wrapped := getattr(value, "__wrapped__", None):
            return each(wrapped)
        return [each(type(value)), each(self._state(value))]

    def _function(self, function: FunctionType) -> Any:
        code, cells = function.__code__, []
        for cell in function.__closure__ or ():
            with contextlib.suppress(ValueError):  # not assigned yet
                cells.append(cell.cell_contents)
        if _is_library(code.co_filename) and not self._is_users(sys.modules.get(function.__globals__["__name__"])):
            inside = [vars(function).get("__wrapped__"), *(cell for cell in cells if isinstance(cell, FunctionType))]
            return [function.__module__, function.__qualname__, self.describe(inside)]  # it may be a decorator
        steps = list(_instructions(code))
        names = sorted({step.argval for step in steps if step.opcode in dis.hasname})
        read = sorted({step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")})
        held = [code, function.__defaults__, function.__kwdefaults__, *cells, *map(function.__globals__.get, read)]
        imported = [_module_text(step.argval) for step in steps if step.opname == "IMPORT_NAME"]
        return [[self.describe(value, names) for value in held], imported]

    def _state(self, value: Any) -> Any:
        home = type(value).__module__
        if home not in ("builtins", "collections", "types") and not self._is_users(sys.modules.get(home)):
            try:
                pickle.dumps(value)
            except Exception:  # a client or a connection: its plain settings count, and its sockets and locks do not
                return {k: v for k, v in vars(value).items() if isinstance(v, SIMPLE) and not k.startswith("_")}
        reducer = copyreg.dispatch_table.get(type(value))
        reduced = reducer(value) if reducer else value.__reduce_ex__(4)
        return [list(part) if isinstance(part, Iterator) else part for part in reduced]

    def _is_users(self, module: ModuleType | None) -> bool:
        if module is None or module.__name__.partition(".")[0] in ("__main__", self.package):
            return True
        file = vars(module).get("__file__")
        return not _is_library(file) if file else "__path__" in vars(module)


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _instructions(inner)


def _module_text(name: str) -> str:
    """The file of a module of the user's that a function imports only when it runs."""
    with contextlib.suppress(ImportError, ValueError, OSError):
        spec = importlib.util.find_spec(name.partition(".")[0])
        if spec and (not spec.origin or (spec.has_location and not _is_library(spec.origin))):
            spec = importlib.util.find_spec(name)
            return Path(spec.origin or "").read_text("latin-1") if spec else ""
    return ""


def _is_library(file: str) -> bool:
    return file.startswith(NOT_THE_USERS) or "site-packages" in file or "dist-packages" in file
