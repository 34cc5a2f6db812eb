"""Settings of `delta-world pilot`. The size of its evaluation is `eval`'s, and the verdict's limits are `guard`'s."""

from pydantic import Field, PositiveInt

from delta_world.core.settings.base import Section


class PilotSettings(Section):
    few_shot: bool = False
    """Also evaluate the model with demonstrations in its system prompt."""
    shots: int = Field(1, ge=1)
    """Demonstrations of each family in that prompt."""
    warm_starts: tuple[PositiveInt, ...] = ()
    """Also evaluate SFT on each of these numbers of episodes a family, such as `10,25,100`."""
