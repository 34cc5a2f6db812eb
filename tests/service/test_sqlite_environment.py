"""The trainer's tests run on SQLite, so it must answer as the real service does."""

import pytest
from services import sql
from sqlite_environment import SqliteEnvironment
from task_cases import submit

from delta_world.core.environment import Call
from delta_world.core.settings.workspace import WorkspaceSettings
from delta_world.rollout.solver_policy import demonstrate
from delta_world.service.client import connect


async def blunder(environment, task):
    """What an untrained model does. The wording of a failed statement is all that may differ."""
    episode = await environment.open(task)
    failed = [(await episode.call(sql(query))).error for query in ("SELECT FROM WHERE", "SELECT * FROM clean")]
    results = [await episode.call(call) for call in (Call("run_sql", {}), Call("look", {}), submit("0"))]
    return failed, results, await episode.finish()


@pytest.mark.parametrize("task", ["dev/E/0", "dev/E/1", "dev/E/2"])
@pytest.mark.parametrize("play", [demonstrate, blunder])
async def test_it_gives_the_observations_and_verdicts_of_spark(environment, sqlite_url, play, task):
    async with connect(WorkspaceSettings(url=sqlite_url)) as served:
        assert await play(environment, task) == await play(SqliteEnvironment(), task) == await play(served, task)
