"""The agent cannot tell: random calls give the same observations and rewards with every shortcut as with none.

`EQUIVALENCE_CALLS=2000` plays more than the quick sample, and `EQUIVALENCE_SEED` another sample.
"""

import asyncio
import os
import random
from itertools import cycle

import pytest
from services import command_after, metric, python, running_service, sql

from delta_world.core.environment import Call
from delta_world.core.settings.workspace import WorkspaceSettings
from delta_world.service.bench import AT_ONCE, play_all
from delta_world.service.client import connect
from delta_world.service.workloads import recorded
from delta_world.tasks import TASKSETS, get_task

CALLS = int(os.environ.get("EQUIVALENCE_CALLS", 72))
SEED = int(os.environ.get("EQUIVALENCE_SEED", 1))
CALLS_AN_EPISODE = 6
EPISODES_A_TASK = 6

READS = [
    "SELECT * FROM {t}",
    "SELECT * FROM {t} LIMIT 3",
    "SELECT count(*) FROM {t} WHERE {c} % 2 = {k}",
    "SELECT max({c}) AS top FROM {t} VERSION AS OF {k}",
    "DESCRIBE {t}",
    "DESCRIBE DETAIL {t}",
    "DESCRIBE HISTORY {t} LIMIT 2",
    "SHOW TBLPROPERTIES {t}",
    "SHOW CREATE TABLE {t}",
    "SHOW TABLES",
    "SELECT * FROM v",
    "SELECT * FROM copy",
    "SELECT x",
    "SELECT table_name FROM information_schema.tables",
    "SELECT column_name FROM information_schema.columns WHERE ordinal_position = {k}",
    "SELECT operation FROM (DESCRIBE HISTORY {t}) WHERE version = {k}",
    "SELECT numFiles + {k} AS n FROM (DESCRIBE DETAIL {t})",
]
ERRORS = ["SELECT nothing FROM {t}", "SELEC {k}", "SELECT {k} / 0", "INSERT INTO {t} VALUES (1)", "DROP TABLE missing"]
WRITES = [
    "INSERT INTO {t} ({c}) VALUES ({k})",
    "INSERT INTO {t} ({c}) SELECT 1 / ({c} - {c}) FROM {t}",
    "DELETE FROM {t} WHERE {c} % 3 = {k}",
    "UPDATE {t} SET {c} = {c} + 1 WHERE {c} % 2 = {k}",
    "MERGE INTO {t} a USING (SELECT {k} AS k) b ON a.{c} = b.k WHEN NOT MATCHED THEN INSERT ({c}) VALUES (b.k)",
    "RESTORE TABLE {t} TO VERSION AS OF {k}",
    "ALTER TABLE {t} ADD COLUMN extra INT",
    "ALTER TABLE {t} SET TBLPROPERTIES ('delta.enableDeletionVectors' = true)",
    "ALTER TABLE {t} CLUSTER BY ({c})",
    "OPTIMIZE {t}",
    "CREATE TABLE copy AS SELECT {k} AS k",
    "DROP TABLE IF EXISTS copy",
]
SESSION = [
    "CREATE OR REPLACE TEMP VIEW v AS SELECT count(*) + {k} AS n FROM {t}",
    "CREATE OR REPLACE VIEW v AS SELECT min({c}) + {k} AS n FROM {t}",
    "USE {schema}",
    "SET spark.sql.ansi.enabled = false",
    "DECLARE OR REPLACE x INT DEFAULT {k}",
    "SET VAR x = (SELECT count(*) FROM {t})",
]
PYTHON = ["n = spark.table('{t}').count(); n", "n + {k}", "spark.range({k} + 1).createOrReplaceTempView('v')"]

# A statement that fails halfway is a write, around a query that fails late, in some wrapping.
LATE_FAILURES = {
    "CREATE OR REPLACE VIEW v AS {}": ["SELECT {c}, {c} FROM {t}", "SELECT * FROM v"],
    "ALTER VIEW v AS {}": ["SELECT {c}, {c} FROM {t}", "SELECT * FROM v"],
    "CREATE OR REPLACE TEMP VIEW w AS {}": ["SELECT {c}, {c} FROM {t}"],
    "CREATE OR REPLACE TABLE {{t}} AS {}": ["SELECT {c}, {c} FROM {t}", "SELECT 1 / ({c} - {c}) AS a FROM {t}"],
    "CREATE TABLE copy USING parquet AS {}": ["SELECT 1 / ({c} - {c}) AS a FROM {t}"],
    "CREATE TABLE copy PARTITIONED BY (p) AS {}": ["SELECT 1 a, repeat('x', 300) p"],
    "INSERT OVERWRITE {{t}} ({{c}}) {}": ["SELECT 1 / ({c} - {c}) FROM {t}"],
    "CACHE TABLE w AS {}": ["SELECT 1 / ({c} - {c}) FROM {t}"],
    "ALTER TABLE {{t}} {}": ["ADD CONSTRAINT never CHECK ({c} IS NULL)", "RENAME TO {schema}.`a b`"],
}
WRAPPINGS = {
    "{}": 6,
    "DROP VIEW v; {}": 1,
    "BEGIN DROP VIEW v; {}; END": 1,
    'EXECUTE IMMEDIATE "{}"': 1,
    "/* /*+ */ {} -- */ SELECT 1": 1,
    "EXPLAIN {}": 1,
}
SETUPS = ["CREATE VIEW v AS SELECT 1 a", "CREATE VIEW v AS SELECT 1 a; USE default"]


