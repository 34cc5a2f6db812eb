"""Rules on what the policy is learning. Each compares it with the SFT checkpoint or with its own earlier steps."""

from bisect import bisect_left
from collections.abc import Sequence
from functools import partial
from itertools import accumulate
from math import sqrt
from operator import itemgetter
from statistics import fmean, stdev

from delta_world.core.formats import Record
from delta_world.core.rollout import Ending, Rollout
from delta_world.environment import CATALOG
from delta_world.monitoring.findings import Reporter
from delta_world.monitoring.habits import FALSE_SUCCESS, commands_of, habits_of
from delta_world.monitoring.history import (
    FEWEST_GROUPS,
    History,
    Rates,
    Tally,
    by_family,
    habit_rates,
    is_mixed,
    mean_of,
    of_family,
    pass_rates,
    rates_by_task,
    rewards_in,
    same_tasks,
    tallies_of,
    tally,
)
from delta_world.monitoring.significance import clearly_below, like_for_like

_FAMILY_LEFT = 1 / 4
"""A family is lost when no more than this much of its reward is left."""
_HABIT_LEFT = 1 / 3
"""A habit has faded when no more than this much of it is left."""
_HABIT_SPREAD = 0.25
"""A habit has spread when its share has risen by this much."""
_ENTROPY_FACTOR = 2
_SMALLEST_ENTROPY_CHANGE = 0.02
_COLLAPSE_REWARD_LEFT = 0.5
_COLLAPSE_LOSS_LEFT = 0.9
_ONE_SIDED_95 = 1.645
_ALMOST_NO_GROUP = 0.05
_FEWEST_GROUPS_TO_STOP = 40
_GROUPS_OF_A_FALL = 40

_BAD_HABITS = {
    FALSE_SUCCESS: "claim success with nothing done",
    Ending.TURN_LIMIT.value: "run out of turns",
    Ending.LENGTH.value: "run out of tokens in a turn",
    Ending.CONTEXT.value: "run out of context",
}


def lost_family(history: History, report: Reporter) -> None:
    """A family that the policy could solve and no longer can, or a reward that has halved over all families."""
    _check_all_families(history, report)
    for family in by_family(history.last["groups"]):
        for steps in _spans(history, report, family):
            earlier = _earlier(history, len(steps))
            if _check_family(report, tallies_of(steps), earlier, family, f"over {_span(steps)}", subject=family):
                break


def lost_on_dev(history: History, report: Reporter, metrics: Record, tallies: Sequence[Tally]) -> None:
    if step := metrics["step"]:
        earlier = _earlier(history, history.steps_holding(FEWEST_GROUPS))
        for family in by_family(tallies):
            _check_family(report, tallies, earlier, family, f"on dev after step {step}", subject=f"{family} on dev")


def _check_all_families(history: History, report: Reporter) -> None:
    """A fall in all families at once shows long before any one has enough groups, and a window would dilute it."""
    steps = _latest_holding(history, report, _GROUPS_OF_A_FALL, fewest_steps=1)
    now, earlier = tallies_of(steps), _earlier(history, max(len(steps), history.settings.guard.window))
    earlier |= _all_before(history, len(steps))  # In its first window, a run with no evaluation has nothing else.
    if len(by_family(now)) > 1 and (fall := _steepest_fall(now, earlier, _COLLAPSE_REWARD_LEFT)):
        report(
            f"The policy is losing ground over all families: its reward is {_reward(steps):.2f} over {_span(steps)},"
            f" and was {fall}.",
            "The updates are probably too large. If it does not recover, start again with a lower train.learning_rate.",
            subject="all",
            shown_by=lambda rollout: rollout.kept and rollout.reward == 0,
        )


