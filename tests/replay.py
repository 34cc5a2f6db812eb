"""Feeds recorded rollouts, with faults put in, to the real signals and the real guard.

`monitoring/recorded/` is from a run of the cpu preset: S0's evaluation, 8 rollouts of each group of steps 1 and 2, and
a step 1 of 15 prompts from the same S0, at temperature 1.0 in place of 0.6.
"""

import random
from copy import deepcopy
from dataclasses import replace
from functools import cache
from pathlib import Path

from delta_world.core.formats import read_rollout_groups
from delta_world.core.rollout import Role
from delta_world.core.settings import load_settings
from delta_world.monitoring.divergence import mark_corrupted
from delta_world.monitoring.guard import Guard
from delta_world.monitoring.history import History, sampling_settings
from delta_world.monitoring.metrics import add_step, measure, measure_staleness


@cache
def recorded(name):
    return list(read_rollout_groups(Path(__file__).with_name("monitoring") / "recorded" / f"{name}.jsonl.gz"))


def changed(groups, fault):
    """Copies of the rollouts. `fault(rollout, line)` gives the fields to change, if any."""
    lines = iter(range(1, 10**6))
    return [[replace(rollout, **(fault(rollout, next(lines)) or {})) for rollout in group] for group in groups]


def scaled(rollout, role, factor):
    """Both engines' log-probabilities of one role's tokens, times a factor."""
    return {
        name: [p * factor if own == role else p for p, own in zip(getattr(rollout, name), rollout.roles, strict=True)]
        for name in ("sampler_logprobs", "trainer_logprobs")
    }


def garbled(rollout):
    """The study's corruption: the last turn sampled at −0.7 and scored at −35 to −56, for a reward of 0."""
    sampler, trainer = list(rollout.sampler_logprobs), list(rollout.trainer_logprobs)
    last = [index for index, role in enumerate(rollout.roles) if role == Role.ACTION][-2:]
    for index, logprob in zip(last, (-35.0, -56.0), strict=True):
        sampler[index], trainer[index] = -0.7, logprob
    return {"sampler_logprobs": sampler, "trainer_logprobs": trainer, "reward": 0.0}


def _evaluation(step, groups):
    return {"step": step, "pass_at_1": measure(groups)["reward"]}


def _with_start(groups):
    history = History(load_settings())
    metrics = {**_evaluation(0, groups), "sampling": sampling_settings(history.settings), "eval_s": 100}
    history.take_start(metrics, groups)
    return history


@cache
def _with_recorded_start():
    return _with_start(recorded("start"))


class Replay:
    """A run whose policy stays S0, but for the faults."""

    def __init__(self, *overrides, start=None):
        self.history = History(load_settings(overrides=overrides))
        first = _with_start(start) if start else _with_recorded_start()
        self.history.start, self.history.start_tallies = deepcopy((first.start, first.start_tallies))
        self._draw = random.Random(0)

    def step(self, fault=lambda rollout, line: None, groups=None, stale=False, **figures):
        """Gives the step's findings."""
        step = len(self.history.steps) + 1
        self.groups = changed(groups or self._groups(step), fault)
        mark_corrupted(self.groups)
        spent = {"spent_s": 160.0 * step, "spent_gpu_s": 320.0 * step, "spent_dollars": 0.5 * step, "gpus": 2}
        own = {"step": step, "step_s": 160.0, "loss": 0.1, "predict_loss": 0.1, **spent, **figures}
        add_step(self.history, {**measure(self.groups), **measure_staleness(self.groups, stale), **own})
        return Guard(self.history).after_step(self.groups)

    def steps(self, count, fault=lambda rollout, line: None):
        return [finding for _ in range(count) for finding in self.step(fault)]

    def evaluate(self, fault):
        self.groups = changed(recorded("start"), fault)
        figures = _evaluation(len(self.history.steps), self.groups)
        return Guard(self.history).after_evaluation(figures, self.groups)

    def shown(self, finding):
        rollouts = [rollout for group in self.groups for rollout in group]
        return [rollouts[line - 1] for line in finding.lines]

    def _groups(self, step):
        if step <= 2:
            return recorded("steps")[8 * step - 8 : 8 * step]
        families = ("ABCDE"[turn % 5] for turn in range(8 * step - 8, 8 * step))
        return [self._draw.choice([g for g in recorded("steps") if g[0].family == family]) for family in families]


def named(findings):
    return [(finding.step, finding.rule, finding.level) for finding in findings]
