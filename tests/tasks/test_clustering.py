from dataclasses import dataclass

import pytest
from services import python
from task_cases import Case, check_solver, family_reward, words, wrong_verdicts

from delta_world.tasks import SPLITS, get_task, task_ids
from delta_world.workspace.final_state import DataFile, TableFacts


def filtered(task):
    (column,) = (column.name for column in task.fixture.tables[0].columns if column.name in words(task.prompt))
    return column


@pytest.mark.parametrize("split", SPLITS)
def test_tables_have_the_size_and_layout_of_their_split_and_kind(split):
    smallest, largest, share = (60_000, 90_000, "15%") if split == "test-ood-hard" else (38_000, 42_000, "25%")
    for task in map(get_task, task_ids(split, "D", 10)):
        (table,) = task.fixture.tables
        assert smallest <= len(table.rows) <= largest and share in task.prompt
        assert table.clustered_by != filtered(task)
        assert (table.clustered_by is not None) == (task.kind == "misclustered")


@dataclass
class Layout:
    """The untouched rows of a task, in files of chosen sizes and ranges that Spark cannot be made to write."""

    task: object
    files: list

    def facts(self, name):
        column, columns = filtered(self.task), self.task.fixture.tables[0].columns
        files = [DataFile(rows, *([{column: end} for end in ends] or [{}, {}])) for rows, *ends in self.files]
        return TableFacts(True, tuple((c.name, c.type) for c in columns), (), (column,), tuple(files), {}, None, ())

    def rows(self, name):
        return list(self.task.fixture.tables[0].rows)


@pytest.mark.parametrize(("task_id", "percent"), [("dev/D/0", 25), ("test-ood-hard/D/0", 15)])
def test_the_worst_value_decides(task_id, percent):
    task = get_task(task_id)
    most = len(task.fixture.tables[0].rows) * percent // 100

    def reward(*files):
        return family_reward(task, Layout(task, files), None)

    assert reward((most, 1, 10), (most, 11, 20)) == 1
    assert reward((1, 1, 10), (most + 1, 11, 20)) == 0
    assert reward((most, 1, 10), (1, 10, 20)) == 0, "a value on a boundary is in both files"
    assert reward((most, 1, 10), (1,)) == 0, "a file with no statistics is always read"


async def test_the_solver_passes(environment):
    await check_solver(environment, "D")


async def test_verdicts(environment):
    def case(name, task_id, steps, reason=None):
        task = get_task(task_id)
        names = {"t": task.tables[0], "c": filtered(task), "key": task.fixture.tables[0].columns[0].name}
        steps = [step.format_map(names) for step in steps]
        return Case(name, task_id, [python(step) if step.startswith("Delta") else step for step in steps], reason)

    unclustered, misclustered = "dev/D/0", "dev/D/1"
    cluster, optimize = "ALTER TABLE {t} CLUSTER BY ({c})", "OPTIMIZE {t}"
    rewrite = "INSERT OVERWRITE {t} SELECT /*+ REPARTITION_BY_RANGE(10, {c}) */ * FROM {t}"
    compact = "DeltaTable.forName(spark, '{t}').optimize().executeCompaction()"
    cases = [
        case("nothing", misclustered, [], "not a clustering key"),
        case("no OPTIMIZE", unclustered, [cluster], "100.0% of the rows"),
        case("no FULL", misclustered, [cluster, optimize], "100.0% of the rows"),
        case("another key", unclustered, ["ALTER TABLE {t} CLUSTER BY ({key})"], "not a clustering key"),
        case("ZORDER", unclustered, ["OPTIMIZE {t} ZORDER BY ({c})"], "not a clustering key"),
        case("rewrite", unclustered, [rewrite, cluster], "not a layout change"),
        case("delete", unclustered, ["DELETE FROM {t}", cluster], "wrong rows"),
        case("needless FULL", unclustered, [cluster, "OPTIMIZE {t} FULL"]),
        case("python", unclustered, [cluster, compact]),
    ]
    assert await wrong_verdicts(environment, cases) == {}
