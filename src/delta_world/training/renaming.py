"""Gives an episode's schemas, tables and columns random names, which a model can only copy from what it has read."""

import re
from collections.abc import Sequence
from random import Random
from typing import Any

from delta_world.core.environment import Call
from delta_world.core.rollout import Message
from delta_world.rollout.messages import assistant_message, calls_of

_SHARE = 0.5
"""Of names. The others keep their meaning, which a model should learn to use too."""


def words_of(tokenizer: Any) -> list[str]:
    """The lower-case words and parts of words in a vocabulary: too many for a model to learn as a list of names."""
    return sorted({found[1] for piece in tokenizer.get_vocab() if (found := re.fullmatch("[Ġ▁]?([a-z]{3,12})", piece))})


def renamed(messages: Sequence[Message], names: Sequence[str], words: Sequence[str], seed: int) -> list[Message]:
    """A name changes alike in prompt, calls and outputs, also with a plural's s and as a part of `fct_orders`."""
    random, text = Random(seed), repr(messages).lower()
    chosen = [name for name in names if random.random() < _SHARE]
    needed = sum(name.count("_") + 1 for name in chosen)
    # A word that the episode has already might be a keyword, or make two names one.
    fresh = [word for word in random.sample(words, min(len(words), 2 * needed + 10)) if word not in text]
    if not chosen or len(fresh) < needed:
        return list(messages)
    new = {name: "_".join(fresh.pop() for _ in name.split("_")) for name in chosen}
    longest_first = "|".join(map(re.escape, sorted(new, key=len, reverse=True)))
    pattern = re.compile(rf"(?<![A-Za-z])(?:{longest_first})(?=s?(?![A-Za-z]))")

    def change(value: Any) -> Any:
        return pattern.sub(lambda found: new[found[0]], value)

    def changed(message: Message) -> Message:
        calls = [Call(call.tool, {k: change(v) for k, v in call.arguments.items()}) for call in calls_of(message)]
        return assistant_message(change(message["content"]), calls) | {"role": message["role"]}

    return [message if message["role"] == "system" else changed(message) for message in messages]
