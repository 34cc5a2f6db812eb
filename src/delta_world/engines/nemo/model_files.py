"""The files that NeMo RL's workers read and write: a Hugging Face model, and Megatron's checkpoints."""

import filecmp
import re
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import transformers
from safetensors import safe_open

from delta_world.core.errors import InfrastructureError, UserError
from delta_world.core.formats import read_record, write_record
from delta_world.engines.model_outline import (
    INDEX,
    SMALL_FILES,
    WEIGHTS,
    download_model,
    locate,
    refusing,
    require_words,
    silence_transformers,
)
from delta_world.engines.portable import make_portable

_MANIFEST = "nemo.json"
_NOT_TRAINED = re.compile(r"mtp\..*|.*\.inv_freq")


class ModelFiles:
    """The model under a new name in `folder`.

    NeMo RL caches its conversion by the model's path alone, so a path used twice could give another model's weights.
    """

    def __init__(self, model: str | Path, folder: Path) -> None:
        silence_transformers()
        name = locate(model)
        self._name = str(model)
        self.folder = folder
        folder.mkdir()
        source = Path(name).resolve() if Path(name).is_dir() else download_model(name)
        with refusing(name):
            for file in _matching(source, *SMALL_FILES):
                shutil.copyfile(file, folder / file.name)
            self._given = _weights(source)
            for file in self._given:
                (folder / file.name).symlink_to(file)
            make_portable(folder)
            self.config: Any = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
            self.tokenizer: Any = transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
            self._shapes = _shapes(folder)
        self.tokenizer.name_or_path = name  # Messages name the model by it.
        require_words(name, self.tokenizer)
        if not self._shapes:
            raise UserError(f"Cannot load the model {name}: it has no .safetensors file.")

    @property
    def small_files(self) -> list[Path]:
        return [file for file in _matching(self.folder, *SMALL_FILES) if file.name != INDEX]

    def has_weights_of(self, model: str | Path) -> bool:
        theirs = _weights(Path(model))
        return str(model) == self._name or any(
            len(ours) == len(theirs)
            and all(a.samefile(b) or filecmp.cmp(a, b, shallow=False) for a, b in zip(ours, theirs, strict=True))
            for ours in (self._given, _weights(self.folder))
        )

    def copy(self, out: Path) -> None:
        shutil.copytree(self.folder, out, dirs_exist_ok=True, copy_function=shutil.copyfile)

    def complete_export(self, out: Path) -> None:
        """Check the weights that the trainer wrote, since transformers makes up any that are missing."""
        written = _shapes(out)
        wanted = {name: shape for name, shape in self._shapes.items() if not _NOT_TRAINED.fullmatch(name)}
        if unfit := sorted(name for name, shape in wanted.items() if written.get(name) != shape):
            raise InfrastructureError(f"In the export, {len(unfit)} weight(s) are missing or misshapen ({unfit[0]}).")
        for file in self.small_files:
            shutil.copyfile(file, out / file.name)
        shutil.copymode(out / "config.json", out / WEIGHTS)  # safetensors lets only its owner read.


def _matching(folder: Path, *patterns: str) -> list[Path]:
    return sorted(file for pattern in patterns for file in folder.glob(pattern))


def _weights(folder: Path) -> list[Path]:
    return _matching(folder, "*.safetensors")


def _shapes(folder: Path) -> dict[str, list[int]]:
    shapes = {}
    for path in _weights(folder):
        with safe_open(path, "pt") as file:
            shapes.update({name: file.get_slice(name).get_shape() for name in file.keys()})  # noqa: SIM118
    return shapes


@dataclass(frozen=True)
class Checkpoint:
    """It lists its files, since Megatron starts from the untrained model if it cannot find a checkpoint."""

    folder: Path
    has_optimizer: bool
    """Megatron's optimizer has no state to save before its first step."""

    @property
    def paths(self) -> dict[str, str | None]:
        """Megatron keeps the optimizer's state with the weights. NeMo RL takes the second path only as a flag."""
        optimizer = str(self._weights.with_name("optimizer")) if self.has_optimizer else None
        return {"weights_path": str(self._weights), "optimizer_path": optimizer}

    def write_manifest(self) -> None:
        if not (files := self._sizes()):
            raise InfrastructureError(f"The trainer saved nothing in {self.folder}. All its machines must share it.")
        write_record(self.folder / _MANIFEST, {"has_optimizer": self.has_optimizer, "files": files})

    @classmethod
    def open(cls, folder: Path) -> "Checkpoint":
        if not (folder / _MANIFEST).is_file():
            raise UserError(f"There is no checkpoint of the nemo engine in {folder}: {_MANIFEST} is missing.")
        listed = read_record(folder / _MANIFEST)
        checkpoint = cls(folder, listed["has_optimizer"])
        found = checkpoint._sizes()
        if unfit := [name for name, size in listed["files"].items() if found.get(name) != size]:
            raise UserError(f"The checkpoint {folder} is damaged: {unfit[0]} is missing or has another size.")
        return checkpoint

    @property
    def _weights(self) -> Path:
        return self.folder.resolve() / "weights"

    def _sizes(self) -> dict[str, int]:
        files = (path for path in sorted(self._weights.rglob("*")) if path.is_file())
        return {str(file.relative_to(self._weights.parent)): file.stat().st_size for file in files}
