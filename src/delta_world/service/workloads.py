"""The episodes that `bench` plays."""

from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass
from functools import partial

from delta_world.core.environment import STUDY, Call
from delta_world.tasks import TASKSETS, get_task

GROUP_SIZE = 8
_WRITERS = (2, 5)
_SCRATCH = "workspace.default.bench_scratch"


@dataclass(frozen=True)
class Play:
    task: str
    script: Callable[[], Generator[Call, str, None]]
    """Yields each call, and is sent its observation."""


def groups(
    split: str, per_family: int, size: int = GROUP_SIZE, families: Sequence[str] = TASKSETS[STUDY]
) -> list[Play]:
    """Groups of the solver's episodes. Each rollout makes a query of its own, and two in a group a write too."""
    tasks = [f"{split}/{family}/{number}" for number in range(per_family) for family in families]
    return [Play(task, partial(_varied, task, slot)) for task in tasks for slot in range(size)]


def recorded(task: str, calls: Sequence[Call]) -> Play:
    def script() -> Generator[Call, str, None]:
        for call in calls:  # noqa: UP028  (a list's iterator cannot be sent to)
            yield call

    return Play(task, script)


def _varied(task_id: str, slot: int) -> Generator[Call, str, None]:
    task = get_task(task_id)
    table, column = task.fixture.tables[0].name, task.fixture.tables[0].columns[0].name
    if task.family in TASKSETS[STUDY]:
        number, write = column, f"INSERT INTO {table} ({column}) VALUES ({-slot})"
    else:
        # A column may be of any type, and one more row may break a constraint or change the verdict.
        number, write = "length(CAST(struct(*) AS STRING))", f"CREATE TABLE {_SCRATCH} AS SELECT {slot} AS slot"
    yield Call("run_sql", {"query": f"SELECT count(*) FROM {table} WHERE {number} % 8 = {slot}"})
    if slot in _WRITERS:
        # First, so that none of the solver's statements after it can be shared.
        yield Call("run_sql", {"query": write})
    yield from task.solve()
