"""The settings of the model, its trainer and its sampler."""

import json
import re
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field, model_validator

from delta_world.core.files import expand_home
from delta_world.core.settings.base import Section


class ModelSettings(Section):
    name: str = "tiny"
    """A Hugging Face model name or folder, or `tiny` for a small NemotronH made from scratch."""
    lora_rank: int = Field(0, ge=0, le=256)
    """Above 0, the `local` engine trains a [LoRA adapter](h200.md#one-gpu-of-24-gb) of this rank, and nothing else."""


class EngineSettings(Section):
    name: Literal["local", "nemo"] = "local"
    """`local` is PyTorch in this process. `nemo` is NeMo RL's Megatron and vLLM workers."""
    device: str = "auto"
    """`cpu`, `cuda`, `cuda:N`, or `auto` for a GPU when there is one."""
    precision: Literal["float32", "bfloat16"] = "float32"
    """The precision of matrix products on a GPU; `bfloat16` by default on the `nemo` engine. It is also that of a base
    model under LoRA. Trained weights, optimizer state and all work on a CPU stay in float32."""
    threads: int | None = Field(None, ge=1)
    """CPU threads for the model. The default is PyTorch's own, one a core."""
    micro_batch_tokens: int = Field(2048, ge=1)
    """Tokens in one pass of the trainer, padding included. A longer sequence gets a pass of its own."""
    gradient_checkpointing: bool = False
    """Recompute activations in the backward pass, to save memory."""
    compile: bool = False
    """The `local` engine trains and scores through `torch.compile`. It needs gcc, or g++ on a CPU."""
    sample_batch_size: int = Field(64, ge=1)
    """Turns sampled at once."""
    sample_batch_tokens: int = Field(32768, ge=1)
    """Prompt tokens in one batch of the sampler, padding included. A longer prompt gets a batch of its own."""

    @model_validator(mode="before")
    @classmethod
    def _default_precision(cls, given: Any) -> Any:
        return {"precision": "bfloat16", **given} if isinstance(given, dict) and given.get("name") == "nemo" else given


class OptimizerSettings(Section):
    max_grad_norm: float = Field(1.0, gt=0)
    """Gradients are clipped to this norm."""
    beta1: float = Field(0.9, ge=0, lt=1)
    """AdamW's β1."""
    beta2: float = Field(0.999, ge=0, lt=1)
    """AdamW's β2."""
    eps: float = Field(1e-8, gt=0)
    """AdamW's ε."""
    weight_decay: float = Field(0.0, ge=0)
    """AdamW's weight decay, on matrices only."""


_Folder = Annotated[Path, AfterValidator(lambda path: expand_home(path).resolve())]


class SamplerSettings(Section):
    eager: bool = True
    """Run vLLM without CUDA graphs. `false` is faster, and [avoids the modes known to corrupt](h200.md#cuda-graphs)."""
    graphs: Literal["on", "decode_only", "eager_backend", "piecewise"] = "on"
    """The CUDA graph mode when `eager` is off: `on`, `decode_only`, `eager_backend` or `piecewise`. A vLLM that would
    corrupt rollouts in the first three gets the last."""
    unsafe_graphs: bool = False
    """Use `graphs` even on a vLLM that corrupts rollouts with it. `diagnose` sets this for its rows."""
    prefix_caching: bool = False
    """Turn on vLLM's prefix caching, which reuses the state of earlier turns."""
    prefill_chunk: int = Field(2048, ge=1)
    """The most prompt tokens that one pass takes."""
    python: str | None = None
    """For the `local` engine: a Python that has vLLM. The run starts a server with it, watches it and stops it."""
    url: str | None = None
    """For the `local` engine: a vLLM server that is running already. Without this or `python`, PyTorch samples."""
    arguments: tuple[str, ...] = ()
    """More options for a server that the run starts, such as `--mamba-ssm-cache-dtype=float32`."""
    gpu: int | None = Field(None, ge=0)
    """The GPU of a server that the run starts, counted as in `cuda:N`. The default is the trainer's."""
    gpu_memory: float = Field(0.3, gt=0, le=1)
    """The share of its GPU's memory that such a server takes."""
    sleep: bool = False
    """Such a server and the trainer take turns on their GPU, and the idle one's weights wait in RAM."""
    weights_dir: _Folder | None = None
    """Where weights are written for a server, which must see them at the same path. The default is `TMPDIR`."""
    seeded: bool = False
    """Send the server each turn's seed, for reproducible runs. It slows vLLM, and can crash its CPU build."""
    timeout_s: float = Field(600, gt=0)
    """How long a server may take to start, to come back, or to answer one request."""
    restarts: int = Field(3, ge=0)
    """How often a server may die within one step before the run ends."""

    @property
    def server(self) -> bool:
        """Whether a vLLM server samples for the `local` engine."""
        return bool(self.url or self.python)

    @property
    def sleeps(self) -> bool:
        return self.sleep and bool(self.python)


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
