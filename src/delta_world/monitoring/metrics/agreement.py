"""Whether the sampler and the trainer agree. Corrupted rollouts count here, and almost nowhere else."""

from itertools import chain

from delta_world.core.formats import Record
from delta_world.core.rollout import Groups
from delta_world.monitoring.divergence import Divergence, rollout_differences
from delta_world.monitoring.signal import Signal
from delta_world.monitoring.tally import share

SIGNALS = [
    Signal("gen_kl_error", "gen_kl_error", "The generation KL error: the sampler's divergence from the trainer."),
    Signal("max_seq_mult_prob_error", "max_seq_mult_prob_error", "The worst sequence's probability ratio."),
    Signal("max_logprob_gap", "max_logprob_gap_nats", "The largest gap between sampler and trainer on a token."),
    Signal("corrupted", "corrupted_rollouts", "Rollouts of the step with a sampled token over 10 nats apart."),
    Signal("corrupted_share", "corrupted_ratio", "Share of the step's scored rollouts that are corrupted."),
]


def measure(groups: Groups) -> Record:
    divergence = Divergence.of(map(rollout_differences, chain.from_iterable(groups)))
    return {
        "gen_kl_error": divergence.gen_kl_error,
        "max_seq_mult_prob_error": divergence.max_seq_mult_prob_error,
        "max_logprob_gap": divergence.max_logprob_gap,
        "corrupted": divergence.corrupted,
        "corrupted_share": share(divergence.corrupted, divergence.sequences),
    }
