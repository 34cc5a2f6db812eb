"""A saved model in the form that transformers of any version, vLLM and Megatron Bridge all read."""

import json
import re
from pathlib import Path
from typing import Any

from safetensors import safe_open
from safetensors.torch import load_file, save_file

from delta_world.core.files import atomic_file, write_text

_LAYER_LETTERS = {
    "mamba": "M",
    "linear_attention": "M",
    "attention": "*",
    "full_attention": "*",
    "mlp": "-",
    "moe": "E",
}
_PATTERNS = {"layers_block_type": "hybrid_override_pattern", "mtp_layers_block_type": "mtp_hybrid_override_pattern"}


def make_portable(folder: Path) -> None:
    """Files are replaced and never written through, so they may be links to another folder's."""
    config = json.loads((folder / "config.json").read_bytes())
    # transformers keeps `auto_map` even when it loaded the model with its own code, and saves none of the model's.
    classes = [name for name in config.get("auto_map", {}).values() if isinstance(name, str) and "--" not in name]
    if not all((folder / f"{name.rpartition('.')[0]}.py").exists() for name in classes):
        del config["auto_map"]
    if config.get("model_type") == "nemotron_h":
        _use_patterns(config)
        _use_nvidia_names(folder)
    write_text(folder / "config.json", json.dumps(config, indent=2) + "\n")


def _use_patterns(config: dict[str, Any]) -> None:
    """transformers has renamed the layer types. Every version reads NVIDIA's string of letters."""
    for listed, pattern in _PATTERNS.items():
        if layers := config.pop(listed, None):
            config[pattern] = "".join(_LAYER_LETTERS[layer] for layer in layers)
    if "hybrid_override_pattern" in config:
        config["num_hidden_layers"] = len(config["hybrid_override_pattern"])


def _use_nvidia_names(folder: Path) -> None:
    for path in folder.glob("*.safetensors"):
        with safe_open(path, "pt") as file:
            names = file.keys()
        if any(_nvidia_name(name) != name for name in names):
            with atomic_file(path) as partial:
                weights = {_nvidia_name(name): weight for name, weight in load_file(path).items()}
                save_file(weights, partial, metadata={"format": "pt"})
    if (path := folder / "model.safetensors.index.json").exists():
        index = json.loads(path.read_bytes())
        index["weight_map"] = {_nvidia_name(name): shard for name, shard in index["weight_map"].items()}
        write_text(path, json.dumps(index, indent=2) + "\n")


def _nvidia_name(name: str) -> str:
    return re.sub(r"^model\.", "backbone.", name).replace(".embedding.weight", ".embeddings.weight")
