"""The record of one episode, which the agent loop writes and everything else reads."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import IntEnum, StrEnum
from typing import Any

Message = dict[str, Any]
"""A chat message in the usual form: `role`, `content`, and `tool_calls` on an assistant's turn."""


class Role(IntEnum):
    """Who wrote a token. The numbers are part of the stored format."""

    PROMPT = 0
    """Everything before the assistant's first token."""
    ACTION = 1
    """Sampled by the policy or written by a teacher, the end-of-turn token included."""
    OBSERVATION = 2
    """A tool's output."""
    FRAMING = 3
    """The chat template's own text between turns."""
    HARNESS = 4
    """Our own message to the agent, such as the reply to a malformed call."""


def spans_of(roles: Sequence[Role], *wanted: Role) -> list[slice]:
    """Each unbroken stretch of tokens with the wanted roles, such as a turn of the policy's."""
    return [slice(*found.span()) for found in re.finditer(b"[%b]+" % bytes(wanted), bytes(roles))]


class Ending(StrEnum):
    """Why an episode ended."""

    SUBMITTED = "submitted"
    NO_CALL = "no_call"
    TURN_LIMIT = "turn_limit"
    LENGTH = "length"
    CONTEXT = "context"
    ENVIRONMENT_ERROR = "environment_error"


@dataclass
class Rollout:
    """One episode, token for token. Every per-token list is as long as `tokens`; entry i is about token i."""

    task: str
    family: str
    kind: str
    messages: list[Message]
    tokens: list[int]
    roles: list[Role]
    sampler_logprobs: list[float]
    """At the sampling temperature; 0 where the token was not sampled."""
    ending: Ending
    reward: float | None
    """`None` exactly when our own infrastructure broke the episode."""
    reason: str
    trainer_logprobs: list[float] = field(default_factory=list)
    """From before the update; 0 where the token was not scored, and empty until the rollout is."""
    retries: int = 0
    """How many earlier attempts our own infrastructure broke."""
    corrupted: bool = False
    """The sampler and the trainer disagree so much on a sampled token that the policy cannot have written it."""
    cache_hits: int = 0
    cache_lookups: int = 0
    """How many statements and verdicts the service looked for in its cache. It found `cache_hits` of them."""
    without_run_python: bool = False
    """Its service could not confine Python, so the agent had only SQL."""
    weights_version: int | None = None
    """The RL steps in the oldest weights that wrote a turn. `None` for an API model, and in a file that lacks it."""
    damage: bool | None = None
    """As the `Verdict` has it. This and the fields below are `None` in a file that lacks them."""
    calls: int | None = None
    """Those that it attempted. Of these, `malformed_calls` could not be run, and `tool_errors` ran and failed."""
    malformed_calls: int | None = None
    tool_errors: int | None = None
    billed_tokens: dict[str, int] | None = None
    """Of an API model: `input`, `output`, `cached_input` and `cache_write`, if the server gave them for every reply."""
    task_digest: str | None = None
    """Of a user's own family, as it was when the episode was played."""

    @property
    def kept(self) -> bool:
        """Whether it shows what the policy does. The others are in no loss, baseline or reward."""
        return self.reward is not None and not self.corrupted


Groups = Sequence[Sequence[Rollout]]
"""A group is the rollouts of one task."""