def random_call(rng, table):
    [choices] = rng.choices([READS, ERRORS, WRITES, SESSION, PYTHON], [10, 2, 5, 3, 1])
    names = {"t": table.name, "c": table.columns[0].name, "schema": table.name.rpartition(".")[0]}
    text = rng.choice(choices).format(k=rng.randrange(2), **names)
    if choices is PYTHON:
        return python(text)
    return sql(text.replace("SELECT ", "select  ").replace(" FROM ", "\nfrom ") if rng.random() < 0.3 else text)


def random_episodes(rng):
    """Episodes of a task start alike and then part, as a group's rollouts do."""
    episodes = []
    while sum(len(calls) for _, calls in episodes) < CALLS:
        number = len(episodes) // EPISODES_A_TASK
        family = rng.choice(TASKSETS["operations"]) if number % 2 else "ACBEACD"[number % 7]
        task = get_task(f"train/{family}/{700 + number}")
        calls = [next(task.solve())]
        for _ in range(EPISODES_A_TASK):
            calls = calls[: rng.randrange(CALLS_AN_EPISODE - 1)]
            calls += [random_call(rng, task.fixture.tables[0]) for _ in range(CALLS_AN_EPISODE - len(calls))]
            episodes.append((task.id, calls))
    return episodes


def failing_episodes(rng):
    """Pairs: an episode whose statement fails halfway, and one that finds the same state afterwards."""
    task = get_task("train/E/699")
    table = task.fixture.tables[0]
    names = {"t": table.name, "c": table.columns[0].name, "schema": table.name.rpartition(".")[0]}
    for number, write in zip(range(CALLS // 8), cycle(LATE_FAILURES)):
        [wrapping] = rng.choices(list(WRAPPINGS), list(WRAPPINGS.values()))
        statement = wrapping.format(write.format(rng.choice(LATE_FAILURES[write]))).format(**names)
        setup = sql(rng.choice(SETUPS))
        # No look is made twice in a pair's state, so a sandbox answers and not the cache.
        looks = [sql(f"SHOW TABLES LIKE '*|{number}'"), sql(f"SELECT count(*), {number} FROM {table.name}")]
        yield task.id, [setup, sql(statement), *looks]
        yield task.id, [setup, sql(f"SHOW TABLES LIKE '*|after {number}'")]


@pytest.fixture(scope="module")
def baseline_url(tmp_path_factory):
    """With none of the shortcuts, but with Java's quick compiler: the optimizing one costs more than all the calls."""
    quick_compiler = (
        "import dataclasses; from delta_world.workspace.spark_conf import PROFILES\n"
        "PROFILES['study'] = dataclasses.replace(PROFILES['study'], java_options=PROFILES['fast'].java_options)"
    )
    folder = tmp_path_factory.mktemp("baseline")
    with running_service(folder, command=command_after(quick_compiler), profile="study") as baseline:
        yield baseline.url


@pytest.mark.timeout(900 + 3 * CALLS)
async def test_every_shortcut_gives_what_the_baseline_does(environment, service_url, baseline_url):
    hits = metric(service_url, "cache_lookups_total", result="hit")
    await assert_equivalent(random_episodes(random.Random(SEED)), environment, baseline_url)
    assert metric(service_url, "cache_lookups_total", result="hit") > hits


@pytest.mark.timeout(900 + 3 * CALLS)
async def test_a_statement_that_fails_halfway_changes_its_own_episode_and_no_other(environment, baseline_url):
    episodes = list(failing_episodes(random.Random(SEED)))
    played = await assert_equivalent(episodes, environment, baseline_url, at_once=1)
    assert sum(episode.observations[1].startswith("Error") for episode in played[::2]) > len(played) / 4


async def assert_equivalent(episodes, environment, baseline_url, at_once=AT_ONCE):
    plays = [recorded(task, [*calls, Call("submit", {"answer": "0"})]) for task, calls in episodes]
    async with connect(WorkspaceSettings(url=baseline_url)) as plain:
        expected, played = await asyncio.gather(play_all(plain, plays), play_all(environment, plays, at_once=at_once))
    assert metric(baseline_url, "cache_lookups_total", result="hit") == 0
    differences = [
        f"{task} after {[call.arguments for call in calls[: index + 1]]}:\n{ours}\n  but on the baseline\n{theirs}"
        for (task, calls), one, other in zip(episodes, played, expected, strict=True)
        for index, (ours, theirs) in enumerate(zip(one.observations, other.observations, strict=True))
        if ours != theirs
    ]
    assert not differences, f"{len(differences)} differ:\n" + "\n\n".join(differences[:20])
    assert [episode.reward for episode in played] == [episode.reward for episode in expected]
    return played
