"""Settings of the guide, which shows the policy how to do the kinds of task that it keeps failing."""

from pydantic import Field

from delta_world.core.settings.base import Section


class GuideSettings(Section):
    enabled: bool = False
    """Turn [the guide](guide.md) on. It is off in the study's arms."""
    patience: int = Field(3, ge=1)
    """A kind is guided once this many of its groups in a row have failed outright, and is judged by as many."""
    withdraw_at: float = Field(0.8, gt=0, le=1)
    """The pass rate at which a kind's demonstrations have faded to nothing, and are withdrawn."""
    demonstrations: int = Field(4, ge=1)
    """Demonstrations of each guided kind in a step."""
    weight: float = Field(1.0, gt=0)
    """At full strength, a kind's demonstrations weigh as much as a group whose rollouts all have this advantage."""
