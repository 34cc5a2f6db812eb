"""What a run costs, and what it may cost."""

from pydantic import Field

from delta_world.core.settings.base import Section


class CostSettings(Section):
    gpu_hour_price: float = Field(5.75, ge=0)
    """Dollars for one GPU for one hour. The default is the price of the study's H200."""
    gpus: int | None = Field(None, ge=0)
    """The GPUs that the run holds, busy or not. The default is those of the trainer and the sampler."""
    max_hours: float | None = Field(None, gt=0)
    """Stop after this many wall-clock hours, over all resumptions."""
    max_gpu_hours: float | None = Field(None, gt=0)
    """Stop after this many GPU hours."""
    max_dollars: float | None = Field(100.0, gt=0)
    """Stop at this cost, by `cost.gpu_hour_price`. A run with no GPU costs nothing. `null` removes the limit."""
