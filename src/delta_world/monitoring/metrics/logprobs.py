"""What the trainer's log-probabilities show of the policy: how sure it is, and how well it predicts tool output."""

from itertools import chain

import numpy as np

from delta_world.core.formats import Record
from delta_world.core.rollout import Groups, Role
from delta_world.monitoring.divergence import ratios, role_mask, rollout_differences
from delta_world.monitoring.metrics.reward import mean_of
from delta_world.monitoring.signal import Signal
from delta_world.monitoring.tally import share

SIGNALS = [
    Signal("entropy", "entropy_nats", "The policy's entropy for each sampled token, by NeMo RL's estimate."),
    Signal("generated_tokens", "generated_tokens", "Mean number of tokens that the policy wrote in an episode."),
    Signal("observation_loss", "observation_loss_nats", "Cross-entropy for each token of tool output."),
]


def measure(groups: Groups) -> Record:
    losses: list[float] = []
    lengths: list[int] = []
    entropy = 0.0
    for rollout in chain.from_iterable(groups):
        if not rollout.kept or not rollout.trainer_logprobs:
            continue
        trainer = np.array(rollout.trainer_logprobs)
        # Each rollout counts once, as in ECHO's loss, so that one long error message does not swamp a step.
        if (observed := trainer[role_mask(rollout, Role.OBSERVATION)]).size:
            losses.append(-observed.mean())
        sampled = trainer[role_mask(rollout, Role.ACTION)]
        lengths.append(sampled.size)
        entropy -= float((ratios(rollout_differences(rollout)) * sampled).sum())
    return {
        "entropy": share(entropy, sum(lengths)),
        "generated_tokens": mean_of(lengths),
        "observation_loss": mean_of(losses),
    }
