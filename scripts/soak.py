"""Play 2,000 episodes with the cache off, and show that nothing in the service grows.

They include the solver and an agent that does nothing on 400 tasks of dev and test-ood-hard, of each `--taskset`'s
families. The rest are short episodes that read, write, fail, make a view or use Python. It opens with 64 solver
episodes at once.
Exits with 1 if the solver fails a task, doing nothing passes one, or Spark had to be restarted.
"""

import argparse
import asyncio
import math
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from delta_world.core.environment import STUDY, Call
from delta_world.core.settings.workspace import WorkspaceSettings
from delta_world.service.bench import play_all
from delta_world.service.client import connect
from delta_world.service.launcher import own_service
from delta_world.service.workloads import Play, recorded
from delta_world.tasks import TASKSETS, families_of, get_task

TASKS = 400
A_ROUND = 40
SPLITS = ("dev", "test-ood-hard")
AT_FIRST = 64
OTHER_EPISODES = (
    ("run_sql", "query", "SELECT count(*) FROM {table}"),
    ("run_sql", "query", "INSERT INTO {table} SELECT * FROM {table} LIMIT 1"),
    ("run_sql", "query", "SELECT nothing FROM {table}"),
    ("run_sql", "query", "CREATE TEMP VIEW v AS SELECT * FROM {table}; DESCRIBE v"),
    ("run_sql", "query", "ALTER TABLE {table} ADD COLUMN extra INT"),
    ("run_python", "code", "spark.table('{table}').columns"),
)


def solved(task: str) -> Play:
    return Play(task, lambda: get_task(task).solve())


def other(task: str, number: int) -> Play:
    table = get_task(task).fixture.tables[0]
    tool, argument, text = OTHER_EPISODES[number % len(OTHER_EPISODES)]
    return recorded(task, [Call(tool, {argument: text.format(table=table.name)})])


def tasks_of(families: Sequence[str]) -> list[str]:
    numbers = range(math.ceil(TASKS / len(SPLITS) / len(families)))
    return [f"{split}/{family}/{n}" for n in numbers for split in SPLITS for family in families][:TASKS]


def usage(service: psutil.Process, folder: Path) -> str:
    totals: Counter[str] = Counter()
    for process in (service, *service.children(recursive=True)):
        with suppress(psutil.Error):
            totals["java MB" if process.name() == "java" else "python MB"] += process.memory_info().rss // 10**6
            totals.update({"processes": 1, "open files": process.num_fds(), "threads": process.num_threads()})
    sizes = {}
    for path in folder.rglob("*"):
        with suppress(OSError):
            sizes[path.stat().st_ino] = path.stat().st_size
    totals["disk MB"] = sum(sizes.values()) // 10**6
    return ", ".join(f"{count} {name}" for name, count in totals.items())


def java_of(service: psutil.Process) -> list[int]:
    return [child.pid for child in service.children() if child.name() == "java"]


async def soak(folder: Path, every: Sequence[str]) -> bool:
    passes: Counter[str] = Counter()
    async with (
        own_service(WorkspaceSettings(cache=False, cache_dir=folder)) as service,
        connect(WorkspaceSettings(url=service.url), token=service.token) as environment,
    ):
        process, start = psutil.Process(service.process.pid), time.monotonic()
        java = java_of(process)
        first = every[:AT_FIRST]
        passes["solver"] += sum(
            e.reward == 1 for e in await play_all(environment, [*map(solved, first)], at_once=AT_FIRST)
        )
        print(f"{passes['solver']} of {AT_FIRST} solver episodes started at once scored 1", flush=True)
        for number in range(0, TASKS, A_ROUND):
            tasks = every[number : number + A_ROUND]
            plays = [("solver", solved(task)) for task in tasks if task not in first]
            for index, task in enumerate(tasks):
                plays += [("nothing", recorded(task, [])), *(("other", other(task, 3 * index + k)) for k in range(3))]
            plays.sort(key=lambda item: tasks.index(item[1].task))
            for (agent, _), episode in zip(plays, await play_all(environment, [p for _, p in plays]), strict=True):
                passes[agent] += episode.reward == 1
            done = 5 * (number + A_ROUND)
            print(f"{done} episodes, {time.monotonic() - start:.0f} s: {usage(process, folder)}", flush=True)
        restarted = java_of(process) != java
    print(f"Of {TASKS} tasks the solver passed {passes['solver']}, and doing nothing passed {passes['nothing']}.")
    print("Spark was restarted." if restarted else "One Spark server ran them all.")
    return passes["solver"] == TASKS and not passes["nothing"] and not restarted


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--taskset", action="append", choices=TASKSETS, help=f"may be repeated (default: {STUDY})")
    chosen = tasks_of(families_of(parser.parse_args().taskset or [STUDY]))
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(not asyncio.run(soak(Path(scratch), chosen)))
