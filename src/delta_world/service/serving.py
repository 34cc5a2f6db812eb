"""Run a service from its first check to its last clean-up."""

import asyncio
import ipaddress
import os
import signal
import socket
import sys
import threading

from aiohttp import web

from delta_world.core.errors import UserError
from delta_world.core.settings.workspace import WorkspaceSettings
from delta_world.service.app import build_app
from delta_world.service.episodes import Episodes
from delta_world.service.protocol import READY, TOKEN_VARIABLE, token_from_environment
from delta_world.service.simulator import Simulator


async def serve(settings: WorkspaceSettings, host: str, port: int, *, until_stdin_closes: bool = False) -> None:
    """Serve until SIGTERM, which lets open episodes end first, or until SIGINT."""
    token = token_from_environment()
    with _listen(host, port, token) as listener:
        if until_stdin_closes:
            threading.Thread(target=_stop_when_stdin_closes, daemon=True).start()
        simulator = Simulator(settings)
        episodes = Episodes(simulator)
        runner = web.AppRunner(build_app(episodes, token), access_log=None, shutdown_timeout=0.1)
        await runner.setup()
        terminated = asyncio.Event()
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, terminated.set)
        chores: list[asyncio.Task[None]] = []
        try:
            await simulator.start()
            await web.SockSite(runner, listener, backlog=1024).start()
            chores.append(asyncio.create_task(simulator.watch()))
            address, port = listener.getsockname()[:2]
            print(f"{READY}http://{f'[{address}]' if ':' in address else address}:{port}", flush=True)
            await terminated.wait()
            await episodes.drain()
        finally:
            for chore in chores:
                chore.cancel()
            await runner.cleanup()
            simulator.stop()


def _listen(host: str, port: int, token: str | None) -> socket.socket:
    """Take the port first, so that a busy one is refused before Spark has cost any time."""
    if not 0 <= port <= 65535:
        raise UserError(f"The port must be from 0 to 65535, not {port}.")
    try:
        family, _, _, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        if token is None and not ipaddress.ip_address(address[0]).is_loopback:
            raise UserError(f"Episodes run code, so serving on {host} needs a token. Put one in {TOKEN_VARIABLE}.")
        return socket.create_server((str(address[0]), port), family=family, backlog=1024)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
        raise UserError(f"Cannot listen on {host}, port {port}: {cause}.") from None


def _stop_when_stdin_closes() -> None:
    while os.read(sys.stdin.fileno(), 1024):
        pass
    os.kill(os.getpid(), signal.SIGINT)
    # Spark's start cannot be interrupted. All that we started dies with us, and the next service clears the files.
    threading.Event().wait(3)
    os._exit(1)
