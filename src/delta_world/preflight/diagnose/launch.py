"""Where a diagnosis's runs run. Each has a process of its own, so that whatever kills one leaves the rest."""

import asyncio
import os
import sys
from collections.abc import Awaitable, Callable, Mapping
from pathlib import Path

from delta_world.core.child_process import Tethered
from delta_world.core.files import write_text
from delta_world.core.settings.kubernetes import KubernetesSettings

Launch = Callable[[str, list[str], Path], Awaitable[int]]
"""Given a name, arguments and a log file: run `delta-world ARGUMENTS` to its end, and give its exit status.

It stops the command when it is cancelled, and raises `InfrastructureError` if the command could not be run.
"""

_POLL_S = 0.1


def as_subprocess(environment: Mapping[str, str]) -> Launch:
    async def launch(_name: str, arguments: list[str], log: Path) -> int:
        process = Tethered([sys.executable, "-P", "-m", "delta_world", *arguments], log, {**os.environ, **environment})
        try:
            while (status := process.status) is None:
                await asyncio.sleep(_POLL_S)
            return status
        finally:
            process.stop()

    return launch


def as_job(settings: KubernetesSettings) -> Launch:
    from delta_world.cluster.jobs import run_job

    async def launch(name: str, arguments: list[str], log: Path) -> int:
        status, output = await run_job(settings, name, arguments)
        write_text(log, output)
        return status

    return launch
