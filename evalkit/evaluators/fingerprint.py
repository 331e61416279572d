"""A hash of what a user's function does: its code, and the values and helpers of the user's that it refers to.

It reads the code that is loaded and not its source, which a REPL lacks and an editor may have changed since.
"""

import contextlib
import copyreg
import datetime
import dis
import functools
import hashlib
import importlib.util
import os
import pickle
import re
import sys
import sysconfig
import time
from collections.abc import Iterable, Iterator, MappingView, Sequence
from pathlib import Path
from types import CodeType, FunctionType, MappingProxyType, MethodType, ModuleType
from typing import Any, cast

import psutil

from evalkit.dataset.strict import digest
from evalkit.privacy import HIDDEN, OPENAI_KEY, secrets, without_secrets

SIMPLE = (str, int, float, complex, type(None), type(Ellipsis))
NOT_THE_USERS = (sysconfig.get_path("stdlib"), f"{Path(__file__).parents[1]}{os.sep}", "<frozen")
# A library's objects count by their state, except these, whose state changes while their behaviour does not.
VOLATILE = re.compile(
    r"(random|numpy\.random|openai|anthropic|azure)\..*|.*(Client|Session|Credential|Connection|Pool)"
)
SETTINGS = ("model", "model_name", "deployment_name", "temperature")  # all that counts of one, but for its server
ADDRESS_NAME = re.compile(r"_?(\w*((base|server|endpoint)_url|endpoint|api_base)|url|host|port)")
KEY_NAME = re.compile(r"api[_-]?key$", re.IGNORECASE)
MAYBE_KEY_NAME = re.compile(r"^_?key$|(token|secret|password|authorization)$", re.IGNORECASE)
KEY_SHAPE = re.compile(r"Bearer \S+|(?=.*(?=[^\W_]*\d)[^\W_]{10})[\w.~+/=-]{16,}")  # not words joined by _ or -
PROCESS_START = psutil.Process().create_time()
_before_running: dict[str, str] = {}


def fingerprint(function: Any) -> str:
    now = current_hash(function)
    return _before_running.get(now, now)


@contextlib.contextmanager
def running(functions: Sequence[Any]) -> Iterator[None]:
    """What functions change by running, such as a counter or a memo, does not make them new versions."""
    before = [fingerprint(function) for function in functions]
    try:
        yield
    finally:
        _before_running.update(zip(map(current_hash, functions), before, strict=True))


def current_hash(function: Any) -> str:
    """Unlike the fingerprint, it follows what the function changes by running."""
    home = getattr(getattr(function, "func", function), "__module__", None) or ""
    return digest(_Walk(home.partition(".")[0]).describe(function))[:10]


