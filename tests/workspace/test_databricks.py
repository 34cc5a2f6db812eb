"""What Databricks does and open-source Delta does not. `test_sql.py` has the statements that need only rewriting."""

from datetime import UTC, datetime, timedelta

import pytest

from delta_world.workspace.commands import recognise
from delta_world.workspace.fixture import Column, Commit, Fixture, Table
from delta_world.workspace.inspection import Inspection
from delta_world.workspace.statement import split_statements

pytestmark = pytest.mark.xdist_group("workspace")

T = "workspace.default.t"
ROWS = ((1, 10, "a"), (2, 20, "a"), (3, 30, "b"), (None, 40, "b"))
COLUMNS = (Column("id", "INT"), Column("n", "INT"), Column("g", "STRING"))
FIXTURE = Fixture(
    (
        Table(T, COLUMNS, (Commit("create", ROWS, files=2),)),
        Table("workspace.default.s", (Column("k", "INT"),), (Commit("create", ((1,), (3,), (3,), (None,))),)),
    )
)
VECTORS = "ALTER TABLE t SET TBLPROPERTIES (delta.enableDeletionVectors = true, delta.enableChangeDataFeed = true)"


class Agent:
    def __init__(self, workspace):
        self.workspace, self.sandbox = workspace, workspace.new_sandbox()

    def __call__(self, sql):
        for statement in split_statements(sql):
            outcome = self.sandbox.run(statement)
            assert not outcome.error, (statement.text, outcome.observation)
        return outcome.observation

    def rows(self, sql):
        return self(sql).splitlines()[1:]

    def error(self, sql):
        outcome = self.sandbox.run(*split_statements(sql))
        assert outcome.error, outcome.observation
        return outcome.observation

    def python(self, code):
        return self.workspace.run_python(self.sandbox, code).observation

    def fork(self):
        """Go on in a copy, and delete the original."""
        snapshot = self.sandbox.snapshot(self.workspace.new_folder())
        self.workspace.discard(self.sandbox)
        self.sandbox = self.workspace.new_sandbox()
        self.sandbox.fork(snapshot)

    def facts(self, name=T):
        return Inspection(self.sandbox).facts(name)


@pytest.fixture
def agent(workspace):
    agent = Agent(workspace)
    agent.sandbox.build(FIXTURE)
    yield agent
    workspace.discard(agent.sandbox)


@pytest.mark.parametrize(
    ("condition", "left"),
    [
        ("id IN (SELECT k FROM s)", ["20", "40"]),
        ("id NOT IN (SELECT k FROM s) OR n = 10", ["20", "30", "40"]),
        ("n < (SELECT max(n) FROM t AS other WHERE other.g = t.g)", ["20", "40"]),
        ("(SELECT count(*) FROM s WHERE k = id) = 0", ["10", "30"]),
    ],
)
def test_delete_with_a_subquery(agent, condition, left):
    assert agent.rows(f"DELETE FROM t WHERE {condition}") == [str(len(ROWS) - len(left))]
    assert agent.rows("SELECT n FROM t") == left
    assert agent.facts().commits[-1].operation == "DELETE"


@pytest.mark.parametrize("setup", ["SELECT 1", VECTORS])
def test_update_with_subqueries(agent, setup):
    agent(setup)
    update = "UPDATE t SET n = (SELECT count(*) FROM s WHERE k = id) WHERE EXISTS (SELECT 1 FROM s WHERE k = t.id)"
    assert agent.rows(update) == ["2"]
    assert agent.rows("SELECT id, n FROM t") == ["NULL | 40", "1 | 1", "2 | 20", "3 | 2"]
    assert agent.facts().commits[-1].operation == "UPDATE"


def test_merge_fails_only_if_two_matches_would_change_a_row(agent):
    source = "(SELECT * FROM VALUES (1, 11, 'x'), (1, 12, 'x'), (2, 0, 'x'), (2, 1, 'x'), (9, 9, 'x') v(id, n, g))"
    merge = f"MERGE INTO t USING {source} u ON t.id = u.id WHEN MATCHED AND u.n > {{}} THEN UPDATE SET * EXCEPT (g)"
    rest = " WHEN NOT MATCHED THEN INSERT * EXCEPT (n) WHEN NOT MATCHED BY SOURCE AND id < 4 THEN DELETE"
    assert agent.rows(merge.format(11) + rest) == ["3 | 1 | 1 | 1"]
    assert agent.rows("SELECT * FROM t") == ["NULL | 40 | b", "1 | 12 | a", "2 | 20 | a", "9 | NULL | x"]
    assert "Cannot resolve `z`" in agent.error(merge.format(11).replace("(g)", "(z)"))
    assert "DELTA_MULTIPLE_SOURCE_ROW" in agent.error(merge.format(10))