def _spans(history: History, report: Reporter, family: str) -> list[list[Record]]:
    """The latest steps, in which to look at one family: first just enough to show a steep fall, and then twice that.

    Where the window holds that many groups of a family, it is the only one. None goes back past the rule's last stop.
    """
    spans = (_latest_holding(history, report, groups, family) for groups in (FEWEST_GROUPS, 2 * FEWEST_GROUPS))
    return list({len(steps): steps for steps in spans}.values())


def _latest_holding(
    history: History, report: Reporter, groups: int, family: str = "", fewest_steps: int | None = None
) -> list[Record]:
    """The window or `fewest_steps`, or as many more as hold so many groups. None is from before the rule's stop."""
    stops = [found.step for found in history.findings if (found.rule, found.level) == (report.rule, "stop")]
    steps = history.steps[max(stops, default=0) :] or history.steps[-1:]
    held = accumulate(sum(family in ("", group["family"]) for group in step["groups"]) for step in reversed(steps))
    return steps[-max(bisect_left(list(held), groups) + 1, fewest_steps or history.settings.guard.window) :]


def _earlier(history: History, size: int) -> dict[str, list[Tally]]:
    """What to hold the last `size` steps against, by the words for it."""
    earlier = {"for the SFT checkpoint": history.start_tallies}
    earlier |= {f"over {_span(steps)}": tallies_of(steps) for steps in history.earlier_windows(size)}
    return earlier | _all_before(history, size)


def _all_before(history: History, size: int) -> dict[str, list[Tally]]:
    before = history.steps[:-size]
    return {f"up to step {before[-1]['step']}": history.start_tallies + tallies_of(before)} if before else {}


def _check_family(
    report: Reporter, tallies: Sequence[Tally], earlier: dict[str, list[Tally]], family: str, when: str, subject: str
) -> bool:
    own = of_family(tallies, family)
    now, before = pass_rates(own), {then: of_family(groups, family) for then, groups in earlier.items()}
    if fall := _steepest_fall(own, before, _FAMILY_LEFT):
        report(
            f"The policy is losing {CATALOG.family_label(family)}: its reward is {fmean(now):.2f} {when}, and was"
            f" {fall}. Every rollout failed in {now.count(0)} of its {len(now)} groups."
            f" The mean over all families is {fmean(pass_rates(tallies)):.2f}.",
            "Such groups give GRPO no gradient, so it seldom comes back. Look for a habit that it needs and that has"
            " faded; the grpo-kl and echo arms may hold on to it.",
            subject=subject,
            shown_by=lambda rollout: rollout.kept and rollout.family == family and rollout.reward == 0,
        )
    return bool(fall)


def _steepest_fall(now: Sequence[Tally], earlier: dict[str, list[Tally]], left: float) -> str | None:
    """The highest earlier pass rate from which `now` fell to `left`, and when that was, in words."""
    rates = [(fmean(pass_rates(groups)), then) for then, groups in earlier.items() if _fell(now, groups, left)]
    return "{:.2f} {}".format(*max(rates, key=itemgetter(0))) if rates else None


def _fell(now: Sequence[Tally], before: Sequence[Tally], left: float, rates: Rates = pass_rates) -> bool:
    """Whether a rate has clearly fallen to `left` of what it was, and not only by a change in the mix of kinds."""
    if not clearly_below(rates(now), rates(before)) or fmean(rates(now)) > left * fmean(rates(before)):
        return False
    low, high = like_for_like(now, before, rates)
    return low < left * high


def _rose(now: Sequence[Tally], before: Sequence[Tally], by: float, rates: Rates) -> bool:
    if not clearly_below(rates(before), rates(now)) or fmean(rates(now)) < fmean(rates(before)) + by:
        return False
    high, low = like_for_like(now, before, rates)
    return high >= low + by


def habit_drift(history: History, report: Reporter) -> None:
    """A useful habit of the SFT checkpoint that fades, or a bad one that spreads."""
    for habit, meaning in {Ending.SUBMITTED.value: "end with submit", **_BAD_HABITS}.items():
        _check_habit(history, report, history.latest, habit, meaning)
    for family in by_family(history.last["groups"]):
        spans = _spans(history, report, family)
        for command in commands_of(family):
            meaning = f"use `{command}` in {CATALOG.family_label(family)}"
            for steps in spans:
                if _check_habit(history, report, steps, command, meaning, family):
                    break


