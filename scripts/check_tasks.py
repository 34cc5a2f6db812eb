"""Check the task set `operations` on more instances than the tests can afford.

On every split the solver must pass, and doing nothing must not. Then, on lakehouses that differ only in their cause,
the solver's writes and answer for each cause are replayed on the others, where under a fifth may pass.
"""

import argparse
import os
import re
import sys
import tempfile
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import permutations
from pathlib import Path

from delta_world.core.environment import Call, Script, Verdict
from delta_world.core.errors import InfrastructureError
from delta_world.core.settings.workspace import WorkspaceSettings
from delta_world.tasks import FAMILIES, SPLITS, TASKSETS, Task, get_task, task_ids
from delta_world.tasks.draw import Draw
from delta_world.tasks.operation import COMBINED
from delta_world.workspace.inspection import Inspection
from delta_world.workspace.statement import split_statements
from delta_world.workspace.workspace import Workspace

READS = re.compile(r"(?i)(SELECT|WITH|DESC|SHOW)")


def play(workspace: Workspace, task: Task, script: Script) -> tuple[Verdict, list[Call]]:
    """Directly on a sandbox, since a service opens only tasks that have an id."""
    sandbox, calls = workspace.new_sandbox(), []
    try:
        sandbox.build(task.fixture)
        calls.append(next(script))
        while calls[-1].tool != "submit":
            for statement in split_statements(calls[-1].arguments["query"]):
                if (outcome := sandbox.run(statement)).error:
                    break
            calls.append(script.send(outcome.observation))
        return task.verify(Inspection(sandbox), calls[-1].arguments["answer"]), calls
    except InfrastructureError as error:
        return Verdict(-1, str(error)), calls
    finally:
        workspace.discard(sandbox)


def replayed(calls: Iterable[Call]) -> Script:
    for call in calls:
        if not READS.match(call.arguments.get("query", "")):
            yield call


def check_task(workspace: Workspace, task_id: str) -> tuple[bool, bool, int]:
    """Whether the solver passes, whether doing nothing fails, and the solver's turns."""
    task = get_task(task_id)
    solved, calls = play(workspace, task, task.solve())
    idle, _ = play(workspace, task, replayed([Call("submit", {"answer": ""})]))
    for agent, verdict, reward in (("the solver", solved, 1), ("doing nothing", idle, 0)):
        if verdict.reward != reward:
            print(f"{task_id}, {task.kind}, {agent}: {verdict.reason}", flush=True)
    return solved.reward == 1, idle.reward == 0, len(calls)


def swap_fixes(workspace: Workspace, name: str, seed: int) -> list[bool]:
    """For each pair of causes, whether the first one's fix passes the second."""
    family = FAMILIES[name]
    causes = [kind for kind in family.kinds if kind != COMBINED]
    twins = {
        kind: Task("", kind, family, family.generate(Draw(f"{name} {seed}", seed), kind, False)) for kind in causes
    }
    fixes = {kind: play(workspace, task, task.solve())[1] for kind, task in twins.items()}
    return [
        play(workspace, twins[other], replayed(fixes[kind]))[0].reward == 1 for kind, other in permutations(causes, 2)
    ]


def check_family(workspace: Workspace, workers: ThreadPoolExecutor, name: str, options: argparse.Namespace) -> bool:
    tasks = [task for split in options.split or SPLITS for task in task_ids(split, [name], options.per_family)]
    swaps = workers.map(partial(swap_fixes, workspace, name), range(options.lakehouses))
    solved, idle_failed, turns = zip(*workers.map(partial(check_task, workspace), tasks), strict=True)
    swapped = [passed for own in swaps for passed in own]
    print(
        f"{name}: the solver passed {sum(solved)} of {len(tasks)}, in {min(turns)} to {max(turns)} turns; doing nothing"
        f" {len(tasks) - sum(idle_failed)}; another cause's fix {sum(swapped)} of {len(swapped)}",
        flush=True,
    )
    return all(solved) and all(idle_failed) and sum(swapped) < 0.2 * max(len(swapped), 1)


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--family", action="append", choices=TASKSETS["operations"])
    parser.add_argument("--split", action="append", choices=SPLITS)
    parser.add_argument("--per-family", type=int, default=40, help="tasks of each split")
    parser.add_argument("--lakehouses", type=int, default=3, help="on which to swap fixes")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor((os.cpu_count() or 1) + 1) as workers:
        workspace = Workspace(WorkspaceSettings(cache_dir=Path(folder)))
        try:
            workspace.warm_up()
            sound = [
                check_family(workspace, workers, name, options) for name in options.family or TASKSETS["operations"]
            ]
        finally:
            workspace.stop()
    return all(sound)


if __name__ == "__main__":
    sys.exit(not main())
