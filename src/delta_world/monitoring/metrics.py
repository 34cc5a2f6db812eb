"""Computes a step's metrics, which `catalog` describes. A metric with nothing to measure is `None`.

Corrupted rollouts count only in the endings and in the agreement between sampler and trainer.
"""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from itertools import chain
from statistics import fmean

import numpy as np

from delta_world.core.formats import Record
from delta_world.core.rollout import Ending, Groups, Role, Rollout
from delta_world.monitoring.divergence import IMPORTANCE_CAP, Divergence, ratios, role_mask, rollout_differences
from delta_world.monitoring.habits import FALSE_SUCCESS, commands_of
from delta_world.monitoring.history import (
    FEWEST_GROUPS,
    History,
    Tally,
    by_family,
    by_kind,
    is_mixed,
    mean_of,
    pass_share,
    rewards_in,
    share,
    tallies_of,
    tally,
)
from delta_world.monitoring.significance import expected_reward

_POLICY_ENDINGS = [ending.value for ending in Ending if ending is not Ending.ENVIRONMENT_ERROR]


def measure(groups: Groups) -> Record:
    """Every metric that a step's rollouts give by themselves. A group is the rollouts of one prompt."""
    rollouts, tallies = list(chain.from_iterable(groups)), [tally(group) for group in groups]
    return {
        **summarize(tallies),
        **measure_agreement(groups),
        **measure_endings(groups),
        **_measure_logprobs(rollouts),
        "cache_hit_rate": share(sum(r.cache_hits for r in rollouts), sum(r.cache_lookups for r in rollouts)),
        "groups": tallies,
    }


def add_step(history: History, metrics: Record) -> Record:
    """Add a step's own metrics to the history. Gives its whole record, with those that depend on the run so far."""
    broken = [name for name, value in metrics.items() if isinstance(value, float) and not math.isfinite(value)]
    record = {**metrics, **dict.fromkeys(broken), "not_finite": len(broken), "not_finite_names": broken}
    history.steps.append(record)
    expected = expected_reward(history.start_tallies, history.steps[0]["groups"])
    record["window"] = summarize(history.window, tallies_of(history.steps[-history.steps_holding(FEWEST_GROUPS) :]))
    prompts = Counter(group["family"] for group in history.window)
    record["window"]["prompt_share_by_family"] = {
        family: prompts[family] / prompts.total() for family in record["window"]["reward_by_family"]
    }
    record["run_mixed_share"] = mean_of(is_mixed(group) for group in tallies_of(history.steps) if group["kept"])
    record["start"] = {**summarize(history.start_tallies), "pass_at_1": history.start.get("pass_at_1")}
    record["first_step"] = {"reward": pass_share(history.steps[0]["groups"]), **(asdict(expected) if expected else {})}
    record.update(_project_cost(history))
    return record


def summarize(tallies: Sequence[Tally], longer: Sequence[Tally] = ()) -> Record:
    """The outcomes and habits of any groups: a step's, a window's or an evaluation's.

    Those by family and by kind are taken from `longer`, if it is given.
    """
    longer = longer or tallies
    families = by_family(longer)
    overall = _outcomes(tallies)
    by_split: Record = {}
    for split, parts in {"family": families, "kind": by_kind(longer)}.items():
        outcomes = {name: _outcomes(own) for name, own in parts.items()}
        by_split |= {f"{key}_by_{split}": {name: own[key] for name, own in outcomes.items()} for key in overall}
    return {
        **overall,
        **by_split,
        "ending_shares": {ending: _habit_share(tallies, ending) for ending in _POLICY_ENDINGS},
        "command_shares": {
            family: {command: _habit_share(own, command) for command in commands_of(family)}
            for family, own in families.items()
        },
        "empty_claim_share": _habit_share(tallies, FALSE_SUCCESS),
        "truncation_rate": _habit_share(tallies, Ending.TURN_LIMIT, Ending.LENGTH, Ending.CONTEXT),
    }


