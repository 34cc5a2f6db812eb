"""A small server with the routes of vLLM that we use. vllm_server/test_routes.py holds both to the same answers."""

import asyncio
import json
import random
import shlex
import socket
import sys
import threading
from pathlib import Path

import torch
from aiohttp import web
from engine_models import everything, open_local
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM

from delta_world.core.engine import SampleRequest


class StandIn:
    """Its faults are attributes that a test sets."""

    def __init__(self, model, max_model_len=768):
        self.config = {
            "model_config": {
                "logprobs_mode": "processed_logprobs",
                "enforce_eager": True,
                "max_model_len": max_model_len,
            },
            "cache_config": {"enable_prefix_caching": False},
        }
        self.version = "0.26.0"
        self.keeps = lambda name: False
        """Which weights a reload leaves as they were."""
        self.spoil = lambda body, answer: web.json_response(answer)
        """Makes the reply to a turn."""
        self.turns = []
        self.calls = []
        """The paths of the routes that change the server."""
        self.adapters = {}
        self.asleep = False
        self._base, self._active, self._in_flight = None, None, 0
        self.engine = open_local(model, threads=1)
        self._seeds = random.Random(0)
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self._runner = None
        with socket.create_server(("127.0.0.1", 0)) as listener:
            self._port = listener.getsockname()[1]
        self.url = f"http://127.0.0.1:{self._port}"
        self.up()

    def up(self):
        app = web.Application()
        app.router.add_get("/health", self._health)
        app.router.add_get("/version", self._version)
        app.router.add_get("/server_info", self._server_info)
        app.router.add_post("/collective_rpc", self._collective_rpc)
        app.router.add_post("/v1/completions", self._counted_completions)
        app.router.add_post("/v1/load_lora_adapter", self._load_adapter)
        app.router.add_post("/v1/unload_lora_adapter", self._unload_adapter)
        app.router.add_post("/sleep", self._sleep)
        app.router.add_post("/wake_up", self._wake_up)
        self._runner = web.AppRunner(app, shutdown_timeout=0.1)
        self._wait(self._runner.setup())
        self._wait(web.TCPSite(self._runner, "127.0.0.1", self._port).start())

    def down(self):
        self._wait(self._runner.cleanup())

    def close(self):
        self.down()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()
        self.engine.close()

    def load(self, folder):
        weights = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32).state_dict()
        self.engine.trainer.model.load_state_dict({k: v for k, v in weights.items() if not self.keeps(k)}, strict=False)
        self._base, self._active = None, None

    def _activate(self, name):
        """Add an adapter's product to the weights, reading peft's files as vLLM does and without peft."""
        if name == self._active:
            return
        assert self._in_flight == 1, "vLLM holds one adapter at a time"
        weights = self.engine.trainer.model.state_dict()
        self._base = self._base or {key: weight.clone() for key, weight in weights.items()}
        for key, weight in weights.items():
            weight.copy_(self._base[key] + self.adapters.get(name, {}).get(key, 0))
        self._active = name

    def _wait(self, work):
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

    async def _health(self, _request):
        return web.Response()

    async def _version(self, _request):
        return web.json_response({"version": self.version})

    async def _server_info(self, _request):
        return web.json_response({"vllm_config": self.config})

    async def _collective_rpc(self, request):
        body = await request.json()
        assert body["method"] == "reload_weights"
        self.calls.append(request.path)
        self.asleep = False  # vllm_proxy.py starts a server in this way.
        self.load(body["kwargs"]["weights_path"])
        return web.json_response({"results": [None]})

    async def _load_adapter(self, request):
        body = await request.json()
        assert not self.asleep and body["lora_name"] not in self.adapters
        self.calls.append(request.path)
        folder = Path(body["lora_path"])
        config = json.loads((folder / "adapter_config.json").read_text())
        tensors, scale = load_file(folder / "adapter_model.safetensors"), config["lora_alpha"] / config["r"]
        self.adapters[body["lora_name"]] = {
            key.removeprefix("base_model.model.").replace(".lora_A", ""): scale * tensors[key.replace("_A", "_B")] @ a
            for key, a in tensors.items()
            if ".lora_A." in key and not self.keeps(key)
        }
        return web.Response(text="Success")

    async def _unload_adapter(self, request):
        del self.adapters[(await request.json())["lora_name"]]
        return web.Response(text="Success")

    async def _sleep(self, request):
        assert request.query["level"] == "1" and not self._in_flight, "vLLM would abort the requests under way"
        self.calls.append(request.path)
        self.asleep = True
        return web.Response()

    async def _wake_up(self, request):
        self.calls.append(request.path)
        self.asleep = False
        return web.Response()

    async def _counted_completions(self, request):
        assert not self.asleep, "vLLM would never answer"
        name = (await request.json()).get("model")
        if name and name not in self.adapters:
            return web.json_response({"error": {"message": f"The model `{name}` does not exist."}}, status=404)
        self._in_flight += 1
        try:
            self._activate(name)
            return await self._completions(request)
        finally:
            self._in_flight -= 1

    async def _completions(self, request):
        body = await request.json()
        prompt, limit = body["prompt"], self.config["model_config"]["max_model_len"]
        if len(prompt) >= limit or max(prompt) >= self.engine.trainer.model.config.vocab_size:
            return web.json_response({"error": {"message": "The prompt does not fit the model."}}, status=400)
        stops, room = frozenset(body.get("stop_token_ids", ())), min(body["max_tokens"], limit - len(prompt))
        seed = body.get("seed", self._seeds.getrandbits(63))
        sample = await self.engine.sampler.sample(SampleRequest(prompt, room, body["temperature"], stops, seed))
        choice = {"token_ids": sample.tokens, "finish_reason": "stop" if sample.stopped else "length"}
        if "prompt_logprobs" in body:
            [scores] = self.engine.trainer.score([everything(prompt)], 1.0)
            places = [{str(token): {"logprob": float(score)}} for token, score in zip(prompt, scores, strict=True)]
            return web.json_response({"choices": [{**choice, "prompt_logprobs": [None, *places[1:]]}]})
        self.turns.append(body)
        reply = self.spoil(body, {"choices": [{**choice, "logprobs": {"token_logprobs": sample.logprobs}}]})
        return await reply if asyncio.iscoroutine(reply) else reply


def proxy_python(folder, upstream, corrupt_under="", crash_under=""):
    """A program for `sampler.python`; see vllm_proxy.py."""
    command = [sys.executable, str(Path(__file__).with_name("vllm_proxy.py")), upstream, corrupt_under, crash_under]
    program = folder / "python"
    program.write_text(f'#!/bin/sh\nexec {shlex.join(command)} "$@"\n')
    program.chmod(0o755)
    return program
