"""The members of a pool, from the EndpointSlices of its Service."""

import asyncio
import logging
import re

from delta_world.cluster.api import Api, ApiError, Object
from delta_world.core.errors import UserError

SCHEME = "kubernetes://"

_log = logging.getLogger(__name__)


class Endpoints:
    """Gives the addresses of the ready pods behind `kubernetes://NAMESPACE/SERVICE`, each time that it is called.

    While the API server is away the last answer stands, because the pool itself is still there.
    """

    def __init__(self, url: str) -> None:
        match = re.fullmatch(f"{SCHEME}([a-z0-9-]+)/([a-z0-9-]+)", url)
        if not match:
            raise UserError(f"{url!r} is not a Service's address, which looks like {SCHEME}NAMESPACE/SERVICE.")
        self._api, self._service = Api(match[1]), match[2]
        self._members: list[str] | None = None
        self._failing = False
        self._look_up: asyncio.Task[list[str]] | None = None

    async def __call__(self) -> list[str]:
        # A step opens all its episodes at once, and they share one request.
        if self._look_up is None or self._look_up.done():
            self._look_up = asyncio.create_task(asyncio.to_thread(self._read))
        return await asyncio.shield(self._look_up)

    def _read(self) -> list[str]:
        try:
            self._members = sorted({url for part in self._api.endpoint_slices(self._service) for url in _ready(part)})
            self._failing = False
        except ApiError as error:
            if self._members is None and error.status in (401, 403):
                raise UserError(f"Cannot follow the Service {self._service}. {error}") from None
            if not self._failing:
                _log.warning("The pool's members cannot be looked up for now. %s", error)
            self._failing = True
        return self._members or []


def _ready(endpoint_slice: Object) -> list[str]:
    ports = [port["port"] for port in endpoint_slice.get("ports") or []]
    host = "[{}]" if endpoint_slice["addressType"] == "IPv6" else "{}"
    return [
        f"http://{host.format(endpoint['addresses'][0])}:{port}"
        for endpoint in endpoint_slice.get("endpoints") or []
        if endpoint.get("conditions", {}).get("ready", True)
        for port in ports[:1]
    ]
