"""Rules on faults of the machinery, and on budgets."""

from itertools import takewhile

from delta_world.core.formats import Record
from delta_world.core.rollout import Rollout
from delta_world.core.settings import Settings
from delta_world.monitoring.divergence import Divergence, rollout_differences
from delta_world.monitoring.findings import Reporter
from delta_world.monitoring.history import History
from delta_world.monitoring.usage import RunState

_CORRUPTION_STEPS = 5
"""Corruption comes and goes, so the two steps that have it need not be in a row."""
_KL_ERROR_STEPS = 3

_BUDGETS = {
    "max_hours": ("spent_s", 3600, "hours"),
    "max_gpu_hours": ("spent_gpu_s", 3600, "GPU hours"),
    "max_dollars": ("spent_dollars", 1, "dollars"),
}


def corruption(history: History, report: Reporter) -> None:
    """Corrupted rollouts in two of five steps, or in too much of one step or evaluation."""
    last = history.last
    if last["corrupted"]:
        before = [str(step["step"]) for step in history.steps[-_CORRUPTION_STEPS:-1] if step["corrupted"]]
        again = f" So had step {' and '.join(before)}." if before else ""
        _report_corruption(history.settings, report, f"Step {last['step']}", last, again=again)


def doubts_sampler(history: History) -> bool:
    """Whether the next steps must be played on the trainer's own weights, to tell a fault from staleness."""
    has_corrupted = any(step["corrupted"] for step in history.steps[-_CORRUPTION_STEPS:])
    return has_corrupted or _steps_above_kl_limit(history) > 0


def corrupted_eval(history: History, report: Reporter, agreement: Record) -> None:
    if agreement["corrupted"]:
        model = f"after step {history.last['step']}" if history.steps else "of the SFT checkpoint"
        _report_corruption(history.settings, report, f"The evaluation {model}", agreement, subject="evaluation")


def _report_corruption(
    settings: Settings, report: Reporter, what: str, agreement: Record, again: str = "", subject: str = ""
) -> None:
    cause = "`delta-world inspect` shows where each turned, and `delta-world diagnose` finds the setting at fault."
    if settings.guard.drill_share:
        cause = "This is fault injection (guard.drill_share)."
    if is_stale := bool(agreement.get("staleness")):
        cause += " A large update could do this to stale rollouts, so the next steps are not overlapped, and will tell."
    report(
        f"{what} had corrupted rollouts: {agreement['corrupted']} ({agreement['corrupted_share']:.0%}), with sampler"
        f" and trainer up to {agreement['max_logprob_gap']:.0f} nats apart on a token and a worst probability ratio of"
        f" {agreement['max_seq_mult_prob_error']:.1e}.{again}",
        f"They were kept out of {'its pass@1' if subject else 'the update'}. {cause}",
        subject=subject,
        remedy=_sampler_remedy(settings),
        shown_by=lambda rollout: rollout.corrupted,
        warn_only=is_stale or (not again and agreement["corrupted_share"] <= settings.guard.max_corrupted_share),
    )


def gen_kl_error(history: History, report: Reporter) -> None:
    """A KL divergence between sampler and trainer that stays high, though no single token need be far off."""
    last, limit = history.last, history.settings.guard.max_gen_kl_error
    above = 0 if last.get("staleness") else _steps_above_kl_limit(history)
    is_brief = above < _KL_ERROR_STEPS
    if not above or (is_brief and last["corrupted"]):
        return

    def is_above(rollout: Rollout) -> bool:
        return (Divergence.of([rollout_differences(rollout)]).gen_kl_error or 0) > limit

    lasting = f", and has been for {above} steps" if above > 1 else ""
    report(
        f"The generation KL error of step {last['step']} is {last['gen_kl_error']:.2g}, which is above"
        f" guard.max_gen_kl_error ({limit:g}){lasting}. Engines that agree give about 0.0003.",
        "The updates are off-policy. Check that the sampler gets the new weights, and that it samples at"
        f" temperature {history.settings.agent.temperature:g} with no top-p or top-k.",
        remedy=_sampler_remedy(history.settings),
        shown_by=is_above,
        warn_only=is_brief,
    )


