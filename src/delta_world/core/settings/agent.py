"""Settings of the agent loop."""

from pydantic import Field

from delta_world.core.settings.base import Section


class AgentSettings(Section):
    temperature: float = Field(0.6, gt=0)
    """The sampling temperature, in training and evaluation alike."""
    thinking: bool = False
    """Turns on a model's [thinking mode](agent.md#thinking). Its reasoning counts towards `agent.max_new_tokens`."""
    max_turns: int = Field(16, ge=1)
    """Assistant turns in an episode."""
    max_new_tokens: int = Field(1024, ge=1)
    """Tokens in one assistant turn."""
    context_tokens: int = Field(8192, ge=16)
    """Tokens in a whole episode."""
    concurrency: int = Field(64, ge=1)
    """Episodes open at once."""
    retries: int = Field(2, ge=0)
    """How often an episode that our own infrastructure broke is run again before it is left out."""