class _Walk:
    def __init__(self, package: str) -> None:
        self.package = package  # the function's own, which is the user's even where pip installed it
        self.secrets = secrets()
        self.seen: dict[int, tuple[Any, str]] = {}  # holds each value, so that its id is not used again

    def describe(self, value: Any, names: Sequence[str] = ()) -> Any:
        """`value` as JSON. `names` are those that the code at hand mentions: they pick a module's attributes."""
        if _is_clock_reading(value):
            return "the time"
        if type(value) is str and ("sk-" in value or any(secret in value for secret in self.secrets)):
            return repr(re.sub(OPENAI_KEY, HIDDEN, without_secrets(value)))
        if type(value) in (*SIMPLE, bool):
            return repr(value)
        if isinstance(value, ModuleType):
            members = vars(value) if self._is_users(value) else {}
            used = {name: _unless_key(name, members[name]) for name in names if name in members}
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
            return [[each(key), each(_unless_key(key, item))] for key, item in value.items()]
        if isinstance(value, CodeType):
            return [value.co_code.hex(), value.co_names, value.co_varnames, each(value.co_consts)]
        if isinstance(value, FunctionType):
            return self._function(value)
        if isinstance(value, type):
            if not self._is_users(sys.modules.get(value.__module__)):
                return [value.__module__, value.__qualname__]
            own = {k: v for k, v in vars(value).items() if callable(v) or not k.startswith(("__", "_abc"))}
            own |= {k: v for k, v in vars(value).items() if k == "__pydantic_fields__"}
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
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with contextlib.suppress(ValueError):  # not assigned yet
                cells.append(_unless_key(name, cell.cell_contents))
        if _is_library(code.co_filename) and not self._is_users(sys.modules.get(function.__globals__["__name__"])):
            inside = [vars(function).get("__wrapped__"), *(cell for cell in cells if isinstance(cell, FunctionType))]
            return [function.__module__, function.__qualname__, self.describe(inside)]  # it may be a decorator
        steps = list(_instructions(code))
        names = sorted({step.argval for step in steps if step.opcode in dis.hasname})
        read = sorted({step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")})
        outer = [_unless_key(name, function.__globals__.get(name)) for name in read]
        named = zip(reversed(code.co_varnames[: code.co_argcount]), reversed(function.__defaults__ or ()), strict=False)
        defaults = tuple(_unless_key(name, value) for name, value in named)[::-1] or None
        held = [code, defaults, function.__kwdefaults__, *cells, *outer]
        imported = [_module_text(step.argval) for step in steps if step.opname == "IMPORT_NAME"]
        return [[self.describe(value, names) for value in held], imported]

    def _state(self, value: Any) -> Any:
        home = type(value).__module__
        if home not in ("builtins", "collections", "types") and not self._is_users(sys.modules.get(home)):
            if VOLATILE.fullmatch(f"{home}.{type(value).__name__}"):
                settings = {key: getattr(value, key, None) for key in SETTINGS}
                plain = {key: held for key, held in settings.items() if isinstance(held, str | int | float)}
                return _with_server(plain, value)
            try:
                pickle.dumps(value)
            except Exception:  # it holds a socket or a lock: its plain settings count, and those do not
                public = {key: held for key, held in vars(value).items() if not key.startswith("_")}
                simple = {key: held for key, held in public.items() if isinstance(held, (*SIMPLE, FunctionType))}
                return _with_server(simple, value)
        reducer = copyreg.dispatch_table.get(type(value))
        reduced = reducer(value) if reducer else value.__reduce_ex__(4)
        return [list(part) if isinstance(part, Iterator) else part for part in reduced]

    def _is_users(self, module: ModuleType | None) -> bool:
        if module is None or module.__name__.partition(".")[0] in ("__main__", self.package):
            return True
        file = vars(module).get("__file__")
        return not _is_library(file) if file else "__path__" in vars(module)


def _with_server(settings: dict[str, Any], client: Any) -> dict[str, Any]:
    """The settings, with the address that the client calls. That leaves out any password, and any key in a query.

    An address that the settings hold already adds nothing, nor does a vendor's own, as api.openai.com is to `openai`.
    """
    addresses = {
        re.sub(r"[^/]*@|[?#].*", "", address).rstrip("/")
        for package, address in _addresses([client])
        if address not in map(str, settings.values()) and not f"{address}/".startswith(f"https://api.{package}.com/")
    }
    return settings | {"server": sorted(addresses)} if addresses else settings


def _addresses(holders: list[Any], depth: int = 3) -> list[tuple[str, str]]:
    """Each with its holder's package. Only the nearest count, since those of inner parts may change with use."""
    parts = [(holder, name, part) for holder in holders for name, part in getattr(holder, "__dict__", {}).items()]
    found = [
        (type(holder).__module__.partition(".")[0], str(part))
        for holder, name, part in parts
        if ADDRESS_NAME.fullmatch(name) and type(part).__name__ in ("str", "int", "URL") and str(part)
    ]
    if found or depth == 1:
        return found
    return _addresses([part for *_, part in parts if not isinstance(part, type | ModuleType)], depth - 1)


def _unless_key(name: object, value: Any) -> Any:
    """A key that is rotated makes no new version."""
    if not isinstance(name, str) or not isinstance(value, str):
        return value
    is_key = KEY_NAME.search(name) or (MAYBE_KEY_NAME.search(name) and KEY_SHAPE.fullmatch(value))
    return HIDDEN if is_key else value


def _is_clock_reading(value: Any) -> bool:
    """Such as `STARTED = time.time()`: a moment since this process began, which nobody can have typed."""
    if isinstance(value, datetime.datetime):
        value = value.timestamp() if value.year == time.localtime().tm_year else 0
    if type(value) not in (int, float) or not 1 < value < 1e19:
        return False
    age = time.time() - PROCESS_START + 1
    is_uptime = round(value, 6) != value and 0 <= time.monotonic() - value <= age
    return is_uptime or 0 <= time.time() - value <= age or 0 <= time.time_ns() - value <= age * 1e9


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
