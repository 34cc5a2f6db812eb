"""The numbers of a model that decide its memory and speed. The presets' models need neither torch nor the network."""

from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from delta_world.core.files import expand_home


class Shape(NamedTuple):
    parameters: int
    width: int
    blocks: int
    """Attention, MLP and Mamba blocks. A transformer's layer has two."""
    adapter: int
    """A LoRA adapter's parameters, for each unit of its rank."""
    cache: int
    """The values that attention keeps for each token."""


TINY = Shape(1_500_000, 128, 6, 8_000, 512)
"""More than any tiny model has. The exact size depends on a vocabulary that the warm start has still to build."""
KNOWN_SHAPES = {
    "tiny": TINY,
    "Qwen/Qwen3-4B-Instruct-2507": Shape(4_022_468_096, 2560, 72, 2_064_384, 73_728),
    "nvidia/NVIDIA-Nemotron-3-Nano-4B-BF16": Shape(3_973_556_832, 3136, 42, 1_065_888, 8192),
    "HuggingFaceTB/SmolLM2-135M-Instruct": Shape(134_515_008, 576, 60, 305_280, 11_520),
}


def read_shape(model: str | Path) -> Shape | None:
    """From the model's configuration, with no weight read. `None` if that cannot be done: the engine will say why."""
    if model in KNOWN_SHAPES:
        return KNOWN_SHAPES[str(model)]
    with suppress(Exception):  # torch may be missing, and each library below has error types of its own.
        return _measure(model)
    return None


def _measure(model: str | Path) -> Shape:
    import torch
    import transformers
    from transformers.pytorch_utils import Conv1D

    from delta_world.engines.model_outline import silence_transformers

    silence_transformers()
    config = transformers.AutoConfig.from_pretrained(expand_home(model), trust_remote_code=False)
    with torch.device("meta"):
        built = transformers.AutoModelForCausalLM.from_config(config, trust_remote_code=False)
    text, head = config.get_text_config(), built.get_output_embeddings()
    kinds = torch.nn.Linear | Conv1D
    linear = {name: part for name, part in built.named_modules() if isinstance(part, kinds) and part is not head}
    has_mixers = any(".mixer." in name for name in linear)
    return Shape(
        parameters=int(built.num_parameters()),
        width=text.hidden_size,
        blocks=text.num_hidden_layers * (1 if has_mixers else 2),
        adapter=sum(sum(part.weight.shape) for name, part in linear.items() if not name.endswith("mixer.out_proj")),
        cache=sum(part.weight.shape[0] for name, part in linear.items() if name.endswith(("k_proj", "v_proj"))),
    )
