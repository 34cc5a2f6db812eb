"""Settings of vLLM, wherever it samples."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from delta_world.core.files import expand_home
from delta_world.core.settings.base import Section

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
