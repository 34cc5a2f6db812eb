"""A resources server for NeMo Gym, and the folder from which Gym starts it."""

import asyncio
import json
from collections import OrderedDict
from contextlib import suppress
from dataclasses import dataclass
from importlib.metadata import distribution
from pathlib import Path
from typing import Any, ClassVar, Literal

import yaml
from fastapi import FastAPI, HTTPException, Request
from fastapi.responses import PlainTextResponse
from nemo_gym import failure_kinds
from nemo_gym.base_resources_server import (
    BaseResourcesServerConfig,
    BaseSeedSessionResponse,
    BaseVerifyRequest,
    BaseVerifyResponse,
    ResourcesCloseSessionRequest,
    ResourcesCloseSessionResponse,
    ResourcesSeedSessionRequest,
    ResourcesSeedSessionResponse,
    ReverifyMode,
    SimpleResourcesServer,
)
from nemo_gym.server_utils import SESSION_ID_KEY
from pydantic import BaseModel, Field, PrivateAttr

from delta_world.adapters.connection import lasting_connection
from delta_world.api import AsyncClient, AsyncEpisode, connect
from delta_world.core.background import BackgroundLoop, BackgroundTasks
from delta_world.core.environment import Verdict
from delta_world.core.errors import InfrastructureError, UserError
from delta_world.service.protocol import DEFAULT_URL

_ENDED_KEPT = 100_000
_MAX_STEPS = 30
_APP = "from delta_world.adapters.nemo_gym import DeltaWorldServer\n\nDeltaWorldServer.run_webserver()\n"


class DeltaWorldConfig(BaseResourcesServerConfig):
    REVERIFY_MODE: ClassVar[ReverifyMode] = ReverifyMode.UNSUPPORTED
    url: str = DEFAULT_URL
    """Running `delta-world serve` services, separated by commas."""
    idle_s: float = Field(1800, gt=0)
    """A session with no request for this long is closed. An agent's own `/run` never closes one that it gives up."""
    num_workers: Literal[1] | None = None
    """Sessions live in one process."""


class Row(BaseModel):
    """A row of the dataset, as an agent's own `/run` seeds with it."""

    task: str


class VerifyRequest(BaseVerifyRequest):
    task: str


class VerifyResponse(BaseVerifyResponse):
    task: str
    reason: str = ""


@dataclass
class _Session:
    opening: asyncio.Task[AsyncEpisode]
    expiry: asyncio.TimerHandle | None = None


class _Sessions:
    """Episodes by Gym's session id. Everything here runs on the connection's loop."""

    def __init__(self, client: AsyncClient, idle_s: float) -> None:
        self._client = client
        self._idle_s = idle_s
        self._open: dict[str, _Session] = {}
        self._ended: OrderedDict[str, Verdict | None] = OrderedDict()
        self._closing = BackgroundTasks()

    async def seed(self, name: str, task: str, cookie: str) -> None:
        # An agent posts to whatever route the model names, and a model must not swap its task.
        if name in self._ended or (cookie != name and (cookie in self._open or cookie in self._ended)):
            raise HTTPException(409, "This session is closed, or has an episode already.")
        if name not in self._open:
            self._open[name] = _Session(asyncio.create_task(self._client.open(task)))
        try:
            await self._episode(name)
        except (InfrastructureError, UserError) as error:
            self._open.pop(name, None)
            raise HTTPException(400 if isinstance(error, UserError) else 503, str(error)) from None

    async def call(self, name: str, tool: str, arguments: dict[str, Any]) -> str:
        return (await (await self._episode(name)).call(tool, **arguments)).observation

    async def finish(self, name: str) -> Verdict:
        if verdict := self._ended.get(name):
            return verdict
        episode = await self._episode(name)
        try:
            verdict = await episode.finish()
        except (InfrastructureError, UserError):
            await self.close(name)
            raise
        await self.close(name, verdict)
        return verdict

    async def close(self, name: str, verdict: Verdict | None = None) -> None:
        self._ended[name] = self._ended.get(name) or verdict
        if len(self._ended) > _ENDED_KEPT:
            self._ended.popitem(last=False)
        if session := self._open.pop(name, None):
            if session.expiry:
                session.expiry.cancel()
            await asyncio.shield(self._closing.start(self._free(session)))

    async def _episode(self, name: str) -> AsyncEpisode:
        if (session := self._open.get(name)) is None:
            raise InfrastructureError("The session was never seeded, or was closed.")
        if session.expiry:
            session.expiry.cancel()
        session.expiry = asyncio.get_running_loop().call_later(
            self._idle_s, lambda: self._closing.start(self.close(name))
        )
        return await asyncio.shield(session.opening)

    @staticmethod
    async def _free(session: _Session) -> None:
        with suppress(InfrastructureError, UserError):
            await (await session.opening).close()


