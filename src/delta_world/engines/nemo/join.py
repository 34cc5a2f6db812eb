"""Lends this machine's GPUs to a trainer's Ray cluster, for as long as the trainer lives."""

import asyncio
import json
import os
import signal
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress

from delta_world.core.errors import InfrastructureError
from delta_world.engines.nemo.nodes import Role, offer, turn_off_telemetry

_POLL_S = 1
_SILENCE_S = 30
"""A trainer that refuses connections is gone. One that does not answer gets this long."""
_STOP_S = 8


async def join(
    host: str, port: int, role: Role, gpus: int, *, wait_s: float, rejoin_s: float, say: Callable[[str], None]
) -> None:
    """Wait `wait_s` for a trainer, and after each one has gone, `rejoin_s` for another."""
    turn_off_telemetry()
    say(f"Waiting for the trainer at {host}:{port}")
    if not await _appears(host, port, wait_s):
        raise InfrastructureError(f"No trainer answered at {host}:{port} within {wait_s:g} s.")
    while True:
        say(f"Joining it with {gpus} GPU(s) for the {role}")
        await _serve(host, port, role, gpus)
        say("The trainer has gone")
        if not (rejoin_s and await _appears(host, port, rejoin_s)):
            return


async def _serve(host: str, port: int, role: Role, gpus: int) -> None:
    options = [f"--{name.replace('_', '-')}={json.dumps(value)}" for name, value in offer(role, gpus).items()]
    command = [sys.executable, "-m", "ray.scripts.scripts", "start", "--block", f"--address={host}:{port}", *options]
    with tempfile.TemporaryFile("w+") as output:
        node = await asyncio.create_subprocess_exec(*command, stdout=output, stderr=output, start_new_session=True)
        try:
            while node.returncode is None:
                if not await _answers(host, port, _SILENCE_S):
                    return
                await asyncio.sleep(_POLL_S)
            output.seek(0)
            said = output.read().strip()
            # A node that had started also ends when a new trainer takes the old one's address between two looks.
            if "Ray runtime started" not in said and await _answers(host, port, _SILENCE_S):
                raise InfrastructureError(f"Cannot join the trainer at {host}:{port}: {said.rpartition(chr(10))[2]}")
        finally:
            await _stop(node)


async def _stop(node: asyncio.subprocess.Process) -> None:
    """Ray's workers end with their node, and free the GPUs."""
    with suppress(ProcessLookupError, TimeoutError):
        node.terminate()
        await asyncio.wait_for(node.wait(), _STOP_S)
    with suppress(ProcessLookupError):
        os.killpg(node.pid, signal.SIGKILL)
    await node.wait()


async def _appears(host: str, port: int, seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while not await _answers(host, port, 5 * _POLL_S):
        if time.monotonic() > deadline:
            return False
        await asyncio.sleep(_POLL_S)
    return True


async def _answers(host: str, port: int, seconds: float) -> bool:
    try:
        _, connection = await asyncio.wait_for(asyncio.open_connection(host, port), seconds)
    except OSError:
        return False
    connection.close()
    return True
