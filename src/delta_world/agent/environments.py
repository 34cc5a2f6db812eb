"""The workspace that a piece of work plays its episodes in."""

from contextlib import AbstractAsyncContextManager, nullcontext

from delta_world.core.environment import Environment
from delta_world.core.settings.workspace import WorkspaceSettings


def open_workspace(
    settings: WorkspaceSettings, given: Environment | None = None
) -> AbstractAsyncContextManager[Environment]:
    """The one that is given, which stays open, or else the one that the settings name."""
    from delta_world.service.client import connect  # Late, so that a dry run or reading a result needs no Spark.

    return nullcontext(given) if given else connect(settings)
