"""How many rollouts of a dump are corrupted, and where each one turned."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from delta_world.core.errors import UserError
from delta_world.core.formats import Record
from delta_world.core.rollout import Role
from delta_world.monitoring.divergence import CORRUPTION_NATS, Differences, Divergence, differences, largest_gap
from delta_world.monitoring.dumps.reading import Dumped, finite, read_dump

RIGHT_AFTER_TOKENS = 8
"""A turn's first few tokens are markup that even a broken sampler may get right."""

_MOST_LISTED = 10_000
_EXCERPT = 80


@dataclass(frozen=True)
class Onset:
    """The first sampled token on which the sampler and the trainer are more than 10 nats apart."""

    position: int
    """Among all the rollout's tokens, from 0."""
    turn: int
    """Among the policy's turns, from 1."""
    tokens_into_turn: int
    after_tool_result: bool
    """It is among the first tokens of a turn that follows a tool's result."""


def find_onset(roles: NDArray[Any], d: Differences) -> Onset | None:
    """`d` has an entry for each sampled token. `None` for a rollout that is not corrupted."""
    bad = np.flatnonzero(np.abs(d) > CORRUPTION_NATS)
    if not bad.size:
        return None
    sampled = np.flatnonzero(roles == Role.ACTION)[: bad[0] + 1]
    starts = np.flatnonzero(np.diff(sampled, prepend=-2) > 1)
    start, into = starts[-1], int(bad[0] - starts[-1])
    follows_tool = start > 0 and Role.OBSERVATION in roles[sampled[start - 1] : sampled[start]]
    return Onset(int(sampled[-1]), len(starts), into, bool(follows_tool) and into < RIGHT_AFTER_TOKENS)


def inspect_dump(path: Path) -> Record:
    """A file's figures and its corrupted rollouts. Only one rollout is in memory at a time."""
    divergence, listed = Divergence(), list[Record]()
    rollouts = masked = after_tool_result = 0
    for line, rollout in read_dump(path):
        rollouts += 1
        masked += rollout.masked
        if not rollout.trainer_logprobs.size:
            continue
        d = differences(rollout.trainer_logprobs, rollout.sampler_logprobs)[rollout.roles == Role.ACTION]
        divergence.add(d)
        if onset := find_onset(rollout.roles, d):
            after_tool_result += onset.after_tool_result
            if len(listed) < _MOST_LISTED:
                listed.append({"line": line, **_describe(rollout, onset, d)})
    if not rollouts:
        raise UserError(f"{path} is empty: it holds no rollouts.")
    return {
        "file": str(path),
        "rollouts": rollouts,
        "scored": divergence.sequences,
        "masked": masked,
        "corrupted": divergence.corrupted,
        "corrupted_after_tool_result": after_tool_result,
        "gen_kl_error": divergence.gen_kl_error,
        "max_seq_mult_prob_error": divergence.max_seq_mult_prob_error,
        "max_logprob_gap": divergence.max_logprob_gap,
        "corrupted_rollouts": listed,
    }


def _describe(rollout: Dumped, onset: Onset, d: Differences) -> Record:
    before, text = rollout.turns[onset.turn - 1] if onset.turn <= len(rollout.turns) else ("", "")
    # A dump does not say which characters are which token's, so the place in a long turn is found by proportion.
    left = int(np.argmax(np.append(rollout.roles[onset.position :] != Role.ACTION, True)))
    place = len(text) * onset.tokens_into_turn // (onset.tokens_into_turn + left)
    start = max(place - _EXCERPT // 2, 0)
    return {
        "task": rollout.task,
        "reward": rollout.reward,
        **vars(onset),
        "sampler_logprob": finite(rollout.sampler_logprobs[onset.position]),
        "trainer_logprob": finite(rollout.trainer_logprobs[onset.position]),
        "bad_tokens": int(np.sum(np.abs(d) > CORRUPTION_NATS)),
        "max_logprob_gap": largest_gap(d),
        "before": before[-_EXCERPT:],
        "text": text[start : start + _EXCERPT],
    }
