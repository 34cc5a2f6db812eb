"""From an evaluation's rollouts to pass@1 and pass@k with intervals: overall, by family and by kind."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass

from delta_world.core.formats import Record
from delta_world.core.rollout import Groups, Rollout
from delta_world.evaluation.behavior import Price, measure_behavior
from delta_world.evaluation.intervals import Interval, difference_interval, pass_at_k, rate_interval
from delta_world.monitoring.history import Tally, grouped, rates_by_task
from delta_world.monitoring.metrics import measure_endings


@dataclass(frozen=True)
class Instance:
    """One task: how many of its episodes count, and how many of those passed. `kept` may be 0."""

    task: str
    family: str
    kind: str
    passed: int
    kept: int

    @classmethod
    def of(cls, group: Sequence[Rollout]) -> "Instance":
        kept = [rollout for rollout in group if rollout.kept]
        return cls(group[0].task, group[0].family, group[0].kind, sum(r.reward == 1 for r in kept), len(kept))


def summarize(groups: Groups, price: Price | None = None) -> Record:
    """Each task counts once, by its kept rollouts. A rate is `None` where there are none."""

    def metrics(own: Groups) -> Record:
        return {**_pass_rates(own), **measure_endings(own), **measure_behavior(own, price)}

    families = {}
    for family, own in sorted(grouped(groups, lambda group: group[0].family).items()):
        by_kind = {kind: _pass_rates(alike) for kind, alike in grouped(own, lambda group: group[0].kind).items()}
        families[family] = {**metrics(own), "kinds": by_kind}
    by_instance = [asdict(Instance.of(group)) for group in groups]
    return {**metrics(groups), "families": families, "by_instance": by_instance}


def _pass_rates(groups: Groups) -> Record:
    instances, samples = [Instance.of(group) for group in groups], len(groups[0])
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


def paired_gain(first: Sequence[Tally], last: Sequence[Tally], family: str | None = None) -> Interval | None:
    """The change in pass@1 between two evaluations of a run, paired by task. It takes two tasks that both have."""
    before, after = rates_by_task(first), rates_by_task(last)
    paired = [g for g in last if g["task"] in before and g["task"] in after and family in (None, g["family"])]
    if len(paired) < 2:
        return None
    own, base = ([rates[group["task"]] for group in paired] for rates in (after, before))
    return difference_interval([own], [base], [(group["family"], group["kind"]) for group in paired], same_seeds=False)
