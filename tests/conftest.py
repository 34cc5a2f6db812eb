"""What the whole test run shares: one real service with its Spark server, one on SQLite, and the lab."""

import fcntl
import gc
import os
from contextlib import ExitStack

import pytest
from filelock import FileLock
from services import command_after, running_service
from sqlite_environment import SqliteEpisode, serving_sqlite

from delta_world.core.api_keys import ANTHROPIC_KEYS, OPENAI_KEYS
from delta_world.core.errors import InfrastructureError
from delta_world.core.settings.workspace import WorkspaceSettings
from delta_world.service.client import connect

gc.set_threshold(50_000, 20)  # Each full collection walks all of torch and transformers.
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
if "PYTEST_XDIST_WORKER" in os.environ:
    os.environ.setdefault("OMP_NUM_THREADS", "1")  # torch's threads spin while they wait for a busy core.
for variable in (*ANTHROPIC_KEYS, *OPENAI_KEYS, "ANTHROPIC_BASE_URL", "OPENAI_BASE_URL"):
    os.environ.pop(variable, None)  # No test may use, or pass thanks to, this machine's own.

FIRST = ("workspace", "service.test_faults", "service.test_equivalence", "training.test_runs")
"""The longest groups of tests. Parallel workers start with these, so that neither is left with one at the end."""
LAST = "operations"
"""The folder that they end with. Its tests share no fixture, and each keeps two cores busy."""
FEWER_CHORES = (
    "from delta_world.workspace import spark_conf; from delta_world.workspace.allowlist import disk\n"
    "spark_conf.PROFILES['fast'].conf['spark.cleaner.periodicGC.interval'] = '5min'; disk._EVERY_S *= 8"
)
"""The service that lasts the whole run collects garbage and measures its folders less often."""


def group_of(item):
    """A file's tests stay together and in order, since they share fixtures."""
    if marker := item.get_closest_marker("xdist_group"):
        return marker.args[0]
    group = f"{item.path.parent.name}.{item.path.stem}"
    return f"{group}.{item.callspec.id}" if item.path.parent.name == LAST and hasattr(item, "callspec") else group


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    def place(item):
        group = group_of(item)
        return FIRST.index(group) if group in FIRST else len(FIRST) + (item.path.parent.name == LAST)

    if hasattr(config, "workerinput"):
        items.sort(key=place)
        for item in items:
            if not item.get_closest_marker("xdist_group"):
                item.add_marker(pytest.mark.xdist_group(group_of(item)))


@pytest.fixture(scope="session")
def shared_folder(request, tmp_path_factory):
    """The same for all the workers of one test run."""
    own = tmp_path_factory.getbasetemp()
    return own.parent if hasattr(request.config, "workerinput") else own


@pytest.fixture(scope="session")
def service_url(shared_folder):
    """The first worker that needs it starts it, and stops it once the others have done with it.

    Set DELTA_WORLD_TEST_SERVICE to a running service's URL, to save starting one.
    """
    if url := os.environ.get("DELTA_WORLD_TEST_SERVICE"):
        yield url
        return
    address = shared_folder / "service.url"
    with (shared_folder / "service.users").open("w") as users, ExitStack() as stack:
        fcntl.flock(users, fcntl.LOCK_SH)
        with FileLock(shared_folder / "service.lock"):
            if not address.exists():
                service = running_service(shared_folder / "service", command=command_after(FEWER_CHORES))
                address.write_text(stack.enter_context(service).url)
                stack.callback(address.unlink)
                stack.callback(fcntl.flock, users, fcntl.LOCK_EX)
        yield address.read_text()


@pytest.fixture(scope="session")
def running_workspace(tmp_path_factory):
    """Gives a workspace in this process, with small limits, and starts another only when a test has ended it."""
    from delta_world.workspace.workspace import Workspace  # Imports pyspark.

    started = []

    def running():
        if not started or not started[-1].server.alive:
            folder = tmp_path_factory.mktemp("workspace")
            settings = WorkspaceSettings(cache_dir=folder, heap_mb=1024, episode_disk_mb=2, call_timeout_s=120)
            started.append(Workspace(settings))
        return started[-1]

    yield running
    for workspace in started:
        workspace.stop()


@pytest.fixture
def workspace(running_workspace):
    """Tests that use it carry `xdist_group("workspace")`, so that only one worker starts one."""
    return running_workspace()


@pytest.fixture(scope="session")
def sqlite_url():
    """A service that needs no Spark, and has only the tasks of data quality (E)."""
    with serving_sqlite() as url:
        yield url


@pytest.fixture
def own_url():
    """The same for one test alone, which can then count its episodes."""
    with serving_sqlite() as url:
        yield url


@pytest.fixture
def breaking_query(monkeypatch):
    """A query that a service on SQLite answers with an infrastructure error, every time."""
    query, real = "SELECT 'break'", SqliteEpisode.call

    async def call(self, call):
        if call.arguments.get("query") == query:
            raise InfrastructureError("The disk is full.")
        return await real(self, call)

    monkeypatch.setattr(SqliteEpisode, "call", call)
    return query


@pytest.fixture
def environment_url(request):
    return request.getfixturevalue("sqlite_url" if "lab" in request.fixturenames else "service_url")


@pytest.fixture
async def environment(environment_url):
    """On Spark; but a test that uses the lab gets the service that the lab's runs have."""
    async with connect(WorkspaceSettings(url=environment_url)) as environment:
        yield environment


@pytest.fixture(scope="session")
def lab(tmp_path_factory, shared_folder, sqlite_url):
    from lab import Lab, shared_model  # Imports torch.

    return Lab(tmp_path_factory.mktemp("lab"), sqlite_url, shared_model(shared_folder / "model", sqlite_url))
