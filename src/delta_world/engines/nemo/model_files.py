"""A Hugging Face model's files, as NeMo RL's workers read them and as an export writes them."""

import filecmp
import re
import shutil
from pathlib import Path
from typing import Any

import huggingface_hub
import transformers
from safetensors import safe_open

from delta_world.core.errors import InfrastructureError, UserError
from delta_world.engines.local.loading import locate, refusing, require_words, silence_transformers
from delta_world.engines.portable import make_portable

WEIGHTS = "model.safetensors"

_INDEX = "model.safetensors.index.json"
_SMALL = ("*.json", "*.jinja", "*.py", "*.txt", "*.model")
_NOT_TRAINED = re.compile(r"mtp\..*|.*\.inv_freq")


class ModelFiles:
    """The model under a new name in `folder`.

    NeMo RL caches its conversion by the model's path alone, so a path used twice could give another model's weights.
    """

    def __init__(self, model: str | Path, folder: Path) -> None:
        silence_transformers()
        name = locate(model)
        self.folder = folder
        folder.mkdir()
        with refusing(name):
            source = Path(name).resolve() if Path(name).is_dir() else _download(name)
            for file in _matching(source, *_SMALL):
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
        """The configuration, the tokenizer, the chat template and any code."""
        return [file for file in _matching(self.folder, *_SMALL) if file.name != _INDEX]

    def has_weights_of(self, model: str | Path) -> bool:
        theirs = _weights(Path(model))
        return any(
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


def _download(name: str) -> Path:
    return Path(huggingface_hub.snapshot_download(name, allow_patterns=[*_SMALL, "*.safetensors"]))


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