class DeltaWorldServer(SimpleResourcesServer):
    ray_enabled = False
    config: DeltaWorldConfig
    _loop: BackgroundLoop = PrivateAttr()
    _sessions: _Sessions = PrivateAttr()

    def setup_webserver(self) -> FastAPI:
        self._loop, client = lasting_connection(self.config.url)
        self._sessions = _Sessions(client, self.config.idle_s)
        app = super().setup_webserver()
        app.post("/{tool}")(self.call_tool)
        return app

    async def seed_session(
        self, request: Request, body: ResourcesSeedSessionRequest | Row
    ) -> ResourcesSeedSessionResponse | BaseSeedSessionResponse:
        cookie = request.session[SESSION_ID_KEY]
        if isinstance(body, Row):
            await self._loop.run_async(self._sessions.seed(cookie, body.task, cookie))
            return BaseSeedSessionResponse()
        task = str(body.task_data.get("task", body.task_id.task_id))
        await self._loop.run_async(self._sessions.seed(body.resources_session_id, task, cookie))
        request.session[SESSION_ID_KEY] = body.resources_session_id
        return ResourcesSeedSessionResponse(resources_session_id=body.resources_session_id)

    async def call_tool(self, request: Request, tool: str) -> PlainTextResponse:
        """The body of the response is what the model sees. After a failure of ours, `verify` masks the sample."""
        try:
            arguments = await request.json()
        except (ValueError, RecursionError):
            arguments = None
        call = self._sessions.call(request.session[SESSION_ID_KEY], tool, arguments if type(arguments) is dict else {})
        try:
            return PlainTextResponse((await self._loop.run_async(call)).encode(errors="replace"))
        except (InfrastructureError, UserError):
            return PlainTextResponse("The workspace failed.", 503)

    async def verify(self, request: Request, body: VerifyRequest) -> VerifyResponse:
        try:
            verdict = await self._loop.run_async(self._sessions.finish(request.session[SESSION_ID_KEY]))
        except (InfrastructureError, UserError) as error:
            failure = {"failure_kind": failure_kinds.SESSION_LOST, "failure_reason": str(error)}
            return VerifyResponse(**body.model_dump(), reward=0.0, mask_sample=True, **failure)
        return VerifyResponse(**body.model_dump(), reward=verdict.reward, reason=verdict.reason)

    async def close_resources_session(self, body: ResourcesCloseSessionRequest) -> ResourcesCloseSessionResponse:
        await self._loop.run_async(self._sessions.close(body.resources_session_id))
        return ResourcesCloseSessionResponse(resources_session_id=body.resources_session_id)


def prepare(root: str | Path = ".", url: str = DEFAULT_URL, **which: Any) -> Path:
    """Write `resources_servers/delta_world`, with the train and dev tasks that `Client.tasks` lists."""
    folder = Path(root, "resources_servers", "delta_world")
    with connect(url) as client:
        splits = {split: client.tasks(split, **which) for split in ("train", "dev")}
        with client.episode(splits["train"][0]) as episode:
            tools = [{"type": "function", **tool["function"], "strict": False} for tool in episode.tools]
    files = {"app.py": _APP, "requirements.txt": _requirement(), "configs/delta_world.yaml": _config(url)}
    for split, tasks in splits.items():
        rows = ({"responses_create_params": {"input": t.messages, "tools": tools}, "task": t.id} for t in tasks)
        files[f"data/{split}.jsonl"] = "".join(json.dumps(row) + "\n" for row in rows)
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, encoding="utf-8")
    return folder


def _requirement() -> str:
    """Gym makes a virtual environment for each server. This installs us there from where we came."""
    origin = json.loads(distribution("delta-world").read_text("direct_url.json") or "{}")
    if "url" not in origin:
        raise UserError('Gym must be able to install Delta World again. Install it by path: pip install ".[nemo-gym]".')
    url = origin["url"]
    if vcs := origin.get("vcs_info"):
        url = f"{vcs['vcs']}+{url}@{vcs['commit_id']}"
    return f"delta-world[nemo-gym] @ {url}\n"


def _config(url: str) -> str:
    resources, agent = "delta_world_resources_server", "delta_world_simple_agent"
    datasets = [
        {"name": split, "type": use, "jsonl_fpath": f"resources_servers/delta_world/data/{split}.jsonl"}
        | {"license": "TBD"}
        for split, use in (("train", "train"), ("dev", "validation"))
    ]

    def server(kind: str, name: str, **settings: Any) -> dict[str, Any]:
        return {kind: {name: {"entrypoint": "app.py", **settings}}}

    servers = {
        resources: server("resources_servers", "delta_world", domain="agent", url=url),
        agent: server(
            "responses_api_agents",
            "simple_agent",
            resources_server={"type": "resources_servers", "name": resources},
            model_server={"type": "responses_api_models", "name": "policy_model"},
            max_steps=_MAX_STEPS,
            datasets=datasets,
        ),
        # Unlike an agent's own `/run`, this closes the session of a rollout that fails or is cancelled.
        "delta_world_environment_server": server(
            "environment_servers",
            "single_agent_turn_legacy",
            resources_server={"type": "resources_servers", "name": resources},
            agent_server={"type": "responses_api_agents", "name": agent},
            resources_tool_transports=["direct_http"],
            cleanup_timeout_seconds=180,
        ),
    }
    return yaml.safe_dump(servers, sort_keys=False)
