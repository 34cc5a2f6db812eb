"""The tiny model's tokenizer: a token for each name, each digit, and each whole phrase between them."""

import re
from collections.abc import Iterable, Iterator, Sequence
from importlib.resources import files
from itertools import groupby
from typing import Any

from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast

from delta_world.core.rollout import Message
from delta_world.core.tools import TOOLS
from delta_world.environment import CATALOG
from delta_world.rollout.call_styles import Malformed
from delta_world.rollout.parsing import parse_turn
from delta_world.rollout.transcript import ChatFormat, transcribe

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
    """A lossless tokenizer that writes these conversations, and others like them, in few tokens."""
    texts = (*_texts(conversations), *_SPARK_ERRORS, *_HARNESS_ERRORS)
    phrases = {phrase for text in texts for phrase in _VARIABLE.split(text)}
    words = {word for phrase in phrases for word in _WORD.findall(phrase)}
    return _tokenizer((phrases | words | set(_NAMES)) - {""})


def is_tiny(tokenizer: Any) -> bool:
    """Whether `build_tokenizer` made it. No other has a single token for the framing between two turns."""
    return set(_MARKUP) <= set(tokenizer.get_added_vocab())


def _texts(conversations: Iterable[Sequence[Message]]) -> Iterator[str]:
    """Each stretch of text that the agent loop encodes by itself."""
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
