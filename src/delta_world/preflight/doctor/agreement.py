"""The gap between the sampler's, the trainer's and an export's log-probabilities of the same tokens."""

import numpy as np
from numpy.typing import ArrayLike

from delta_world.core.settings import Settings
from delta_world.monitoring.divergence import Differences, differences, is_corrupted, largest_gap
from delta_world.preflight.doctor.check import Check

_ROUNDING = 1e-4
_ANOTHER_MODEL = 1.0
"""A mean gap, in nats, that no difference of precision explains."""


def check_agreement(gaps: dict[str, Differences], settings: Settings) -> Check:
    """Each kind of batch is judged alone, so that the others cannot dilute its faults."""
    listed = "; ".join(f"{np.abs(d).mean():.2g} and {largest_gap(d):.2g} on {name}" for name, d in gaps.items())
    found = f"the mean and largest gap between sampler and trainer, in nats, is {listed}"
    if any(map(is_corrupted, gaps.values())):
        return Check("agreement", "failed", f"{found}, so the sampler corrupts rollouts. Run `delta-world diagnose`")
    if any(np.abs(d).mean() > settings.doctor.max_mean_gap for d in gaps.values()):
        limit = f"doctor.max_mean_gap is {settings.doctor.max_mean_gap:g}"
        return Check("agreement", "failed", f"{found}, and {limit}. Run `delta-world diagnose`")
    return Check("agreement", "ok", found)


def check_follows(
    name: str, subject: str, seen: ArrayLike, right: ArrayLike, *stale: ArrayLike, usual: float = np.inf
) -> Check:
    """Whether `seen` comes from the right weights or from those that it had before, at any precision.

    `usual` is the mean gap that `subject` shows with the right weights, if that is known.
    """
    gap, *others = (np.abs(differences(trainer, seen)).mean() for trainer in (right, *stale))
    stale_gap = min(others)
    found = f"{subject} is {gap:.0e} nats from the right weights and {stale_gap:.0e} from stale ones"
    if stale_gap < gap / 2:
        return Check(name, "failed", f"{found}, so it has the stale ones")
    unclear = stale_gap <= 2 * gap
    if gap > _ANOTHER_MODEL or (unclear and gap > max(10 * usual, _ROUNDING)):
        advice = ". Run `delta-world diagnose`" if name == "transfer" else ""
        return Check(name, "failed", f"{found}, so it has neither{advice}")
    if unclear:
        return Check(name, "warning", f"{found}, which is too close to tell")
    return Check(name, "ok", found)