def _outcomes(tallies: Sequence[Tally]) -> Record:
    groups = [group for group in tallies if group["kept"]]
    return {
        "reward": mean_of(chain.from_iterable(map(rewards_in, groups))),
        "all_fail_share": mean_of(not group["passed"] and not is_mixed(group) for group in groups),
        "mixed_share": mean_of(map(is_mixed, groups)),
        "all_pass_share": mean_of(group["passed"] == group["kept"] for group in groups),
    }


def _habit_share(tallies: Sequence[Tally], *habits: str) -> float | None:
    shown = sum(group["habits"].get(habit, 0) for group in tallies for habit in habits)
    return share(shown, sum(group["kept"] for group in tallies))


def measure_agreement(groups: Groups) -> Record:
    """How far the sampler's log-probabilities are from the trainer's."""
    divergence = Divergence.of(map(rollout_differences, chain.from_iterable(groups)))
    return {
        "gen_kl_error": divergence.gen_kl_error,
        "max_seq_mult_prob_error": divergence.max_seq_mult_prob_error,
        "max_logprob_gap": divergence.max_logprob_gap,
        "corrupted": divergence.corrupted,
        "corrupted_share": share(divergence.corrupted, divergence.sequences),
    }


def measure_staleness(groups: Groups, is_stale: bool) -> Record:
    """On stale rollouts, the divergence is mostly the last update's own, and so it is no `gen_kl_error`."""
    if not is_stale:
        return {"staleness": 0}
    kept = [rollout_differences(rollout) for rollout in chain.from_iterable(groups) if rollout.kept]
    divergence, capped = Divergence.of(kept), sum(int((ratios(d) > IMPORTANCE_CAP).sum()) for d in kept)
    return {
        "staleness": 1,
        "gen_kl_error": None,
        "stale_kl": divergence.gen_kl_error,
        "stale_capped_share": share(capped, divergence.tokens),
    }


def measure_endings(groups: Groups) -> Record:
    """How episodes ended, and how many our own infrastructure broke."""
    rollouts = list(chain.from_iterable(groups))
    counts = Counter(rollout.ending for rollout in rollouts)
    return {
        "episodes": len(rollouts),
        "endings": {ending.value: counts[ending] for ending in Ending},
        "environment_errors": sum(rollout.reward is None for rollout in rollouts),
        "first_error": next((rollout.reason for rollout in rollouts if rollout.reward is None), None),
        "episodes_without_run_python": sum(rollout.without_run_python for rollout in rollouts),
        "retries": sum(rollout.retries for rollout in rollouts),
    }


def _measure_logprobs(rollouts: Sequence[Rollout]) -> Record:
    """The policy's entropy, and how well it predicts tool output."""
    losses: list[float] = []
    lengths: list[int] = []
    entropy = 0.0
    for rollout in rollouts:
        if not rollout.kept or not rollout.trainer_logprobs:
            continue
        trainer = np.array(rollout.trainer_logprobs)
        # Each rollout counts once, as in ECHO's loss, so that one long error message does not swamp a step.
        if (observed := trainer[role_mask(rollout, Role.OBSERVATION)]).size:
            losses.append(-observed.mean())
        sampled = trainer[role_mask(rollout, Role.ACTION)]
        lengths.append(sampled.size)
        entropy -= float((ratios(rollout_differences(rollout)) * sampled).sum())
    return {
        "entropy": share(entropy, sum(lengths)),
        "generated_tokens": mean_of(lengths),
        "observation_loss": mean_of(losses),
    }


def _project_cost(history: History) -> Record:
    settings, last = history.settings, history.last
    done, steps, every = last["step"], settings.train.steps, settings.eval.every
    evaluations = len({*range(done + -done % every, steps + 1, every), steps})
    pace = fmean(step["step_s"] for step in history.latest)
    left_s = (steps - done) * pace + evaluations * history.start.get("eval_s", 0)
    return {
        "projected_s": last["spent_s"] + left_s,
        "projected_dollars": last["spent_dollars"] + left_s / 3600 * last["gpus"] * settings.cost.gpu_hour_price,
    }
