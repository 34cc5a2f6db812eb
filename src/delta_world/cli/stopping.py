"""Ctrl-C and SIGTERM for a command whose work is safe to cut at any moment."""

import asyncio
import os
import signal
import sys
import threading
from collections.abc import Coroutine
from typing import Any

from rich.console import Console

from delta_world.core.threads import stop_requested

_GRACE_S = 10
"""How long the work gets to clean up. A model's update cannot be cancelled, and may take far longer."""


def run_until_stopped(work: Coroutine[Any, Any, object], advice: str) -> int:
    """Run the work and give the exit code. A signal cancels it, and a second one ends the process at once."""
    received: list[signal.Signals] = []

    def report() -> int:
        print(f"delta-world: stopped by {received[0].name}. {advice}", file=sys.stderr, flush=True)
        return 128 + received[0]

    def exit_now() -> None:
        try:
            Console().show_cursor()
            report()
        finally:
            os._exit(128 + received[0])

    deadline = threading.Timer(_GRACE_S, exit_now)

    async def watched() -> None:
        loop, task = asyncio.get_running_loop(), asyncio.ensure_future(work)

        def stop(number: int, _frame: object) -> None:
            received.append(signal.Signals(number))
            if len(received) > 1:
                exit_now()
            stop_requested.set()
            deadline.start()
            loop.call_soon_threadsafe(task.cancel)

        earlier = {number: signal.signal(number, stop) for number in (signal.SIGINT, signal.SIGTERM)}
        try:
            await task
        finally:
            for number, handler in earlier.items():
                signal.signal(number, handler)

    try:
        asyncio.run(watched())
    except asyncio.CancelledError:
        return report()
    finally:
        deadline.cancel()
        stop_requested.clear()
    return 0
