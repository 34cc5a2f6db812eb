"""The run so far, as the metrics and the guard's rules see it: its steps, findings and first evaluation."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import compress
from math import ceil
from statistics import fmean
from typing import NotRequired, TypedDict, TypeVar

from delta_world.core.formats import Record, read_record, read_rollout_groups
from delta_world.core.resume import by_name
from delta_world.core.rollout import Role, Rollout
from delta_world.core.run_folder import RunFolder
from delta_world.core.settings import Settings
from delta_world.environment import CATALOG
from delta_world.monitoring.divergence import role_mask
from delta_world.monitoring.findings import Finding, read_findings
from delta_world.monitoring.habits import habits_of

T = TypeVar("T")
K = TypeVar("K")

FEWEST_GROUPS = 8
"""On each side of a comparison."""
_SAMPLING_KEYS = (
    *("agent.temperature", "agent.max_turns", "agent.max_new_tokens", "agent.context_tokens"),
    *("engine.name", "engine.precision"),
    *("sampler.python", "sampler.url"),
    *("sampler.eager", "sampler.graphs", "sampler.prefix_caching", "sampler.prefill_chunk"),
)


class Tally(TypedDict):
    """A group's kept rollouts as a few counts. They are stored with each step, so that steps can be pooled."""

    task: str
    family: str
    kind: str
    kept: int
    passed: int
    partial: NotRequired[list[float]]
    """The rewards between 0 and 1, if there are any."""
    habits: dict[str, int]
    """How many rollouts showed each habit."""
    surprise: float | None
    """The sampler's mean negative log-probability of the tokens that it sampled."""


Rates = Callable[[Sequence[Tally]], list[float]]
"""Gives a rate for each group, as `pass_rates` does."""


def tally(group: Sequence[Rollout]) -> Tally:
    kept = [rollout for rollout in group if rollout.kept]
    sampled = [p for r in kept for p in compress(r.sampler_logprobs, role_mask(r, Role.ACTION).tolist())]
    counts = Tally(
        task=group[0].task,
        family=group[0].family,
        kind=group[0].kind,
        kept=len(kept),
        passed=sum(rollout.reward == 1 for rollout in kept),
        habits=dict(Counter(habit for rollout in kept for habit in habits_of(rollout))),
        surprise=-fmean(sampled) if sampled else None,
    )
    if partial := [rollout.reward for rollout in kept if rollout.reward and rollout.reward < 1]:
        counts["partial"] = partial
    return counts


def rewards_in(group: Tally) -> list[float]:
    earned = [1.0] * group["passed"] + group.get("partial", [])
    return earned + [0.0] * (group["kept"] - len(earned))


def is_mixed(group: Tally) -> bool:
    """Whether its rewards differ, so that it gives GRPO a gradient."""
    return len(set(rewards_in(group))) > 1


def kind_in(group: Tally) -> str:
    """Its kind, by a name that no other family's has."""
    return CATALOG.kind_name(group["family"], group["kind"])


def by_kind(tallies: Iterable[Tally]) -> dict[str, list[Tally]]:
    return dict(sorted(grouped(tallies, kind_in).items()))


def by_family(tallies: Iterable[Tally]) -> dict[str, list[Tally]]:
    return dict(sorted(grouped(tallies, lambda group: group["family"]).items()))


def of_family(tallies: Iterable[Tally], family: str) -> list[Tally]:
    return [group for group in tallies if group["family"] == family]


def pass_rates(tallies: Iterable[Tally]) -> list[float]:
    """One for each group with a kept rollout."""
    return [group["passed"] / group["kept"] for group in tallies if group["kept"]]


def pass_share(tallies: Sequence[Tally]) -> float | None:
    """Of all their kept rollouts. It is the mean reward, unless there is partial credit."""
    return share(sum(group["passed"] for group in tallies), sum(group["kept"] for group in tallies))


def rates_by_task(tallies: Iterable[Tally]) -> dict[str, float]:
    return {group["task"]: group["passed"] / group["kept"] for group in tallies if group["kept"]}


def habit_rates(tallies: Iterable[Tally], habit: str) -> list[float]:
    return [group["habits"].get(habit, 0) / group["kept"] for group in tallies if group["kept"]]


def grouped(items: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    """In the order in which the keys first come."""
    groups: dict[K, list[T]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def share(part: float, whole: float) -> float | None:
    return part / whole if whole else None


def mean_of(values: Iterable[float | None]) -> float | None:
    """The mean of the values that are there; `None` if none is."""
    present = [value for value in values if value is not None]
    return fmean(present) if present else None


@dataclass
class History:
    settings: Settings
    steps: list[Record] = field(default_factory=list)
    """The lines of `metrics.jsonl`."""
    findings: list[Finding] = field(default_factory=list)
    start: Record = field(default_factory=dict)
    """The SFT checkpoint's evaluation; empty if there is none."""
    start_tallies: list[Tally] = field(default_factory=list)

    def read(self, folder: RunFolder) -> None:
        """Take up what a run's folder holds."""
        self.steps, self.findings = folder.read_metrics({"step": int, "groups": list}), read_findings(folder)
        if folder.evaluation(0).exists():
            stored = folder.evaluation_rollouts(0)
            self.take_start(read_record(folder.evaluation(0)), read_rollout_groups(stored) if stored.exists() else [])

    def take_start(self, metrics: Record, groups: Iterable[Sequence[Rollout]]) -> None:
        self.start, self.start_tallies = metrics, [tally(group) for group in groups]

    @property
    def last(self) -> Record:
        return self.steps[-1]

    @property
    def latest(self) -> list[Record]:
        return self.steps[-self.settings.guard.window :]

    @property
    def window(self) -> list[Tally]:
        """The groups of the latest steps."""
        return tallies_of(self.latest)

    def steps_holding(self, groups: int) -> int:
        """The size of the window, or more if that is too short for so many groups of the average family."""
        families = {group["family"] for group in tallies_of(self.steps)}
        in_a_step = max([1, *(len(step["groups"]) for step in self.steps)])
        return max(self.settings.guard.window, ceil(groups * len(families) / in_a_step))

    def earlier_windows(self, size: int) -> list[list[Record]]:
        """The steps before the last `size`, cut into windows from step 1. The last may be as short as half of one."""
        before = self.steps[:-size]
        return [before[first : first + size] for first in range(0, len(before) - (size - 1) // 2, size)]


def tallies_of(steps: Iterable[Record]) -> list[Tally]:
    return [group for step in steps for group in step["groups"]]


def tasks_version(evaluation: Record) -> int:
    """Scores on two versions cannot be compared, and a run may be resumed on a later one. Version 1 was not stored."""
    return int(evaluation.get("conditions", evaluation).get("tasks_version", 1))


def same_tasks(first: Record, second: Record, family: str | None = None) -> bool:
    """Whether two evaluations played one version of a family's tasks, or of all. Editing a user's own makes another."""
    before, after = (own.get("conditions", {}).get("task_digests", {}) for own in (first, second))
    is_unedited = before.get(family) == after.get(family) if family else before == after
    return is_unedited and tasks_version(first) == tasks_version(second)


def sampling_settings(settings: Settings) -> Record:
    """The settings that shape what is sampled. Each evaluation stores them, for the `sampler_settings` rule."""
    return {name: value for name, value in by_name(settings.model_dump(mode="json")).items() if name in _SAMPLING_KEYS}