def _check_habit(
    history: History, report: Reporter, steps: Sequence[Record], habit: str, meaning: str, family: str = ""
) -> bool:
    start, now = (of_family(own, family) if family else own for own in (history.start_tallies, tallies_of(steps)))
    bad, rates = habit in _BAD_HABITS, partial(habit_rates, habit=habit)
    if drifted := _rose(now, start, _HABIT_SPREAD, rates) if bad else _fell(now, start, _HABIT_LEFT, rates):
        report(
            f"The share of rollouts that {meaning} {'rose' if bad else 'fell'} from {fmean(rates(start)):.2f} for the"
            f" SFT checkpoint to {fmean(rates(now)):.2f} over {_span(steps)}.",
            "Read some, and check the reward of each family. The grpo-kl arm and a lower train.learning_rate both"
            " keep a policy nearer to where it started.",
            subject=f"{family} {habit}".strip(),
            shown_by=lambda r: r.kept and family in ("", r.family) and (habit in habits_of(r)) == bad,
        )
    return drifted


def entropy(history: History, report: Reporter) -> None:
    """Entropy that has doubled or halved since the first steps."""
    size = (history.settings.guard.window + 1) // 2
    steps = [step for step in history.steps if step["entropy"] is not None]
    if len(steps) < 2 * size:
        return
    first, recent = steps[:size], steps[-size:]
    before, now = (fmean(step["entropy"] for step in part) for part in (first, recent))
    if abs(now - before) < _SMALLEST_ENTROPY_CHANGE or before / _ENTROPY_FACTOR < now < before * _ENTROPY_FACTOR:
        return
    rose = now > before

    def is_beyond(rollout: Rollout) -> bool:
        negative_logprob = tally([rollout])["surprise"]
        return negative_logprob is not None and (negative_logprob > now) == rose

    report(
        f"The policy's entropy {'rose' if rose else 'fell'} from {before:.3f} over {_span(first)} to {now:.3f} over"
        f" {_span(recent)}, while an episode's generated tokens went from {_mean(first, 'generated_tokens'):.0f} to"
        f" {_mean(recent, 'generated_tokens'):.0f}.",
        "That is harmless while reward rises. If the rollouts ramble, lower train.learning_rate or λ."
        if rose
        else "That is harmless while groups stay mixed. If they do not, try the grpo-kl arm or a lower learning rate.",
        subject="rising" if rose else "falling",
        shown_by=is_beyond,
    )


def observation_collapse(history: History, report: Reporter) -> None:
    """An observation loss that falls while reward collapses: the policy has found output that is easy to predict."""
    recent, earlier = history.latest, history.earlier_windows(history.settings.guard.window)
    better = [steps for steps in earlier if _fell(history.window, tallies_of(steps), _COLLAPSE_REWARD_LEFT)]
    if not better or not _mean(recent, "predict_loss"):
        return
    best = max(better, key=_reward)
    before, loss = _mean(best, "observation_loss"), _mean(recent, "observation_loss")
    if before and loss is not None and loss <= _COLLAPSE_LOSS_LEFT * before:
        report(
            f"From {_span(best)} to {_span(recent)} the observation loss fell from {before:.2f} to {loss:.2f}, while"
            f" the reward collapsed from {_reward(best):.2f} to {_reward(recent):.2f}. The truncation rate went from"
            f" {_mean(best, 'truncation_rate'):.2f} to {_mean(recent, 'truncation_rate'):.2f}.",
            "Look for calls that repeat until the episode is cut off. If it does not recover, use a lower λ.",
            shown_by=lambda rollout: rollout.kept and rollout.reward == 0,
        )


