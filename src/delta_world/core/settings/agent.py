"""Settings of an episode."""

from pydantic import Field

from delta_world.core.settings.base import Section


class AgentSettings(Section):
    temperature: float = Field(0.6, gt=0)
    """The sampling temperature, in training and evaluation alike."""
    thinking: bool = False
    """Turn on the model's [thinking mode](models.md#thinking). Reasoning counts towards `agent.max_new_tokens`."""
    max_turns: int = Field(16, ge=1)
    """The most assistant turns in an episode."""
    max_new_tokens: int = Field(1024, ge=1)
    """The most tokens in one assistant turn."""
    context_tokens: int = Field(8192, ge=16)
    """The most tokens in a whole episode."""
    concurrency: int = Field(64, ge=1)
    """Episodes open at once."""
    retries: int = Field(2, ge=0)
    """Retries of an episode after an infrastructure error, before it is left out."""
