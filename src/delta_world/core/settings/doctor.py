"""The checks before a run."""

from typing import Literal

from pydantic import Field

from delta_world.core.settings.base import Section


class DoctorSettings(Section):
    skip: tuple[Literal["versions", "gpus", "memory", "disk", "template", "rehearsal"], ...] = ()
    """[Checks](debugging.md#checking-a-machine) to skip. `rehearsal` stands for all that load the model."""
    episodes: int = Field(16, ge=1)
    """Episodes on which the sampler's and the trainer's log-probabilities are compared."""
    max_mean_gap: float = Field(0.25, gt=0)
    """The largest mean difference allowed between them, in nats."""
