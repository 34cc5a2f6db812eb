"""The running workspace: a Spark server, a scratch folder, and the sandboxes made from them."""

import itertools
import shutil
import tempfile
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

from filelock import FileLock, Timeout

from delta_world.core.environment import ToolResult
from delta_world.core.errors import InfrastructureError
from delta_world.core.settings.workspace import WorkspaceSettings
from delta_world.workspace.allowlist.disk import DiskQuota
from delta_world.workspace.allowlist.parsing import Allowlist
from delta_world.workspace.catalog import Catalog
from delta_world.workspace.files import cache_folder, check_writable
from delta_world.workspace.final_state import StatementError
from delta_world.workspace.fixture import Column, Commit, Fixture, Table
from delta_world.workspace.kernel.kernels import Kernels
from delta_world.workspace.render import SCRATCH_PREFIX
from delta_world.workspace.sandbox import Sandbox
from delta_world.workspace.server import SparkServer
from delta_world.workspace.spark_conf import PROFILES
from delta_world.workspace.user_tables import Copies

_WARM_UP_TABLE = Table("workspace.default.t", (Column("id", "INT"),), (Commit("create", ((1,),)),))
_WARM_UP_STATEMENTS = ("SELECT count(*) FROM t WHERE id > 0", "INSERT INTO t VALUES (2)")
_WARM_UP_TIMEOUT_S = 600


class Workspace:
    """Lasts as long as its Spark server. After `warm_up` it is safe to use from several threads."""

    def __init__(self, settings: WorkspaceSettings) -> None:
        self._settings = settings
        self._numbers = itertools.count()
        # A catalog leaves a little behind in the server for good, so each is used again.
        self._spare_catalogs: deque[Catalog] = deque()
        self._scratch, self._lock = _claim_scratch(cache_folder(settings))
        try:
            self.server = SparkServer(self._scratch / "server", settings.heap_mb, PROFILES[settings.profile])
        except BaseException:
            self._remove_scratch()
            raise
        self._kernels = Kernels(settings)
        self._copies = Copies(self.new_folder)

    @cached_property
    def _allowlist(self) -> Allowlist:
        return Allowlist(self.server)

    def unstopped_threads(self) -> set[str]:
        """Work that was cancelled and goes on. One slow regular expression cannot be interrupted."""
        return set(self._allowlist.java.unstoppedThreads().splitlines())

    def check_disk(self) -> None:
        check_writable(self._scratch)

    @property
    def has_its_folder(self) -> bool:
        """Spark does not survive the deletion of the cache folder."""
        return (self._scratch / "server").exists()

    def warm_up(self) -> None:
        """A new server's first statements are many times slower than later ones, and must not take an agent's time."""
        try:
            with self.built(Fixture((_WARM_UP_TABLE,))) as sandbox:
                for statement in _WARM_UP_STATEMENTS:
                    sandbox.session.query(statement, _WARM_UP_TIMEOUT_S)
        except StatementError as error:
            raise InfrastructureError(f"The Spark server started, but cannot use a Delta table: {error}") from error

    def new_folder(self) -> Path:
        """All are equally long, so a path that fits in one fits in its forks."""
        return self._scratch / f"{next(self._numbers):09}"

    def new_sandbox(self) -> Sandbox:
        try:
            catalog = self._spare_catalogs.pop()
        except IndexError:
            catalog = Catalog(self.server)
        quota = DiskQuota(self.new_folder(), self._settings.episode_disk_mb)
        return Sandbox(self._allowlist, catalog, quota, self._settings.call_timeout_s, self._copies)

    @contextmanager
    def built(self, fixture: Fixture) -> Iterator[Sandbox]:
        sandbox = self.new_sandbox()
        try:
            sandbox.build(fixture)
            yield sandbox
        finally:
            if self.server.alive:
                self.discard(sandbox)

    def run_python(self, sandbox: Sandbox, code: str) -> ToolResult:
        return self._kernels.run(sandbox, code)

    def discard(self, sandbox: Sandbox) -> None:
        try:
            self._kernels.end(sandbox)
            sandbox.close()
            self._spare_catalogs.append(sandbox.catalog)
        finally:
            shutil.rmtree(sandbox.folder, ignore_errors=True)

    def stop(self) -> None:
        self._kernels.stop()
        self.server.stop()
        self._remove_scratch()

    def _remove_scratch(self) -> None:
        shutil.rmtree(self._scratch, ignore_errors=True)
        self._lock.release()


def _claim_scratch(parent: Path) -> tuple[Path, FileLock]:
    """Make a scratch folder and hold its lock, after removing those whose owners were killed."""
    parent.mkdir(parents=True, exist_ok=True)
    with FileLock(parent / "scratch.lock"):
        for folder in parent.glob(f"{SCRATCH_PREFIX}*"):
            try:
                with FileLock(folder / "owner.lock", timeout=0):
                    shutil.rmtree(folder, ignore_errors=True)
            except (Timeout, OSError):
                continue
        folder = Path(tempfile.mkdtemp(prefix=SCRATCH_PREFIX, dir=parent))
        lock = FileLock(folder / "owner.lock", thread_local=False)
        lock.acquire()
    return folder, lock
