"""Settings of the workspace and the episode service."""

from pathlib import Path
from typing import Literal

from pydantic import Field

from delta_world.core.settings.base import Section


class WorkspaceSettings(Section):
    url: str | None = None
    """Running `delta-world serve` services to use, separated by commas. Without any, a command starts its own."""
    profile: Literal["fast", "long", "study"] = "fast"
    """`fast`, `long` for a service that runs for hours, or `study`, the [benchmark's baseline](workspace.md#speed)."""
    cache_dir: Path | None = None
    """The folder of the tables and the call cache. The default is `workspace` in the user's cache folder."""
    cache: bool = True
    """Cache each call's result and each verdict, and share them between episodes."""
    cache_mb: int = Field(512, ge=1)
    """The size of the call cache on disk. The least recently used entries are dropped."""
    heap_mb: int = Field(2048, ge=512)
    """The Spark server's Java heap."""
    workers: int | None = Field(None, ge=1)
    """Calls that run on Spark at once. The default is two more than the number of cores."""
    call_timeout_s: float = Field(30, gt=0)
    """The time that one statement or Python call may take, not counting its wait for a worker."""
    episode_disk_mb: int = Field(64, ge=1)
    """The size that one episode's tables may reach. A statement that writes past it is cancelled."""
    python_memory_mb: int = Field(1024, ge=128)
    """The memory that one episode's Python may take, beyond the libraries that it starts with."""
    require_confinement: bool = False
    """Fail on a system that cannot sandbox Python. Otherwise episodes there have no `run_python`."""
    max_episodes: int = Field(512, ge=1)
    """Open episodes in one service. A full service answers 429."""
    episode_idle_s: float = Field(3600, gt=0)
    """An episode with no request for this long is freed."""
    drain_s: float = Field(25, ge=0)
    """After SIGTERM, how long a service waits for its open episodes to end."""
    patience_s: float = Field(180, gt=0)
    """How long a client waits for a working service before it gives an episode up."""
