"""Remembered calls and verdicts, in an SQLite file that outlasts the service and that several services can share."""

import hashlib
import json
import logging
import sqlite3
import sys
import time
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

from delta_world import tasks, workspace
from delta_world.core import sql_lexer

_FILE_NAME = "calls-1.sqlite"
"""The number is the format's version. A cache holds nothing that cannot be made again, so it is never migrated."""

_SCHEMA = """
PRAGMA journal_mode = WAL;
PRAGMA synchronous = OFF;
CREATE TABLE IF NOT EXISTS entries (key TEXT PRIMARY KEY, value TEXT NOT NULL, used REAL NOT NULL);
CREATE INDEX IF NOT EXISTS by_use ON entries (used);
"""

_DAMAGE = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR, sqlite3.SQLITE_CONSTRAINT)
"""Our statements are fixed, so a missing column or a broken constraint is damage too."""
_CHECKSUM_LENGTH = 32

_log = logging.getLogger(__name__)


def digest(*parts: str) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:32]


def simulator_version() -> str:
    """Changes with anything that can change a result: Spark, the jars' pins, the renderer, a task's generator."""
    folders = [Path(package.__path__[0]) for package in (workspace, tasks, sys.modules[__package__])]
    files = [path for folder in folders for path in sorted(folder.rglob("*.*")) if "__pycache__" not in path.parts]
    files.append(Path(sql_lexer.__file__))
    sources = [path.read_text(encoding="utf-8", errors="replace") for path in files]
    return digest(version("pyspark"), version("pyarrow"), *sources)


class CallCache:
    """A failure of the file is a miss, and never an episode's failure. So is an entry whose checksum is wrong."""

    def __init__(self, folder: Path, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self._path = folder / _FILE_NAME
        self._db = self._open()

    def get(self, key: str) -> Any:
        update = "UPDATE entries SET used = ? WHERE key = ? RETURNING CAST(value AS BLOB)"
        if not (rows := self._execute(update, time.time(), key)):
            return None
        entry = rows[0][0] or b""
        checksum, value = entry[:_CHECKSUM_LENGTH], entry[_CHECKSUM_LENGTH:]
        if checksum != _checksum(key, value):
            _log.warning("An entry of the call cache %s is damaged, so its call runs again.", self._path)
            return None
        return json.loads(value)

    def put(self, key: str, value: Any) -> None:
        encoded = json.dumps(value).encode()
        entry = _checksum(key, encoded) + encoded
        self._execute("INSERT OR REPLACE INTO entries VALUES (?, ?, ?)", key, entry, time.time())
        used = "SELECT (page_count - freelist_count) * page_size"
        size = self._execute(f"{used} FROM pragma_page_count, pragma_freelist_count, pragma_page_size")
        if size and size[0][0] > self._max_bytes:
            self._execute("DELETE FROM entries WHERE key IN (SELECT key FROM entries ORDER BY used LIMIT 32)")

    def close(self) -> None:
        self._db.close()

    def _execute(self, sql: str, *values: Any) -> list[Any]:
        try:
            return self._db.execute(sql, values).fetchall()
        except (sqlite3.Error, UnicodeDecodeError) as error:
            if _is_damage(error):
                self._db.close()
                self._remove(error)
                self._db = self._open()
            else:
                _log.warning("The call cache failed: %s", error)
            return []

    def _open(self) -> sqlite3.Connection:
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            try:
                return _connect(self._path)
            except (sqlite3.Error, UnicodeDecodeError) as error:
                if not _is_damage(error):
                    raise
                self._remove(error)
                return _connect(self._path)
        except (sqlite3.Error, UnicodeDecodeError, OSError) as error:
            _log.warning("The call cache %s cannot be used (%s), so it is kept in memory only.", self._path, error)
            return _connect(":memory:")

    def _remove(self, damage: Exception) -> None:
        _log.warning("The call cache %s is damaged (%r), so it starts again empty.", self._path, damage)
        for file in self._path.parent.glob(f"{_FILE_NAME}*"):
            with suppress(OSError):
                file.unlink()


def _checksum(key: str, value: bytes) -> bytes:
    """Of the key too, since a damaged index can lead to another key's entry."""
    return hashlib.sha256(key.encode() + b"\0" + value).digest()


def _is_damage(error: Exception) -> bool:
    """SQLite quotes a damaged schema in its message, which may then not decode."""
    return isinstance(error, UnicodeDecodeError) or getattr(error, "sqlite_errorcode", 0) & 0xFF in _DAMAGE


def _connect(path: Path | str) -> sqlite3.Connection:
    db = sqlite3.connect(path, isolation_level=None)
    try:
        db.executescript(_SCHEMA)
    except BaseException:
        db.close()
        raise
    return db
