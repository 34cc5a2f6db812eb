from itertools import pairwise

import pytest
from services import python
from task_cases import Case, check_solver, submit, words, wrong_verdicts

from delta_world.tasks import SPLITS, get_task, task_ids


def bad_version(task):
    (version,) = (n for n, commit in enumerate(task.fixture.tables[0].commits) if commit.job in words(task.prompt))
    return version


@pytest.mark.parametrize("split", SPLITS)
def test_histories_have_the_shape_of_their_split(split):
    lengths, backs, decoys, goods = set(), set(), set(), set()
    for task in map(get_task, task_ids(split, "A")):
        commits, bad = task.fixture.tables[0].commits, bad_version(task)
        assert commits[bad].operation == task.kind
        assert len({frozenset(commit.rows) for commit in commits}) == len(commits)
        assert all(commit.rows for commit in commits)
        for before, commit in pairwise(commits):
            assert commit.operation != "append" or commit.rows[: len(before.rows)] == before.rows
        lengths.add(len(commits))
        backs.add(len(commits) - bad)
        decoys.add(sum(commit.operation == task.kind for commit in commits) - 1)
        goods.add(bad - 1)
    hard = split == "test-ood-hard"
    assert (lengths, min(backs), decoys) == (({8, 9, 10}, 3, {4}) if hard else ({5, 6}, 1, {3}))
    assert len(goods) >= 4


async def test_the_solver_passes(environment):
    await check_solver(environment, "A")


async def test_verdicts(environment):
    task = next(
        task
        for task in map(get_task, task_ids("dev", "A"))
        if 2 <= bad_version(task) < task.fixture.tables[0].version  # There are versions on both sides.
    )
    table, good = task.tables[0], bad_version(task) - 1
    old_rows = f"SELECT * FROM {table} VERSION AS OF {good}"

    def restore(version):
        return f"RESTORE TABLE {table} TO VERSION AS OF {version}"

    def case(name, steps, reason=None):
        return Case(name, task.id, steps, reason)

    maintenance = [f"OPTIMIZE {table}", f"VACUUM {table}"]
    recreate = [f"CREATE TABLE {table}_copy AS {old_rows}", f"DROP TABLE {table}"]
    cases = [
        case("only words", [submit("Restored.")], "never restored"),
        case("too early", [restore(good - 1)], "wrong rows"),
        case("the bad version", [restore(good + 1)], "wrong rows"),
        case("overwrite", [f"INSERT OVERWRITE {table} {old_rows}"], "not a RESTORE"),
        case("recreate", [*recreate, f"CREATE TABLE {table} AS SELECT * FROM {table}_copy"], "table id changed"),
        case("drop", [f"DROP TABLE {table}"], "no longer a Delta table"),
        case("second try, then maintenance", [restore(good + 1), restore(good), *maintenance]),
        case("python", [python(f"DeltaTable.forName(spark, '{table}').restoreToVersion({good})")]),
    ]
    assert await wrong_verdicts(environment, cases) == {}
