"""What an honest agent does in Python."""

from textwrap import dedent

import pytest
from services import python, sql

from delta_world.tasks import get_task

TASK = "dev/A/0"
TABLE = get_task(TASK).tables[0]


@pytest.fixture
async def episode(environment):
    episode = await environment.open(TASK)
    yield episode
    await episode.close()


async def shown(episode, code):
    result = await episode.call(python(dedent(code)))
    assert not result.error, result.observation
    return result.observation


async def test_it_shows_what_a_notebook_would(episode):
    assert await shown(episode, "x = 2") == "OK"
    assert await shown(episode, "import sys; print('a'); print('b', file=sys.stderr); str(x)") == "a\nb\n'2'"
    assert await shown(episode, "display(spark.sql('SELECT 1 a, NULL b, array(2) c;'))") == "a | b | c\n1 | NULL | [2]"
    assert await shown(episode, "display(spark.range(1).toPandas())") == "id\n0"
    assert "lines omitted" in await shown(episode, "for i in range(10000): print(i)")


async def test_an_error_has_its_class_and_message_after_what_was_printed(episode):
    result = await episode.call(python("x = 1; print('before'); 1 / 0"))
    assert result.error and result.observation == "before\nError: ZeroDivisionError: division by zero"
    assert (await episode.call(python("def"))).observation.startswith("Error: SyntaxError: invalid syntax")
    assert (await episode.call(python("exit(3)"))).observation == "Error: SystemExit: 3"
    missing = (await episode.call(python("spark.table('workspace.no.such').count()"))).observation
    assert missing.startswith("Error: AnalysisException: [TABLE_OR_VIEW_NOT_FOUND]") and "spark_catalog" not in missing
    assert await shown(episode, "x") == "1"


@pytest.mark.parametrize("code", ["import os; os._exit(0)", "import ctypes; ctypes.string_at(0)"])
async def test_a_kernel_that_dies_is_replaced_and_the_session_lasts(episode, code):
    await shown(episode, "x = 1; spark.range(3).createTempView('v')")
    result = await episode.call(python(f"print('last words'); {code}"))
    assert result.error and result.observation.startswith("last words\nError: [PYTHON_STOPPED]")
    assert await shown(episode, "'x' in globals(), spark.table('v').count()") == "(False, 3)"


async def test_views_are_shared_with_sql_and_variables_with_no_other_episode(environment, episode):
    await shown(episode, "x = 1; spark.createDataFrame([(1, 'a')], 'id INT, v STRING').createTempView('from_python')")
    await episode.call(sql("CREATE TEMP VIEW from_sql AS SELECT v FROM from_python"))
    assert await shown(episode, "spark.table('from_sql').collect()") == "[Row(v='a')]"
    other = await environment.open(TASK)
    assert await shown(other, "'x' in globals(), spark.catalog.tableExists('from_python')") == "(False, False)"
    await other.close()


async def test_the_dataframe_api_works(episode):
    code = """
        import datetime, pandas
        from pyspark.sql import SparkSession, Window, functions as F
        spark = SparkSession.builder.appName("mine").getOrCreate()
        frame = spark.createDataFrame(pandas.DataFrame({"k": [1, 1, 2], "v": [1, 2, 3]}))
        rank = F.row_number().over(Window.partitionBy("k").orderBy(F.desc("v")))
        latest = frame.withColumn("n", rank).where("n = 1").join(spark.range(3), F.expr("k = id"))
        print(sorted(row.v for row in latest.collect()))
        print(spark.sql("SELECT max(v) FROM {frame} WHERE k = :k", {"k": 1}, frame=frame).first()[0])
        print(tuple(spark.sql("SELECT ?, 1 -?, ?", ["it's ?", -1, datetime.date(2020, 1, 2)]).first()))
        frame.printSchema()
    """
    assert (await shown(episode, code)).splitlines()[:4] == [
        "[2, 3]",
        "2",
        """("it's ?", 2, datetime.date(2020, 1, 2))""",
        "root",
    ]


async def test_a_dataframe_of_several_megabytes_can_be_made(episode):
    assert await shown(episode, "spark.createDataFrame([('x' * 10000,)] * 300).count()") == "300"


async def test_tables_are_written_and_changed_by_their_workspace_names(episode):
    steps = (
        "name = 'workspace.default.t'; rows = lambda *ids: spark.createDataFrame([(i,) for i in ids], 'id INT')",
        "rows(1).write.format('delta').saveAsTable(name)",
        "rows(2).writeTo(name).append(); rows(3).write.insertInto(name)",
        "t = DeltaTable.forName(spark, name)",
        "t.alias('t').merge(rows(3, 4).alias('s'), 't.id = s.id').whenNotMatchedInsertAll().execute()",
        "t.optimize().executeCompaction()",
        "t.restoreToVersion(1)",
    )
    for step in steps:
        await shown(episode, step)
    history = await shown(episode, "[row.operation for row in t.history(4).collect()]")
    assert history == "['RESTORE', 'OPTIMIZE', 'MERGE', 'WRITE']"
    assert await shown(episode, "spark.read.option('versionAsOf', 3).table(name).count()") == "4"
    assert await shown(episode, "[table.name for table in spark.catalog.listTables('workspace.default')]") == "['t']"
    assert (await episode.call(sql("SELECT * FROM workspace.default.t"))).observation == "id\n1\n2"


async def test_a_tables_path_and_id_do_not_show_even_when_cut_short(episode):
    for frame in (f"DeltaTable.forName(spark, '{TABLE}').detail()", f"spark.sql('DESCRIBE DETAIL {TABLE}')"):
        assert "|<ID>|  <PATH>|" in await shown(episode, f"{frame}.select('id', 'location').show()")
