"""The trainers and samplers. This package imports nothing until it is used, so that `loss` needs only torch."""

from __future__ import annotations

from importlib.util import find_spec
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pathlib import Path

    from delta_world.core.engine import Engine
    from delta_world.core.settings import Settings


def require_train_extra(*more: str) -> None:
    """Raise `UserError` unless the packages that a model needs are installed."""
    from delta_world.core.errors import UserError

    if missing := [name for name in ("torch", "transformers", *more) if find_spec(name) is None]:
        raise UserError(
            f'Running a model needs {", ".join(missing)}. Install the `train` extra: pip install ".[train]"'
        )


def open_engine(model: str | Path, settings: Settings) -> Engine:
    """Load a Hugging Face causal model, by name or folder, ready to sample and train. Call it in the main thread."""
    require_train_extra()
    if settings.engine.name == "nemo":
        from delta_world.core.api_keys import withhold_api_keys
        from delta_world.engines.nemo import require_nemo

        require_nemo()
        withhold_api_keys()  # Ray puts the environment that it hands to a worker on that worker's command line.
        from delta_world.engines.nemo.engine import open_nemo
        from delta_world.engines.nemo.workers import Workers

        return open_nemo(model, settings, Workers)
    from delta_world.engines.local.engine import open_local

    return open_local(model, settings)


def gpus_held(settings: Settings) -> int:
    """The GPUs that a run keeps from others, on all its machines, whether they are busy or not."""
    sampler = settings.sampler
    if settings.engine.name == "nemo":
        from delta_world.engines.nemo.config import nemo_config

        layout = nemo_config(settings)["cluster"]
        return int(layout["num_nodes"] * layout["gpus_per_node"])
    from delta_world.engines.local.network import pick_device

    device = pick_device(settings.engine.device)
    trainer = {device.index or 0} if device.type == "cuda" else set()
    if sampler.url:
        return 2 * len(trainer)  # A server beside a trainer on a GPU is taken to have one of its own.
    return len(trainer | {sampler.gpu}) if sampler.python and sampler.gpu is not None else len(trainer)
