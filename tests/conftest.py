"""What the whole test run shares: one real service with its Spark server, one on SQLite, and the lab."""

import os

import pytest
from services import running_service
from sqlite_environment import serving_sqlite

from delta_world.core.api_keys import ANTHROPIC_KEYS, OPENAI_KEYS
from delta_world.core.settings.workspace import WorkspaceSettings
from delta_world.service.client import connect

os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
for variable in (*ANTHROPIC_KEYS, *OPENAI_KEYS, "ANTHROPIC_BASE_URL", "OPENAI_BASE_URL"):
    os.environ.pop(variable, None)  # No test may use, or pass thanks to, this machine's own.


@pytest.fixture(scope="session")
def service_url(tmp_path_factory):
    """Set DELTA_WORLD_TEST_SERVICE to a running service's URL, to save starting one."""
    if url := os.environ.get("DELTA_WORLD_TEST_SERVICE"):
        yield url
        return
    with running_service(tmp_path_factory.mktemp("workspace")) as service:
        yield service.url


@pytest.fixture(scope="session")
def sqlite_url():
    """A service that needs no Spark, and has only the tasks of data quality (E)."""
    with serving_sqlite() as url:
        yield url


@pytest.fixture
def environment_url(request):
    return request.getfixturevalue("sqlite_url" if "lab" in request.fixturenames else "service_url")


@pytest.fixture
async def environment(environment_url):
    """On Spark; but a test that uses the lab gets the service that the lab's runs have."""
    async with connect(WorkspaceSettings(url=environment_url)) as environment:
        yield environment


@pytest.fixture(scope="session")
def lab(tmp_path_factory, sqlite_url):
    from lab import Lab  # Imports torch.

    return Lab(tmp_path_factory.mktemp("lab"), sqlite_url)
