"""Run a call to NeMo RL within a deadline, with its output in a log file so that the run's own stays readable."""

import logging
import re
import sys
import tempfile
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from concurrent import futures
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any, TextIO, TypeVar

from delta_world.core.errors import UserError

T = TypeVar("T")

_log = logging.getLogger(__name__)

_QUIET_S = 30
_MEMORY_ADVICE = (
    " Set engine.gradient_checkpointing=true, or lower engine.micro_batch_tokens or"
    " nemo.policy.generation.vllm_cfg.gpu_memory_utilization."
)


class Log:
    """The one file that takes the output of Ray, NeMo RL and the workers."""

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


def attempt(what: str, work: Callable[[], T], seconds: float, log: Log) -> futures.Future[T]:
    """NeMo RL has no timeouts, so the work runs in a thread. The future is not done if the time ran out."""
    outcome: futures.Future[T] = futures.Future()

    def run() -> None:
        with log.capturing():
            try:
                outcome.set_result(work())
            except BaseException as error:
                traceback.print_exception(error)
                # The frames of a failed start hold workers, which print as they are collected.
                with suppress(RuntimeError):
                    traceback.clear_frames(error.__traceback__)
                outcome.set_exception(error)

    threading.Thread(target=run, name="nemo", daemon=True).start()
    started = time.monotonic()
    while (left := started + seconds - time.monotonic()) > 0 and futures.wait([outcome], min(left, _QUIET_S)).not_done:
        _log.warning(f"{what} has taken {time.monotonic() - started:.0f} s so far. The workers' log is {log.path}.")
    return outcome


def cause(error: BaseException) -> str:
    """Ray's errors hold the worker's traceback, where the cause is the last exception named."""
    text = re.sub(r"\x1b\[[\d;]*m", "", str(error)).strip()
    named = re.findall(r"^[\w.]*(?:Error|Exception): .*", text, re.MULTILINE)
    line = named[-1] if named else text.partition("\n")[0] or type(error).__name__
    return f"{line[:400].rstrip('.')}.{_MEMORY_ADVICE if 'CUDA out of memory' in text else ''}"
