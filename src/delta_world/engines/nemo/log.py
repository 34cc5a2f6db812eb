"""The one file that takes the output of Ray, NeMo RL and the workers, so that the run's own stays readable."""

import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any, TextIO

from delta_world.core.errors import UserError


class Log:
    def __init__(self, path: Path) -> None:
        self.path = path
        path.parent.mkdir(parents=True, exist_ok=True)
        self.file = path.open("a", buffering=1, encoding="utf-8", errors="replace")
        self._threads: list[threading.Thread] = []

    @contextmanager
    def capturing(self) -> Iterator[None]:
        """Take what this thread prints meanwhile. What the run prints from its other threads is left alone."""
        for name in ("stdout", "stderr"):
            stream = getattr(sys, name)
            if not (isinstance(stream, _Switch) and stream.log is self):
                setattr(sys, name, _Switch(stream, self))
        self._threads.append(threading.current_thread())
        try:
            yield
        finally:
            self._threads.remove(threading.current_thread())

    def takes(self, thread: threading.Thread) -> bool:
        # NeMo RL starts its two kinds of worker from a thread pool.
        return thread in self._threads or (bool(self._threads) and thread.name.startswith("ThreadPoolExecutor"))

    def forward(self, batch: dict[str, Any], ignore_prefix: bool = False) -> None:
        """Write lines that Ray has gathered from a worker or a node."""
        if batch.get("pid") == "autoscaler":  # Its status, every few seconds.
            return
        source = " ".join(str(batch[part]) for part in ("actor_name", "ip", "pid") if batch.get(part))
        self.file.writelines(f"({source}) {line}\n" for line in batch["lines"])


class _Switch:
    """A stream that is the log for some threads."""

    def __init__(self, stream: TextIO, log: Log) -> None:
        self._stream = stream
        self.log = log

    def write(self, text: str) -> int:
        """A method of its own, because importing wandb, as NeMo RL does, wraps `write` once and for all."""
        return self._target().write(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._target(), name)

    def _target(self) -> TextIO:
        return self.log.file if self.log.takes(threading.current_thread()) else self._stream


@cache
def open_log(path: Path | None) -> Log:
    """It stays open as long as Ray runs, which is as long as the process."""
    try:
        return Log(path or Path(tempfile.mkdtemp(prefix="delta-world-log-"), "nemo.log"))
    except OSError as error:
        raise UserError(f"Cannot write nemo.log_file, {path}: {error.strerror}.") from None
