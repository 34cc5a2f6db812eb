"""The signals of steps that an earlier release stored without them, as far as their rollouts give them."""

from functools import cache
from itertools import groupby
from operator import itemgetter

from delta_world.core.formats import Record
from delta_world.core.run_folder import RunFolder
from delta_world.core.settings import Settings
from delta_world.core.settings.guard import GuardSettings
from delta_world.monitoring.figures import measure, summarize
from delta_world.monitoring.history import History, tallies_of
from delta_world.monitoring.metrics import first_step
from delta_world.report.stored import Stored, rollouts_in


def complete_steps(folder: RunFolder, steps: list[Record], settings: Record, start: Record) -> list[Record]:
    """`start` is S0's evaluation. A figure that was stored stays as it is."""
    if all("groups" in line for line in steps):
        return steps
    steps = [line if "groups" in line else _measured(Stored.at(folder.rollouts(line["step"]))) | line for line in steps]
    start_tallies = _measured(Stored.at(folder.evaluation_rollouts(0))).get("groups", [])
    history, window = History(Settings(), steps, start_tallies=start_tallies), window_of(settings)
    fixed = {"start": {**summarize(start_tallies), "pass_at_1": start.get("pass_at_1")}, **first_step.review(history)}
    return [
        {**fixed, "window": line.get("window") or summarize(tallies_of(steps[max(end - window, 0) : end])), **line}
        for end, line in enumerate(steps, 1)
    ]


def window_of(settings: Record) -> int:
    return settings.get("guard", {}).get("window", GuardSettings().window)


@cache
def _measured(file: Stored | None) -> Record:
    rollouts = rollouts_in(file) if file else None
    if not rollouts:
        return {}
    return measure([[rollout for _, rollout in group] for _, group in groupby(rollouts, key=itemgetter(0))])
