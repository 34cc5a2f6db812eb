"""The service's HTTP routes."""

import asyncio
import logging
import secrets
from dataclasses import asdict
from typing import Any, TypeVar

from aiohttp import web
from aiohttp.typedefs import Handler
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from pydantic import BaseModel, Field, ValidationError

from delta_world.core.environment import Call
from delta_world.core.errors import InfrastructureError, UserError
from delta_world.service.episodes import Episodes, NoSuchEpisode
from delta_world.service.protocol import MAX_BODY_BYTES
from delta_world.tasks import get_task
from delta_world.tasks.catalog import describe_family

Body = TypeVar("Body", bound=BaseModel)

_log = logging.getLogger(__name__)


class _OpenBody(BaseModel):
    task: str


class _CallBody(BaseModel):
    tool: str
    arguments: dict[str, Any] = {}
    index: int | None = Field(None, ge=0)


class _BadRequest(Exception):
    pass


def build_app(episodes: Episodes, token: str | None) -> web.Application:
    routes = _Routes(episodes, token)
    middlewares = [episodes.simulator.metrics.observe, routes.guard]
    app = web.Application(client_max_size=MAX_BODY_BYTES, middlewares=middlewares)
    app.router.add_post("/episodes", routes.open)
    app.router.add_post("/episodes/{id}/calls", routes.call)
    app.router.add_post("/episodes/{id}/finish", routes.finish)
    app.router.add_delete("/episodes/{id}", routes.delete)
    app.router.add_get("/families/{name}", routes.family)
    app.router.add_get("/healthz", routes.health)
    app.router.add_get("/metrics", routes.metrics)
    return app


class _Routes:
    def __init__(self, episodes: Episodes, token: str | None) -> None:
        self._episodes = episodes
        self._token = token

    @web.middleware
    async def guard(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        """Check the token, and answer every failure as JSON."""
        if self._token and request.path not in ("/healthz", "/metrics"):
            given = request.headers.get("Authorization", "").encode(errors="replace")
            if not secrets.compare_digest(given, f"Bearer {self._token}".encode()):
                return _problem(401, "This service needs its token, as `Authorization: Bearer TOKEN`.")
        try:
            return await handler(request)
        except web.HTTPException as error:
            return _problem(error.status, error.text or error.reason)
        except (_BadRequest, UserError) as error:
            return _problem(400, str(error))
        except NoSuchEpisode as error:
            return _problem(404, f"There is no open episode {error}.")
        except InfrastructureError as error:
            return _problem(503, str(error))
        except Exception as error:
            _log.exception("%s %s failed", request.method, request.path)
            return _problem(500, f"The service failed: {error!r}")

    async def open(self, request: web.Request) -> web.Response:
        task = await asyncio.to_thread(get_task, (await _read(request, _OpenBody)).task)
        if self._episodes.draining:
            return _problem(503, "The service is shutting down.")
        if self._episodes.full:
            return _problem(429, "The service has as many open episodes as it takes.")
        about = {"task": task.id, "family": task.family, "kind": task.kind, "prompt": task.prompt}
        return web.json_response({"id": self._episodes.open(task), **about, "tools": self._episodes.simulator.tools})

    async def call(self, request: web.Request) -> web.Response:
        body = await _read(request, _CallBody)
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
        return web.json_response({**asdict(verdict), **counts})

    async def delete(self, request: web.Request) -> web.Response:
        async with self._episodes.using(request.match_info["id"]):
            await self._episodes.free(request.match_info["id"], "deleted")
        return web.json_response({})

    async def family(self, request: web.Request) -> web.Response:
        return web.json_response(describe_family(request.match_info["name"]))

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


async def _read(request: web.Request, model: type[Body]) -> Body:
    try:
        return model.model_validate_json(await request.read())
    except ValidationError as error:
        first = error.errors()[0]
        raise _BadRequest(f"{'.'.join(map(str, first['loc'])) or 'The body'}: {first['msg']}.") from None


def _problem(status: int, message: str) -> web.Response:
    return web.json_response({"message": message}, status=status, headers={"Retry-After": "1"} if status == 429 else {})
