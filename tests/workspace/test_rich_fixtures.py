"""Fixtures with every type and table feature, as Spark reads and changes them."""

from collections import Counter
from datetime import date, datetime, timedelta
from decimal import Decimal
from itertools import count

import pytest

from delta_world.core.errors import UserError
from delta_world.tasks.checks import Unmet
from delta_world.tasks.lakehouse import Draft
from delta_world.tasks.unchanged import MayChange, require_unchanged
from delta_world.workspace.column_types import Record
from delta_world.workspace.final_state import StatementError
from delta_world.workspace.fixture import Column, Commit, Fixture, Table
from delta_world.workspace.inspection import Inspection

pytestmark = pytest.mark.xdist_group("workspace")

TYPES = {
    "key": "BIGINT",
    "day": "DATE",
    "seen": "TIMESTAMP",
    "paid": "DECIMAL(12,2)",
    "home": "STRUCT<city:STRING,tags:ARRAY<INT>>",
    "hits": "MAP<STRING,DECIMAL(4,1)>",
    "note": "STRING",
}
ROWS = [
    {
        "key": n,
        "day": date(2024, 5, n % 3) if n % 3 else None,
        "seen": datetime(2024, 5, 1, n, 30),
        "paid": Decimal(n * 101).scaleb(-2),
        "home": Record(city=f"city{n}", tags=(n, None)) if n else None,
        "hits": Record(a=Decimal("1.5"), b=None),
        "note": f"note{n}",
    }
    for n in range(9)
]


def draft(name, **layout):
    """Version n is from noon on the 10th + n of May 2024."""
    times = (datetime(2024, 5, 10, 12) + timedelta(days=n) for n in count())
    columns = {name: Column(name, kind, f"About {name}") for name, kind in TYPES.items()}
    return Draft(f"workspace.s.{name}", "A table", columns, times.__next__, **layout)


def with_history(name, **layout):
    table = draft(name, **layout)
    table.commit("create", ROWS[:6], files=2)
    table.delete(lambda row: row["key"] == 1, "key = 1")
    table.merge([ROWS[2] | {"note": "changed"}, ROWS[6]])
    table.append(ROWS[7:], transaction=("loader", 4))
    return table


@pytest.fixture
def built(workspace):
    """Gives the state of a fork, whose original is gone."""
    sandboxes = []

    def build(*drafts):
        original = workspace.new_sandbox()
        original.build(Fixture(tuple(own.table() for own in drafts)))
        sandboxes.append(workspace.new_sandbox())
        sandboxes[-1].fork(original.snapshot(workspace.new_folder()))
        workspace.discard(original)
        return Inspection(sandboxes[-1])

    yield build
    for sandbox in sandboxes:
        workspace.discard(sandbox)


@pytest.mark.parametrize(
    "layout",
    [{"partitioned_by": ("day",)}, {"properties": {"delta.enableDeletionVectors": "true"}}],
    ids=["partitions", "deletion vectors"],
)
def test_spark_reads_the_rows_and_the_change_feed_and_writes_on(built, layout):
    properties = layout.get("properties", {}) | {"delta.enableChangeDataFeed": "true"}
    table = with_history("t", **layout | {"properties": properties})
    state = built(table)
    assert Counter(state.sql("FROM s.t")) == Counter(state.rows(table.name)) == Counter(table.table().rows)
    assert sorted(state.sql("SELECT _commit_version, key, _change_type FROM table_changes('s.t', 1)")) == [
        (1, 1, "delete"),
        (2, 2, "update_postimage"),
        (2, 2, "update_preimage"),
        (2, 6, "insert"),
        (3, 7, "insert"),
        (3, 8, "insert"),
    ]
    assert state.sql("SELECT key FROM s.t WHERE seen = '2024-05-01 08:30:00' AND paid = 8.08") == [(8,)]
    state.sql("UPDATE s.t SET note = 'new' WHERE key IN (0, 4)")
    expected = table.tuples(row | {"note": "new"} if row["key"] in (0, 4) else row for row in table.rows)
    assert Counter(state.rows(table.name)) == Counter(expected)
    assert state.facts(table.name).transactions == {"loader": 4}


def test_old_commits_can_be_restored_by_their_time_and_outlast_a_checkpoint(built):
    table = with_history("t", properties={"delta.checkpointInterval": "1"})
    state = built(table)
    assert state.sql("SELECT max(timestamp) FROM (DESCRIBE HISTORY s.t)") == [(datetime(2024, 5, 13, 12),)]
    state.sql("DELETE FROM s.t WHERE key = 0")
    state.sql("RESTORE s.t TO TIMESTAMP AS OF '2024-05-11 18:00:00'")
    assert Counter(state.rows(table.name)) == Counter(table.tuples(table.versions[1]))
    require_unchanged(state, Fixture((table.table(),)), {table.name: MayChange(rows=True)})


def test_a_clone_reads_its_own_forks_source_until_that_is_vacuumed(built):
    source, clone = with_history("t"), draft("c")
    clone.commit("clone", source.versions[0], source=(source.name, 0))
    state, fixture = built(source, clone), Fixture((source.table(), clone.table()))
    assert Counter(state.sql("FROM s.c")) == Counter(clone.table().rows)
    state.sql("DELETE FROM s.c WHERE key = 0")
    assert sorted(state.sql("SELECT key FROM s.c")) == [(n,) for n in range(1, 6)]
    assert "note1" in state.stored_text(source.name)
    state.sql("VACUUM s.t")
    assert "note1" not in state.stored_text(source.name) and "city2" in state.stored_text(source.name)
    with pytest.raises(Unmet, match=r"Version 0 of workspace\.s\.c can no longer be read"):
        require_unchanged(state, fixture, {source.name: MayChange(history=True), clone.name: MayChange(rows=True)})


def test_a_dropped_column_stays_in_storage_and_a_constraint_holds(built):
    table = draft("t", properties={"delta.columnMapping.mode": "name"})
    table.commit("create", ROWS)
    table.alter(columns={"note": None})
    table.alter({"delta.constraints.small": "key < 100"})
    state, fixture = built(table), Fixture((table.table(),))
    assert Counter(state.rows(table.name)) == Counter(table.table().rows)
    assert "note3" in state.stored_text(table.name)
    operations = state.sql("SELECT operation FROM (DESCRIBE HISTORY s.t) WHERE version > 0 ORDER BY version")
    assert operations == [("DROP COLUMNS",), ("ADD CONSTRAINT",)]
    with pytest.raises(StatementError, match="CHECK constraint small"):
        state.sql("INSERT INTO s.t (key) VALUES (100)")
    state.sql("ALTER TABLE s.t DROP CONSTRAINT small")
    with pytest.raises(Unmet, match=r"delta\.constraints\.small"):
        require_unchanged(state, fixture, {})
    state.sql("ALTER TABLE s.t ADD CONSTRAINT small CHECK (`KEY`<100)")
    require_unchanged(state, fixture, {})
    state.sql("ALTER TABLE s.t ALTER COLUMN paid COMMENT 'other'")
    with pytest.raises(Unmet, match=r"s\.t\.paid"):
        require_unchanged(state, fixture, {})


@pytest.mark.parametrize(
    "kind", ["INTERVAL", "int", "DECIMAL(40,2)", "ARRAY<BLOB>", "MAP<INT>", "STRUCT<>", "ARRAY<INT"]
)
def test_an_unsupported_type_is_named(kind):
    with pytest.raises(UserError, match=r"cannot have the type '.+'\. The types are INT, "):
        Table("workspace.s.t", (Column("c", kind),), (Commit("create", ()),))
