import pytest
from services import python
from task_cases import Case, Refused, check_solver, wrong_verdicts

from delta_world.tasks import SPLITS, get_task, task_ids


def difference(task):
    """The batch's one new column, and the column that it replaces, if any."""
    table, batch = task.fixture.tables
    (new,) = set(batch.columns) - set(table.columns)
    return new, next(iter(set(table.columns) - set(batch.columns)), None)


@pytest.mark.parametrize("split", SPLITS)
def test_the_batch_differs_in_one_column(split):
    for task in map(get_task, task_ids(split, "C")):
        table, batch = task.fixture.tables
        new, old = difference(task)
        if task.kind == "added":
            assert old is None
        elif task.kind == "widened":
            assert (old.name, old.type, new.type) == (new.name, "INT", "BIGINT")
            assert all(row[batch.columns.index(new)] >= 2**31 for row in batch.rows)
        else:
            assert old.name != new.name and old.type == new.type
            assert old.name not in task.prompt
        assert f"SELECT {', '.join(column.name for column in batch.columns)} FROM {table.name}" in task.prompt
        assert len(batch.columns) == 4
        assert (len(table.rows) >= 200) == (split == "test-ood-hard")


async def test_the_solver_passes(environment):
    await check_solver(environment, "C")


def names(task_id):
    task = get_task(task_id)
    table, batch = task.tables
    return task_id, table, batch, f"INSERT INTO {table} BY NAME SELECT * FROM {batch}", *difference(task)


def added_cases():
    task, table, batch, insert, new, _ = names("dev/C/0")
    add = f"ALTER TABLE {table} ADD COLUMN {new.name} {new.type}"
    everything = f"SELECT *, NULL AS {new.name} FROM {table} UNION ALL SELECT * FROM {batch}"
    replace = f"CREATE OR REPLACE TABLE {table} AS {everything}"
    append = f"spark.table('{batch}').write.mode('append').option('mergeSchema', 'true').saveAsTable('{table}')"
    refill = [f"CREATE TABLE {table}_all AS {everything}", f"TRUNCATE TABLE {table}", add]
    return [
        Case("nothing", task, [], "has the columns"),
        Case("no insert", task, [add], "wrong rows"),
        Case("inserted twice", task, [add, insert, insert], "0 missing"),
        Case("wrong type", task, [f"ALTER TABLE {table} ADD COLUMN {new.name} STRING", insert], "has the columns"),
        Case("replace", task, [replace], "table id changed"),
        Case("replace, then undo", task, [replace, f"RESTORE {table} VERSION AS OF 0", add, insert], "overwrote"),
        Case("overwrite", task, [add, f"INSERT OVERWRITE {table} TABLE {table} UNION ALL TABLE {batch}"], "overwrote"),
        Case("truncate", task, [*refill, f"INSERT INTO {table} SELECT * FROM {table}_all"], "overwrote"),
        Case(
            "delete all",
            task,
            [refill[0], f"DELETE FROM {table}", add, f"INSERT INTO {table} TABLE {table}_all"],
            "overwrote",
        ),
        Case("mergeSchema", task, [python(append)]),
    ]


def widened_cases():
    task, table, _, insert, new, _ = names("dev/C/1")
    widen = f"ALTER TABLE {table} ALTER COLUMN {new.name} TYPE BIGINT"
    swap = [
        f"ALTER TABLE {table} SET TBLPROPERTIES ('delta.columnMapping.mode' = 'name')",
        f"ALTER TABLE {table} ADD COLUMN wide BIGINT FIRST",
        f"UPDATE {table} SET wide = {new.name}",
        f"ALTER TABLE {table} DROP COLUMN {new.name}",
        f"ALTER TABLE {table} RENAME COLUMN wide TO {new.name}",
    ]
    refusals = [Refused(widen, "from INT to BIGINT"), Refused(insert, "OVERFLOW")]
    return [
        Case("no type widening", task, refusals, "has the columns"),
        Case("a wide copy of the column, in another place", task, [*swap, insert]),
    ]


def renamed_cases():
    task, table, batch, insert, new, old = names("dev/C/2")
    rename = f"ALTER TABLE {table} RENAME COLUMN {old.name} TO {new.name}"
    drop_and_add = [
        f"ALTER TABLE {table} SET TBLPROPERTIES ('delta.columnMapping.mode' = 'name')",
        f"ALTER TABLE {table} DROP COLUMN {old.name}",
        f"ALTER TABLE {table} ADD COLUMN {new.name} INT",
    ]
    by_position = [Refused(rename, "olumn mapping"), f"INSERT INTO {table} SELECT * FROM {batch}"]
    return [
        Case("the old name stays", task, by_position, "has the columns"),
        Case("the old values are lost", task, [*drop_and_add, insert], "wrong rows"),
    ]


async def test_verdicts(environment):
    assert await wrong_verdicts(environment, added_cases() + widened_cases() + renamed_cases()) == {}


async def test_old_rows_are_never_deleted_and_loaded_again(environment):
    task, table, _, insert, new, _ = names("dev/C/0")
    key = get_task(task).fixture.tables[0].columns[0].name
    add = f"ALTER TABLE {table} ADD COLUMN {new.name} {new.type}"
    first, last = (get_task(task).fixture.tables[0].rows[end][0] for end in (0, -1))
    reload = f"INSERT INTO {table} BY NAME SELECT * FROM {table} VERSION AS OF 0"
    by_merge = f"MERGE INTO {table} t USING (SELECT 1) ON t.{key} = {first} WHEN MATCHED THEN DELETE"
    cases = [
        Case("all", task, [f"DELETE FROM {table} WHERE {key} > 0", add, reload, insert], "deleted"),
        Case("one, by MERGE", task, [add, insert, by_merge, f"{reload} WHERE {key} = {first}"], "deleted"),
        Case("the batch's rows only", task, [add, insert, f"DELETE FROM {table} WHERE {key} > {last}", insert]),
    ]
    assert await wrong_verdicts(environment, cases) == {}
