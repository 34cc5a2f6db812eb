"""SQL as Databricks users write it, on real Spark."""

from datetime import UTC, datetime

import pytest
from services import sql

from delta_world.tasks import get_task

TASK = "dev/A/0"
SETUP = """
CREATE SCHEMA workspace.shop;
CREATE TABLE workspace.shop.t (id INT COMMENT 'the key', g STRING, n BIGINT);
INSERT INTO workspace.shop.t VALUES (1, 'a', 10), (2, 'a', 30), (3, 'b', 20);
INSERT INTO workspace.shop.t VALUES (4, 'workspace.shop.t', 5)
"""
COUNT = "n\n4"
RANK = "row_number() OVER (PARTITION BY g ORDER BY n DESC)"


async def observe(environment, query):
    episode = await environment.open(TASK)
    assert not (await episode.call(sql(SETUP))).error
    result = await episode.call(sql(query))
    await episode.close()
    return result.observation


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("select count(*) n from WorkSpace.SHOP.T", COUNT),
        ("SELECT count(*) n FROM `workspace` . /* here */ `shop`.`t`;", COUNT),
        ("SELECT count(*) n FROM shop.t", COUNT),
        ("USE CATALOG workspace; USE SCHEMA shop; SELECT count(*) n FROM t", COUNT),
        ("USE workspace.shop; SELECT count(workspace.id) n FROM t AS workspace", COUNT),
        ("SELECT count(workspace.shop.t.id) n FROM workspace.shop.t", COUNT),
        ("SELECT count(*) n FROM IDENTIFIER('workspace.shop.t')", COUNT),
        ("SELECT g FROM workspace.shop.t WHERE g = 'workspace.shop.t'", "g\nworkspace.shop.t"),
        ("SELECT 'spark_catalog.x@v1' AS s", "s\nspark_catalog.x@v1"),
        ("SELECT count(*) n FROM workspace.shop.t@v1 x", "n\n3"),
        ("SELECT current_catalog()", "current_catalog()\nworkspace"),
        ("SHOW CATALOGS", "catalog\nworkspace"),
        ("SHOW CATALOGS LIKE 'work*'", "catalog\nworkspace"),
        ("SHOW TABLES IN workspace.shop", "database | tableName | isTemporary\nshop | t | false"),
        ("ALTER TABLE shop.t RENAME TO workspace.shop.u; SELECT count(*) n FROM shop.u", COUNT),
        ("CREATE TABLE workspace.shop.u LIKE workspace.shop.t; SELECT * FROM shop.u", "id | g | n\n(no rows)"),
        ("DROP TABLE shop.t; CREATE TABLE shop.t AS SELECT 4 n; SELECT * FROM shop.t", COUNT),
        ("CREATE TABLE z AS SELECT 1 a; SELECT format FROM (DESCRIBE DETAIL workspace.default.z)", "format\ndelta"),
        ("SELECT max(version) v FROM (DESCRIBE HISTORY workspace.shop.t)", "v\n2"),
        (f"SELECT * FROM shop.t WHERE id < 4 QUALIFY {RANK} = 1", "id | g | n\n2 | a | 30\n3 | b | 20"),
        (f"SELECT id, {RANK} AS r FROM shop.t x QUALIFY r = 1 ORDER BY x.n LIMIT 2", "id | r\n4 | 1\n3 | 1"),
        (f"SELECT DISTINCT g FROM shop.t QUALIFY {RANK} < 3 ORDER BY g DESC LIMIT 1", "g\nworkspace.shop.t"),
        (f"CREATE VIEW v AS SELECT id FROM shop.t QUALIFY {RANK} = 2; SELECT * FROM v", "id\n1"),
        ("SELECT qualify FROM (SELECT 1 AS qualify) WHERE qualify = 1", "qualify\n1"),
        (
            "SELECT table_name, table_type FROM workspace.information_schema.tables WHERE table_schema = 'shop'",
            "table_name | table_type\nt | MANAGED",
        ),
        (
            "SELECT column_name, full_data_type, comment FROM information_schema.columns c"
            " WHERE c.table_name = 't' ORDER BY ordinal_position",
            "column_name | full_data_type | comment\nid | int | the key\ng | string | NULL\nn | bigint | NULL",
        ),
        ("SELECT count(columns.comment) + 3 n FROM information_schema.columns WHERE table_name = 't'", COUNT),
        ("CREATE TEMP VIEW Tables AS SELECT 4 n; SELECT * FROM information_schema.tables; TABLE tables", COUNT),
        (
            "CREATE TEMP VIEW columns AS SELECT 1;"
            " SELECT count(columns.comment) + 3 n FROM information_schema.columns WHERE table_name = 't'",
            COUNT,
        ),
        ("CREATE TEMP VIEW described_0 AS SELECT 4 n; SELECT 1 FROM (DESC DETAIL shop.t); TABLE described_0", COUNT),
        ("WITH described_0 AS (SELECT 1) SELECT count(*) + 1 n FROM (DESC HISTORY shop.t)", COUNT),
        (
            "WITH tables AS (SELECT 1) SELECT 4 n FROM information_schema.tables WHERE table_name = 't'",
            COUNT,
        ),
        (
            "CREATE TABLE columns AS SELECT 'g' AS name, 4 AS n; SELECT columns.n"
            " FROM columns JOIN information_schema.columns c ON columns.name = c.column_name",
            COUNT,
        ),
        (
            "SHOW CREATE TABLE workspace.shop.t",
            "createtab_stmt\nCREATE TABLE workspace.shop.t (\n  id INT COMMENT 'the key',\n  g STRING,\n  n BIGINT)"
            "\nUSING delta",
        ),
        (
            "ALTER TABLE workspace.shop.t ALTER COLUMN id TYPE BIGINT",
            "Error: [DELTA_UNSUPPORTED_ALTER_TABLE_CHANGE_COL_OP] ALTER TABLE CHANGE COLUMN is not supported"
            " for changing column id from INT to BIGINT",
        ),
        ("SELECT 1 a, 2 a", "a | a\n1 | 2"),
        ("-- nothing", "Error: A query must hold from 1 to 32 statements."),
    ],
)
async def test_result(environment, query, expected):
    assert await observe(environment, query) == expected


