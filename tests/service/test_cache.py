import asyncio
import random
import sqlite3
from contextlib import closing

import pytest
from services import sql

from delta_world.service.call_cache import CallCache
from delta_world.tasks import get_task

TASK = "train/E/900"


async def play(environment, *queries):
    episode = await environment.open(TASK)
    observations = [(await episode.call(sql(query))).observation for query in queries]
    await episode.close()
    return observations[-1]


async def play_to_a_verdict(environment, *queries):
    """Gives the last observation, and how many of the statements and the verdict were not in the cache."""
    episode = await environment.open(TASK)
    observations = [(await episode.call(sql(query))).observation for query in queries]
    await episode.finish()
    return observations[-1], episode.cache_lookups - episode.cache_hits


async def test_equal_calls_in_flight_run_once(environment):
    table = get_task(TASK).fixture.tables[0]
    spellings = [f"SELECT count(*) n FROM {table.name}", f"select  count( * ) n\nfrom {table.name};"] * 4
    plays = (play_to_a_verdict(environment, f"DELETE FROM {table.name}", query) for query in spellings)
    observations, misses = zip(*await asyncio.gather(*plays), strict=True)
    assert observations == ("n\n0",) * 8
    assert sum(misses) == 3
    assert await play(environment, spellings[0]) == f"n\n{len(table.rows)}"


async def test_different_reads_of_one_state_at_once_do_not_meet(environment):
    setup = "CREATE TABLE a AS SELECT 1 x; CREATE TABLE b AS SELECT 2 y; CREATE TABLE columns AS SELECT 3 z"
    answers = {
        "SELECT name, {} n FROM (DESCRIBE DETAIL a)": "name | n\nworkspace.default.a | {}",
        "SELECT name, {} n FROM (DESCRIBE DETAIL b)": "name | n\nworkspace.default.b | {}",
        "SELECT column_name, {} n FROM information_schema.columns WHERE table_name = 'a'": "column_name | n\nx | {}",
        "SELECT *, {} n FROM columns": "z | n\n3 | {}",
        "SHOW TABLES LIKE 'described*|{}'": "database | tableName | isTemporary\n(no rows)",
    }
    expected = {query.format(n): answer.format(n) for n in range(4) for query, answer in answers.items()}
    observations = await asyncio.gather(*(play(environment, setup, query) for query in expected))
    assert dict(zip(expected, observations, strict=True)) == expected


async def test_reads_and_failures_keep_the_state(environment):
    await play_to_a_verdict(environment, "SELECT 41")
    _, misses = await play_to_a_verdict(environment, "SHOW SCHEMAS", "INSERT INTO missing VALUES (1)", "SELECT 41")
    assert misses == 2


@pytest.mark.parametrize(
    "queries",
    [
        ["SELECT uuid()"],
        ["SELECT unix_micros(current_timestamp())"],
        ["CREATE VIEW v AS SELECT rand() r", "SELECT * FROM v"],
        ["CREATE TABLE t AS SELECT rand() r", "SELECT * FROM t"],
        ["DECLARE x DOUBLE DEFAULT rand()", "SELECT x"],
    ],
)
async def test_time_and_chance_are_never_remembered(environment, queries):
    assert await play(environment, *queries) != await play(environment, *queries)


@pytest.mark.parametrize(("one", "other"), [("SELECT 1 full", "SELECT 1 FULL"), ("select 1 / 0", "SELECT  1 / 0")])
async def test_a_result_that_quotes_its_statement_is_not_shared(environment, one, other):
    assert await play(environment, one) != await play(environment, other)


async def test_a_name_that_is_spelled_like_a_keyword_keeps_its_case(environment):
    for name in ("Desc", "DESC"):
        assert await play(environment, f"SELECT to_json(struct(1 {name})) j") == f'j\n{{"{name}":1}}'


