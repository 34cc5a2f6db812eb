"""Settings of the model and the engine that runs it."""

from typing import Any, Literal

from pydantic import Field, model_validator

from delta_world.core.settings.base import Section


class ModelSettings(Section):
    name: str = "tiny"
    """A Hugging Face model name or folder, or `tiny` for a small NemotronH made from scratch."""


class EngineSettings(Section):
    name: Literal["local", "nemo"] = "local"
    """`local` is PyTorch in this process. `nemo` is NeMo RL's Megatron and vLLM workers."""
    device: str = "auto"
    """`cpu`, `cuda`, `cuda:N`, or `auto` for a GPU when there is one."""
    precision: Literal["float32", "bfloat16"] = "float32"
    """The precision of matrix products on a GPU; `bfloat16` by default on the `nemo` engine. Master weights, optimizer
    state and all work on a CPU stay in float32."""
    threads: int | None = Field(None, ge=1)
    """CPU threads for the model. The default is PyTorch's own, one a core."""
    micro_batch_tokens: int = Field(2048, ge=1)
    """Tokens in one pass of the trainer, padding included. A longer sequence gets a pass of its own."""
    gradient_checkpointing: bool = False
    """Recompute activations in the backward pass, to save memory."""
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
