"""From an evaluation's rollouts to pass@1 and pass@k, overall and by family and kind."""

from collections.abc import Sequence
from dataclasses import asdict

from delta_world.core.errors import InfrastructureError
from delta_world.core.formats import Record
from delta_world.core.rollout import Groups
from delta_world.evaluation.intervals import pass_at_k, rate_interval
from delta_world.evaluation.stored import Instance
from delta_world.evaluation.summary import summarize


def figures(groups: Groups) -> Record:
    """All that the training loop's record has, and more. It fails if too little of a family is left to judge."""
    summary, samples = summarize(groups), len(groups[0])
    for family, own in summary["families"].items():
        if not own["instances"]:
            raise InfrastructureError(
                f"Every episode of family {family} was left out as corrupted: the sampler and the trainer disagree."
                " `delta-world diagnose` finds a sampler's settings on which they agree."
            )
        members = [group for group in groups if group[0].family == family]
        kinds = dict.fromkeys(group[0].kind for group in members)
        own |= _rates(members, samples)
        own["kinds"] = {kind: _rates([g for g in members if g[0].kind == kind], samples) for kind in kinds}
    return {**summary, **_rates(groups, samples), "by_instance": [asdict(Instance.of(group)) for group in groups]}


def _rates(groups: Groups, samples: int) -> Record:
    instances = [Instance.of(group) for group in groups]
    ks = sorted({samples, *(2**power for power in range(samples.bit_length()))})
    by_k = {str(k): _pass_at(k, instances) for k in ks}
    first = dict(by_k["1"])
    corrupted = sum(rollout.corrupted for group in groups for rollout in group)
    return {"pass_at_1": first.pop("value"), **first, "pass_at_k": by_k, "corrupted": corrupted}


def _pass_at(k: int, instances: Sequence[Instance]) -> Record:
    """An instance with fewer than k episodes that count has no pass@k."""
    if not (enough := [instance for instance in instances if instance.kept >= k]):
        return {"value": None, "low": None, "high": None, "instances": 0}
    rates = [pass_at_k(instance.passed, instance.kept, k) for instance in enough]
    interval = rate_interval(rates, [(instance.family, instance.kind) for instance in enough])
    return {**interval._asdict(), "instances": len(enough)}
