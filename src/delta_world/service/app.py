"""The service's HTTP routes."""

import asyncio
import logging
import secrets
import socket
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from functools import lru_cache
from typing import TypeVar

from aiohttp import web
from aiohttp.typedefs import Handler
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from pydantic import BaseModel, ValidationError

from delta_world import tasks
from delta_world.core.background import BackgroundTasks
from delta_world.core.environment import SYSTEM_PROMPT, Call
from delta_world.core.errors import InfrastructureError, UserError
from delta_world.service.episodes import Episodes, NoSuchEpisode
from delta_world.service.openapi import (
    WITHOUT_TOKEN,
    CallBody,
    Finished,
    OpenBody,
    Opened,
    TaskList,
    TasksQuery,
    document,
)
from delta_world.service.protocol import MAX_BODY_BYTES, TaskInfo, served_name
from delta_world.tasks.catalog import describe_family

_SILENT_CLIENT_MS = 60_000
"""A client whose machine acknowledges nothing for this long is gone."""

Body = TypeVar("Body", bound=BaseModel)

_log = logging.getLogger(__name__)


def build_app(episodes: Episodes, token: str | None) -> web.Application:
    routes = _Routes(episodes, token)
    middlewares = [episodes.simulator.metrics.observe, routes.guard]
    app = web.Application(client_max_size=MAX_BODY_BYTES, middlewares=middlewares)
    app.cleanup_ctx.append(routes.expiring)
    app.router.add_get("/tasks", routes.tasks)
    app.router.add_post("/episodes", routes.open)
    app.router.add_post("/episodes/{id}/calls", routes.call)
    app.router.add_post("/episodes/{id}/finish", routes.finish)
    app.router.add_delete("/episodes/{id}", routes.delete)
    app.router.add_get("/families/{name}", routes.family)
    app.router.add_get("/clients/{name}", routes.hold, allow_head=False)
    app.router.add_get("/healthz", routes.health)
    app.router.add_get("/metrics", routes.metrics)
    app.router.add_get("/openapi.json", routes.openapi)
    return app


