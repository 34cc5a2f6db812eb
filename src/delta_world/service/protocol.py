"""What a service and its client must agree on."""

import os
from dataclasses import dataclass
from pathlib import Path

DEFAULT_URL = "http://127.0.0.1:8080"
"""Where `delta-world serve` listens by default."""
MAX_BODY_BYTES = 2**20
TOKEN_VARIABLE = "DELTA_WORLD_TOKEN"
READY = "Serving episodes at "
"""The start of the line that a service prints when it is warm. Its address follows."""


@dataclass(frozen=True)
class TaskInfo:
    """A task as a service lists it."""

    id: str
    taskset: str
    family: str
    title: str
    kind: str
    level: int
    system_prompt: str
    prompt: str

    @property
    def messages(self) -> list[dict[str, str]]:
        """The system prompt and the prompt, as a new list to start a chat with."""
        return [{"role": "system", "content": self.system_prompt}, {"role": "user", "content": self.prompt}]


def served_name(name_or_folder: str | Path) -> str:
    """A service and its client may have a task set in different places, so it goes by its folder's name."""
    return Path(os.path.abspath(name_or_folder)).name  # noqa: PTH100  (`resolve` would follow links)


def token_from_environment() -> str | None:
    return os.environ.get(TOKEN_VARIABLE, "").strip() or None
