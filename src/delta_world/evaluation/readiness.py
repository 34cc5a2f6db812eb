"""Is this model ready for RL? One verdict, for `pilot` and for the guard."""

from collections.abc import Sequence
from math import comb, prod
from statistics import fmean

from delta_world.core.settings import Settings
from delta_world.environment import CATALOG
from delta_world.evaluation.intervals import rate_interval
from delta_world.evaluation.text import FEW_FAMILIES, listed
from delta_world.monitoring.habits import FALSE_SUCCESS
from delta_world.monitoring.history import Tally, by_family, habit_rates, mean_of, pass_rates
from delta_world.monitoring.metrics import summarize
from delta_world.monitoring.readiness import Readiness, ReadinessMetrics, Verdict

_MARGIN = 2
"""A verdict is sure once the interval rules out this many times the passes, or failures, that its limit allows."""
_FEW_MIXED = 0.1
_OFTEN_CUT_OFF = 0.5

_ADVICE = {
    Verdict.NO_SIGNAL: "Give it a warm start on more episodes (warm_start.per_family), in a new run folder;"
    " `delta-world pilot --warm-starts` compares sizes.",
    Verdict.READY: "Train it.",
    Verdict.LITTLE_ROOM: "It can be trained, but arms will be hard to tell apart. To compare them, lower"
    " warm_start.per_family; `delta-world pilot --warm-starts` compares sizes.",
}


def judge(tallies: Sequence[Tally], settings: Settings) -> Readiness:
    """`tallies` are an evaluation's, one an instance. At least one must have a kept rollout."""
    tallies, size = [group for group in tallies if group["kept"]], settings.train.rollouts
    mixed = {family: mixed_chances(own, size) for family, own in by_family(tallies).items()}
    families = {family: _metrics(own, mixed[family]) for family, own in by_family(tallies).items()}
    overall = _metrics(tallies, [chance for own in mixed.values() for chance in own])
    verdict, sure, reason = _decide(overall, settings)
    # A weak family gains from what the others teach, so it is held to half of the limit.
    silent = [name for name, own in families.items() if own.pass_at_1 <= settings.guard.min_start_pass_at_1 / 2]

    reasons, advice = [reason, _groups_and_false_successes(overall, size)], [_ADVICE[verdict]]
    if silent:
        scores = listed(f"{CATALOG.family_label(name)} at {families[name].pass_at_1:.3f}" for name in silent)
        reasons.append(f"There is no signal in {scores}.")
    if not sure:
        reasons.append(f"The evaluation, of {overall.instances} instance(s), is too small to be sure of this verdict.")
        advice.insert(0, "Raise eval.per_family to be sure.")
    if verdict is Verdict.NO_SIGNAL:
        if (cut_off := summarize(tallies)["truncation_rate"]) > _OFTEN_CUT_OFF:
            reasons.append(f"A limit on turns or tokens cut off {cut_off:.0%} of episodes.")
            advice.insert(
                0, "First see whether the limits under `agent` suit the model; `--preset pretrained` raises them."
            )
    else:
        if silent:
            names = f"those {len(silent)}" if silent[FEW_FAMILIES:] else listed(map(CATALOG.family_label, silent))
            advice.append(f"RL alone is unlikely to teach {names}; guide.enabled=true adds demonstrations.")
        if overall.mixed_share is not None and overall.mixed_share < _FEW_MIXED:
            advice.append("Only mixed groups give a gradient, and few are: raise agent.temperature or train.rollouts.")
    return Readiness(verdict, sure, " ".join(reasons), " ".join(advice), size, silent, overall, families)


def _metrics(tallies: Sequence[Tally], mixed: Sequence[float]) -> ReadinessMetrics:
    rate = rate_interval(pass_rates(tallies), [(group["family"], group["kind"]) for group in tallies])
    claims = fmean(habit_rates(tallies, FALSE_SUCCESS))
    return ReadinessMetrics(len(tallies), rate.value, rate.low, rate.high, mean_of(mixed), claims)


def _decide(overall: ReadinessMetrics, settings: Settings) -> tuple[Verdict, bool, str]:
    """By pass@1 alone. At 0.05, anything from none to a third of the groups of 8 can be mixed."""
    least, most = settings.guard.min_start_pass_at_1, settings.guard.max_start_pass_at_1
    score = f"Pass@1 on dev is {overall.pass_at_1:.3f} (95% interval {overall.low:.3f} to {overall.high:.3f})"
    if overall.pass_at_1 < least:
        why = f"{score}, under {least:g} (guard.min_start_pass_at_1), and a group that all fails gives no gradient."
        return Verdict.NO_SIGNAL, overall.high < _MARGIN * least, why
    if overall.pass_at_1 > most:
        why = f"{score}, over {most:g} (guard.max_start_pass_at_1), so most of what RL could teach is learned."
        return Verdict.LITTLE_ROOM, 1 - overall.low < _MARGIN * (1 - most), why
    sure = overall.low >= least / _MARGIN and 1 - overall.high >= (1 - most) / _MARGIN
    return (
        Verdict.READY,
        sure,
        f"{score}, between {least:g} and {most:g}: successes to learn from, and room to improve.",
    )


def _groups_and_false_successes(overall: ReadinessMetrics, size: int) -> str:
    claims = f"{overall.empty_claim_share:.0%} of episodes claim success with nothing done."
    if overall.mixed_share is None:
        return claims
    return f"About {overall.mixed_share:.0%} of groups of {size} would be mixed, and {claims}"


def mixed_chances(tallies: Sequence[Tally], size: int) -> list[float]:
    """For each instance with two samples or more, the chance that a group of `size` has passes and failures.

    With that many samples it is counted. With fewer, the missing ones follow a beta-binomial that has these instances'
    mean and their correlation between two samples of one instance. So the instances should be of one family.
    """
    counts = [(group["passed"], group["kept"]) for group in tallies if group["kept"] > 1]
    if not counts:
        return []
    mean = fmean(passed / kept for passed, kept in counts)
    if mean in (0, 1):
        return [0.0] * len(counts)
    disagreement = fmean(_counted(passed, kept, 2) for passed, kept in counts)
    correlation = max(0.0, 1 - disagreement / (2 * mean * (1 - mean)))

    def chance(passed: int, kept: int) -> float:
        if kept >= size:
            return _counted(passed, kept, size)
        if 0 < passed < kept:
            return 1.0
        other = (1 - mean if passed else mean) * (1 - correlation)
        return 1 - prod(1 - other / (1 - correlation + alike * correlation) for alike in range(kept, size))

    return [chance(passed, kept) for passed, kept in counts]


def _counted(passed: int, kept: int, size: int) -> float:
    """The mixed share of all the groups that can be drawn from an instance's samples."""
    return 1 - (comb(passed, size) + comb(kept - passed, size)) / comb(kept, size)
