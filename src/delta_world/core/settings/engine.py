"""Settings of the model and the engine that runs it."""

from pydantic import Field

from delta_world.core.settings.base import Section


class ModelSettings(Section):
    name: str = "tiny"
    """A Hugging Face model name or folder, or `tiny` for a small NemotronH made from scratch."""


class EngineSettings(Section):
    device: str = "auto"
    """`cpu`, `cuda`, `cuda:N`, or `auto` for a GPU when there is one."""


class OptimizerSettings(Section):
    max_grad_norm: float = Field(1.0, gt=0)
    """Gradients are scaled down to this norm."""