def _steps_above_kl_limit(history: History) -> int:
    """In a row up to the last. Stale steps say nothing either way."""
    errors = (step["gen_kl_error"] or 0 for step in reversed(history.steps) if not step.get("staleness"))
    return len(list(takewhile(lambda error: error > history.settings.guard.max_gen_kl_error, errors)))


def _sampler_remedy(settings: Settings) -> dict[str, str]:
    if settings.guard.drill_share:
        return {"guard.drill_share": "0"}
    if not settings.sampler.eager:
        return {"sampler.eager": "true"}
    return {"sampler.prefix_caching": "false"} if settings.sampler.prefix_caching else {}


def environment_errors(history: History, report: Reporter) -> None:
    """A step that lost too many episodes to our own errors. The survivors are the quick ones, so training is biased."""
    last, limit = history.last, history.settings.guard.max_environment_error_share
    if last["environment_errors"] / last["episodes"] > limit:
        report(
            f"Step {last['step']} lost {last['environment_errors']} of {last['episodes']} episodes to environment"
            f" errors, more than guard.max_environment_error_share ({limit:g})."
            f" The first: {last['first_error'].rstrip('.')}.",
            "None was scored. Look at the logs and the memory of the episode services, and of the sampler.",
            shown_by=lambda rollout: rollout.reward is None,
        )


def not_finite(history: History, report: Reporter) -> None:
    """A loss, or any other metric, that is infinite or not a number."""
    if names := history.last["not_finite_names"]:
        report(
            f"Step {history.last['step']} gave metrics that are not finite: {', '.join(names)}.",
            "An update with such a loss or gradient is not applied. If it happens again from the last checkpoint,"
            " start a new run with a lower train.learning_rate, or a lower λ.",
        )


def stall(history: History, report: Reporter, state: RunState, live: Record) -> None:
    """A run that holds its machines and finishes nothing."""
    limit = history.settings.guard.stall_s
    if live["idle_s"] <= limit:
        return
    if live["generating"] or live["waiting"]:
        where = f"Episodes waiting on the sampler: {live['generating']}; on tools: {live['waiting']}."
        suspect = "the sampler's log" if live["generating"] else "the episode services' logs"
    else:
        where, suspect = "No training or evaluation episode is open.", "the engine's log and the machine's memory"
    report(
        f"The run has stalled: it has finished nothing for {live['idle_s']:.0f} s"
        f" (state: {state.replace('_', ' ')}). {where}",
        f"Look at {suspect}. If this work is only slow, raise guard.stall_s from {limit:g}.",
    )


def budget(history: History, report: Reporter) -> None:
    """A budget of hours or money that is used up, over all resumptions."""
    _report_overspending(history, report, history.last)


def budget_between_steps(history: History, report: Reporter, state: RunState, live: Record) -> None:
    if state is not RunState.TRAINING:  # A step may finish, so that it can be saved.
        _report_overspending(history, report, live)


def _report_overspending(history: History, report: Reporter, usage: Record) -> None:
    last = history.last if history.steps else {}  # On the watchdog's thread, the last step may be half recorded.
    growth = last["projected_s"] / last["spent_s"] if "projected_s" in last else 2
    for setting, (key, scale, unit) in _BUDGETS.items():
        limit, spent = getattr(history.settings.cost, setting), usage[key] / scale
        if limit is not None and spent >= limit:
            report(
                f"The run has used {spent:.3g} {unit} of its budget of {limit:g} (cost.{setting}),"
                f" with {len(history.steps)} of {history.settings.train.steps} steps done.",
                "To go on, raise the budget.",
                subject=setting,
                remedy={f"cost.{setting}": f"{1.25 * growth * spent:.3g}"},
            )
