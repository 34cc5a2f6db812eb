"""Rules on the SFT checkpoint: whether RL can learn from it, and whether training samples it as it was evaluated."""

import json
from math import sqrt
from statistics import fmean, variance

from delta_world.core.resume import changes_between, describe_changes
from delta_world.core.settings.schema import KEYS
from delta_world.monitoring.findings import Reporter
from delta_world.monitoring.history import History, is_mixed, of_family, pass_share, sampling_settings
from delta_world.monitoring.readiness import Readiness, Verdict
from delta_world.monitoring.significance import expected_reward

_LOGPROB_FACTOR = 1.3
_STANDARD_ERRORS = 3.5
_FEWEST_TASKS = 4


def no_signal(history: History, report: Reporter, readiness: Readiness) -> None:
    """An SFT checkpoint that solves too little for RL to learn from."""
    if readiness.verdict is not Verdict.NO_SIGNAL:
        return
    seen, settings = f"The SFT checkpoint gives no signal. {readiness.reason}", history.settings
    if settings.guide.enabled:
        report(seen, "Until groups are mixed, the guide's demonstrations are all that it learns from.", warn_only=True)
    elif fmean("partial" in t and is_mixed(t) for t in history.start_tallies) >= settings.guard.min_start_pass_at_1:
        report(seen, "But partial credit makes groups mixed, and GRPO learns from that.", warn_only=True)
    elif not readiness.sure or not settings.train.steps:
        report(seen, readiness.advice, warn_only=True)
    else:
        anyway = "To train it anyway, set guard.rules.no_signal=warn, or let the guide help it."
        report(seen, f"{readiness.advice} {anyway}", remedy={"guide.enabled": "true"})


def little_room(history: History, report: Reporter, readiness: Readiness) -> None:
    """An SFT checkpoint that solves so much that RL has little left to show."""
    if readiness.verdict is Verdict.LITTLE_ROOM:
        warn_only = not readiness.sure or not history.settings.train.steps
        report(f"The SFT checkpoint has little room left. {readiness.reason}", readiness.advice, warn_only=warn_only)


def first_step(history: History, report: Reporter) -> None:
    """A first step whose reward is further from the SFT checkpoint's than sampling noise explains."""
    last = history.last
    # After a stop, the next step takes step 1's place: its policy has hardly moved, and its prompts are new.
    stopped = {found.step for found in history.findings if (found.rule, found.level) == ("first_step", "stop")}
    # Tasks picked by hand are no sample of what the evaluation measured.
    if history.settings.train.tasks or not stopped.issuperset(range(1, last["step"])):
        return
    expected = expected_reward(history.start_tallies, last["groups"])
    passed = pass_share(last["groups"])
    if expected is None or passed is None or expected.low <= passed <= expected.high:
        return
    too_high = passed > expected.high
    report(
        f"The reward of step {last['step']} is {passed:.3f}. The SFT checkpoint scored"
        f" {history.start['pass_at_1']:.3f} on dev, so these kinds of task should give {expected.low:.3f} to"
        f" {expected.high:.3f}, about 499 times in 500.",
        "Check that the sampler holds that checkpoint, with the temperature and the chat template of the evaluation.",
        shown_by=lambda rollout: rollout.kept and (rollout.reward == 1) == too_high,
    )


def sampler_settings(history: History, report: Reporter) -> None:
    """Training that does not sample as the first evaluation did. Step 1's reward is too noisy to show that."""
    free = {key.name for key in KEYS if key.may_change}
    if changes := changes_between(history.start.get("sampling", {}), sampling_settings(history.settings)):
        report(
            f"Training samples with other settings than the first evaluation did: {describe_changes(changes)}.",
            "A change in pass@1 may then be the sampler's, and not the policy's. Go back, or start a new run.",
            subject=describe_changes(changes),
            remedy={key: json.dumps(change["from"]).strip('"') for key, change in changes.items() if key in free},
        )
    if history.last["step"] == 1 and not history.settings.train.tasks:
        _check_temperature(history, report)


def _check_temperature(history: History, report: Reporter) -> None:
    """A server can ignore its settings. A higher temperature raises the negative log-probability of its own tokens."""
    seen, expected, spread = [], [], 0.0
    for group in history.last["groups"]:
        family = of_family(history.start_tallies, group["family"])
        alike = [t["surprise"] for t in family if t["kind"] == group["kind"] and t["surprise"]]
        if len(alike) < _FEWEST_TASKS:  # An evaluation of many families has few tasks of each kind.
            alike = [t["surprise"] for t in family if t["surprise"]]
        if group["surprise"] is not None and len(alike) >= _FEWEST_TASKS:
            seen.append(group["surprise"])
            expected.append(fmean(alike))
            spread += variance(alike) * (1 + 1 / len(alike))
    if len(seen) < _FEWEST_TASKS or abs(sum(seen) - sum(expected)) <= _STANDARD_ERRORS * sqrt(spread):
        return
    if not 1 / _LOGPROB_FACTOR < (ratio := sum(seen) / sum(expected)) < _LOGPROB_FACTOR:
        report(
            f"The sampler's mean negative log-probability is {fmean(seen):.3f} nats a token at step 1, and was"
            f" {fmean(expected):.3f} in the first evaluation on the same kinds of task. Training seems to sample at a"
            f" {'higher' if ratio > 1 else 'lower'} temperature.",
            f"Check that the sampler uses agent.temperature ({history.settings.agent.temperature:g}), with no top-p or"
            " top-k of its own.",
            subject="temperature",
            shown_by=lambda rollout: rollout.kept,
        )
