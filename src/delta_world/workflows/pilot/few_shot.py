"""A system prompt that shows a model verified episodes, with each call as that model would write it."""

from collections.abc import Sequence
from pathlib import Path

from delta_world.core.environment import TOOLS
from delta_world.core.errors import UserError
from delta_world.core.rollout import Message
from delta_world.engines.model_outline import read_outline
from delta_world.rollout.messages import SYSTEM_PROMPT, opening_messages
from delta_world.rollout.template import Template
from delta_world.rollout.transcript import ChatFormat

_SPEAKERS = {"user": "Task", "assistant": "You", "tool": "Result"}


def few_shot_prompt(model: Path, episodes: Sequence[Sequence[Message]], context_tokens: int) -> tuple[str, int]:
    """The prompt, and the context under which an episode has the room that `context_tokens` gives it without."""
    tokenizer, window = read_outline(model)
    chat = ChatFormat(tokenizer, TOOLS)
    examples = (f"Example {number}\n{_written(chat.template, episode)}" for number, episode in enumerate(episodes, 1))
    prompt = "\n\n".join(
        [f"{SYSTEM_PROMPT} These examples, on other tables, show how.", *examples, "Your task follows."]
    )

    system, task = opening_messages("")
    added = len(chat.opening([{**system, "content": prompt}, task])) - len(chat.opening([system, task]))
    if window and context_tokens + added > window:
        lower = f"agent.context_tokens to {window - added}, or " if window > added else ""
        raise UserError(
            f"The demonstrations take {added} tokens, and an episode may take {context_tokens} more,"
            f" but the model reads only {window}. Lower {lower}pilot.shots, or name fewer train.families."
        )
    return prompt, context_tokens + added


def _written(template: Template, episode: Sequence[Message]) -> str:
    return "\n".join(
        f"{_SPEAKERS[m['role']]}:\n{template.action(m) if m['role'] == 'assistant' else m['content']}"
        for m in episode
        if m["role"] in _SPEAKERS
    )
