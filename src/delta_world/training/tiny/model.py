"""The tiny model's shape and first weights."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import torch
from transformers import NemotronHConfig, NemotronHForCausalLM

from delta_world.core.rollout import Message
from delta_world.engines.local.loading import silence_transformers
from delta_world.engines.portable import make_portable
from delta_world.training.tiny.renaming import digit_tokens, name_tokens
from delta_world.training.tiny.vocabulary import build_tokenizer

_SHAPE: dict[str, Any] = {
    "hybrid_override_pattern": "M*-M*-",
    "hidden_size": 128,
    "intermediate_size": 512,
    "num_attention_heads": 4,
    "num_key_value_heads": 4,
    "head_dim": 32,
    "mamba_num_heads": 4,
    "mamba_head_dim": 32,
    "expand": 1,
    "n_groups": 1,
    "ssm_state_size": 16,
    "chunk_size": 32,
}
_EMBEDDING_SCALE = 0.1
_COPY_SCALE = 0.6
_ATTENTION_SCALE = 0.1


def write_tiny_model(folder: Path, conversations: Iterable[Sequence[Message]], seed: int) -> None:
    """Write an untrained model in Hugging Face format, with a vocabulary made from these conversations."""
    tokenizer = build_tokenizer(conversations)
    config = NemotronHConfig(
        vocab_size=len(tokenizer), bos_token_id=None, eos_token_id=tokenizer.eos_token_id, pad_token_id=None, **_SHAPE
    )
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        model = NemotronHForCausalLM(config)
        _prepare_to_copy(model, tokenizer)
    silence_transformers()
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    make_portable(folder)


@torch.no_grad()
def _prepare_to_copy(model: Any, tokenizer: Any) -> None:
    """Start from weights under which attending to a token already predicts it, and a pool's names look alike.

    What is left to learn is where to look, which takes far fewer steps than finding out that looking helps.
    """
    embeddings = model.get_input_embeddings().weight
    width = embeddings.shape[1]
    embeddings.normal_()
    for pool in [*name_tokens(tokenizer), digit_tokens(tokenizer)]:
        embeddings[pool] = (embeddings[pool] + torch.randn(width)) / 2**0.5
    embeddings *= _EMBEDDING_SCALE
    model.get_output_embeddings().weight.copy_(embeddings)
    for layer in model.model.layers:
        if hasattr(layer.mixer, "v_proj"):
            rotation = torch.nn.init.orthogonal_(layer.mixer.v_proj.weight, gain=_COPY_SCALE)
            layer.mixer.o_proj.weight.copy_(rotation.T)
            # Each one's gradient is in proportion to the other, so small queries and keys are slow to get going.
            layer.mixer.q_proj.weight.normal_(std=_ATTENTION_SCALE)
            layer.mixer.k_proj.weight.normal_(std=_ATTENTION_SCALE)