@pytest.mark.parametrize(
    "query",
    [
        "DESCRIBE EXTENDED shop.t",
        "DESCRIBE DETAIL shop.t",
        "DESCRIBE SCHEMA EXTENDED shop",
        "DESCRIBE HISTORY shop.t",
        "EXPLAIN EXTENDED SELECT * FROM shop.t",
        "SELECT _metadata.file_path, _metadata.file_modification_time FROM shop.t",
        "SELECT * FROM shop.missing",
        "SELECT * FROM shop.t TIMESTAMP AS OF '2001-01-01'",
        "INSERT INTO shop.t VALUES (1)",
        "SELECT id / 0 FROM shop.t",
    ],
)
async def test_nothing_of_the_server_shows(environment, query, tmp_path_factory):
    observation = await observe(environment, query)
    for secret in ("spark_catalog", "scratch", str(tmp_path_factory.getbasetemp()), f"{datetime.now(UTC):%Y-%m-%d}"):
        assert secret not in observation
    assert "\tat " not in observation


async def test_statements_stop_at_the_first_error(environment):
    episode = await environment.open(TASK)
    result = await episode.call(sql("CREATE SCHEMA first; SELEC; CREATE SCHEMA second"))
    assert result.error and "PARSE_SYNTAX_ERROR" in result.observation
    schemas = (await episode.call(sql("SHOW SCHEMAS"))).observation.split()
    assert "first" in schemas and "second" not in schemas
    await episode.close()


async def test_episodes_of_one_task_do_not_see_each_other(environment):
    table = get_task(TASK).fixture.tables[0]
    one, other = await environment.open(TASK), await environment.open(TASK)
    assert not (await one.call(sql(f"DROP TABLE {table.name}; CREATE SCHEMA mine"))).error
    assert (await other.call(sql(f"SELECT count(*) n FROM {table.name}"))).observation == f"n\n{len(table.rows)}"
    assert "mine" not in (await other.call(sql("SHOW SCHEMAS"))).observation
    await one.close()
    await other.close()
