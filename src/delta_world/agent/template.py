"""Asks a model's chat template for the text around messages.

The template only ever sees short stand-in conversations whose contents are markers. A real episode is never rendered
twice, so it does not matter what the template would do to its earlier turns.
"""

import json
import re
from collections.abc import Sequence
from typing import Any

from jinja2 import TemplateError

from delta_world.agent.messages import assistant_message, calls_of, opening_messages, tool_message
from delta_world.agent.parsing import format_call, parse_turn
from delta_world.core.environment import Call
from delta_world.core.errors import Refusal
from delta_world.core.rollout import Message

_ASKED, _SAID, _REPLIED = "@@asked@@", "@@said@@", "@@replied@@"
_OPENING = opening_messages(_ASKED)
_CALL = Call("submit", {"answer": _SAID})

_PLAIN_TEMPLATE = (
    "{{ bos_token or '' }}{% for message in messages %}"
    "{{ message.role + ':\\n' + message.content + eos_token + '\\n' }}"
    "{% endfor %}{% if add_generation_prompt %}{{ 'assistant:\\n' }}{% endif %}"
)


class Template:
    """A chat template, with our own wording wherever it has none for tools, or is missing altogether."""

    def __init__(self, tokenizer: Any, tools: list[dict[str, Any]]) -> None:
        self._tokenizer = tokenizer
        self._tools = tools
        self._source: str | None = None
        end_of_turn = self._find_end_of_turn() if tokenizer.chat_template else None
        if end_of_turn is None:
            self._source, end_of_turn = _PLAIN_TEMPLATE, tokenizer.eos_token
        if end_of_turn is None:
            raise Refusal("the model's tokenizer has no token that ends a turn, in a chat template or as its eos_token")
        self.end_of_turn: str = end_of_turn
        self._has_system = _SAID in self._probe([{"role": "system", "content": _SAID}, _OPENING[1]])
        self._has_tools = self._has_system and self._knows_tools()

    def opening(self, messages: Sequence[Message]) -> str:
        """Everything before the assistant's first token."""
        return self._render(messages, prompting=True)

    def action(self, message: Message) -> str:
        """What the model would have to write for this assistant message, short of the end-of-turn token."""
        calls = calls_of(message)
        if not (self._has_tools and calls):
            return _spell_out(message)
        prefix, whole = self.opening(_OPENING), self._render([*_OPENING, message], prompting=False)
        turn = whole[: whole.rindex(self.end_of_turn)]
        if turn.startswith(prefix):
            return turn[len(prefix) :]
        written = turn[turn.index("<tool_call>", turn.index(_ASKED)) :]
        return f"{message['content']}\n{written}" if message["content"] else written

    def framing(self, replies: int) -> list[str]:
        """The text before, between and after that many replies: from an end-of-turn token to the next action."""
        turn = [assistant_message("", [_CALL] * replies), *[tool_message(_REPLIED)] * replies]
        first, *rest = self._render([*_OPENING, *turn], prompting=True).split(_REPLIED)
        return [first.rpartition(_SAID)[2].partition(self.end_of_turn)[2], *rest]

    def _find_end_of_turn(self) -> str | None:
        """The first added token after what an assistant says."""
        after = self._probe([_OPENING[1], assistant_message(_SAID, [])]).partition(_SAID)[2]
        added = sorted((token for token in self._tokenizer.get_added_vocab() if token.strip()), key=len, reverse=True)
        found = re.match(rf"\s*({'|'.join(map(re.escape, added))})", after)
        return (found[1] or None) if found else None

    def _knows_tools(self) -> bool:
        """Whether the template lists the tools, writes calls that we can read back, and shows every reply."""
        turn = [assistant_message("", [_CALL] * 2), *[tool_message(_REPLIED)] * 2]
        before, _, after = self._probe([*_OPENING, *turn], self._tools).partition(_ASKED)
        return (
            "run_sql" in before
            and "<tool_call>" in after
            and parse_turn(after).attempts == [_CALL] * 2
            and after.count(_REPLIED) == 2
            and self.end_of_turn in after.rpartition(_SAID)[2].partition(_REPLIED)[0]
        )

    def _probe(self, messages: list[Message], tools: list[dict[str, Any]] | None = None) -> str:
        """Render messages that the template may not support; nothing if it objects."""
        try:
            return self._apply(messages, tools, prompting=False)
        except (TemplateError, TypeError):
            return ""

    def _render(self, messages: Sequence[Message], *, prompting: bool) -> str:
        if self._has_tools:
            return self._apply(list(messages), self._tools, prompting=prompting)
        return self._apply(self._as_plain_chat(messages), None, prompting=prompting)

    def _apply(self, messages: list[Message], tools: list[dict[str, Any]] | None, *, prompting: bool) -> str:
        return self._tokenizer.apply_chat_template(
            messages,
            tools=tools,
            chat_template=self._source,
            add_generation_prompt=prompting,
            enable_thinking=False,
            tokenize=False,
        )

    def _as_plain_chat(self, messages: Sequence[Message]) -> list[Message]:
        """The same conversation in text alone, with the user and the assistant taking turns."""
        chat: list[Message] = []
        for message in messages:
            role, text = message["role"], _spell_out(message)
            if role == "system":
                role, text = "system" if self._has_system else "user", f"{text}\n\n{_describe(self._tools)}"
            elif role == "tool":
                role, text = "user", f"<tool_response>\n{text}\n</tool_response>"
            if chat and chat[-1]["role"] == role:
                text = f"{chat.pop()['content']}\n{text}"
            chat.append({"role": role, "content": text})
        return chat


def _spell_out(message: Message) -> str:
    return "\n".join(filter(None, [message["content"], *map(format_call, calls_of(message))]))


def _describe(tools: list[dict[str, Any]]) -> str:
    listed = "\n".join(json.dumps(tool["function"]) for tool in tools)
    example = format_call(Call("TOOL", {"ARGUMENT": "VALUE"}))
    return f"The tools are:\n{listed}\n\nTo use one, write:\n{example}"
