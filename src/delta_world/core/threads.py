"""Blocking work beside an event loop."""

import asyncio
import threading
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

stop_requested = threading.Event()
"""Set by Ctrl-C or SIGTERM. Another thread sees it even while the main one cannot be cancelled."""


async def off_the_loop(work: Callable[[], T]) -> T:
    """Run an engine's blocking call on a thread. A cancellation waits for it, so the engine is never closed in use."""
    running = asyncio.get_running_loop().run_in_executor(None, work)
    try:
        return await asyncio.shield(running)
    except asyncio.CancelledError:
        await asyncio.gather(running, return_exceptions=True)
        raise
