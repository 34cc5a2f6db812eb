"""vLLM's HTTP routes, in token ids."""

import json
import math
import os
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import aiohttp
import numpy as np

from delta_world.core.engine import Floats, Sample, SampleRequest
from delta_world.core.errors import InfrastructureError, UserError
from delta_world.core.settings.engine import SamplerSettings

_KEY_VARIABLE = "VLLM_API_KEY"
_HEALTH_TIMEOUT_S = 10
_WHOLE_DISTRIBUTION = {"top_p": 1.0, "top_k": 0, "min_p": 0.0, "repetition_penalty": 1.0}
"""Spelled out, since a server otherwise takes them from the model's generation_config.json."""


class ServerFailed(InfrastructureError):
    """The server is gone, hung or broken. The same request may succeed later."""


class ServerHung(ServerFailed):
    """No answer came in time."""


class NotFinite(ServerFailed):
    """A log-probability was NaN or infinite. vLLM cannot write that as JSON, and blames the request with a 400."""


class Api:
    def __init__(self, url: str, settings: SamplerSettings) -> None:
        self.url = url.rstrip("/").removesuffix("/v1")
        self._settings = settings
        self._adapter: str | None = None

    async def is_healthy(self) -> bool:
        try:
            await self._request("GET", "/health", timeout_s=_HEALTH_TIMEOUT_S)
        except ServerFailed:
            return False
        return True

    async def version(self) -> str:
        answer = await self._request("GET", "/version")
        with self._reading():
            return str(json.loads(answer)["version"])

    async def configuration(self) -> dict[str, Any]:
        """The settings that the server really runs with, by vLLM's names."""
        answer = await self._request("GET", "/server_info?config_format=json")
        with self._reading():
            config = json.loads(answer)["vllm_config"]
            sections = ("model_config", "cache_config")
            return {name: value for section in sections for name, value in config[section].items()}

    async def load_weights(self, folder: Path) -> None:
        body = {"method": "reload_weights", "kwargs": {"weights_path": str(folder)}}
        await self._request("POST", "/collective_rpc", body)

    async def load_adapter(self, folder: Path) -> None:
        """All later requests use it. Its name is new, since vLLM keeps weights and cached prefixes by name."""
        old, name = self._adapter, uuid.uuid4().hex
        await self._request("POST", "/v1/load_lora_adapter", {"lora_name": name, "lora_path": str(folder)})
        self._adapter = name
        if old:
            await self._request("POST", "/v1/unload_lora_adapter", {"lora_name": old})

    async def sleep(self) -> None:
        """Move the weights to RAM and drop the cache. Requests under way are cut off, and new ones never answered."""
        await self._request("POST", "/sleep?level=1")

    async def wake(self) -> None:
        await self._request("POST", "/wake_up")

    async def sample(self, request: SampleRequest, salt: str) -> Sample:
        """Prefixes are cached only among requests with the same `salt`."""
        body = {
            "prompt": [int(token) for token in request.tokens],
            "max_tokens": request.max_new_tokens,
            "temperature": request.temperature,
            "stop_token_ids": sorted(request.stop_tokens),
            "ignore_eos": True,
            "logprobs": 0,
            "cache_salt": salt,
            **({"seed": request.seed} if self._settings.seeded else {}),
        }
        try:
            choice = await self._complete(body)
        except NotFinite:  # The turn's tokens are lost with the answer. Asking again would hide the corruption.
            return Sample([min(request.stop_tokens, default=0)], [math.nan], stopped=bool(request.stop_tokens))
        with self._reading():
            tokens, logprobs = choice["token_ids"], [float(value) for value in choice["logprobs"]["token_logprobs"]]
            stopped = bool(tokens) and tokens[-1] in request.stop_tokens
            if len(logprobs) != len(tokens) or not (stopped or len(tokens) == request.max_new_tokens):
                # Taken for a turn that ran out of room, this would be scored as the policy's failure.
                ending = f"{len(tokens)} of {request.max_new_tokens} tokens ({choice['finish_reason']})"
                raise ServerFailed(f"it cut a turn short after {ending}")
        return Sample(tokens, logprobs, stopped)

    async def score(self, tokens: Sequence[int]) -> Floats:
        """The log-probability of each token after the first, at temperature 1, with nothing taken from a cache."""
        salt = uuid.uuid4().hex
        body = {"prompt": list(tokens), "max_tokens": 1, "temperature": 1.0, "prompt_logprobs": 0, "cache_salt": salt}
        choice = await self._complete(body)
        with self._reading():
            places = zip(tokens[1:], choice["prompt_logprobs"][1:], strict=True)
            return np.array([place[str(token)]["logprob"] for token, place in places], np.float32)

    async def _complete(self, body: dict[str, Any]) -> Any:
        as_ids = {"return_token_ids": True, "return_tokens_as_token_ids": True}
        adapter = {"model": self._adapter} if self._adapter else {}
        answer = await self._request("POST", "/v1/completions", {**body, **_WHOLE_DISTRIBUTION, **as_ids, **adapter})
        with self._reading():
            return json.loads(answer)["choices"][0]

    async def _request(self, method: str, path: str, body: Any = None, timeout_s: float | None = None) -> str:
        """On a connection of its own: one that was kept may be closed just as it is used, which looks like a crash."""
        key = os.environ.get(_KEY_VARIABLE)
        headers = {"Authorization": f"Bearer {key}"} if key else None
        timeout = aiohttp.ClientTimeout(total=timeout_s or self._settings.timeout_s)
        try:
            async with aiohttp.request(method, self.url + path, json=body, headers=headers, timeout=timeout) as reply:
                status, text = reply.status, await reply.text(errors="replace")
        except TimeoutError:
            raise ServerHung(f"it gave no answer in {timeout.total:g} seconds, which is sampler.timeout_s") from None
        except (aiohttp.ClientError, OSError) as error:
            raise ServerFailed(f"the connection failed: {error}") from None
        said = f"it answered {path} with {status} {' '.join(text.split())[:300]}".rstrip()
        if status == 401:
            raise UserError(f"The vLLM server at {self.url} needs its key. Put it in {_KEY_VARIABLE}.")
        if status == 404:
            advice = "It must be a vLLM server, started with VLLM_SERVER_DEV_MODE=1 so that it can take new weights"
            raise UserError(f"What answers at {self.url} has no {path.partition('?')[0]}. {advice}.")
        if status >= 400 and "Out of range float values" in text:
            raise NotFinite(said)
        if status >= 500 or status == 429:
            raise ServerFailed(said)
        if status >= 400:
            raise InfrastructureError(f"The vLLM server refused a request: {said}")
        return text

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (LookupError, TypeError, ValueError, AttributeError) as error:
            raise ServerFailed(f"its answer is not in vLLM's form ({error!r})") from None
