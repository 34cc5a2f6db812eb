"""A dataset and an `environment_factory` for TRL's `GRPOTrainer`."""

import logging
from collections.abc import Callable
from concurrent.futures import wait
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

from delta_world.adapters.connection import lasting_connection
from delta_world.api import AsyncEpisode
from delta_world.core.environment import tool_names
from delta_world.core.errors import InfrastructureError, UserError
from delta_world.service.protocol import DEFAULT_URL

if TYPE_CHECKING:
    from datasets import Dataset

_ANY_TASK = "train/E/0"
_SLOW_S = 60

_log = logging.getLogger(__name__)


def dataset(url: str = DEFAULT_URL, split: str = "train", **which: Any) -> "Dataset":
    """A row for each task that `Client.tasks` lists."""
    from datasets import Dataset

    loop, client = lasting_connection(url)
    return Dataset.from_list(
        [
            {"prompt": task.messages, "task": task.id, "family": task.family, "kind": task.kind, "level": task.level}
            for task in loop.run(client.tasks(split, **which))
        ]
    )


def environment_factory(url: str = DEFAULT_URL, *, stop_on_failure: bool = False) -> Callable[[], "DeltaWorldSql"]:
    """Environments with the tools that the service has.

    An episode that our infrastructure breaks has the reward `None`, which TRL leaves out of its group. Beside other
    reward functions TRL would count that as 0, so then set `stop_on_failure`, which raises the error instead.
    """
    loop, client = lasting_connection(url)
    episode = loop.run(client.open(_ANY_TASK))
    loop.run(episode.close())
    return partial(DeltaWorld if "run_python" in tool_names(episode.tools) else DeltaWorldSql, url, stop_on_failure)


class DeltaWorldSql:
    """One episode after another. TRL makes a tool of every other public method, and shows the model its docstring."""

    def __init__(self, url: str, stop_on_failure: bool) -> None:
        self._loop, self._client = lasting_connection(url)
        self._stop_on_failure = stop_on_failure
        self._episode: AsyncEpisode | None = None

    def reset(self, task: str | None = None, **_: Any) -> None:
        """Takes a row of the dataset. Raises if no service works for `workspace.patience_s`, which ends training."""
        if task is None:
            raise UserError("Each row of the dataset needs a `task`, such as train/A/0.")
        if self._episode:
            self._loop.run(self._episode.close())
        opening = self._loop.submit(self._client.open(task))
        if not wait([opening], _SLOW_S).done:
            _log.warning("Waiting for the service. Its workspace.max_episodes must hold a whole generation batch.")
        self._episode = opening.result()

    async def get_reward(self) -> float | None:
        assert self._episode is not None
        try:
            return (await self._loop.run_async(self._episode.finish())).reward
        except (InfrastructureError, UserError) as error:
            if self._stop_on_failure:
                raise
            _log.warning("An episode of %s is left out: %s", self._episode.task, error)
            return None

    async def run_sql(self, query: str) -> str:
        """Run Spark SQL in the workspace and show the result.

        Args:
            query: The SQL to run.
        """
        return await self._call("run_sql", query=query)

    async def submit(self, answer: str) -> str:
        """End the task.

        Args:
            answer: The value asked for, or a short note if the task asks for none.
        """
        return await self._call("submit", answer=answer)

    async def _call(self, tool: str, **arguments: Any) -> str:
        """TRL shows the model a failure of ours as a tool's error. The episode keeps it for `get_reward`."""
        assert self._episode is not None
        result = await self._loop.run_async(self._episode.call(tool, **arguments))
        if result.done:
            # TRL runs tools together, and asks for rewards one by one.
            with suppress(InfrastructureError):
                await self._loop.run_async(self._episode.finish())
        return result.observation


class DeltaWorld(DeltaWorldSql):
    async def run_python(self, code: str) -> str:
        """Run Python with `spark` and `DeltaTable` defined. Variables and temporary views last across calls.

        Args:
            code: The Python to run.
        """
        return await self._call("run_python", code=code)
