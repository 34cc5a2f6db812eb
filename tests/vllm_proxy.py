"""Stands where `sampler.python` would. It starts in a moment, and passes requests on to a server that is running.

    vllm_proxy.py UPSTREAM CORRUPT_UNDER CRASH_UNDER  ...the arguments of a Python that serves vLLM

It spoils replies if an option holds the text CORRUPT_UNDER, and dies at its first turn if one holds CRASH_UNDER.
"""

import itertools
import json
import os
import sys

upstream, corrupt_under, crash_under, mode, *options = sys.argv[1:]
if "--check" in options:
    print(json.dumps({"version": os.environ.get("PROXY_VLLM_VERSION", "0.26.0+proxy"), "full_graphs_safe": True}))
    sys.exit()
if "--no-such-option" in options:
    print("main.py: error: unrecognized arguments: --no-such-option")
    sys.exit(2)

import aiohttp  # noqa: E402
from aiohttp import web  # noqa: E402

assert [mode, *options[:2]] == ["-m", "vllm.entrypoints.cli.main", "serve"]
given = dict(option.partition("=")[::2] for option in options)
turns = itertools.count()


def under(text):
    return bool(text) and any(text in option for option in options)


async def load_model(_app):
    body = {"method": "reload_weights", "kwargs": {"weights_path": os.path.realpath(options[2])}}
    async with aiohttp.request("POST", f"{upstream}/collective_rpc", json=body, raise_for_status=True):
        pass


async def forward(request):
    body = await request.json() if request.can_read_body else None
    async with aiohttp.request(request.method, upstream + request.path_qs, json=body) as reply:
        if reply.status != 200 or "stop_token_ids" not in (body or {}):
            return web.Response(status=reply.status, body=await reply.read())
        answer = await reply.json()
    if under(crash_under):
        os._exit(1)
    if under(corrupt_under) and next(turns) % 5 == 0:
        # As in the study: garbage, which the sampler believes to be likely.
        [choice] = answer["choices"]
        choice["token_ids"][:-1] = range(40, 40 + len(choice["token_ids"]) - 1)
        choice["logprobs"]["token_logprobs"] = [-0.7] * len(choice["token_ids"])
    return web.json_response(answer)


app = web.Application()
app.on_startup.append(load_model)
app.router.add_route("*", "/{path:.*}", forward)
web.run_app(app, host=given["--host"], port=int(given["--port"]), print=None, shutdown_timeout=0)
