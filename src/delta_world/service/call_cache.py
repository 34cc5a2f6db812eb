"""Remembered calls and verdicts, in an SQLite file that outlasts the service and that several services can share."""

import hashlib
import json
import logging
import sqlite3
import sys
import time
from importlib.metadata import version
from pathlib import Path
from typing import Any

from delta_world import tasks, workspace

_FILE_NAME = "calls-1.sqlite"
"""The number is the format's version. A cache holds nothing that cannot be made again, so it is never migrated."""

_SCHEMA = """
PRAGMA journal_mode = WAL;
PRAGMA synchronous = OFF;
CREATE TABLE IF NOT EXISTS entries (key TEXT PRIMARY KEY, value TEXT NOT NULL, used REAL NOT NULL);
CREATE INDEX IF NOT EXISTS by_use ON entries (used);
"""

_log = logging.getLogger(__name__)


def digest(*parts: str) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:32]


def simulator_version() -> str:
    """Changes with anything that can change a result: Spark, the jars' pins, the renderer, a task's generator."""
    folders = [Path(package.__path__[0]) for package in (workspace, tasks, sys.modules[__package__])]
    files = [path for folder in folders for path in sorted(folder.rglob("*.*")) if "__pycache__" not in path.parts]
    sources = [path.read_text(encoding="utf-8", errors="replace") for path in files]
    return digest(version("pyspark"), version("pyarrow"), *sources)


class CallCache:
    """A failure of the file is a miss, and never an episode's failure."""

    def __init__(self, folder: Path, max_bytes: int) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self._max_bytes = max_bytes
        path = folder / _FILE_NAME
        try:
            self._db = _open(path)
        except sqlite3.OperationalError as error:
            _log.warning("The call cache %s cannot be used (%s), so calls are remembered in memory only.", path, error)
            self._db = _open(":memory:")
        except sqlite3.DatabaseError as error:
            _log.warning("The call cache %s is damaged (%s), so it starts again empty.", path, error)
            for file in folder.glob(f"{_FILE_NAME}*"):
                file.unlink()
            self._db = _open(path)

    def get(self, key: str) -> Any:
        rows = self._execute("UPDATE entries SET used = ? WHERE key = ? RETURNING value", time.time(), key)
        return json.loads(rows[0][0]) if rows else None

    def put(self, key: str, value: Any) -> None:
        self._execute("INSERT OR REPLACE INTO entries VALUES (?, ?, ?)", key, json.dumps(value), time.time())
        used = "SELECT (page_count - freelist_count) * page_size"
        size = self._execute(f"{used} FROM pragma_page_count, pragma_freelist_count, pragma_page_size")
        if size and size[0][0] > self._max_bytes:
            self._execute("DELETE FROM entries WHERE key IN (SELECT key FROM entries ORDER BY used LIMIT 32)")

    def close(self) -> None:
        self._db.close()

    def _execute(self, sql: str, *values: Any) -> list[Any]:
        try:
            return self._db.execute(sql, values).fetchall()
        except sqlite3.Error as error:
            _log.warning("The call cache failed: %s", error)
            return []


def _open(path: Path | str) -> sqlite3.Connection:
    db = sqlite3.connect(path, isolation_level=None)
    db.executescript(_SCHEMA)
    return db
