"""Work in the background: an event loop on a thread of its own, and tasks that nothing has to wait for."""

import asyncio
import threading
from collections.abc import Coroutine
from concurrent.futures import Future
from typing import Any, TypeVar

from delta_world.core.errors import UserError

T = TypeVar("T")


class BackgroundTasks(set[asyncio.Task[Any]]):
    """The tasks that are still running. An event loop alone would let go of them."""

    def start(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """A failure is raised only where the result is awaited."""
        return self.keep(asyncio.create_task(work))

    def keep(self, task: asyncio.Task[T]) -> asyncio.Task[T]:
        self.add(task)
        task.add_done_callback(self.discard)
        task.add_done_callback(lambda done: done.cancelled() or done.exception())
        return task

    async def cancel(self) -> None:
        """Wait until all have ended, and any that they start meanwhile."""
        while running := list(self):
            for task in running:
                task.cancel()
            await asyncio.wait(running)


class BackgroundLoop:
    """For callers that have no event loop, or another."""

    def __init__(self) -> None:
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="delta-world", daemon=True)
        self._thread.start()

    @property
    def running(self) -> bool:
        """Not after `close`, nor in a forked process."""
        return self._thread.is_alive()

    def submit(self, work: Coroutine[Any, Any, T]) -> Future[T]:
        if not self.running:
            work.close()
            raise UserError("This connection is closed, or belongs to another process. Connect again.")
        return asyncio.run_coroutine_threadsafe(work, self._loop)

    def run(self, work: Coroutine[Any, Any, T]) -> T:
        """Wait for the work. Ctrl-C cancels it."""
        future = self.submit(work)
        try:
            return future.result()
        finally:
            future.cancel()

    async def run_async(self, work: Coroutine[Any, Any, T]) -> T:
        return await asyncio.wrap_future(self.submit(work))

    def close(self) -> None:
        self.run(_end_other_tasks())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()


async def _end_other_tasks() -> None:
    others = asyncio.all_tasks() - {asyncio.current_task()}
    for task in others:
        task.cancel()
    await asyncio.gather(*others, return_exceptions=True)
