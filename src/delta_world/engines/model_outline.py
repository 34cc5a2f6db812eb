"""Find, download and read a model without loading its weights."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import huggingface_hub
import transformers
from packaging.version import Version

from delta_world.core.errors import UserError
from delta_world.core.files import expand_home

WEIGHTS = "model.safetensors"
INDEX = "model.safetensors.index.json"
SMALL_FILES = ("*.json", "*.jinja", "*.py", "*.txt", "*.model")
"""The configuration, the tokenizer, the chat template and any code."""

_FIRST_RIGHT = "5.25"
_FAULTS = {
    "5.15": "its Mamba scan carries the wrong state from one chunk to the next",
    _FIRST_RIGHT: "it clamps Mamba's time step in the full pass and not in the cached one",
}
"""How transformers computes NemotronH wrongly, by the first release that fixes it. The nemo engine is not affected."""


def silence_transformers() -> None:
    """Turn off the libraries' progress bars and advice, which make a log unreadable."""
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    huggingface_hub.logging.set_verbosity_error()


def require_words(name: str, tokenizer: Any) -> None:
    if not set(tokenizer.get_vocab()) - set(tokenizer.all_special_tokens):
        raise UserError(f"Cannot load the model {name}: it has no tokenizer files.")


def first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__


def locate(source: str | Path) -> str:
    """A Hub name as it is, or a model's folder once it is checked."""
    folder = expand_home(source)
    could_be_a_name = isinstance(source, str) and re.fullmatch(r"\w[\w.-]*(/[\w.-]+)?", source)
    if could_be_a_name and not folder.exists():
        return str(source)
    if not folder.is_dir():
        raise UserError(f"Cannot load the model {source}: there is no such folder.")
    if not (folder / "config.json").is_file():
        raise UserError(f"Cannot load the model {source}: the folder has no config.json.")
    return str(folder)


@contextmanager
def refusing(name: str) -> Iterator[None]:
    """Turn any failure to read the model into a `UserError` of one line."""
    try:
        yield
    except Exception as error:  # Each file format and each library below has error types of its own.
        origin = "" if Path(name).is_dir() else " (no such folder, so taken as a Hugging Face name)"
        raise UserError(f"Cannot load the model {name}{origin}: {first_line(error)}") from error


def download_model(name: str) -> Path:
    """The model's folder in the Hub's cache. A repository may hold its weights in other layouts too, which are left."""
    silence_transformers()
    with refusing(name):
        folder = Path(huggingface_hub.snapshot_download(name, allow_patterns=list(SMALL_FILES)))
        index = folder / INDEX
        shards = set(json.loads(index.read_bytes())["weight_map"].values()) if index.exists() else {WEIGHTS}
        for shard in sorted(shards):
            huggingface_hub.hf_hub_download(name, shard, revision=folder.name)  # The folder is named after its commit.
    return folder


def read_outline(model: str | Path) -> tuple[Any, int | None]:
    """Its tokenizer, and the most tokens that it reads, if its configuration says."""
    silence_transformers()
    with refusing(str(model)):
        config = transformers.AutoConfig.from_pretrained(model, trust_remote_code=False).get_text_config()
        tokenizer = transformers.AutoTokenizer.from_pretrained(model, trust_remote_code=False)
    require_words(str(model), tokenizer)
    return tokenizer, getattr(config, "max_position_embeddings", None)


def transformers_fault(model: str | Path | None) -> str | None:
    """Why the local engine cannot run a model, with the remedy. `None` stands for the tiny model, a NemotronH."""
    installed = Version(transformers.__version__)
    fault = next((fault for fixed, fault in _FAULTS.items() if installed < Version(fixed)), None)
    if fault is None or (model is not None and _model_type(model) != "nemotron_h"):
        return None
    return (
        f"transformers {installed} computes NemotronH wrongly: {fault}."
        f' Run pip install "transformers>={_FIRST_RIGHT}", or use the nemo engine'
    )


def _model_type(model: str | Path) -> str | None:
    """From the file as it is, because an old release rejects the configuration that a new one wrote."""
    try:
        config, _ = transformers.PreTrainedConfig.get_config_dict(str(expand_home(model)))
    except (OSError, ValueError, TypeError):  # Loading the model will say why.
        return None
    return config.get("model_type")
