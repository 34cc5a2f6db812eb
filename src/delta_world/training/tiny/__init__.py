"""A small NemotronH made from scratch: its first weights, its tokenizer, and its data augmentation."""

import re
import string
from collections.abc import Iterable, Iterator, Sequence
from importlib.resources import files
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import NemotronHConfig, NemotronHForCausalLM, PreTrainedTokenizerFast

from delta_world.core.environment import TOOLS
from delta_world.core.rollout import Message
from delta_world.engines.model_outline import silence_transformers
from delta_world.engines.portable import make_portable
from delta_world.environment import CATALOG
from delta_world.rollout.parsing import Malformed, parse_turn
from delta_world.rollout.transcript import ChatFormat, transcribe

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
    for pool in [*_name_tokens(tokenizer), _digit_tokens(tokenizer)]:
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


_END_OF_TURN = "<|im_end|>"
_MARKUP = (
    "<|im_start|>",
    _END_OF_TURN,
    # The framing that every episode repeats, as one token each.
    "\n<|im_start|>user\n",
    "<|im_end|>\n<|im_start|>assistant\n",
    "\n<|im_start|>user\n<tool_response>\n",
    "\n</tool_response>\n<|im_end|>\n<|im_start|>assistant\n",
)

_SPARK_ERRORS = (
    "Error: [PARSE_SYNTAX_ERROR] Syntax error at or near '0'. SQLSTATE: 0 (line 0, pos 0)\n\n== SQL ==\n0^^^",
    "Error: [TABLE_OR_VIEW_NOT_FOUND] The table or view `workspace`.`0`.`0` cannot be found. Verify the spelling and "
    "correctness of the schema and catalog.\nIf you did not qualify the name with a schema, verify the "
    "current_schema() output, or qualify the name with the correct schema and catalog.\nTo tolerate the error on drop "
    "use DROP VIEW IF EXISTS or DROP TABLE IF EXISTS. SQLSTATE: 0; line 0 pos 0",
    "Error: [UNRESOLVED_COLUMN.WITH_SUGGESTION] A column, variable, or function parameter with name `0` cannot be "
    "resolved. Did you mean one of the following? [`0`, `0`]. SQLSTATE: 0",
    "Error: [DELTA_CANNOT_RESTORE_TABLE_VERSION] Cannot restore table to version 0. Available versions: [0, 0].",
    "0".join("-" * 4**power for power in (1, 2, 3)),
)
"""What no teacher meets and a learner often does, with a digit for each part that varies. Dashes point into SQL."""
_HARNESS_ERRORS = tuple(a.reply for a in parse_turn("<tool_call>").attempts if isinstance(a, Malformed))

_NAMES = sorted({name for pool in CATALOG.NAME_POOLS.values() for name in pool}, key=lambda name: (-len(name), name))
_VARIABLE = re.compile(
    "|".join(
        [
            *map(re.escape, sorted(_MARKUP, key=len, reverse=True)),
            rf"(?<![A-Za-z])(?:{'|'.join(map(re.escape, _NAMES))})(?![A-Za-z])",
            r"\d",
        ]
    )
)
_WORD = re.compile(r" ?[A-Za-z]+")


def build_tokenizer(conversations: Iterable[Sequence[Message]]) -> Any:
    """A lossless tokenizer with a token for each name, each digit, and each whole phrase between them."""
    texts = (*_texts(conversations), *_SPARK_ERRORS, *_HARNESS_ERRORS)
    phrases = {phrase for text in texts for phrase in _VARIABLE.split(text)}
    words = {word for phrase in phrases for word in _WORD.findall(phrase)}
    return _tokenizer((phrases | words | set(_NAMES)) - {""})


def is_tiny(tokenizer: Any) -> bool:
    """Whether `build_tokenizer` made it. No other has a single token for the framing between two turns."""
    return set(_MARKUP) <= set(tokenizer.get_added_vocab())


def _texts(conversations: Iterable[Sequence[Message]]) -> Iterator[str]:
    """Each stretch of text that the episode loop encodes by itself."""
    chat = ChatFormat(_tokenizer(set()), TOOLS)
    for messages in conversations:
        transcript = transcribe(chat, messages)
        for _, run in groupby(zip(transcript.tokens, transcript.roles, strict=True), key=lambda pair: pair[1]):
            yield chat.decode([token for token, _ in run])


def _tokenizer(pieces: set[str]) -> Any:
    as_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    spelled = {as_bytes.pre_tokenize_str(piece)[0][0] for piece in pieces} | set(as_bytes.alphabet())
    # With equal scores, the likeliest segmentation is the one with the fewest tokens.
    backend = Tokenizer(models.Unigram([(piece, -1.0) for piece in sorted(spelled)]))
    backend.pre_tokenizer = as_bytes
    backend.decoder = decoders.ByteLevel()
    backend.add_special_tokens(list(_MARKUP))
    return PreTrainedTokenizerFast(
        tokenizer_object=backend,
        eos_token=_END_OF_TURN,
        pad_token=_END_OF_TURN,
        chat_template=(files(__package__) / "chat_template.jinja").read_text(encoding="utf-8"),
    )


def _name_tokens(tokenizer: Any) -> list[NDArray[np.int64]]:
    """The tokens of each pool of names, in a tiny model's vocabulary."""
    return [
        np.array([tokenizer.encode(name, add_special_tokens=False) for name in pool]).reshape(len(pool))
        for pool in CATALOG.NAME_POOLS.values()
    ]


def _digit_tokens(tokenizer: Any) -> NDArray[np.int64]:
    return np.array(tokenizer.convert_tokens_to_ids(list(string.digits)))


class Renamer:
    """Permutes names within their pools, in one way for a whole episode, and redraws a number that is submitted.

    With few episodes, this is what makes a model copy names instead of recalling them.
    """

    def __init__(self, tokenizer: Any) -> None:
        self._pools = _name_tokens(tokenizer)
        self._digits = _digit_tokens(tokenizer)
        self._size = len(tokenizer)

    def __call__(self, tokens: NDArray[np.int64], random: np.random.Generator) -> NDArray[np.int64]:
        renamed = np.arange(self._size)
        for pool in self._pools:
            renamed[pool] = random.permutation(pool)
        copy = renamed[tokens]
        places = self._submitted_number(tokens)
        copy[places] = random.choice(self._digits, places.shape[1])
        return copy

    def _submitted_number(self, tokens: NDArray[np.int64]) -> NDArray[np.intp]:
        """The places of the answer's digits, in two rows: where the agent read them, and where it submitted them."""
        digits = np.flatnonzero(np.isin(tokens, self._digits))
        numbers = np.split(digits, np.flatnonzero(np.diff(digits) > 1) + 1)[-2:]
        # Only the phrase that closes the call, and the end-of-turn token, follow an answer.
        ends_the_episode = len(numbers) == 2 and digits[-1] == len(tokens) - 3
        if ends_the_episode and np.array_equal(tokens[numbers[0]], tokens[numbers[1]]):
            return np.stack(numbers)
        return np.empty((2, 0), np.intp)


def renamer_for(tokenizer: Any) -> Renamer | None:
    """A tiny model's renamer. Any other model spells a name in several ways, so `renaming` changes its text instead."""
    return Renamer(tokenizer) if is_tiny(tokenizer) else None
