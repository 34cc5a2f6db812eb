"""What each machine offers to the Ray cluster, and how another machine joins it."""

import asyncio
import json
import os
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

from delta_world.core.child_process import ChildProcess
from delta_world.core.errors import InfrastructureError, UserError

Role = Literal["trainer", "sampler"]

TRAINER_MARK = "nvlink_domain_trainer"
"""NeMo RL places the trainer first, on nodes that name an NVLink domain. The sampler gets those that are left."""
_POLL_S = 1
_SILENCE_S = 30
"""A trainer that refuses connections is gone. One that does not answer gets this long."""


def offer(role: Role, gpus: int, *, head: bool = False) -> dict[str, Any]:
    """Ray's CPUs are only tickets. NeMo RL takes up to two a GPU, then waits without end for one more."""
    resources = {TRAINER_MARK: 1, "topo_rank": 1 if head else 2} if role == "trainer" else {}
    return {"num_cpus": 2 * gpus + 2, "num_gpus": gpus, "object_store_memory": 2**30, "resources": resources}


def count_gpus() -> int:
    """Megatron's worker takes a GPU's number on the machine for its place among the visible ones."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", "")
    if visible and visible != ",".join(map(str, range(visible.count(",") + 1))):
        raise UserError(
            f"CUDA_VISIBLE_DEVICES is {visible!r}, and NeMo RL's trainer works only with 0, 0,1 and so on."
            " Choose the GPUs for the container instead, as with `docker run --gpus device=3`."
        )
    import torch

    return torch.cuda.device_count()


def turn_off_telemetry() -> None:
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")


async def join(
    host: str, port: int, role: Role, gpus: int, *, wait_s: float, rejoin_s: float, say: Callable[[str], None]
) -> None:
    """Lend GPUs to a trainer while it lives. Wait `wait_s` for the first, and `rejoin_s` for each one after."""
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
    with tempfile.NamedTemporaryFile("w+") as output:
        node = ChildProcess(command, Path(output.name), os.environ)
        try:
            while node.status is None:
                if not await _answers(host, port, _SILENCE_S):
                    return
                await asyncio.sleep(_POLL_S)
            said = output.read().strip()
            # A node that had started also ends when a new trainer takes the old one's address between two looks.
            if "Ray runtime started" not in said and await _answers(host, port, _SILENCE_S):
                raise InfrastructureError(f"Cannot join the trainer at {host}:{port}: {said.rpartition(chr(10))[2]}")
        finally:
            await asyncio.to_thread(node.stop)  # Ray's workers end with their node, and free the GPUs.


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
