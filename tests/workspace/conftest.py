import pytest

from delta_world.core.settings.workspace import WorkspaceSettings
from delta_world.workspace.workspace import Workspace


@pytest.fixture(scope="session")
def started_workspaces():
    started = []
    yield started
    for workspace in started:
        workspace.stop()


@pytest.fixture
def workspace(started_workspaces, tmp_path_factory):
    """With small limits. Tests share it until one ends it, so they carry `xdist_group("workspace")`."""
    if not started_workspaces or not started_workspaces[-1].server.alive:
        folder = tmp_path_factory.mktemp("workspace")
        settings = WorkspaceSettings(cache_dir=folder, heap_mb=1024, episode_disk_mb=2, call_timeout_s=120)
        started_workspaces.append(Workspace(settings))
    return started_workspaces[-1]
