"""A connection for a trainer that has no place to close one."""

import asyncio
import os
import threading
from concurrent.futures import Future

from delta_world.api import AsyncClient, connect_async
from delta_world.core.background import BackgroundLoop

_lock = threading.Lock()
_connections: dict[tuple[int, str], tuple[BackgroundLoop, AsyncClient]] = {}


def lasting_connection(url: str) -> tuple[BackgroundLoop, AsyncClient]:
    """This process's client of `url`, and the loop on which to use it. The process's end frees its episodes."""
    key = os.getpid(), url
    with _lock:
        if key not in _connections:
            loop, connected = BackgroundLoop(), Future[AsyncClient]()
            loop.submit(_stay_connected(url, connected))
            try:
                _connections[key] = loop, connected.result()
            except BaseException:
                loop.close()
                raise
        return _connections[key]


async def _stay_connected(url: str, connected: Future[AsyncClient]) -> None:
    try:
        async with connect_async(url) as client:
            connected.set_result(client)
            while True:
                await asyncio.sleep(3600)  # The loop holds a sleeping task, and would let go of one that only waits.
    except Exception as error:
        connected.set_exception(error)
