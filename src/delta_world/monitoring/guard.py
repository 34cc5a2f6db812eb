"""The guard: its rules, and when each is checked.

A rule's check is a function of the run's `History` and a `Reporter`, which it calls with whatever it finds.
"""

import difflib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from delta_world.core.errors import UserError
from delta_world.core.formats import Record
from delta_world.core.rollout import Groups
from delta_world.core.run_folder import RunFolder
from delta_world.core.settings.monitoring import GuardSettings, Level
from delta_world.monitoring.findings import Finding, Reporter
from delta_world.monitoring.history import History, Tally, tally
from delta_world.monitoring.readiness import Readiness
from delta_world.monitoring.rules import faults, start, trends
from delta_world.monitoring.usage import RunState


@dataclass(frozen=True)
class Rule:
    default_level: Level
    on_start: Callable[[History, Reporter, Readiness], None] | None = None
    """Each time that a run stands before step 1 with its SFT checkpoint evaluated."""
    on_step: Callable[[History, Reporter], None] | None = None
    on_scored_evaluation: Callable[[History, Reporter, Record], None] | None = None
    """Before an evaluation is stored, with the agreement between sampler and trainer."""
    on_evaluation: Callable[[History, Reporter, Record, list[Tally]], None] | None = None
    on_clock: Callable[[History, Reporter, RunState, Record], None] | None = None
    """About once a second, with the live metrics."""
    repeat_after: int = 30
    """The steps for which it keeps quiet about a subject after a warning."""
    reads_window: bool = False
    """After it stops a run, it waits for a window of new steps."""
    always_stops: bool = False
    """`guard.stops=false` does not make it a warning."""


RULES = {
    "budget": Rule("stop", on_step=faults.budget, on_clock=faults.budget_between_steps, always_stops=True),
    "corruption": Rule("stop", on_step=faults.corruption, on_scored_evaluation=faults.corrupted_eval, repeat_after=5),
    "entropy": Rule("warn", on_step=trends.entropy, reads_window=True),
    "environment_errors": Rule("stop", on_step=faults.environment_errors, repeat_after=10),
    "first_step": Rule("stop", on_step=start.first_step),
    "gen_kl_error": Rule("stop", on_step=faults.gen_kl_error, repeat_after=10),
    "habit_drift": Rule("warn", on_step=trends.habit_drift, reads_window=True),
    "little_room": Rule("warn", on_start=start.little_room),
    "lost_family": Rule("warn", on_step=trends.lost_family, on_evaluation=trends.lost_on_dev, reads_window=True),
    "no_gain": Rule("warn", on_evaluation=trends.no_gain),
    "no_mixed_groups": Rule("stop", on_step=trends.no_mixed_groups, reads_window=True),
    "no_signal": Rule("stop", on_start=start.no_signal),
    "not_finite": Rule("stop", on_step=faults.not_finite, repeat_after=10),
    "observation_collapse": Rule("warn", on_step=trends.observation_collapse, reads_window=True),
    "sampler_settings": Rule("warn", on_step=start.sampler_settings),
    "stall": Rule("stop", on_clock=faults.stall, repeat_after=1),
}

_PATHS = RunFolder(Path())


def levels(settings: GuardSettings) -> dict[str, Level]:
    """What each rule does under these settings. A rule that does not exist is refused."""
    for name in settings.rules.keys() - RULES.keys():
        guess = "".join(f" Did you mean guard.rules.{near}?" for near in difflib.get_close_matches(name, RULES, n=1))
        raise UserError(f"The guard has no rule named {name!r}. The rules are {', '.join(RULES)}.{guess}")
    chosen = {name: settings.rules.get(name, rule.default_level) for name, rule in RULES.items()}
    lifted = {name for name, rule in RULES.items() if not (settings.stops or rule.always_stops)}
    return {name: "warn" if level == "stop" and name in lifted else level for name, level in chosen.items()}


class Guard:
    """Each method gives the new findings, and adds them to the history."""

    def __init__(self, history: History) -> None:
        self._history = history
        self._levels = levels(history.settings.guard)

    def before_training(self, readiness: Readiness) -> list[Finding]:
        return self._check("on_start", readiness)

    def after_step(self, groups: Groups) -> list[Finding]:
        """The step must be the history's last."""
        return self._check("on_step", groups=groups, file=_PATHS.rollouts(self._step))

    def on_scored_evaluation(self, agreement: Record, groups: Groups) -> list[Finding]:
        file = _PATHS.evaluation_rollouts(self._step)
        return self._check("on_scored_evaluation", agreement, groups=groups, file=file)

    def after_evaluation(self, metrics: Record, groups: Groups) -> list[Finding]:
        file = _PATHS.evaluation_rollouts(self._step)
        return self._check("on_evaluation", metrics, [tally(group) for group in groups], groups=groups, file=file)

    def on_clock(self, state: RunState, live: Record) -> list[Finding]:
        return self._check("on_clock", state, live)

    @property
    def _step(self) -> int:
        return self._history.last["step"] if self._history.steps else 0

    def _check(self, event: str, *arguments: Any, groups: Groups = (), file: Path = Path()) -> list[Finding]:
        found = []
        for name, rule in RULES.items():
            check, level = getattr(rule, event), self._levels[name]
            if check is None or level == "off" or (event == "on_step" and self._waits_for_new_window(name)):
                continue
            report = Reporter(name, level, self._step, groups, file)
            check(self._history, report, *arguments)
            found += [finding for finding in report.findings if not self._is_repeated_warning(finding)]
        self._history.findings += found
        return found

    def _waits_for_new_window(self, name: str) -> bool:
        oldest = self._step - self._history.settings.guard.window
        stops = (f for f in self._history.findings if (f.rule, f.level) == (name, "stop"))
        return RULES[name].reads_window and any(stop.step > oldest for stop in stops)

    def _is_repeated_warning(self, new: Finding) -> bool:
        oldest = self._step - RULES[new.rule].repeat_after
        alike = (f for f in self._history.findings if (f.rule, f.subject, f.level) == (new.rule, new.subject, "warn"))
        return new.level == "warn" and any(warning.step > oldest for warning in alike)
