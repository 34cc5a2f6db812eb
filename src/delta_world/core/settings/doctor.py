"""The checks before a run."""

from typing import Literal

from pydantic import Field

from delta_world.core.settings.base import Section


class DoctorSettings(Section):
    skip: tuple[Literal["versions", "gpus", "memory", "disk", "template", "rehearsal"], ...] = ()
    """[Checks](diagnose.md#the-checks-before-a-run) to leave out. `rehearsal` is all that open the model."""
    episodes: int = Field(16, ge=1)
    """Multi-turn episodes in the batch on which the sampler and the trainer must agree."""
    max_mean_gap: float = Field(0.25, gt=0)
    """The most by which their log-probabilities may differ on average, in nats."""