def test_insert_counts_its_rows_and_evolves_the_schema_only_when_asked(agent):
    evolve = "INSERT WITH SCHEMA EVOLUTION INTO t SELECT *, 1 AS more FROM t WHERE g = 'a'"
    assert agent(evolve) == "num_affected_rows | num_inserted_rows\n2 | 2"
    assert "mismatch" in agent.error("INSERT INTO t SELECT *, 2 AS again FROM t")
    assert agent.rows("INSERT INTO t REPLACE WHERE n = 30 VALUES (3, 30, 'c', 5)") == ["1 | 1"]
    assert agent.rows("SELECT count(*), sum(more) FROM t") == ["6 | 7"]


def test_session_settings_take_effect(agent):
    for setting in ("write.txnAppId = job", "write.txnVersion = 1", "properties.defaults.appendOnly = true"):
        agent(f"SET spark.databricks.delta.{setting}")
    assert [agent.rows("INSERT INTO s VALUES (7)") for _ in range(2)] == [["1 | 1"], ["0 | 0"]]
    assert "delta.appendOnly | true" in agent.rows("CREATE TABLE u (a INT); SHOW TBLPROPERTIES u")
    assert agent.rows("SET ANSI_MODE = false; SELECT 1 / 0") == ["NULL"]


def test_auto_compaction_goes_by_the_tables_own_files(agent):
    agent("ALTER TABLE s SET TBLPROPERTIES (delta.autoOptimize.autoCompact = true)")
    agent("SET spark.databricks.delta.autoCompact.minNumFiles = 3; INSERT INTO s VALUES (7); INSERT INTO s VALUES (8)")
    operations = [commit.operation for commit in agent.facts("workspace.default.s").commits]
    assert operations[2:] == ["WRITE", "WRITE", "OPTIMIZE"]


def test_an_overwrite_keeps_the_clustering_keys_and_a_replacement_does_not(agent):
    agent("ALTER TABLE t CLUSTER BY (id); INSERT OVERWRITE t SELECT * FROM t")
    agent("INSERT INTO t REPLACE WHERE true SELECT * FROM t")
    assert agent.python("spark.table('t').write.mode('overwrite').saveAsTable('t'); 7") == "7"
    assert agent.facts().clustering == ("id",)
    agent("CREATE OR REPLACE TABLE t AS SELECT * FROM t")
    assert agent.facts().clustering == ()


def test_a_statement_may_read_a_table_and_its_change_feed(agent):
    agent(f"{VECTORS}; INSERT INTO t VALUES (9, 9, 'c'); DELETE FROM t WHERE id < 3")
    counts = {"t": "3", "table_changes('t', 3)": "2", "table_changes('t', 2, 2)": "1"}
    for order in (list(counts), list(reversed(counts))):
        query = "SELECT " + ", ".join(f"(SELECT count(*) FROM {source}) AS c{n}" for n, source in enumerate(order))
        assert agent.rows(query) == [" | ".join(counts[source] for source in order)]
    gone = "SELECT id, n, g FROM table_changes('t', 2) WHERE _change_type = 'delete'"
    agent(f"MERGE INTO t USING ({gone}) s ON t.id = s.id WHEN NOT MATCHED THEN INSERT *")
    assert agent.rows("SELECT count(*) FROM t") == ["5"]


def test_optimize_aims_at_the_tables_file_size(agent):
    agent("CREATE TABLE u CLUSTER BY (id) TBLPROPERTIES (delta.targetFileSize = '16kb') AS SELECT id FROM range(30000)")
    agent("OPTIMIZE u")
    assert len(agent.facts("workspace.default.u").files) > 5  # Its 120 kB would otherwise make three.


def test_delta_statistics_are_computed_again(agent):
    agent("CREATE TABLE u TBLPROPERTIES (delta.dataSkippingStatsColumns = 'id', delta.columnMapping.mode = 'name',"
          " delta.enableDeletionVectors = true) AS SELECT /*+ COALESCE(1) */ * FROM t")  # fmt: skip
    agent("DELETE FROM u WHERE n = 20; ALTER TABLE u SET TBLPROPERTIES (delta.dataSkippingStatsColumns = 'n')")
    assert [file.maximum for file in agent.facts("workspace.default.u").files] == [{"id": 3}]
    assert agent("ANALYZE TABLE workspace.default.u COMPUTE DELTA STATISTICS") == "OK"
    facts = agent.facts("workspace.default.u")
    assert [(file.minimum, file.maximum) for file in facts.files] == [({"n": 10}, {"n": 40})]
    assert not facts.commits[-1].changes_data
    assert agent.rows("SELECT n FROM u WHERE n > 10") == ["30", "40"]


