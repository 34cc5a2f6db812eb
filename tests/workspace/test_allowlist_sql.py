import pytest
from allowlist_cases import REFUSED, TOO_LARGE, lines
from services import python, sql

from delta_world.tasks import get_task

TASK = "dev/A/0"
TABLE = get_task(TASK).tables[0]


@pytest.fixture
async def episode(environment):
    episode = await environment.open(TASK)
    yield episode
    await episode.close()


async def test_every_way_out_is_refused_from_sql_and_from_python(episode, tmp_path):
    (tmp_path / "secret.txt").write_text("the secret")
    statements = lines(REFUSED, t=TABLE, out=tmp_path)
    for call in [*map(sql, statements), *(python(f"spark.sql({text!r}).collect()") for text in statements)]:
        result = await episode.call(call)
        assert result.error and "[NOT_ALLOWED]" in result.observation, (call, result.observation)
    await episode.close()
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"secret.txt": "the secret"}


async def test_a_value_too_large_for_the_server_is_an_ordinary_error(episode):
    for statement in lines(TOO_LARGE):
        assert (await episode.call(sql(statement))).observation.startswith("Error: [VALUE_TOO_LARGE]"), statement


async def test_a_file_in_the_servers_own_folder_is_not_a_table(episode):
    result = await episode.call(sql("SELECT * FROM text.`log4j2.properties`"))
    assert result.error and "rootLogger" not in result.observation


async def test_the_servers_environment_is_not_substituted(episode):
    text = "${env:PATH} ${system:user.dir} ${spark.connect.authenticate.token}"
    assert (await episode.call(sql(f"SELECT '{text}' AS a"))).observation == f"a\n{text}"


async def test_spark_itself_no_longer_has_the_functions_that_are_not_allowed(episode):
    result = await episode.call(sql("SHOW FUNCTIONS LIKE '*reflect|java_method|xpath|table_changes*|abs'"))
    assert result.observation.split()[1:] == ["abs", "table_changes"]


async def test_an_agent_cannot_pass_its_error_off_as_ours(episode):
    for statement in ("SELECT raise_error('Too many open files')", "SELECT `No space left on device`"):
        assert (await episode.call(sql(statement))).error
    quoting = f"ALTER TABLE {TABLE} SET TBLPROPERTIES ('delta.appendOnly' = 'java.io.IOException: Too many open files')"
    assert (await episode.call(sql(quoting))).error


async def test_tables_views_and_settings_stay_in_their_episode(environment, episode):
    setting = "spark.databricks.delta.commitInfo.userMetadata"
    made = f"SET {setting} = mine; CREATE GLOBAL TEMP VIEW g AS SELECT 1; CREATE SCHEMA own; DROP TABLE {TABLE}"
    assert not (await episode.call(sql(made))).error
    assert "mine" in (await episode.call(python(f"spark.conf.get({setting!r})"))).observation
    other = await environment.open(TASK)
    assert "mine" not in (await other.call(sql(f"SET {setting}"))).observation
    assert (await other.call(sql("SELECT * FROM global_temp.g"))).error
    assert (await other.call(sql("USE own"))).error
    assert not (await other.call(sql(f"DESCRIBE {TABLE}"))).error
    await other.close()


async def test_names_in_strings_still_work(episode):
    count = len(get_task(TASK).fixture.tables[0].rows)
    for statement in (
        f"SELECT count(*) AS n FROM IDENTIFIER('{TABLE[:4]}' || '{TABLE[4:]}')",
        f"EXECUTE IMMEDIATE 'SELECT count(*) AS n FROM {TABLE}'",
        f"CREATE TEMP FUNCTION f(a INT) RETURNS INT RETURN a + 1; SELECT f({count - 1}) AS n",
    ):
        assert (await episode.call(sql(statement))).observation == f"n\n{count}"


async def test_a_misspelled_property_gets_deltas_own_error(episode):
    result = await episode.call(sql(f"ALTER TABLE {TABLE} SET TBLPROPERTIES ('delta.typeWidening' = 'true')"))
    assert result.observation.startswith("Error: [DELTA_UNKNOWN_CONFIGURATION]")
