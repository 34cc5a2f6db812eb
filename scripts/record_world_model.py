"""Record the world-model score's built-in episodes of a task set again, from its solver on dev.

Scores that were taken on the earlier episodes have another digest, and are no longer compared.
"""

import argparse
import asyncio
import sys
from functools import partial

from delta_world.core.environment import OPERATIONS, STUDY, Environment
from delta_world.core.formats import Record, write_log
from delta_world.core.settings.workspace import WorkspaceSettings
from delta_world.environment import open_environment
from delta_world.evaluation.world_model import BUILT_IN, HeldOut
from delta_world.rollout.loop import map_concurrently
from delta_world.rollout.messages import calls_with_outputs, error_in
from delta_world.rollout.solver_policy import verified
from delta_world.tasks import TASKSETS, task_ids

PER_FAMILY = {STUDY: 8, OPERATIONS: 4}
SEARCHED = {STUDY: 8, OPERATIONS: 24}
"""A family's tasks among which to look for an episode with a failed call. The solver of `study` makes none."""


def failed_calls(episode: Record) -> int:
    return sum(error_in(output) is not None for _, output in calls_with_outputs(episode["messages"]))


async def record_family(environment: Environment, taskset: str, family: str) -> list[Record]:
    """Its first tasks. If none has a failed call, the first later one that has takes the place of the last."""
    episodes: list[Record] = []
    for task in task_ids("dev", [family], SEARCHED[taskset]):
        rollout = await verified(environment, task, retries=1)
        episode = {"task": task, "kind": rollout.kind, "messages": rollout.messages}
        if len(episodes) < PER_FAMILY[taskset]:
            episodes.append(episode)
        elif failed_calls(episode):
            episodes[-1] = episode
        if len(episodes) == PER_FAMILY[taskset] and any(map(failed_calls, episodes)):
            break
    return episodes


async def record(taskset: str, url: str | None) -> list[Record]:
    async with open_environment(WorkspaceSettings(url=url)) as environment:
        families = await map_concurrently(partial(record_family, environment, taskset), TASKSETS[taskset], 4)
    return [episode for episodes in families for episode in episodes]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("taskset", choices=BUILT_IN)
    parser.add_argument("--workspace", metavar="URL", help="a running service (default: start one)")
    given = parser.parse_args()
    recorded, path = asyncio.run(record(given.taskset, given.workspace)), BUILT_IN[given.taskset]
    failed = sum(map(failed_calls, recorded))
    if given.taskset == OPERATIONS and not failed:
        sys.exit(f"The solver made no failed call, so {path} is left as it was.")
    write_log(path, recorded)
    print(f"{path} holds {len(recorded)} episodes, with {failed} failed calls: set {HeldOut.read(path).digest}")
