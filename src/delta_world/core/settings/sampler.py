"""Settings of vLLM, wherever it samples."""

from typing import Literal

from pydantic import Field

from delta_world.core.settings.base import Section


class SamplerSettings(Section):
    eager: bool = True
    """Run without CUDA graphs, which corrupted the study's rollouts. Turn it off only after a clean `diagnose`."""
    graphs: Literal["on", "decode_only", "eager_backend"] = "on"
    """How CUDA graphs are used when `eager` is off: throughout, for decoding alone, or with no compiled kernels."""
    prefix_caching: bool = False
    """Reuse the state of earlier turns' tokens."""
    prefill_chunk: int = Field(2048, ge=1)
    """The most prompt tokens that one pass takes."""
