"""What a rollout did, apart from whether it passed."""

import re

from delta_world.core.rollout import Rollout
from delta_world.environment import CATALOG
from delta_world.monitoring.claims import is_empty_claim
from delta_world.rollout.messages import calls_of

EMPTY_CLAIM = "empty_claim"


def commands_of(family: str) -> list[str]:
    """The names of the commands that decide a family."""
    return list(CATALOG.FAMILIES[family].habits) if family in CATALOG.FAMILIES else []


def habits_of(rollout: Rollout) -> list[str]:
    """How it ended, each of its family's commands that it ran, and whether it claimed a success with nothing done."""
    calls = [call for message in rollout.messages for call in calls_of(message)]
    ran = "\n".join(str(text) for call in calls if call.tool != "submit" for text in call.arguments.values())
    habits = [rollout.ending.value]
    habits += [
        name for name in commands_of(rollout.family) if re.search(CATALOG.FAMILIES[rollout.family].habits[name], ran)
    ]
    if is_empty_claim(rollout):
        habits.append(EMPTY_CLAIM)
    return habits
