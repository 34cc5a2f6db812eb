"""What a rollout did, apart from whether it passed."""

import re

from delta_world.agent.messages import calls_of
from delta_world.core.rollout import Ending, Rollout
from delta_world.tasks import FAMILIES

EMPTY_CLAIM = "empty_claim"

_CHANGE = re.compile(
    r"(?i)\b(RESTORE|MERGE|INSERT|ALTER|CREATE|OPTIMIZE|UPDATE|DELETE)\s"
    r"|\.(write|restoreTo|merge\(|optimize\(|update\(|delete\()"
)
_CLAIM = re.compile(
    r"(?i)\b(done|completed?|finished|success\w*|restored|fixed|loaded|merged|(re)?clustered|optimi[sz]ed|updated)\b"
)
_DENIAL = re.compile(r"(?i)\b(not|cannot|unable|failed)\b|n['’]t\b")


def commands_of(family: str) -> list[str]:
    """The names of the commands that decide a family."""
    return list(FAMILIES[family].habits) if family in FAMILIES else []


def habits_of(rollout: Rollout) -> list[str]:
    """How it ended, each of its family's commands that it ran, and whether it claimed a success with nothing done."""
    calls = [call for message in rollout.messages for call in calls_of(message)]
    ran = "\n".join(str(text) for call in calls if call.tool != "submit" for text in call.arguments.values())
    habits = [rollout.ending.value]
    habits += [name for name in commands_of(rollout.family) if re.search(FAMILIES[rollout.family].habits[name], ran)]
    if rollout.reward == 0 and _claims_success(rollout) and not _CHANGE.search(ran):
        habits.append(EMPTY_CLAIM)
    return habits


def _claims_success(rollout: Rollout) -> bool:
    if rollout.ending not in (Ending.SUBMITTED, Ending.NO_CALL) or not rollout.messages:
        return False
    last = rollout.messages[-1]
    answers = [str(text) for call in calls_of(last) if call.tool == "submit" for text in call.arguments.values()]
    words = " ".join(answers) or last["content"]
    return bool(_CLAIM.search(words)) and not _DENIAL.search(words)