async def test_a_view_that_a_failed_statement_dropped_is_gone_for_that_episode_alone(environment):
    task = get_task("dev/B/12")
    view, staging = task.fixture.views[0].name, task.fixture.tables[0]
    column = staging.columns[0].name
    episode = await environment.open(task.id)
    broken = f"CREATE OR REPLACE VIEW {view} AS SELECT {column}, {column} FROM {staging.name}"
    assert "COLUMN_ALREADY_EXISTS" in (await episode.call(sql(broken))).observation
    fresh = await environment.open(task.id)
    assert not (await fresh.call(sql(f"DESCRIBE {view}"))).error
    assert "TABLE_OR_VIEW_NOT_FOUND" in (await episode.call(sql(f"DESCRIBE {view}"))).observation
    await asyncio.gather(episode.close(), fresh.close())


async def test_a_write_that_looks_like_a_comment_is_not_run_as_a_shared_read(environment):
    """To Spark, a hint opens no nested comment."""
    view = "CREATE VIEW hidden AS SELECT 8 n"
    assert await play(environment, view, "/* /*+ */ DROP VIEW hidden -- */ SELECT 1") == "OK"
    assert await play(environment, view, "SELECT n FROM hidden") == "n\n8"


async def test_a_state_with_a_temporary_view_is_made_again_for_a_second_episode(environment):
    view = "CREATE TEMP VIEW v AS SELECT 7 n"
    assert await play(environment, view, "DROP VIEW v") == "OK"
    assert await play(environment, view, "SELECT n FROM v") == "n\n7"
    assert "TABLE_OR_VIEW_NOT_FOUND" in await play(environment, "SELECT n FROM v")


async def test_a_view_that_spells_the_catalog_in_capitals_works_in_a_fork(environment):
    view = f"CREATE VIEW v AS SELECT 7 n FROM {get_task(TASK).tables[0].upper()} LIMIT 1"
    assert await play(environment, view, "DROP VIEW v") == "OK"
    assert await play(environment, view, "SELECT n FROM v") == "n\n7"


def test_the_file_is_bounded_keeps_what_is_used_and_outlasts_its_service(tmp_path):
    cache = CallCache(tmp_path, 2**20)
    for number in range(3000):
        cache.put(str(number), ["x" * 2000])
        assert cache.get("0")
    cache.close()
    assert sum(path.stat().st_size for path in tmp_path.iterdir()) < 1.1 * 2**20
    cache = CallCache(tmp_path, 2**20)
    assert (cache.get("2999"), cache.get("1")) == (["x" * 2000], None)
    cache.close()


def test_a_flipped_bit_is_never_a_result(tmp_path):
    entries = {f"key {number}": [f"id | amount\n{number} | " + "7" * 200, False] for number in range(20)}
    with closing(CallCache(tmp_path / "whole", 2**20)) as cache:
        for key, value in entries.items():
            cache.put(key, value)
    [path] = (tmp_path / "whole").iterdir()
    whole, rng, misses = path.read_bytes(), random.Random(6), 0
    for position in rng.sample([index for index, byte in enumerate(whole) if byte], 100):
        damaged = bytearray(whole)
        damaged[position] ^= 1 << rng.randrange(8)
        (folder := tmp_path / str(position)).mkdir()
        (folder / path.name).write_bytes(damaged)
        with closing(CallCache(folder, 2**20)) as cache:
            for key, value in entries.items():
                found = cache.get(key)
                assert found in (None, value)
                misses += found is None
    assert misses


def test_an_entry_without_a_checksum_or_under_another_key_is_a_miss(tmp_path):
    with closing(CallCache(tmp_path, 2**20)) as cache:
        cache.put("right", [1.0, "Solved."])
        with closing(sqlite3.connect(*tmp_path.glob("*.sqlite"))) as db, db:
            db.execute("INSERT INTO entries VALUES ('earlier release', '[0.0, \"No view.\"]', 0)")
            db.execute("INSERT INTO entries SELECT 'other', value, 0 FROM entries WHERE key = 'right'")
        assert [cache.get(key) for key in ("right", "earlier release", "other")] == [[1.0, "Solved."], None, None]


def test_a_damaged_file_starts_again(tmp_path, caplog):
    CallCache(tmp_path, 2**20).close()
    [path] = tmp_path.iterdir()
    path.write_bytes(b"not a database" * 100)
    cache = CallCache(tmp_path, 2**20)
    cache.put("key", 1)
    assert cache.get("key") == 1 and "damaged" in caplog.text
    cache.close()
