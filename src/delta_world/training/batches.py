"""From a step's rollouts to the batch that an engine trains on."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from delta_world.algorithms import Algorithm
from delta_world.core.engine import Batch, Example, Floats, Trainer
from delta_world.core.rollout import Groups, Role, Rollout
from delta_world.core.settings import Settings
from delta_world.evaluation.evaluator import score_request, score_rollouts
from delta_world.monitoring.divergence import importance_ratios


def kept(groups: Groups) -> list[Rollout]:
    """The rollouts that have a reward and are not corrupted. The others are in no baseline, sum or denominator."""
    return [rollout for group in groups for rollout in group if rollout.kept]


def score(trainer: Trainer, groups: Groups, algorithm: Algorithm, temperature: float) -> list[Floats] | None:
    """Score the rollouts with the trainer. Gives the reference model's log-probabilities too, if they are needed."""
    if rollouts := kept(groups):
        score_rollouts(trainer, rollouts, temperature)
    if not algorithm.needs_reference or not (rollouts := kept(groups)):
        return None
    return trainer.score([score_request(rollout, Role.ACTION) for rollout in rollouts], temperature, reference=True)


def make_batch(
    groups: Groups,
    algorithm: Algorithm,
    settings: Settings,
    reference: Sequence[Floats] | None = None,
    *,
    is_stale: bool = False,
) -> Batch:
    """One example for each kept rollout that the algorithm wants, weighted so that the loss is the mean over them.

    Stale rollouts are of the weights before the last step. Only the policy's own tokens need correcting for that.
    """
    advantages = [value for group in groups if (own := kept([group])) for value in algorithm.advantages(own)]
    count = sum(advantage is not None for advantage in advantages)
    examples = []
    for index, (rollout, advantage) in enumerate(zip(kept(groups), advantages, strict=True)):
        if advantage is None:
            continue
        roles = np.array(rollout.roles, np.int8)
        weights = algorithm.weights(roles)
        correction = importance_ratios(rollout) if is_stale else 1
        example = Example(
            tokens=np.array(rollout.tokens, np.int64),
            advantages=np.where(roles == Role.ACTION, advantage, 0).astype(np.float32),
            old_logprobs=np.array(rollout.trainer_logprobs, np.float32),
            reference_logprobs=np.zeros(len(roles), np.float32) if reference is None else reference[index],
            w_policy=(weights.policy * correction / count).astype(np.float32),
            w_predict=(weights.predict / count).astype(np.float32),
            w_kl=(weights.kl / count).astype(np.float32),
        )
        examples.append(example)
    return Batch(examples, settings.agent.temperature, settings.train.clip)


def split(batch: Batch, demonstrations: Sequence[Example], parts: int) -> list[Batch]:
    """Minibatches whose mean loss is that of the whole. Rollouts stay in order, which keeps a group's together."""
    count, shares = len(batch.examples), []
    for part in range(parts):
        rollouts = batch.examples[part * count // parts : (part + 1) * count // parts]
        if examples := [*rollouts, *demonstrations[part::parts]]:
            shares.append(examples)
    return [replace(batch, examples=[_scaled(example, len(shares)) for example in own]) for own in shares]


def _scaled(example: Example, by: int) -> Example:
    return replace(example, w_policy=by * example.w_policy, w_predict=by * example.w_predict, w_kl=by * example.w_kl)
