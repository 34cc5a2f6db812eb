"""The engine on NeMo RL's Megatron and vLLM workers. Its configuration can be built without NeMo RL, Ray or torch."""

import os
import sys
from importlib.util import find_spec
from pathlib import Path

from delta_world.core.errors import UserError

IMAGE = "nvcr.io/nvidia/nemo-rl:v0.7.0"

_SAMPLER_CLASS = "nemo_rl.models.generation.vllm.vllm_worker_async.VllmAsyncGenerationWorker"


def sampler_python() -> str:
    """The Python in which NeMo RL runs vLLM: each class of worker has an environment named after it."""
    if os.environ.get("NEMO_RL_PY_EXECUTABLES_SYSTEM") == "1":
        return sys.executable
    spec = find_spec("nemo_rl")
    checkout = Path(spec.origin).parents[1] if spec and spec.origin else Path("/opt/nemo-rl")
    return str(Path(os.environ.get("NEMO_RL_VENV_DIR", checkout / "venvs"), _SAMPLER_CLASS, "bin", "python"))


def has_nemo() -> bool:
    """Whether NeMo RL and Ray are installed. The package named nemo-rl on PyPI is an empty placeholder."""
    spec = find_spec("nemo_rl")
    folders = (spec and spec.submodule_search_locations) or []
    return find_spec("ray") is not None and any(Path(folder, "algorithms", "grpo.py").exists() for folder in folders)


def require_nemo() -> None:
    if not has_nemo():
        raise UserError(f"engine.name=nemo needs NeMo RL 0.7, which is not installed here. Run in its image, {IMAGE}.")
