"""Settings of the workspace and the episode service."""

from pathlib import Path

from pydantic import Field

from delta_world.core.settings.base import Section


class WorkspaceSettings(Section):
    url: str | None = None
    """A running `delta-world serve` to use. Without one, the command starts its own."""
    cache_dir: Path | None = None
    """Where tables and remembered calls are kept. The default is `workspace` in the user's cache folder."""
    cache: bool = True
    """Remember each call's result and each verdict, and share them between episodes."""
    heap_mb: int = Field(2048, ge=512)
    """The Spark server's Java heap."""
    call_timeout_s: float = Field(30, gt=0)
    """The time that one tool call may take."""
