"""Our own writer and reader of Delta tables, against Spark's."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from delta_world.service import states
from delta_world.service.metrics import ServiceMetrics
from delta_world.tasks.checks import Unmet
from delta_world.tasks.unchanged import require_unchanged
from delta_world.workspace.fixture import Column, Commit, Fixture, Table, View
from delta_world.workspace.inspection import Inspection
from delta_world.workspace.statement import split_statements

pytestmark = pytest.mark.xdist_group("workspace")

COLUMNS = (Column("id", "INT"), Column("s", "STRING"))
STEPS = [
    ("CREATE TABLE s.spark AS FROM VALUES (1, 'a'), (2, NULL) v(id, s)", Commit("create", ((1, "a"), (2, None)))),
    ("INSERT INTO s.spark VALUES (3, 'c')", Commit("append", ((1, "a"), (2, None), (3, "c")))),
    (
        "INSERT OVERWRITE s.spark VALUES (4, 'd'), (5, 'e'), (6, 'f')",
        Commit("overwrite", ((4, "d"), (5, "e"), (6, "f"))),
    ),
    ("DELETE FROM s.spark WHERE id = 4", Commit("delete", ((5, "e"), (6, "f")), predicate="id = 4")),
    ("UPDATE s.spark SET s = 'x' WHERE id = 5", Commit("update", ((5, "x"), (6, "f")), predicate="id = 5")),
    (
        "MERGE INTO s.spark t USING (FROM VALUES (6, 'y'), (7, 'z') v(id, s)) v ON t.id = v.id"
        " WHEN MATCHED THEN UPDATE SET * WHEN NOT MATCHED THEN INSERT *",
        Commit("merge", ((5, "x"), (6, "y"), (7, "z")), predicate="id = id"),
    ),
]
OURS = Table("workspace.s.ours", COLUMNS, tuple(commit for _, commit in STEPS))


@pytest.fixture
def sandbox(workspace):
    sandbox = workspace.new_sandbox()
    sandbox.build(Fixture((OURS,)))
    yield sandbox
    workspace.discard(sandbox)


def run(sandbox, statement):
    return sandbox.session.query(statement, 300).rows


def test_the_history_is_the_one_that_spark_writes(sandbox):
    for statement, _ in STEPS:
        run(sandbox, statement)
    columns = "version, operation, readVersion, isolationLevel, isBlindAppend, engineInfo, operationParameters"
    ours, sparks = (
        run(sandbox, f"SELECT {columns}, operationMetrics FROM (DESCRIBE HISTORY s.{name}) ORDER BY version")
        for name in ("ours", "spark")
    )
    for (*our_facts, our_parameters, our_metrics), (*facts, parameters, metrics) in zip(ours, sparks, strict=True):
        assert our_facts == facts
        assert our_parameters.keys() == parameters.keys()
        assert all(value == parameters[name] for name, value in our_parameters.items() if name != "predicate")
        assert all(value == metrics[name] for name, value in our_metrics.items() if "Bytes" not in name)
    for version, (_, commit) in enumerate(STEPS):
        assert run(sandbox, f"FROM s.ours VERSION AS OF {version} ORDER BY id") == list(commit.rows)
    state = Inspection(sandbox)
    assert state.facts("workspace.s.ours").files == state.facts("workspace.s.spark").files
    assert state.facts("workspace.s.ours").original and not state.facts("workspace.s.spark").original


@pytest.mark.parametrize(
    "statements",
    [
        [
            "ALTER TABLE s.ours SET TBLPROPERTIES ('delta.columnMapping.mode' = 'name')",
            "ALTER TABLE s.ours SET TBLPROPERTIES ('delta.enableTypeWidening' = true)",
            "ALTER TABLE s.ours DROP COLUMN s",
            "ALTER TABLE s.ours ADD COLUMN s STRING FIRST",
            "ALTER TABLE s.ours ALTER COLUMN id TYPE BIGINT",
            "INSERT INTO s.ours VALUES ('new', 3000000000)",
        ],
        [
            "ALTER TABLE s.ours SET TBLPROPERTIES ('delta.enableDeletionVectors' = true)",
            "DELETE FROM s.ours WHERE id = 6",
        ],
        ["RESTORE s.ours TO VERSION AS OF 1", "ALTER TABLE s.ours ADD COLUMN d DATE"],
    ],
    ids=["mapped and widened", "deletion vectors", "restored"],
)
def test_a_verifier_reads_the_rows_that_spark_does(sandbox, statements):
    for statement in statements:
        run(sandbox, statement)
    rows = Inspection(sandbox).rows(OURS.name)
    assert sorted(rows, key=json.dumps) == sorted(run(sandbox, "FROM s.ours"), key=json.dumps) != list(OURS.rows)


def test_a_view_that_no_task_asks_to_change_must_stay(workspace):
    view = View("workspace.s.seen", "SELECT id FROM workspace.s.ours QUALIFY rank() OVER (ORDER BY id) < 9")
    fixture, sandbox = Fixture((OURS,), (view,)), workspace.new_sandbox()
    sandbox.build(fixture)
    require_unchanged(Inspection(sandbox), fixture, {})
    for change in (
        "ALTER VIEW s.seen AS SELECT id FROM workspace.s.ours",
        "ALTER VIEW s.seen SET TBLPROPERTIES ('note' = 'x')",
        f"CREATE OR REPLACE VIEW s.seen (other) AS {view.query}",
        f"CREATE OR REPLACE VIEW s.seen COMMENT 'x' AS {view.query}",
        "ALTER VIEW s.seen RENAME TO s.moved",
    ):
        run(sandbox, change)
        with pytest.raises(Unmet, match=view.name):
            require_unchanged(Inspection(sandbox), fixture, {})
        run(sandbox, f"CREATE OR REPLACE VIEW s.seen AS {view.query}")
        require_unchanged(Inspection(sandbox), fixture, {})
    workspace.discard(sandbox)


def test_the_server_keeps_no_log_of_its_work(sandbox):
    log = sandbox.folder.parent / "server" / "java.log"
    before = log.stat().st_size
    run(sandbox, "DELETE FROM s.ours WHERE id = 5")
    assert log.stat().st_size == before


def test_a_fork_shares_nothing_that_changes(workspace, sandbox):
    [write] = split_statements("ALTER TABLE s.ours SET TBLPROPERTIES ('delta.checkpointInterval' = 1)")
    assert sandbox.run(write).changed
    snapshot = sandbox.snapshot(workspace.new_folder())
    before = {path: path.read_bytes() for path in snapshot.folder.rglob("*") if path.is_file()}
    assert any(path.name == "_last_checkpoint" for path in before)
    fork = workspace.new_sandbox()
    fork.fork(snapshot)
    run(fork, "DELETE FROM s.ours")
    workspace.discard(fork)
    assert {path: path.read_bytes() for path in snapshot.folder.rglob("*") if path.is_file()} == before
    assert run(sandbox, "FROM s.ours ORDER BY id") == list(OURS.rows)


async def test_snapshots_are_bounded_when_no_sandbox_is_ever_given_back(workspace):
    """As with the cache off."""
    scratch = workspace.new_folder().parent
    before = set(scratch.iterdir())
    with ThreadPoolExecutor(1) as workers:
        pool = states.StatePool(workspace, workers, ServiceMetrics(), snapshots=2)
        for task in (f"dev/A/{number}" for number in range(4)):
            await pool.discard(await pool.take(states.State(task, task)))
    assert len(set(scratch.iterdir()) - before) == 2