def test_analysed_statistics_are_described_and_survive_a_fork(agent):
    agent("ANALYZE TABLES IN workspace.default COMPUTE STATISTICS NOSCAN")
    agent("ANALYZE TABLE t COMPUTE STATISTICS FOR COLUMNS id, g")
    agent.fork()
    assert " bytes, 4 rows | " in agent("DESCRIBE EXTENDED t") and " bytes | " in agent("DESCRIBE EXTENDED s")
    assert agent.rows("DESCRIBE EXTENDED t id")[3:7] == ["min | 1", "max | 3", "num_nulls | 1", "distinct_count | 3"]
    assert "min | NULL" in agent.rows("DESCRIBE EXTENDED t n")
    assert "UNRESOLVED_COLUMN" in agent.error("ANALYZE TABLE t COMPUTE STATISTICS FOR COLUMNS z")


def test_a_deep_clone_has_files_of_its_own_and_copies_only_what_changed(agent):
    agent(f"{VECTORS}; CREATE TABLE c DEEP CLONE t VERSION AS OF 0; DELETE FROM t WHERE id = 1")
    assert agent.rows(f"CREATE OR REPLACE TABLE workspace.default.c CLONE {T}")[0].split(" | ")[1:4] == ["2", "1", "1"]
    agent("DROP TABLE t PURGE")
    agent.fork()
    assert agent.rows("SELECT n FROM c") == ["20", "30", "40"]


def test_a_clone_that_fails_leaves_its_name_free(agent):
    next((agent.sandbox.folder / "default.db/s").glob("*.parquet")).unlink()
    agent.sandbox._note_files()
    assert "NoSuchFile" in agent.error("CREATE TABLE c DEEP CLONE s")
    assert agent("CREATE TABLE c (a INT)") == "OK"


def test_undrop_brings_back_the_latest_table_of_a_name_even_in_a_fork(agent):
    agent("ANALYZE TABLE t COMPUTE STATISTICS NOSCAN; DROP TABLE t; CREATE TABLE t (other INT); DROP TABLE t")
    agent("DROP TABLE s PURGE")
    agent.fork()
    assert [row.split(" | ")[2:] for row in agent.rows("SHOW TABLES DROPPED")] == [
        ["t", number, "MANAGED", "<TS>"] for number in "12"
    ]
    assert agent.rows(f"UNDROP TABLE {T}; DESCRIBE t") == ["other | int | NULL"]
    assert "ALREADY_EXISTS" in agent.error("UNDROP TABLE t") and "NOT_FOUND" in agent.error("UNDROP TABLE s")
    assert agent.rows("ALTER TABLE t RENAME TO u; UNDROP TABLE WITH ID '1'; SELECT count(*) FROM t") == ["4"]
    assert agent.facts().original and "Statistics" in agent("DESCRIBE EXTENDED t")


def test_dropped_tables_take_no_more_than_the_disk_limit(agent):
    for name in "ts":
        (agent.sandbox.folder / "default.db" / name / "_filler").write_bytes(bytes(1_500_000))
    agent("DROP TABLE t; DROP TABLE s")
    assert [row.split(" | ")[2] for row in agent.rows("SHOW TABLES DROPPED")] == ["s"]


def test_keys_are_kept_and_shown_but_not_enforced(agent):
    agent("CREATE TABLE p (id INT PRIMARY KEY, m MAP<INT, INT>) CLUSTER BY AUTO")
    agent("ALTER TABLE t ADD CONSTRAINT to_p FOREIGN KEY (id) REFERENCES workspace.default.p NOT ENFORCED")
    assert "is nullable" in agent.error("ALTER TABLE t ADD PRIMARY KEY (n)")
    assert "does not match" in agent.error("CREATE TABLE u (a INT, FOREIGN KEY (a) REFERENCES s (k))")
    agent.fork()
    assert (
        agent.rows("DESCRIBE EXTENDED t")[-1]
        == "to_p | FOREIGN KEY (`id`) REFERENCES `workspace`.`default`.`p` (`id`) | "
    )
    shown = agent("SHOW CREATE TABLE p")
    assert all(part in shown for part in ("id INT NOT NULL", "CONSTRAINT `p_pk` PRIMARY KEY (`id`)", "clusterByAuto"))
    listing = "SELECT table_name, constraint_type FROM information_schema.table_constraints"
    assert agent.rows(listing) == ["p | PRIMARY KEY", "t | FOREIGN KEY"]
    assert "CASCADE" in agent.error("ALTER TABLE p DROP CONSTRAINT p_pk")
    assert agent.rows(f"ALTER TABLE p DROP PRIMARY KEY CASCADE; {listing}") == ["(no rows)"]


