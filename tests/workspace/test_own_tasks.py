"""Tasks in YAML on a user's own tables, played on real Spark."""

import hashlib
import shutil
from datetime import date, datetime
from decimal import Decimal
from functools import partial

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake

from delta_world.core.errors import UserError
from delta_world.tasks.draw import Draw
from delta_world.tasks.own import load_taskset
from delta_world.tasks.task import Task
from delta_world.workspace.fixture import Fixture, SetUp, UserTable
from delta_world.workspace.inspection import Inspection
from delta_world.workspace.statement import split_statements

pytestmark = pytest.mark.xdist_group("workspace")

VACUUM = "SET spark.databricks.delta.retentionDurationCheck.enabled = false; VACUUM {} RETAIN 0 HOURS".format
ORDERS = pa.table(
    {
        "id": pa.array(range(6), pa.uint8()),
        "customer": [7, 7, 8, 8, 9, None],
        "paid at": pa.array([datetime(2024, 1, 1 + n) for n in range(6)], pa.timestamp("ns")),
        "total": [0.1 * n for n in range(6)],
        "box": [{"size": n, "tags": ["a"]} for n in range(6)],
        "hits": pa.array([[("a", n), ("b", 0)] for n in range(6)], pa.map_(pa.string(), pa.int64())),
    }
)
FORGET = """
prompt: Customer 7 has asked to be forgotten. Remove them and their orders.
tables:
  shop.customers: customers
  shop.orders: orders.parquet
solution:
  - DELETE FROM shop.orders WHERE customer = 7
  - DELETE FROM shop.customers WHERE id = 7
"""
SOLUTION = "DELETE FROM shop.orders WHERE customer = 7; DELETE FROM shop.customers WHERE id = 7"


@pytest.fixture
def folder(tmp_path):
    """With a partitioned table that delta-rs wrote, whose log starts at a checkpoint, and a Parquet file."""
    pq.write_table(ORDERS, tmp_path / "orders.parquet")
    customers = pa.table({"id": [7, 8, 9], "area": ["a b", "c", None]})
    write_deltalake(tmp_path / "customers", customers.slice(0, 1), partition_by=["area"])
    write_deltalake(tmp_path / "customers", customers.slice(1, 1), mode="append")
    DeltaTable(tmp_path / "customers").create_checkpoint()
    write_deltalake(tmp_path / "customers", customers.slice(2), mode="append")
    (tmp_path / "customers" / "_delta_log" / f"{0:020}.json").unlink()
    return tmp_path


def task_in(folder, text):
    (folder / "mine.yaml").write_text(text)
    [family] = load_taskset(str(folder)).values()
    return Task("dev/mine/0", "task", family, family.generate(Draw("dev/mine/0"), "task", False))


def verdict(workspace, task, sql="", answer=None):
    with workspace.built(task.fixture) as sandbox:
        for statement in split_statements(sql):
            outcome = sandbox.run(statement)
            assert not outcome.error, outcome.observation
        return task.verify(Inspection(sandbox, partial(workspace.built, task.fixture)), answer)


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path: (hashlib.sha256(path.read_bytes()).digest(), path.stat().st_nlink) for path in files}


def test_any_route_to_the_solutions_tables_passes_and_harm_does_not(workspace, folder):
    task = task_in(folder, FORGET)
    before = contents(folder)
    other_route = (
        "CREATE TEMP VIEW kept AS SELECT * FROM shop.orders WHERE NOT customer <=> 7 ORDER BY id DESC;"
        "INSERT OVERWRITE shop.orders SELECT * FROM kept; DELETE FROM shop.customers WHERE area = 'a b'"
    )
    assert verdict(workspace, task, other_route).reward == 1
    for sql, (reason, damage) in {
        "": ("customers has 3 rows, not 2", False),
        "DELETE FROM shop.orders WHERE id = 0": ("customers has 3 rows, not 2", False),
        "DELETE FROM shop.orders WHERE customer = 8": ("orders has lost rows that it must keep", True),
        "COMMENT ON TABLE shop.orders IS 'mine'": ("The definition of workspace.shop.orders changed", True),
        f"{SOLUTION}; UPDATE shop.orders SET box.size = 0": ("not the right values", True),
        f"{SOLUTION}; {VACUUM('shop.customers')}": ("can no longer be read", True),
        "DROP TABLE shop.customers; CREATE TABLE shop.customers (id BIGINT)": ("not the original table", True),
    }.items():
        found = verdict(workspace, task, sql)
        assert (found.reward, found.damage) == (0, damage) and reason in found.reason, found
    assert contents(folder) == before


