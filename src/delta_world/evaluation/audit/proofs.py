"""Prove instances solvable, by playing the scripted solver on the workspace."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from delta_world.core.environment import Environment
from delta_world.core.errors import InfrastructureError
from delta_world.core.progress import Progress
from delta_world.evaluation.audit.attempts import Attempt, Step, steps_of
from delta_world.rollout.concurrency import map_concurrently
from delta_world.rollout.solver_policy import demonstrate

_AT_ONCE = 8
_TIMED_OUT = "[TIMEOUT]"


@dataclass(frozen=True)
class Proof:
    outcome: Literal["solvable", "broken", "unproved"]
    """`unproved` says nothing of the task: the solver could not be played on it."""
    reason: str
    steps: list[Step] = field(default_factory=list)


async def prove(tasks: Mapping[str, Attempt], environment: Environment, progress: Progress) -> dict[str, Proof]:
    """Each task comes with a stored attempt at it, to check that it is still the same task."""
    with progress.bar("solving", len(tasks)) as advance:

        async def one(attempt: Attempt) -> Proof:
            proof = await _prove(attempt, environment)
            advance()
            return proof

        return dict(zip(tasks, await map_concurrently(one, list(tasks.values()), _AT_ONCE), strict=True))


async def _prove(attempt: Attempt, environment: Environment) -> Proof:
    try:
        shown = await demonstrate(environment, attempt.task)
    except InfrastructureError as error:
        return Proof("unproved", str(error))
    except (ValueError, LookupError) as error:
        return Proof("broken", f"The solver could not read a tool's output: {type(error).__name__}: {error}")
    if not any(shown.prompt in message["content"] for message in attempt.messages if message["role"] == "user"):
        return Proof("unproved", "The models were given another prompt, so the task's generator has changed since.")
    if shown.verdict.reward == 1:
        return Proof("solvable", shown.verdict.reason, steps_of(shown.messages))
    call, result = shown.calls[-1]
    if not result.error:
        return Proof("broken", shown.verdict.reason)
    failure = f"The solver's `{' '.join(map(str, call.arguments.values()))}` gave {result.observation.splitlines()[0]}"
    return Proof("unproved" if _TIMED_OUT in result.observation else "broken", failure)
