"""What the `sampler` settings mean to vLLM, and the command that starts a server. Nothing here needs torch."""

import json
import os
import shutil
import subprocess
from functools import cache
from pathlib import Path
from typing import NamedTuple

from yarl import URL

from delta_world.core.errors import UserError
from delta_world.core.files import expand_home
from delta_world.core.settings import Settings
from delta_world.engines import vllm_repair
from delta_world.engines.nemo import sampler_python
from delta_world.engines.vllm_repair import release

HOST = "127.0.0.1"
"""The route that loads weights takes no key, so no other machine may reach it."""

_OURS = {
    "--enforce-eager": "set sampler.eager",
    "--compilation-config": "set sampler.graphs",
    "--enable-prefix-caching": "set sampler.prefix_caching",
    "--max-num-batched-tokens": "set sampler.prefill_chunk",
    "--enable-chunked-prefill": "set sampler.prefill_chunk",
    "--max-model-len": "set agent.context_tokens",
    "--max-num-seqs": "set engine.sample_batch_size",
    "--dtype": "set engine.precision",
    "--gpu-memory-utilization": "set sampler.gpu_memory",
    "--enable-sleep-mode": "set sampler.sleep",
    **dict.fromkeys(("--enable-lora", "--max-lora-rank"), "set model.lora_rank"),
    "--logprobs-mode": "training needs log-probabilities at the sampling temperature",
    **dict.fromkeys(("--model", "--host", "--port", "--uds"), "to choose it, start the server and set sampler.url"),
}

_OLDEST = (0, 24)
_LORA_RANKS = (8, 16, 32, 64, 128, 256)
"""vLLM takes only some values as the largest rank."""
_COMPILATION = {
    "off": {},
    "on": {},
    "decode_only": {"cudagraph_mode": "FULL_DECODE_ONLY"},
    "eager_backend": {"backend": "eager"},
    "piecewise": {"cudagraph_mode": "PIECEWISE"},
}


class Vllm(NamedTuple):
    version: str
    full_graphs_safe: bool


@cache
def find_vllm(python: str) -> Vllm | None:
    """The vLLM that this Python has, if it is a program and has one."""
    try:
        # Without -P, our own `vllm` package beside the script would be found.
        asked = subprocess.run([python, "-P", vllm_repair.__file__, "--check"], capture_output=True, check=True)
        return Vllm(**json.loads(asked.stdout.splitlines()[-1]))
    except (OSError, subprocess.CalledProcessError, ValueError, LookupError):
        return None


def graphs_in_use(settings: Settings) -> str:
    """`off`, or the value of `sampler.graphs` that vLLM gets: `piecewise` wherever full graphs would corrupt."""
    sampler = settings.sampler
    if sampler.eager:
        return "off"
    if sampler.unsafe_graphs:
        return sampler.graphs
    # A chunk that decoding can fill leaves a new prompt one token, which no vLLM's full graphs handle.
    safe = sampler.prefill_chunk > settings.engine.sample_batch_size and has_safe_full_graphs(settings)
    return sampler.graphs if safe else "piecewise"


def has_safe_full_graphs(settings: Settings) -> bool:
    """The local engine takes no vLLM from before the fix."""
    if settings.engine.name == "local":
        return True
    vllm = find_vllm(sampler_python())
    return vllm is not None and vllm.full_graphs_safe


def compilation_config(settings: Settings) -> dict[str, str]:
    """vLLM's option of this name. It is empty where vLLM's own default is meant."""
    return dict(_COMPILATION[graphs_in_use(settings)])


def check_sampler_settings(settings: Settings) -> None:
    sampler = settings.sampler
    if sampler.url and sampler.python:
        raise UserError("Give sampler.url for a running vLLM server, or sampler.python to start one, but not both.")
    if sampler.server and settings.engine.name != "local":
        raise UserError("sampler.url and sampler.python are for the local engine. The nemo engine has its own vLLM.")
    if sampler.url and not _is_address(sampler.url):
        raise UserError(f"sampler.url is {sampler.url!r}, but a server's address looks like http://{HOST}:8000.")
    if sampler.arguments and not sampler.python:
        raise UserError("sampler.arguments is for a server that the run starts, which needs sampler.python.")
    for argument in sampler.arguments:
        option = argument.partition("=")[0].partition(".")[0].replace("_", "-").replace("--no-", "--")
        if advice := _OURS.get("--compilation-config" if option == "-cc" else option):
            raise UserError(f"sampler.arguments may not hold {argument}: {advice}.")


