"""What has been paid for, kept across runs in one SQLite file that several processes can share."""

import contextlib
import json
import sqlite3
import threading
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import platformdirs

from evalkit.files import user_path
from evalkit.settings import setting


class Cache:
    """JSON values by key. One that cannot be used holds nothing and says why in `trouble`: it never ends a run."""

    def __init__(self, enabled: bool = True) -> None:
        self.trouble = ""
        self._lock = threading.Lock()
        self._database: sqlite3.Connection | None = None
        if not enabled:
            return
        with self._guarded():
            path = user_path(setting("EVALKIT_CACHE_DIR") or platformdirs.user_cache_dir("evalkit")) / "scores.sqlite"
            path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
            database = sqlite3.connect(path, timeout=10, check_same_thread=False)
            with contextlib.suppress(sqlite3.OperationalError):  # another process is doing the same just now
                database.execute("PRAGMA journal_mode = WAL")
            database.execute("PRAGMA synchronous = NORMAL")
            database.execute("CREATE TABLE IF NOT EXISTS entries (key TEXT PRIMARY KEY, value TEXT)")
            self._database = database

    def get(self, keys: Iterable[str]) -> dict[str, Any]:
        found = {}
        with self._guarded():
            if self._database:
                for key in keys:
                    if entry := self._database.execute("SELECT value FROM entries WHERE key = ?", [key]).fetchone():
                        found[key] = json.loads(entry[0])
        return found

    def put(self, entries: Mapping[str, Any]) -> None:
        with self._guarded():
            if self._database and entries:
                with self._database:
                    rows = [(key, json.dumps(value)) for key, value in entries.items()]
                    self._database.executemany("INSERT OR REPLACE INTO entries VALUES (?, ?)", rows)

    def close(self) -> None:
        with self._guarded():
            if self._database:
                self._database.close()
            self._database = None

    @contextlib.contextmanager
    def _guarded(self) -> Iterator[None]:
        try:
            with self._lock:
                yield
        except (sqlite3.Error, OSError, ValueError) as error:
            self.trouble = (
                f"The cache cannot be used ({getattr(error, 'strerror', error)}), so other runs' scores are not reused."
                " Delete scores.sqlite in the cache folder, or set EVALKIT_CACHE_DIR to a folder that you can write in."
            )
