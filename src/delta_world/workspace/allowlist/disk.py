"""Stop a statement that fills its sandbox's folder."""

import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

DROPPED = "_dropped"
"""The folder of the tables that UNDROP can bring back, which do not count."""
_EVERY_S = 0.25


@dataclass
class DiskQuota:
    folder: Path
    megabytes: int

    @contextmanager
    def watching(self, cancel: Callable[[], object]) -> Iterator[threading.Event]:
        """If the folder grows past the quota meanwhile, set the event and call `cancel`."""
        done, full = threading.Event(), threading.Event()

        def watch() -> None:
            first = None
            while not done.wait(_EVERY_S):
                size = sum(max(status.st_size, 4096) for _, status in self._entries())
                first = size if first is None else first
                # A full folder can still be read, and emptied.
                if size > max(self.megabytes * 2**20, first + 2**20):
                    full.set()
                    cancel()
                    return

        threading.Thread(target=watch, daemon=True).start()
        try:
            yield full
        finally:
            done.set()

    def undo_since(self, start: float) -> None:
        """Remove what a cancelled statement wrote, unless it made a commit, which may name those files."""
        time.sleep(_EVERY_S)  # Spark's tasks notice a cancellation between rows.
        new = [Path(path) for path, status in self._entries() if status.st_mtime >= start]
        if not any(path.match("_delta_log/*.json") for path in new):
            for path in sorted(new, reverse=True):
                with suppress(OSError):
                    if not path.is_dir():
                        path.unlink()
                    elif path.parent != self.folder:
                        path.rmdir()

    def _entries(self) -> Iterator[tuple[str, os.stat_result]]:
        """Paths are plain strings, since every slow statement comes here four times a second."""
        for parent, folders, names in os.walk(self.folder):
            if parent == str(self.folder) and DROPPED in folders:
                folders.remove(DROPPED)
            for path in (f"{parent}/{name}" for name in folders + names):
                with suppress(FileNotFoundError):
                    yield path, os.lstat(path)
