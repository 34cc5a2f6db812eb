"""Training that does not sample as S0's evaluation did. Step 1's reward is too noisy to show that.

The settings are compared, and so is the sampler's behaviour, since a server can ignore what it is asked for.
"""

import json
from collections.abc import Iterator
from math import sqrt
from statistics import fmean, variance

from delta_world.core.resume import describe_changes
from delta_world.core.settings.schema import KEYS
from delta_world.monitoring.concern import Concern
from delta_world.monitoring.history import History
from delta_world.monitoring.sampling import sampling_settings

LEVEL = "warn"

_FACTOR = 1.3
_STANDARD_ERRORS = 3.5
_FEWEST_TASKS = 4


def on_step(history: History) -> Iterator[Concern]:
    yield from _other_settings(history)
    if history.last["step"] == 1 and not history.settings.train.tasks:
        yield from _other_behaviour(history)


def _other_settings(history: History) -> Iterator[Concern]:
    before, now = history.start.get("sampling", {}), sampling_settings(history.settings)
    changes = {key: {"from": before[key], "to": now[key]} for key in now if before.get(key, now[key]) != now[key]}
    free = {key.name for key in KEYS if key.may_change}
    if changes:
        yield Concern(
            f"Training samples with other settings than S0's evaluation did: {describe_changes(changes)}.",
            "A difference from S0 may then be the sampler's, and not the policy's. Go back, or start a new run.",
            describe_changes(changes),
            remedy={key: json.dumps(change["from"]).strip('"') for key, change in changes.items() if key in free},
        )


def _other_behaviour(history: History) -> Iterator[Concern]:
    """A higher temperature makes the sampler less sure of its own tokens, on any kind of task."""
    seen, expected, spread = [], [], 0.0
    for group in history.last["groups"]:
        alike = [t["surprise"] for t in history.start_tallies if t["kind"] == group["kind"] and t["surprise"]]
        if group["surprise"] is not None and len(alike) >= _FEWEST_TASKS:
            seen.append(group["surprise"])
            expected.append(fmean(alike))
            spread += variance(alike) * (1 + 1 / len(alike))
    if len(seen) < _FEWEST_TASKS or abs(sum(seen) - sum(expected)) <= _STANDARD_ERRORS * sqrt(spread):
        return
    if not 1 / _FACTOR < (ratio := sum(seen) / sum(expected)) < _FACTOR:
        yield Concern(
            f"By the sampler's own account, a token of step 1 cost {fmean(seen):.3f} nats, and one of S0's evaluation"
            f" {fmean(expected):.3f} on the same kinds of task. Training seems to sample at a"
            f" {'higher' if ratio > 1 else 'lower'} temperature.",
            f"Check that the sampler uses agent.temperature ({history.settings.agent.temperature:g}), with no top-p or"
            " top-k of its own.",
            "temperature",
            shown_by=lambda rollout: rollout.kept,
        )
