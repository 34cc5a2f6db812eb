"""Rollouts written by hand."""

from delta_world.core.rollout import Ending, Role, Rollout

_ROLES = {role.name[0]: role for role in Role}


def rollout(reward, roles="PAA", task="train/A/0", **fields):
    """`roles` has a letter a token: Prompt, Action, Observation, Framing or Harness."""
    defaults = {
        "task": task,
        "family": task.split("/")[1],
        "kind": "any",
        "messages": [],
        "tokens": list(range(len(roles))),
        "roles": [_ROLES[letter] for letter in roles],
        "sampler_logprobs": [0.0] * len(roles),
        "trainer_logprobs": [0.0] * len(roles),
        "ending": Ending.ENVIRONMENT_ERROR if reward is None else Ending.SUBMITTED,
        "reward": reward,
        "reason": "The server went away." if reward is None else "As judged.",
    }
    return Rollout(**{**defaults, **fields})
