"""What the `sampler` settings mean to vLLM, whichever engine starts it."""

import json
import subprocess
from functools import cache
from typing import NamedTuple

from delta_world.core.settings import Settings
from delta_world.engines import vllm_repair
from delta_world.engines.nemo import sampler_python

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
