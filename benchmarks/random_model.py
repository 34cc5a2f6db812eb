"""Write a model with random weights, sharp enough that a wrong Mamba state shows as a gap of many nats."""

import argparse
from pathlib import Path
from typing import Any

import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

from delta_world.engines.portable import make_portable

_NANO_4B: dict[str, Any] = {
    "model_type": "nemotron_h",
    "hybrid_override_pattern": "M-M-M-MM-M-M*-M-M*-M-M-M*-M-M-MM*-MMM-M-M-",
    "vocab_size": 131072,
    "hidden_size": 3136,
    "intermediate_size": 12544,
    "num_attention_heads": 40,
    "num_key_value_heads": 8,
    "head_dim": 128,
    "mamba_num_heads": 96,
    "mamba_head_dim": 80,
    "ssm_state_size": 128,
    "n_groups": 8,
    "chunk_size": 256,
    "max_position_embeddings": 16384,
}
_QWEN3_4B: dict[str, Any] = {
    "model_type": "qwen3",
    "vocab_size": 151936,
    "hidden_size": 2560,
    "intermediate_size": 9728,
    "num_hidden_layers": 36,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "head_dim": 128,
    "tie_word_embeddings": True,
}
SHAPES = {
    "4b": _NANO_4B,
    "shallow": _NANO_4B | {"hybrid_override_pattern": "M-M*-", "vocab_size": 49152},
    "qwen3-4b": _QWEN3_4B,
}
"""Nemotron 3 Nano 4B's, five of its layers, and the gpu preset's."""
TOKENIZER = "HuggingFaceTB/SmolLM2-135M-Instruct"
_LOGIT_SPREAD = 5


def write_random_model(folder: Path, shape: str, tokenizer: str = TOKENIZER) -> None:
    config = AutoConfig.for_model(**SHAPES[shape])
    torch.manual_seed(0)
    with torch.device("cuda" if torch.cuda.is_available() else "cpu"):
        model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    torch.nn.init.normal_(model.lm_head.weight, std=_LOGIT_SPREAD / config.hidden_size**0.5)
    model.save_pretrained(folder, save_original_format=False)
    AutoTokenizer.from_pretrained(tokenizer).save_pretrained(folder)
    make_portable(folder)
    print(f"{folder}: {model.num_parameters():,} parameters")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--shape", choices=SHAPES, default="4b")
    parser.add_argument("--tokenizer", default=TOKENIZER, help="a Hugging Face name or folder")
    arguments = parser.parse_args()
    write_random_model(arguments.out, arguments.shape, arguments.tokenizer)