def vllm_version(python: str) -> str:
    vllm = find_vllm(_find(python))
    if vllm is None:
        raise UserError(
            f"sampler.python is {python}, which has no vLLM. Install it there, in an environment of its own."
        )
    require_reloading(vllm.version, f"sampler.python, {python},")
    return vllm.version


def require_reloading(version: str, owner: str) -> None:
    if release(version) < _OLDEST:
        raise UserError(
            f"{owner} has vLLM {version}, which drops a Mamba weight whenever it loads new weights."
            " Install vLLM 0.24 or later."
        )


def sampler_options(settings: Settings) -> list[str]:
    """The options that any server needs to sample as the settings say."""
    sampler = settings.sampler
    compilation = compilation_config(settings)
    return [
        "--logprobs-mode=processed_logprobs",
        "--enforce-eager" if sampler.eager else "--no-enforce-eager",
        *([f"--compilation-config={json.dumps(compilation)}"] if compilation else []),
        "--enable-prefix-caching" if sampler.prefix_caching else "--no-enable-prefix-caching",
        "--enable-chunked-prefill",
        f"--max-num-batched-tokens={sampler.prefill_chunk}",
        f"--max-num-seqs={min(settings.engine.sample_batch_size, sampler.prefill_chunk)}",
        f"--max-model-len={settings.agent.context_tokens}",
    ]


def serves_adapters(settings: Settings) -> bool:
    """A new base model takes a new server, so one that the run did not start gets merged weights instead."""
    return bool(settings.model.lora_rank and settings.sampler.python)


def server_command(settings: Settings, model: Path, port: int, gpu: int | None) -> list[str]:
    precision = "float32" if gpu is None else settings.engine.precision
    rank = next(rank for rank in _LORA_RANKS if rank >= settings.model.lora_rank)
    return [
        *(_find(str(settings.sampler.python)), "-m", "vllm.entrypoints.cli.main", "serve", str(model)),
        *(f"--host={HOST}", f"--port={port}", f"--dtype={precision}"),
        *("--skip-tokenizer-init", "--generation-config=vllm", "--disable-uvicorn-access-log"),
        *([] if gpu is None else [f"--gpu-memory-utilization={settings.sampler.gpu_memory}"]),
        *(["--enable-sleep-mode"] if gpu is not None and settings.sampler.sleep else []),
        *(["--enable-lora", f"--max-lora-rank={rank}"] if serves_adapters(settings) else []),
        *sampler_options(settings),
        *settings.sampler.arguments,
    ]


def server_environment(settings: Settings, gpu: int | None) -> dict[str, str]:
    """The server reports to no one, downloads nothing and listens on loopback alone."""
    defaults = {"VLLM_CPU_KVCACHE_SPACE": "1", "VLLM_CPU_OMP_THREADS_BIND": "nobind"} if gpu is None else {}
    fixed = {
        **dict.fromkeys(("VLLM_SERVER_DEV_MODE", "VLLM_NO_USAGE_STATS", "DO_NOT_TRACK", "HF_HUB_OFFLINE"), "1"),
        "VLLM_ALLOW_RUNTIME_LORA_UPDATING": str(int(serves_adapters(settings))),
        "VLLM_USE_FLASHINFER_SAMPLER": "0",  # It is for top-k and top-p, and would be compiled with nvcc.
        "VLLM_HOST_IP": HOST,
        "GLOO_SOCKET_IFNAME": "lo",
        # vLLM compiles kernels with programs that are installed beside its Python.
        "PATH": os.pathsep.join([str(Path(_find(str(settings.sampler.python))).parent), *os.get_exec_path()]),
    }
    if settings.engine.threads:
        fixed["OMP_NUM_THREADS"] = str(settings.engine.threads)
    if gpu is not None:
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        fixed["CUDA_VISIBLE_DEVICES"] = visible.split(",")[gpu] if visible else str(gpu)
    return {**defaults, **os.environ, **fixed}


def _find(python: str) -> str:
    found = shutil.which(expand_home(python))
    if found is None:
        advice = "It looks like ~/vllm-venv/bin/python, and scripts/setup-gpu installs the gpu preset's"
        raise UserError(f"sampler.python is {python}, which is not a program. {advice}.")
    return str(Path(found).absolute())  # Not resolved: behind the link, a Python is outside its environment.


def _is_address(text: str) -> bool:
    try:
        url = URL(text)
    except ValueError:
        return False
    return url.scheme in ("http", "https") and bool(url.host)
