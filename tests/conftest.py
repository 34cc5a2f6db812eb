"""One real service, with its Spark server, for the whole test run."""

import os

import pytest
from services import running_service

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


@pytest.fixture
async def environment(service_url):
    async with connect(WorkspaceSettings(url=service_url)) as environment:
        yield environment


@pytest.fixture(scope="session")
def lab(tmp_path_factory, service_url):
    from lab import Lab  # Imports torch.

    return Lab(tmp_path_factory.mktemp("lab"), service_url)
