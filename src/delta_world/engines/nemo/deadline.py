"""NeMo RL waits for its workers without end, and tells of a failure in pages. We keep the time, and name the cause."""

import logging
import re
import threading
import time
import traceback
from collections.abc import Callable
from concurrent import futures
from contextlib import suppress
from typing import TypeVar

from delta_world.engines.nemo.log import Log

T = TypeVar("T")

_log = logging.getLogger(__name__)

_QUIET_S = 30
_MEMORY_ADVICE = (
    " Set engine.gradient_checkpointing=true, or lower engine.micro_batch_tokens or"
    " nemo.policy.generation.vllm_cfg.gpu_memory_utilization."
)


def attempt(what: str, work: Callable[[], T], seconds: float, log: Log) -> futures.Future[T]:
    """Do the work in a thread whose output goes to the log. The outcome is not done if the time ran out."""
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
