"""Start a service for one command's own use. It dies with that command."""

import asyncio
import json
import os
import secrets
import sys
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass

from delta_world.core.errors import InfrastructureError
from delta_world.core.settings.workspace import WorkspaceSettings
from delta_world.service.protocol import READY, TOKEN_VARIABLE
from delta_world.tasks.catalog import draw_parameters, own_tasksets
from delta_world.workspace.jars import ensure_jars
from delta_world.workspace.java import find_java


@dataclass(frozen=True)
class OwnService:
    url: str
    token: str
    process: asyncio.subprocess.Process

    async def members(self) -> list[str]:
        """The service as a pool of one. Nothing brings it back, so there is no use in waiting for it."""
        if self.process.returncode is not None:
            raise InfrastructureError(f"The episode service ended, with status {self.process.returncode}.")
        return [self.url]


@asynccontextmanager
async def own_service(settings: WorkspaceSettings, tasksets: Sequence[str] = ()) -> AsyncIterator[OwnService]:
    ensure_jars(find_java())  # Here, so that a missing Java is reported as a UserError.
    token = secrets.token_hex(16)
    changed = settings.model_dump(mode="json", exclude_defaults=True, exclude={"url"})
    overrides = [f"--set=workspace.{key}={_text(value)}" for key, value in changed.items()]
    await asyncio.to_thread(draw_parameters, settings)
    overrides += [f"--taskset={name}" for name in (*own_tasksets(), *tasksets)]
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-P", "-m", "delta_world", "serve", "--port=0", "--until-stdin-closes", *overrides),
        stdin=asyncio.subprocess.PIPE,
        stdout=asyncio.subprocess.PIPE,
        env=os.environ | {TOKEN_VARIABLE: token},
        start_new_session=True,  # Ctrl-C goes to the command alone, which then stops the service.
    )
    assert process.stdin is not None and process.stdout is not None
    try:
        line = (await process.stdout.readline()).decode().strip()
        if not line.startswith(READY):
            raise InfrastructureError("The episode service did not start.")
        yield OwnService(line.removeprefix(READY), token, process)
    finally:
        process.stdin.close()
        await process.wait()


def _text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value)
