"""The engine on NeMo RL's Megatron and vLLM workers. Its configuration can be built without NeMo RL, Ray or torch."""

from importlib.util import find_spec
from pathlib import Path

from delta_world.core.api_keys import withhold_api_keys
from delta_world.core.engine import Engine
from delta_world.core.errors import Refusal
from delta_world.core.settings import Settings

IMAGE = "nvcr.io/nvidia/nemo-rl:v0.7.0"


def require_nemo() -> None:
    """Refuse unless NeMo RL and Ray are installed. The package named nemo-rl on PyPI is an empty placeholder."""
    spec = find_spec("nemo_rl")
    folders = (spec and spec.submodule_search_locations) or []
    if find_spec("ray") is None or not any(Path(folder, "algorithms", "grpo.py").exists() for folder in folders):
        raise Refusal(f"engine.name=nemo needs NeMo RL 0.7, which is not installed here. Run in its image, {IMAGE}.")


def open_nemo(model: str | Path, settings: Settings) -> Engine:
    require_nemo()
    withhold_api_keys()  # Ray puts the environment that it hands to a worker on that worker's command line.
    from delta_world.engines.nemo.engine import NemoEngine
    from delta_world.engines.nemo.workers import Workers

    return NemoEngine(model, settings, Workers)
