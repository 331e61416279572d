"""What has been paid for, kept across runs in one SQLite file that several processes can share."""

import contextlib
import json
import sqlite3
import sys
import threading
from collections.abc import Iterator, Mapping
from typing import Any

import platformdirs

from evalkit.files import user_path
from evalkit.settings import setting

DAMAGED = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


class Cache:
    """JSON values by key. It never ends a run: a damaged file is set aside, and any other trouble is said once."""

    def __init__(self, enabled: bool = True) -> None:
        self._path = user_path(setting("EVALKIT_CACHE_DIR") or platformdirs.user_cache_dir("evalkit")) / "scores.sqlite"
        self._lock = threading.Lock()
        self._database: sqlite3.Connection | None = None
        self._complained = False
        if enabled:
            with self._guarded():
                self._open()

    def get(self, key: str) -> Any:
        """None if there is no such entry. A damaged one is bought again, and replaced."""
        if self._database:
            with self._guarded(), contextlib.suppress(ValueError):
                entry = self._database.execute("SELECT value FROM entries WHERE key = ?", [key]).fetchone()
                return entry and json.loads(entry[0])
        return None

    def put(self, entries: Mapping[str, Any]) -> None:
        rows = [(key, json.dumps(value)) for key, value in entries.items()]
        with self._guarded():
            if self._database and rows:
                with self._database:
                    self._database.executemany("INSERT OR REPLACE INTO entries VALUES (?, ?)", rows)

    def close(self) -> None:
        if self._database:
            self._database.close()
        self._database = None

    def _open(self) -> None:
        self._path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        self._database = sqlite3.connect(self._path, timeout=10, check_same_thread=False)
        with contextlib.suppress(sqlite3.OperationalError):  # another process is doing the same just now
            self._database.execute("PRAGMA journal_mode = WAL")
        self._database.execute("PRAGMA synchronous = NORMAL")
        self._database.execute("CREATE TABLE IF NOT EXISTS entries (key TEXT PRIMARY KEY, value TEXT)")

    @contextlib.contextmanager
    def _guarded(self) -> Iterator[None]:
        with self._lock:
            try:
                try:
                    yield
                except sqlite3.DatabaseError as error:
                    if getattr(error, "sqlite_errorcode", 0) & 0xFF not in DAMAGED:  # the low byte is the kind
                        raise
                    self._start_afresh()
            except (sqlite3.Error, OSError) as error:
                self._complain(
                    f"The cache cannot be used ({getattr(error, 'strerror', error)}), so other runs' scores are not "
                    "reused. Set EVALKIT_CACHE_DIR to a folder that you can write in."
                )

    def _start_afresh(self) -> None:
        self.close()
        self._path.replace(self._path.with_suffix(".damaged"))
        for journal in ("-wal", "-shm"):
            self._path.with_name(self._path.name + journal).unlink(missing_ok=True)
        self._open()
        self._complain("The cache was damaged. It is set aside as scores.damaged, and a new one is begun.")

    def _complain(self, trouble: str) -> None:
        if not self._complained:
            print(trouble, file=sys.stderr)
        self._complained = True