class _Routes:
    def __init__(self, episodes: Episodes, token: str | None) -> None:
        self._episodes = episodes
        self._token = token
        self._endless = BackgroundTasks()

    async def expiring(self, _: web.Application) -> AsyncIterator[None]:
        self._endless.start(self._episodes.expire())
        yield
        await self._endless.cancel()

    @web.middleware
    async def guard(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        """Check the token, and answer every failure as JSON."""
        if self._token and request.path not in WITHOUT_TOKEN:
            given = request.headers.get("Authorization", "").encode(errors="replace")
            if not secrets.compare_digest(given, f"Bearer {self._token}".encode()):
                return _problem(401, "This service needs its token, as `Authorization: Bearer TOKEN`.")
        try:
            return await handler(request)
        except web.HTTPException as error:
            return _problem(error.status, error.text or error.reason)
        except UserError as error:
            return _problem(400, str(error))
        except NoSuchEpisode as error:
            return _problem(404, f"There is no open episode {error}.")
        except InfrastructureError as error:
            return _problem(503, str(error))
        except Exception as error:
            _log.exception("%s %s failed", request.method, request.path)
            return _problem(500, f"The service failed: {error!r}")

    async def tasks(self, request: web.Request) -> web.Response:
        repeated = {name: request.query.getall(name, []) for name in ("taskset", "family")}
        with _checking():
            query = TasksQuery.model_validate({**request.query, **repeated})
        ids = tasks.task_ids(query.split, tasks.families_of(_loaded(query.taskset), query.family), query.per_family)
        # One at a time, so that a long list holds up neither episodes nor a shutdown.
        return _answer(TaskList(tasks=[await asyncio.to_thread(_describe, task_id) for task_id in ids]))

    async def open(self, request: web.Request) -> web.Response:
        body = await _read(request, OpenBody)
        task = await asyncio.to_thread(tasks.get_task, body.task)
        if self._episodes.draining:
            return _problem(503, "The service is shutting down.")
        if self._episodes.full:
            return _problem(429, "The service has as many open episodes as it takes.")
        about = {"task": task.id, "family": task.family, "kind": task.kind, "prompt": task.prompt}
        episode_id, tools = self._episodes.open(task, body.client), self._episodes.simulator.tools
        return _answer(Opened(id=episode_id, **about, system_prompt=SYSTEM_PROMPT, tools=tools))

    async def call(self, request: web.Request) -> web.Response:
        body = await _read(request, CallBody)
        async with self._episodes.using(request.match_info["id"]) as episode:
            index = len(episode.results) if body.index is None else body.index
            if index > len(episode.results):
                return _problem(409, f"The next call of this episode has index {len(episode.results)}.")
            if index == len(episode.results):
                if episode.live.submitted:
                    return _problem(409, "The episode has submitted, so it can only be finished.")
                episode.results.append(await episode.live.call(Call(body.tool, body.arguments)))
            return web.json_response(asdict(episode.results[index]))

    async def finish(self, request: web.Request) -> web.Response:
        async with self._episodes.using(request.match_info["id"]) as episode:
            verdict = await episode.live.verdict()
            await self._episodes.free(request.match_info["id"], "finished")
        counts = {"cache_hits": episode.live.cache_hits, "cache_lookups": episode.live.cache_lookups}
        return _answer(Finished(**asdict(verdict), **counts))

    async def delete(self, request: web.Request) -> web.Response:
        async with self._episodes.using(request.match_info["id"]):
            await self._episodes.free(request.match_info["id"], "deleted")
        return web.json_response({})

    async def family(self, request: web.Request) -> web.Response:
        return web.json_response(describe_family(request.match_info["name"]))

    async def hold(self, request: web.Request) -> web.StreamResponse:
        """Write a newline every second until that fails. A dead client's socket closes, and a busy one's does not."""
        if task := asyncio.current_task():
            self._endless.keep(task)
        response = web.StreamResponse(headers={"Content-Type": "text/plain"})
        with self._episodes.connected(request.match_info["name"]), suppress(OSError):
            if (connection := request.get_extra_info("socket")) and hasattr(socket, "TCP_USER_TIMEOUT"):
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, _SILENT_CLIENT_MS)
            await response.prepare(request)
            while True:
                await response.write(b"\n")
                await asyncio.sleep(1)
        return response

    async def openapi(self, _: web.Request) -> web.Response:
        return web.json_response(document())

    async def health(self, _: web.Request) -> web.Response:
        if self._episodes.draining:
            return _problem(503, "The service is shutting down.")
        if not self._episodes.simulator.healthy:
            return _problem(503, "The Spark server is starting.")
        self._episodes.simulator.check_disk()
        return web.json_response({"status": "ok"})

    async def metrics(self, _: web.Request) -> web.Response:
        body = generate_latest(self._episodes.simulator.metrics.registry)
        return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE_LATEST})


def _loaded(names: list[str]) -> list[str]:
    """The service's task sets with these names, or all. A request must not load a folder, and so run its code."""
    known = {taskset: served_name(taskset) for taskset in tasks.TASKSETS}
    for name in names:
        if name not in known.values():
            has = ", ".join(known.values())
            raise UserError(f"The service has no task set {name!r}, only {has}. Add it with `serve --taskset`.")
    return [taskset for taskset, name in known.items() if name in names or not names]


@lru_cache(maxsize=10_000)
def _describe(task_id: str) -> TaskInfo:
    task = tasks.get_task(task_id)
    taskset = next(served_name(name) for name, families in tasks.TASKSETS.items() if task.family in families)
    title = tasks.FAMILIES[task.family].title
    return TaskInfo(task.id, taskset, task.family, title, task.kind, task.level, SYSTEM_PROMPT, task.prompt)


async def _read(request: web.Request, model: type[Body]) -> Body:
    with _checking():
        return model.model_validate_json(await request.read())


@contextmanager
def _checking() -> Iterator[None]:
    try:
        yield
    except ValidationError as error:
        first = error.errors()[0]
        raise UserError(f"{'.'.join(map(str, first['loc'])) or 'The body'}: {first['msg']}.") from None


def _answer(body: BaseModel) -> web.Response:
    return web.json_response(body.model_dump())


def _problem(status: int, message: str) -> web.Response:
    return web.json_response({"message": message}, status=status, headers={"Retry-After": "1"} if status == 429 else {})