def test_what_describe_and_show_print(agent):
    agent(f"ALTER TABLE t CLUSTER BY AUTO; ALTER TABLE t CLUSTER BY (g); COMMENT ON COLUMN {T}.g IS 'group'")
    keys = ["# Clustering Information |  | ", "# col_name | data_type | comment", "g | string | group"]
    assert agent.rows("DESCRIBE t")[3:] == keys
    assert "clusterByAuto" not in agent("SHOW TBLPROPERTIES t")
    assert agent("SHOW SCHEMAS") == "databaseName\ndefault"
    agent("CREATE VIEW v AS SELECT n FROM t WHERE g = 'a'")
    assert agent.rows("SELECT view_definition FROM information_schema.views") == ["SELECT n FROM t WHERE g = 'a'"]


def test_json_paths_and_variants(agent):
    json = """'{"Who": "ada", "no": null, "a b": 1.50, "items": [{"n": 1}, {"n": 2}]}'"""
    paths = "j:who, j:['who'], j:no, j:`a b`, j:items[1].n::int + 1, j:items[*].n, j:items[0], bad:x"
    assert agent.rows(f"SELECT {paths} FROM (SELECT {json} j, 'oops' bad)") == [
        'ada | NULL | NULL | 1.50 | 3 | [1,2] | {"n":1} | NULL'
    ]
    assert agent.rows(f"SELECT v:items[0], array(v:Who), v:x FROM (SELECT parse_json({json}) v)") == [
        '{"n":1} | ["ada"] | NULL'
    ]
    assert "but got INT" in agent.error("SELECT n:x FROM t")


def test_data_near_now_is_shown_and_the_servers_clock_is_not(agent):
    now = datetime.now(UTC).replace(tzinfo=None, microsecond=0)
    agent(f"CREATE TABLE u AS SELECT TIMESTAMP '{now}' typed, typed - INTERVAL 95 SECONDS earlier, now() clock")
    agent.fork()
    assert agent.rows("SELECT * FROM u") == [f"{now} | {now - timedelta(seconds=95)} | <TS>"]
    assert agent.rows("SET TIME ZONE 'Asia/Tokyo'; SELECT timestamp FROM (DESCRIBE HISTORY t)") == ["<TS>"]


def test_python_has_the_same_sql_and_deltas_write_options(agent):
    printed = agent.python("""
DeltaTable.create(spark).tableName('workspace.default.u').addColumn('id', 'INT').addColumn('n', 'INT').execute()
print(spark.sql('INSERT INTO u SELECT id, n FROM {rows}', rows=spark.table('t')).first())
spark.sql('SELECT 1 id, 5 n').write.mode('overwrite').option('replaceUsing', 'id').saveAsTable('workspace.default.u')
DeltaTable.forName(spark, 'u').delete('id IN (SELECT max(k) FROM s)')
spark.sql('DROP TABLE u'), spark.sql('UNDROP TABLE IDENTIFIER(:name)', {'name': 'workspace.default.u'})
print(sorted(row.n for row in spark.table('u').collect()))
""")
    assert printed == "Row(num_affected_rows=4, num_inserted_rows=4)\n[5, 20, 40]"


def test_a_comment_cannot_make_a_command_pass_for_a_query(agent):
    assert agent.sandbox.run(*split_statements("/* /*+ */ SELECT 1 -- */ ANALYZE TABLE t COMPUTE STATISTICS")).changed


@pytest.mark.parametrize(
    "statement",
    [
        "CREATE TABLE a ( b INT CONSTRAINT c PRIMARY KEY , FOREIGN KEY ( b ) REFERENCES d ( e ) )",
        "ALTER TABLE a DROP FOREIGN KEY IF EXISTS ( b )",
        "MERGE INTO a USING b ON c WHEN MATCHED THEN UPDATE SET * EXCEPT ( d )",
        "SHOW TABLES DROPPED IN a LIMIT 1",
    ],
)
def test_a_statement_that_is_cut_short_is_left_to_spark(statement):
    words = statement.split()
    commands = [recognise(" ".join(words[:count])) for count in range(len(words) + 1)]
    assert commands[-1] and not commands[-2]


def test_a_new_catalog_and_a_reused_one_describe_the_default_schema_alike(workspace):
    def described():
        with workspace.built(FIXTURE) as sandbox:
            return sandbox.run(*split_statements("DESCRIBE SCHEMA EXTENDED default")).observation

    workspace._spare_catalogs.clear()
    new, reused = described(), described()
    assert new == reused and "Owner | agent" in new
