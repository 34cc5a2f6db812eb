"""Settings of the NeMo RL engine."""

import json
import re
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field

from delta_world.core.files import expand_home
from delta_world.core.settings.base import Section

_NUMBER = re.compile(r"-?(0|[1-9]\d*)(\.\d+)?([eE][-+]?\d{1,2})?")


def _typed(value: Any, key: str = "") -> Any:
    """Settings arrive as text, and NeMo RL's have no type of ours to read them."""
    if key == "env_vars":
        return value
    if isinstance(value, dict):
        return {name: _typed(inner, name) for name, inner in value.items()}
    if isinstance(value, list):
        return [_typed(inner) for inner in value]
    if isinstance(value, str) and (value.lower() in ("true", "false") or _NUMBER.fullmatch(value)):
        return json.loads(value.lower())
    return value


_Overrides = Annotated[dict[str, Any], AfterValidator(lambda tree: _typed(tree))]
_Place = Annotated[Path, AfterValidator(lambda path: expand_home(path).resolve())]


class NemoSettings(Section):
    placement: Literal["colocated", "own_gpu", "own_node"] = "colocated"
    """Where the sampler runs: on the trainer's GPUs in turn with it, on others of the same machine, or on machines
    that run `delta-world join`."""
    gpus: int = Field(1, ge=1)
    """GPUs that the trainer, and likewise the sampler, takes on each of its machines."""
    trainer_nodes: int = Field(1, ge=1)
    """The trainer's machines, this one included. The others run `delta-world join --role trainer`."""
    sampler_nodes: int = Field(1, ge=1)
    """The sampler's machines, under `own_node`."""
    port: int = Field(6379, ge=1, le=65535)
    """Where other machines join this one."""
    ray_address: str | None = None
    """A running Ray cluster to use, such as `auto`. Without one, the run starts its own."""
    join_timeout_s: float = Field(240, gt=0)
    """How long to wait for the other machines."""
    start_timeout_s: float = Field(1500, gt=0)
    """How long the workers may take to start, the model's conversion to Megatron's format included."""
    transfer_timeout_s: float = Field(300, gt=0)
    """How long a weight transfer to the sampler may take."""
    call_timeout_s: float = Field(1200, gt=0)
    """How long any other work may take: a turn, the scoring of a step, an update, a save or an export."""
    log_file: _Place | None = None
    """Where Ray, NeMo RL and the workers write their output. The default is a new temporary file."""
    scratch_dir: _Place | None = None
    """Holds the model in Megatron's format while an engine is open. The default is the temporary folder. Several
    trainer machines must share it."""
    policy: _Overrides = Field({})
    """Overrides of NeMo RL's `policy` section, as in `nemo.policy.megatron_cfg.activation_checkpointing=true`."""
    cluster: _Overrides = Field({})
    """Overrides of NeMo RL's `cluster` section."""
    logger: _Overrides = Field({})
    """Overrides of NeMo RL's `logger` section."""
    grpo: _Overrides = Field({})
    """NeMo RL's own loop is not used, so an override here is an error that names the setting to use."""
    loss_fn: _Overrides = Field({})
    """As `nemo.grpo`."""
    checkpointing: _Overrides = Field({})
    """As `nemo.grpo`."""
    data: _Overrides = Field({})
    """As `nemo.grpo`."""
    env: _Overrides = Field({})
    """As `nemo.grpo`."""
