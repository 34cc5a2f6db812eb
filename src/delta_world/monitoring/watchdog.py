"""A thread that can end a run whose main thread does not answer."""

import asyncio
import os
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from types import TracebackType
from typing import Self

from rich.console import Console

from delta_world.core.errors import GuardStop
from delta_world.core.progress import printable

GRACE_S = 30
"""How long a run that is cancelled gets to clean up."""
_GIVE_UP_S = 120
_TICK_S = 1


class Watchdog:
    """Calls `look` every second. When that gives a stop, `announce` is called and the block raises the stop.

    If the block does not end in time, `give_up` is called and the process exits with the guard's code.
    """

    def __init__(
        self, look: Callable[[], GuardStop | None], announce: Callable[[], None], give_up: Callable[[], None]
    ) -> None:
        self._look = look
        self._announce = announce
        self._give_up = give_up
        self._stop: GuardStop | None = None
        self._ended = threading.Event()

    async def __aenter__(self) -> Self:
        task = asyncio.current_task()
        assert task is not None
        self._task, self._cancelled = task, False
        self._thread = threading.Thread(target=self._watch, name="watchdog", daemon=True)
        self._thread.start()
        return self

    async def __aexit__(self, _: object, error: BaseException | None, __: TracebackType | None) -> None:
        self._ended.set()
        self._thread.join()
        if self._cancelled:
            self._task.uncancel()
        if self._stop and self._stop is not error:
            raise self._stop from error

    def _watch(self) -> None:
        while self._stop is None:
            if self._ended.wait(_TICK_S):
                return
            self._stop = self._look()
        # Whatever holds the run up, such as a full pipe or a dead disk, may hold this thread up too.
        last_resort = threading.Timer(GRACE_S + _GIVE_UP_S, os._exit, [GuardStop.EXIT_CODE])
        last_resort.daemon = True
        last_resort.start()
        with suppress(OSError):
            self._announce()
        self._task.get_loop().call_soon_threadsafe(self._cancel)
        if self._ended.wait(GRACE_S):
            last_resort.cancel()
            return
        try:
            Console().show_cursor()
            print(printable(f"delta-world: {self._stop}"), file=sys.stderr, flush=True)
            self._give_up()
        finally:
            os._exit(GuardStop.EXIT_CODE)

    def _cancel(self) -> None:
        if not self._ended.is_set():
            self._cancelled = self._task.cancel()
