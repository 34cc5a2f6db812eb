"""Where the trainer gets its environment. It sees only the protocols of `core.environment`.

The service is imported late, so that a dry run or reading a result does not wait for Spark's packages to load.
"""

from collections.abc import AsyncIterator, Iterable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext

from delta_world import tasks
from delta_world.core.environment import OPERATIONS, STUDY, Catalog, Environment
from delta_world.core.settings import Settings
from delta_world.core.settings.workspace import WorkspaceSettings
from delta_world.workspace.java import find_java

CATALOG: Catalog = tasks


def families_of(settings: Settings) -> list[str]:
    """The families that a run trains and evaluates on, in order."""
    return CATALOG.families_of(settings.tasksets, settings.train.families)


def is_study(*families: str) -> bool:
    """Whether all are of the task set `study`, whose episodes are short and whose names come from the pools."""
    return set(families) <= set(CATALOG.TASKSETS[STUDY])


def task_digest(family: str) -> str | None:
    """Of a user's own family, if it is loaded."""
    return CATALOG.FAMILIES[family].digest or None if family in CATALOG.FAMILIES else None


def is_edited(family: str, digest: str | None) -> bool:
    """Whether the family, or its tables, has changed since something was stored with this digest."""
    return bool(digest) and family in CATALOG.FAMILIES and digest != task_digest(family)


def of_operations(families: Iterable[str]) -> list[str]:
    """Those of the task set `operations`, whose episodes are long."""
    return [family for family in families if family in CATALOG.TASKSETS[OPERATIONS]]


def check_environment(settings: WorkspaceSettings) -> None:
    """Raise `UserError` at once if the service that the settings ask for could not start here."""
    if settings.url is None:
        find_java()


def open_environment(
    settings: WorkspaceSettings, given: Environment | None = None
) -> AbstractAsyncContextManager[Environment]:
    """The one that is given, which stays open; or else the services at `settings.url`, or a new one."""
    from delta_world.service.client import connect

    return nullcontext(given) if given else connect(settings)


@asynccontextmanager
async def share_environment(settings: WorkspaceSettings) -> AsyncIterator[tuple[Environment, str, dict[str, str]]]:
    """An environment that child processes can use too, with its URL and the variables that they need."""
    from delta_world.service.client import connect
    from delta_world.service.launcher import own_service
    from delta_world.service.protocol import TOKEN_VARIABLE

    if settings.url is not None:
        async with connect(settings) as environment:
            yield environment, settings.url, {}
        return
    async with (
        own_service(settings) as service,
        connect(settings.model_copy(update={"url": service.url}), token=service.token) as environment,
    ):
        yield environment, service.url, {TOKEN_VARIABLE: service.token}
