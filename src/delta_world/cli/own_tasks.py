"""The command for the author of a task set."""

import asyncio
from argparse import Namespace

from delta_world.cli.options import JSON, SETTINGS, WORKSPACE, command, option, workspace_from
from delta_world.core.environment import Call, Environment
from delta_world.core.errors import UserError
from delta_world.core.progress import Progress
from delta_world.core.settings.schema import taskset_name
from delta_world.core.settings.workspace import WorkspaceSettings
from delta_world.rollout.solver_policy import demonstrate
from delta_world.tasks import FAMILIES, families_of, get_task, task_ids
from delta_world.tasks.own.yaml_family import KIND
from delta_world.tasks.parameters import ROWS_TO_SPLIT


@command(
    option("taskset", metavar="FOLDER", help="a folder of tasks, or an installed task set's name"),
    option("--per-family", type=int, default=2, metavar="N", help="instances of train, and of dev (default: 2)"),
    WORKSPACE,
    JSON,
    *SETTINGS,
)
def check_command(arguments: Namespace, progress: Progress) -> int:
    """Check your own tasks: each file is sound, its solution passes, and doing nothing fails. Exits with 1 if not."""
    families = families_of([taskset_name(arguments.taskset)])
    tasks = [task for split in ("train", "dev") for task in task_ids(split, families, arguments.per_family)]
    faulty = asyncio.run(_check(families, tasks, workspace_from(arguments), progress))
    progress.line(f"{len(families) - faulty} of {len(families)} families are sound.")
    return int(faulty > 0)


async def _check(families: list[str], tasks: list[str], settings: WorkspaceSettings, progress: Progress) -> int:
    from delta_world.service.client import connect

    faulty, shown = 0, set[str]()
    async with connect(settings) as environment:
        for name in families:
            own = [get_task(task) for task in tasks if task.split("/")[1] == name]
            distinct = {(task.prompt, repr(task.fixture)): task.id for task in reversed(own)}
            fault = None
            for task in reversed(distinct.values()):
                fault = fault or await _fault(environment, task)
            faulty += fault is not None
            for table in () if fault else own[0].fixture.user_tables:
                if table.path.suffix.lower() in (".csv", ".tsv") and table.signature not in shown:
                    shown.add(table.signature)
                    progress.line(
                        f"{table.path.name} is read as ({await _columns(environment, own[0].id, table.name)})."
                    )
            record = {"family": name, "instances": len(distinct), "fault": fault}
            progress.record(record, f"{name}: {fault or _verdict(name, len(distinct))}")
    return faulty


async def _fault(environment: Environment, task: str) -> str | None:
    try:
        episode = await environment.open(task)
        try:
            idle = await episode.finish()
        finally:
            await episode.close()
        solved = FAMILIES[episode.family].solve and (await demonstrate(environment, task)).verdict
    except UserError as error:
        return str(error)
    if solved and solved.reward != 1:
        return (
            f"the solution fails {task}, as one does that depends on time or chance or breaks a check. {solved.reason}"
        )
    if idle.reward == 1:
        return f"doing nothing passes {task}. A solution must change rows, columns or properties, or give an answer."
    return None


async def _columns(environment: Environment, task: str, table: str) -> str:
    episode = await environment.open(task)
    try:
        described = await episode.call(Call("run_sql", {"query": f"DESCRIBE {table}"}))
    finally:
        await episode.close()
    return ", ".join(" ".join(row.split(" | ")[:2]) for row in described.observation.splitlines()[1:])


def _verdict(name: str, instances: int) -> str:
    family = FAMILIES[name]
    said = "the solution passes" if family.solve else "there is no solution to try"
    said += f", and doing nothing fails ({instances} tried)."
    if family.kinds == (KIND,) and len(family.parameters.rows() if family.parameters else ()) < ROWS_TO_SPLIT:
        said += f" With under {ROWS_TO_SPLIT} rows of `parameters`, its splits share instances."
    return said
