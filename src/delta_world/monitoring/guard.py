"""The guard: it keeps corrupted rollouts out of training, and turns what its rules see into findings.

A rule is a file in `rules/` with a default `LEVEL` and any of five functions, each of which yields `Concern`s:
`on_start(history, readiness)`, each time that a run stands before step 1 with S0 evaluated; `on_step(history)`;
`on_scored_evaluation(history, agreement)`, before an evaluation is stored; `on_evaluation(history, figures, tallies)`,
after; and, about once a second, `on_clock(history, moment)`.
It may also set `REPEAT_AFTER`, the steps before a warning is repeated, `TREND`, if it reads the whole window, and
`ALWAYS_STOPS`, if `guard.stops=false` is not to lift it.
"""

import difflib
from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import chain
from pathlib import Path
from typing import Any, Literal

from delta_world.core.discovery import public_modules
from delta_world.core.errors import UserError
from delta_world.core.formats import Record
from delta_world.core.rollout import Groups
from delta_world.core.run_folder import RunFolder
from delta_world.core.settings.guard import GuardSettings, Level
from delta_world.monitoring.concern import Concern, Moment
from delta_world.monitoring.divergence import is_corrupted, rollout_differences
from delta_world.monitoring.exporter import Finding
from delta_world.monitoring.history import History
from delta_world.monitoring.readiness import Readiness
from delta_world.monitoring.tally import tally

RULES = {module.__name__.rpartition(".")[2]: module for module in public_modules("delta_world.monitoring.rules")}

_REPEAT_AFTER = 30
_PATHS = RunFolder(Path())


def levels(settings: GuardSettings) -> dict[str, Level]:
    """What each rule does under these settings. A rule that does not exist is refused."""
    for name in settings.rules.keys() - RULES.keys():
        guess = "".join(f" Did you mean guard.rules.{near}?" for near in difflib.get_close_matches(name, RULES, n=1))
        raise UserError(f"The guard has no rule named {name!r}. The rules are {', '.join(RULES)}.{guess}")
    chosen = {name: settings.rules.get(name, rule.LEVEL) for name, rule in RULES.items()}
    lifted = {name for name, rule in RULES.items() if not (settings.stops or getattr(rule, "ALWAYS_STOPS", False))}
    return {name: "warn" if level == "stop" and name in lifted else level for name, level in chosen.items()}


def repeat_after(rule: str) -> int:
    """The steps for which a rule keeps quiet about a subject after a warning."""
    return getattr(RULES[rule], "REPEAT_AFTER", _REPEAT_AFTER)


def mark_corrupted(groups: Groups) -> None:
    """Mark the scored rollouts that must be left out. No setting turns this off."""
    for rollout in chain.from_iterable(groups):
        rollout.corrupted = is_corrupted(rollout_differences(rollout))


class Guard:
    """Each method gives the new findings, and adds them to the history."""

    def __init__(self, history: History) -> None:
        self._history = history
        self._levels = levels(history.settings.guard)

    def before_training(self, readiness: Readiness) -> list[Finding]:
        return self._judge(self._ask("on_start", readiness), [], Path())

    def after_step(self, groups: Groups) -> list[Finding]:
        """The step must be the history's last."""
        return self._judge(self._ask("on_step"), groups, _PATHS.rollouts(self._step))

    def on_scored_evaluation(self, agreement: Record, groups: Groups) -> list[Finding]:
        return self._judge(self._ask("on_scored_evaluation", agreement), groups, _PATHS.evaluation_rollouts(self._step))

    def after_evaluation(self, figures: Record, groups: Groups) -> list[Finding]:
        concerns = self._ask("on_evaluation", figures, [tally(group) for group in groups])
        return self._judge(concerns, groups, _PATHS.evaluation_rollouts(self._step))

    def at(self, moment: Moment) -> list[Finding]:
        return self._judge(self._ask("on_clock", moment), [], Path())

    @property
    def _step(self) -> int:
        return self._history.last["step"] if self._history.steps else 0

    def _ask(self, function: str, *arguments: Any) -> Iterator[tuple[str, Concern]]:
        for name, rule in RULES.items():
            if self._levels[name] != "off" and hasattr(rule, function) and not self._reads_a_stop(name, function):
                yield from ((name, concern) for concern in getattr(rule, function)(self._history, *arguments))

    def _reads_a_stop(self, name: str, function: str) -> bool:
        """Whether a rule's window still holds steps for which it has stopped the run."""
        if function != "on_step" or not getattr(RULES[name], "TREND", False):
            return False
        oldest = self._step - self._history.settings.guard.window
        return any(f.rule == name and f.level == "stop" and f.step > oldest for f in self._history.findings)

    def _judge(self, concerns: Iterator[tuple[str, Concern]], groups: Groups, file: Path) -> list[Finding]:
        found = []
        for name, concern in concerns:
            level: Literal["warn", "stop"] = "stop" if self._levels[name] == "stop" and not concern.mild else "warn"
            rollouts = enumerate(chain.from_iterable(groups), 1)
            lines = tuple(line for line, rollout in rollouts if concern.shown_by and concern.shown_by(rollout))
            if (concern.shown_by and not lines) or (level == "warn" and self._said_lately(name, concern.subject)):
                continue
            finding = Finding(
                rule=name,
                level=level,
                step=self._step,
                seen=concern.seen,
                advice=concern.advice,
                subject=concern.subject,
                file=file.as_posix() if lines else "",
                lines=lines,
                remedy=concern.remedy,
                time=datetime.now(UTC).isoformat(timespec="seconds"),
            )
            found.append(finding)
            self._history.findings.append(finding)
        return found

    def _said_lately(self, name: str, subject: str) -> bool:
        oldest = self._step - repeat_after(name)
        said = (f for f in self._history.findings if (f.rule, f.subject, f.level) == (name, subject, "warn"))
        return any(finding.step > oldest for finding in said)