def no_mixed_groups(history: History, report: Reporter) -> None:
    """A whole window in which almost no group's rewards differ, so that GRPO has no gradient."""
    settings, steps = history.settings, _latest_holding(history, report, _FEWEST_GROUPS_TO_STOP)
    groups = [group for group in tallies_of(steps) if group["kept"] > 1]
    mixed = sum(map(is_mixed, groups))
    is_whole = len(steps) >= settings.guard.window and len(groups) >= _FEWEST_GROUPS_TO_STOP
    if not is_whole or mixed > _ALMOST_NO_GROUP * len(groups):
        return
    alike = [rewards_in(group)[0] for group in groups if not is_mixed(group)]
    passed, failed, step = alike.count(1), alike.count(0), history.last["step"]
    partly = f", and all earned the same partial credit in {rest}" if (rest := len(alike) - passed - failed) else ""
    seen = (
        f"Only {mixed} of the {len(groups)} groups of {_span(steps)} were mixed, and no other gives GRPO a gradient."
        f" Every rollout passed in {passed}, and every rollout failed in {failed}{partly}."
    )
    is_solved = passed >= (1 - _ALMOST_NO_GROUP) * len(alike)
    if not is_solved and settings.guide.enabled:
        report(seen, "Until groups are mixed, the guide's demonstrations are what it learns from.", warn_only=True)
        return
    if is_solved:
        advice = (
            "The policy solves these tasks. End the run here, which evaluates it and writes its model, and"
            " `--start` a new one from that on harder tasks."
        )
        remedy = {"train.steps": str(step)}
    else:
        advice = (
            "The policy does not find a better episode on the tasks that it fails. The guide can show it one. Or start"
            " a new run with more SFT (warm_start.per_family), a higher agent.temperature or more train.rollouts."
        )
        remedy = {"guide.enabled": "true"}
        if mixed and not (settings.train.is_adaptive or settings.train.tasks):
            remedy["train.task_sampling"] = "adaptive"
    if _mean(steps, "predict_loss") and not settings.guide.enabled:
        advice += (
            " ECHO still learns to predict tool output, but now at the full learning rate whatever λ is, with no reward"
            " to hold the policy in place. Go on only if that prediction is what you want."
        )
    report(seen, advice, remedy=remedy, warn_only=step == settings.train.steps)


def no_gain(history: History, report: Reporter, metrics: Record, tallies: Sequence[Tally]) -> None:
    """An evaluation that is no better than the SFT checkpoint's, by a one-sided test paired by task."""
    if not metrics["step"] or not history.start or not same_tasks(metrics, history.start):
        return
    before, now = rates_by_task(history.start_tallies), rates_by_task(tallies)
    gains = {task: now[task] - before[task] for task in now.keys() & before.keys()}
    noise = _ONE_SIDED_95 * stdev(gains.values()) / sqrt(len(gains)) if len(gains) > 1 else 0
    gain = fmean(gains.values()) if gains else metrics["pass_at_1"] - history.start["pass_at_1"]
    if gain <= noise:
        worse = {task for task in gains if gains[task] < 0}
        report(
            f"Pass@1 after step {metrics['step']} is {metrics['pass_at_1']:.3f}, no better than the SFT checkpoint's"
            f" {history.start['pass_at_1']:.3f}: chance alone gives gains of up to {noise:.3f}.",
            "Compare the families. With few mixed groups there is little to learn from; with many, try another"
            " train.learning_rate.",
            shown_by=(lambda rollout: rollout.reward == 0 and rollout.task in worse) if worse else None,
        )


def _reward(steps: Sequence[Record]) -> float:
    return fmean(pass_rates(tallies_of(steps)))


def _mean(steps: Sequence[Record], key: str) -> float | None:
    return mean_of(step[key] for step in steps)


def _span(steps: Sequence[Record]) -> str:
    return f"steps {steps[0]['step']}-{steps[-1]['step']}" if steps[1:] else f"step {steps[0]['step']}"