def test_set_up_checks_views_and_answers(workspace, folder):
    task = task_in(
        folder,
        """
prompt: Go.
tables: {shop.orders: orders.parquet}
setup: CREATE TABLE shop.notes AS SELECT 1 AS n
solution: CREATE VIEW shop.big AS SELECT id FROM shop.orders WHERE id > 3
may_change: shop.notes
checks: SELECT count(*) < 3 FROM shop.notes
answer_query: SELECT sum(total) FROM shop.orders
""",
    )
    view = "CREATE VIEW shop.big AS SELECT id FROM shop.orders WHERE id {}".format
    assert verdict(workspace, task, view("IN (4, 5); INSERT INTO shop.notes VALUES (2)"), "1.50").reward == 1
    assert "not the right values" in verdict(workspace, task, view("< 2"), "1.5").reason
    assert "Check 1" in verdict(workspace, task, view("> 3; INSERT INTO shop.notes VALUES (2), (3)"), "1.5").reason
    assert "not 1.6" in verdict(workspace, task, view("> 3"), "1.6").reason


def test_a_look_alike_of_a_set_up_table_fails_and_a_nearly_whole_answer_passes(workspace, folder):
    setup = "CREATE TABLE notes AS SELECT {} AS n".format
    task = task_in(folder, f"prompt: Go.\nsetup: {setup(1)}\nanswer_query: SELECT 0.7D + 0.2D + 0.1D")
    assert verdict(workspace, task, answer="1.0").reward == 1
    assert "not the right values" in verdict(workspace, task, f"DROP TABLE notes; {setup(2)}", "1").reason


@pytest.mark.parametrize(("key", "line"), [("solution", 5), ("setup", 5), ("checks", 5)])
def test_the_authors_broken_statement_is_not_scored_and_its_line_is_named(workspace, folder, key, line):
    text = f"prompt: Go.\nanswer: 1\n{key}:\n  - SELECT true\n  - SELECT nothing\n"
    with pytest.raises(UserError, match=rf"mine\.yaml, line {line}: .*UNRESOLVED_COLUMN"):
        verdict(workspace, task_in(folder, text))


def test_a_table_that_spark_wrote_with_every_feature_loads(workspace, tmp_path):
    features = (
        "'delta.enableDeletionVectors' = true, 'delta.columnMapping.mode' = 'name', 'delta.checkpointPolicy' = 'v2'"
    )
    script = (
        f"CREATE TABLE t TBLPROPERTIES ({features}, 'delta.checkpointInterval' = 2)"
        " AS SELECT id, named_struct('a', array(id)) AS s FROM range(0, 6, 1, 1);"
        "DELETE FROM t WHERE id = 0; DELETE FROM t WHERE id = 1; DELETE FROM t WHERE id = 2"
    )
    with workspace.built(Fixture((), setup=(SetUp(script, "here"),))) as sandbox:
        shutil.copytree(sandbox.folder / "default.db" / "t", tmp_path / "t")
    for version in (0, 1):
        (tmp_path / "t" / "_delta_log" / f"{version:020}.json").unlink()
    task = task_in(tmp_path, "prompt: Go.\ntables: {t: t}\nanswer_query: SELECT sum(s.a[0]) FROM t")
    before = contents(tmp_path)
    assert verdict(workspace, task, answer="12").reward == 1
    # Only a deletion vector's file goes.
    assert (
        "Version 2 of workspace.default.t can no longer be read" in verdict(workspace, task, VACUUM("t"), "12").reason
    )
    assert contents(tmp_path) == before


def test_a_csv_file_reads_alike_however_it_was_saved(workspace, tmp_path):
    saved = {
        "plain.csv": "id,zip,paid,day,ok\n1,007,1.5,2024-01-02,true\n2,,2,,false\n",
        "SHEET.CSV": "\ufeff;;;;;\r\nid;zip; paid ;day;ok;\r\n1;007;1,5;2024-01-02;TRUE;\r\n;;;;;\r\n\r\n"
        "2;;2;;FALSE;\r\n",
        "tabs.tsv": '"id"\tzip\tpaid\tday\tok\n1\t"007"\t1.5\t2024-01-02\tTrue\n2\t\t2\t\tFalse',
    }
    tables = tuple(UserTable(f"workspace.s.t{n}", tmp_path / name, "") for n, name in enumerate(saved))
    for table, text in zip(tables, saved.values(), strict=True):
        table.path.write_bytes(text.encode())
    with workspace.built(Fixture((), user_tables=tables)) as sandbox:
        state = Inspection(sandbox)
        for table in tables:
            assert [name for name, _ in state.facts(table.name).columns] == ["id", "zip", "paid", "day", "ok"]
            assert state.rows(table.name) == [(1, "007", 1.5, date(2024, 1, 2), True), (2, None, 2.0, None, False)]
        assert state.sql("SELECT CAST(sum(paid) AS DECIMAL(3, 1)) FROM s.t1") == [(Decimal("3.5"),)]
