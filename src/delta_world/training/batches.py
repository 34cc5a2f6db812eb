"""From a step's rollouts to the batch that an engine trains on."""

from collections.abc import Sequence
from statistics import fmean

import numpy as np

from delta_world.core.batch import Batch, Example, Floats
from delta_world.core.engine import Engine, ScoreRequest
from delta_world.core.rollout import Role, Rollout
from delta_world.core.settings import Settings
from delta_world.signals.guard import mark_corrupted
from delta_world.signals.sink import Groups
from delta_world.training.arms import Arm


def kept(groups: Groups) -> list[Rollout]:
    """The rollouts that have a reward and are not corrupted. The others are in no baseline, sum or denominator."""
    return [rollout for group in groups for rollout in group if rollout.kept]


def check(engine: Engine, groups: Groups, temperature: float) -> None:
    """Fill in `trainer_logprobs`, and mark the corrupted rollouts."""
    if rollouts := kept(groups):
        requests = [_request(rollout, Role.ACTION, Role.OBSERVATION) for rollout in rollouts]
        for rollout, logprobs in zip(rollouts, engine.score(requests, temperature), strict=True):
            rollout.trainer_logprobs = logprobs.tolist()
        mark_corrupted(groups)


def score(engine: Engine, groups: Groups, arm: Arm, temperature: float) -> list[Floats] | None:
    """`check` the rollouts. Gives S0's log-probabilities for those that are kept, if the arm needs them."""
    check(engine, groups, temperature)
    if not arm.needs_reference or not (rollouts := kept(groups)):
        return None
    return engine.score([_request(rollout, Role.ACTION) for rollout in rollouts], temperature, reference=True)


def make_batch(groups: Groups, arm: Arm, settings: Settings, reference: Sequence[Floats] | None = None) -> Batch:
    """One example for each kept rollout, weighted so that the loss is the mean over them."""
    rollouts = kept(groups)
    advantages = [advantage for group in groups for advantage in _advantages(group)]
    examples = []
    for index, (rollout, advantage) in enumerate(zip(rollouts, advantages, strict=True)):
        roles = np.array(rollout.roles, np.int8)
        weights = arm.weights(roles)
        example = Example(
            tokens=np.array(rollout.tokens, np.int64),
            advantages=np.where(roles == Role.ACTION, advantage, 0).astype(np.float32),
            old_logprobs=np.array(rollout.trainer_logprobs, np.float32),
            reference_logprobs=np.zeros(len(roles), np.float32) if reference is None else reference[index],
            w_policy=(weights.policy / len(rollouts)).astype(np.float32),
            w_predict=(weights.predict / len(rollouts)).astype(np.float32),
            w_kl=(weights.kl / len(rollouts)).astype(np.float32),
        )
        examples.append(example)
    return Batch(examples, settings.agent.temperature, settings.train.clip)


def _advantages(group: Sequence[Rollout]) -> list[float]:
    rewards = [rollout.reward or 0.0 for rollout in group if rollout.kept]
    return [reward - fmean(rewards) for reward in rewards]


def _request(rollout: Rollout, *roles: Role) -> ScoreRequest:
    return ScoreRequest(np.array(rollout.tokens, np.int64), np.isin(rollout.roles, roles))
