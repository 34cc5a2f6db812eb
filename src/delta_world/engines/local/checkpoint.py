"""The engine's stored state: weights and optimizer moments, in one file that says which model they belong to."""

import hashlib
import json
import zipfile
from pathlib import Path
from typing import Any

import torch

from delta_world.core.errors import UserError
from delta_world.engines.local.loading import first_line

FORMAT_VERSION = 1
FILE_NAME = "engine.pt"


def save_checkpoint(folder: Path, model: Any, tokenizer: Any, optimizer: torch.optim.Optimizer) -> None:
    stored = {
        "version": FORMAT_VERSION,
        "identity": _identity(model, tokenizer),
        "weights": model.state_dict(),
        "moments": optimizer.state_dict()["state"],
    }
    with (folder / FILE_NAME).open("wb") as file:
        torch.save(stored, file)


def load_checkpoint(folder: Path, model: Any, tokenizer: Any, optimizer: torch.optim.Optimizer) -> None:
    """Nothing changes unless the whole file is sound. The optimizer keeps its present settings."""
    path = folder / FILE_NAME
    stored = _read(path)
    version = stored.get("version") if isinstance(stored, dict) else None
    if version != FORMAT_VERSION:
        raise UserError(f"The checkpoint {path} has format version {version}, and this release reads {FORMAT_VERSION}.")
    for part, value in _identity(model, tokenizer).items():
        if stored["identity"][part] != value:
            raise UserError(f"The checkpoint {path} is of another model: its {part} is different.")
    model.load_state_dict(stored["weights"])
    optimizer.load_state_dict({**optimizer.state_dict(), "state": stored["moments"]})


def _read(path: Path) -> Any:
    if not path.is_file():
        raise UserError(f"There is no checkpoint in {path.parent}: {path.name} is missing.")
    try:
        # torch writes a checksum for each tensor, and does not check it.
        with zipfile.ZipFile(path) as archive:
            if archive.testzip() is not None:
                raise ValueError("a checksum does not match")
        return torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # Damage shows as a different error for each place where it can fall.
        raise UserError(f"The checkpoint {path} is damaged: {first_line(error)}") from error


def _identity(model: Any, tokenizer: Any) -> dict[str, Any]:
    return {
        "architecture": model.config.model_type,
        "shape": {name: list(weight.shape) for name, weight in model.state_dict().items()},
        "vocabulary": hashlib.sha256(json.dumps(tokenizer.get_vocab(), sort_keys=True).encode()).hexdigest(),
    }
