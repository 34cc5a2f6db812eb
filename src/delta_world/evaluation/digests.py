"""Short names for content, which stay the same when it is copied or moved."""

import hashlib
import json
from pathlib import Path
from typing import Any

from delta_world.core.run_folder import RunFolder

_LENGTH = 16
_BLOCKS = 1024
_BLOCK_BYTES = 8192
_OF_A_MODEL = ("*.safetensors", "*.bin", "*config.json", "*token*", "chat_template*", "vocab*", "merges.txt")


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:_LENGTH]


def weights_digest(folder: Path) -> str:
    """Of a model or an engine's state. A large file is read at evenly spaced places, since training changes it all."""
    patterns = _OF_A_MODEL if (folder / "config.json").exists() else ("**/*",)
    files = {path for pattern in patterns for path in folder.glob(pattern) if path.is_file()}
    return digest({path.relative_to(folder).as_posix(): _file_digest(path) for path in files})


def step_digest(run: RunFolder, step: int) -> str:
    """Of a step's metrics. It tells a step from one that was done again, even when the weights of both are gone."""
    return digest([line for line in run.read_metrics() if line["step"] == step])


def _file_digest(path: Path) -> str:
    size = path.stat().st_size
    hashed = hashlib.sha256(str(size).encode())
    with path.open("rb", buffering=0) as file:
        for start in range(0, size, max(_BLOCK_BYTES, size // _BLOCKS)):
            file.seek(start)
            hashed.update(file.read(_BLOCK_BYTES))
    return hashed.hexdigest()
