"""The settings of a policy: a model's limits in an episode, and a model behind an API."""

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


class ApiSettings(Section):
    base_url: str | None = None
    """A server in place of the provider's own, such as `http://localhost:8000/v1` for `openai:MODEL` on vLLM."""
    max_dollars: float | None = Field(None, ge=0)
    """The [spending cap](sft.md#spending), over all resumptions. A paid API needs it and both prices."""
    input_price: float | None = Field(None, ge=0)
    """Dollars for a million input tokens."""
    output_price: float | None = Field(None, ge=0)
    """Dollars for a million output tokens, thinking included."""
    cached_input_price: float | None = Field(None, ge=0)
    """Dollars for a million input tokens read from the provider's cache. The default is `input_price`."""
    cache_write_price: float | None = Field(None, ge=0)
    """Dollars for a million input tokens written to the provider's cache. The default is 1.25 times `input_price`."""
    max_turns: int = Field(16, ge=1)
    """Replaces `agent.max_turns` for an API model."""
    max_tokens: int = Field(4096, ge=1)
    """Replaces `agent.max_new_tokens` for an API model. Thinking counts."""
    reasoning_effort: str | None = None
    """How hard the model thinks, in its provider's words, such as `low`. The default is the model's own."""
    concurrency: int = Field(8, ge=1)
    """Episodes open at once."""
    retries: int = Field(10, ge=0)
    """Retries of a request after a rate limit, a server error or a lost connection."""
    timeout_s: float = Field(600, gt=0)
    """The longest wait for one reply, or for a rate limit to pass."""
