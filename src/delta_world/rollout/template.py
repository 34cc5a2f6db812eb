"""Asks a model's chat template for the text around messages.

The template only ever sees short stand-in conversations whose contents are markers. A real episode is never rendered
twice, so it does not matter what the template would do to its earlier turns.
"""

import json
import re
from collections.abc import Sequence
from os.path import commonprefix
from typing import Any, NoReturn

from jinja2 import TemplateError

from delta_world.core.environment import ARGUMENT_OF, Call
from delta_world.core.errors import UserError
from delta_world.core.rollout import Message
from delta_world.rollout.messages import assistant_message, calls_of, opening_messages, tool_message
from delta_world.rollout.parsing import (
    CLOSING_TAGS,
    THOUGHT_CLOSES,
    THOUGHT_OPENS,
    Turn,
    format_call,
    open_thought,
    parse_turn,
)

_ASKED, _SAID, _REPLIED = "@@asked@@", "@@said@@", "@@replied@@"
_OPENING = opening_messages(_ASKED)
_CALL = Call("submit", {"answer": _SAID})
_AWKWARD = 'a "b"\nc'
"""Text that shows whether a template escapes it."""
_EMPTY_THOUGHT = rf"(?:(?:{THOUGHT_OPENS}|{THOUGHT_CLOSES})\s*)*"
_END_OF_MESSAGE = "<|eom_id|>"
"""Llama 3 ends a call with it, though its template writes another."""

_PLAIN_TEMPLATE = (
    "{{ bos_token or '' }}{% for message in messages %}"
    "{{ message.role + ':\\n' + message.content + eos_token + '\\n' }}"
    "{% endfor %}{% if add_generation_prompt %}{{ 'assistant:\\n' }}{% endif %}"
)


class Template:
    """A chat template, with our own wording where it has none for tools. Raises `UserError` if we cannot use it."""

    def __init__(self, tokenizer: Any, tools: list[dict[str, Any]], thinking: bool = False) -> None:
        self._tokenizer = tokenizer
        self._tools = tools
        self._thinking = thinking
        self._source = None if tokenizer.chat_template else _PLAIN_TEMPLATE
        added = sorted((token for token in tokenizer.get_added_vocab() if token.strip()), key=len, reverse=True)
        self._added = re.compile("|".join(map(re.escape, added)) or "(?!)")
        if thinking and not re.search("think|reasoning", str(tokenizer.chat_template), re.IGNORECASE):
            raise UserError(f"agent.thinking is true, but the chat template of {self._name} has no thinking mode.")

        self._has_system = True  # So that the probe's system message reaches the template.
        self._has_system = _SAID in self._probe([{"role": "system", "content": _SAID}, _OPENING[1]])
        self._end_of_answer = self._end_of_call = self._find_end_of_answer()
        self.has_tools = self._knows_tools()
        self.takes_parallel_calls = not self.has_tools or self._probe(_exchange([_CALL] * 2, 2), tools).count(_SAID) > 1
        if self.has_tools:
            self._end_of_call = self._find_end_of_call()
        self.stop_tokens = {self._end_of_answer, self._end_of_call, *({_END_OF_MESSAGE} & {*added})}

        after_reply = self.opening([*_exchange([_CALL], 0), tool_message(_AWKWARD + _REPLIED)])
        self._escapes = _escaped(_AWKWARD) in after_reply
        self._prompt = self.opening(_OPENING).partition(_ASKED)[2]
        self._closing = {True: open_thought(self._prompt), False: open_thought(after_reply.partition(_REPLIED)[2])}
        self._check()

    @property
    def thinks(self) -> bool:
        """Whether the model reasons before it acts: because it was asked to, or because it has no other mode."""
        return self._thinking or any(self._closing.values()) or "<|channel|>" in self.action(_exchange([_CALL], 0)[-1])

    def opening(self, messages: Sequence[Message]) -> str:
        """Everything before the assistant's first token."""
        return self._render(messages, prompting=True)

    def action(self, message: Message, first: bool = True) -> str:
        """What the model would have to write for this assistant message, without the end-of-turn token."""
        text = self._written(message) if self.has_tools else _spell_out(message)
        closing = self._closing[first]
        is_closed = not closing or (closing in text and self.read(text, first) == parse_turn(text))
        return text if is_closed else f"{closing}\n{text}"

    def end_of(self, message: Message) -> str:
        """The token that ends this assistant message."""
        return self._end_of_call if calls_of(message) else self._end_of_answer

    def read(self, text: str, first: bool) -> Turn:
        """What the model wrote in an episode's first turn, or in a later one."""
        return parse_turn(text, thinking=bool(self._closing[first]))

    def reply(self, text: str) -> str:
        """A tool's output as the model is shown it. Some templates make a JSON string of it."""
        return _escaped(text) if self._escapes else text

    def framing(self, tools: Sequence[str]) -> list[str]:
        """The text before, between and after these tools' replies: from an end-of-turn token to the next action."""
        calls = [Call(tool, {ARGUMENT_OF.get(tool, "answer"): _SAID}) for tool in tools]
        messages = _exchange(calls if self.takes_parallel_calls else calls[:1], len(calls))
        first, *rest = self.opening(messages).split(_REPLIED)
        return [first.rpartition(_SAID)[2].partition(self._end_of_call)[2], *rest]

    def _written(self, message: Message) -> str:
        """The message as the template writes it, less the header and the empty reasoning that the prompt has."""
        turn = self._render([*_OPENING, message], prompting=False).partition(_ASKED)[2]
        if (end := self.end_of(message)) in _beyond(self._prompt, turn):
            turn = turn.rpartition(end)[0]
        if turn.startswith(self._prompt):
            return turn[len(self._prompt) :]
        header = re.sub(rf"{_EMPTY_THOUGHT}\Z", "", self._prompt)
        return re.sub(rf"\A\s*(?:(?:{THOUGHT_OPENS})\s*(?:{THOUGHT_CLOSES})\s*)?", "", _beyond(header, turn))

    def _find_end_of_answer(self) -> str:
        """The added token after what an assistant says. In GLM's template, that is the next turn's header."""
        answered = [_OPENING[1], assistant_message(_SAID, [])]
        for messages in (answered, [*answered, _OPENING[1]]):
            after = self._probe(messages).partition(_SAID)[2]
            if found := self._added.match(after) or self._added.match(after.lstrip()):
                return found[0]
        self._reject("it has no token that ends a turn")

    def _find_end_of_call(self) -> str:
        between = self.opening(_exchange([_CALL], 1)).rpartition(_SAID)[2].partition(_REPLIED)[0]
        if self._end_of_answer in between:
            return self._end_of_answer
        ends = [token for token in self._added.findall(between) if token not in CLOSING_TAGS]
        return ends[0] if ends else self._reject("it has no token that ends a turn of tool calls")

    def _knows_tools(self) -> bool:
        """Whether the template lists the tools, and so has a format of its own for calls and their results."""
        listing = self._probe(_OPENING, self._tools)
        if self._tools[0]["function"]["name"] not in listing:
            return False
        exchange = self._probe(_exchange([_CALL], 1), self._tools)
        if _SAID in exchange and _REPLIED in exchange:
            return True
        if "<tool_call>" in listing:  # It leaves calls to the message's text, in tags that our own wording has too.
            return False
        self._reject("it lists tools, but does not write a call and its result")

    def _check(self) -> None:
        """A call must read back as it was written, and every reply must be shown."""
        call = Call("submit", {"answer": _AWKWARD})
        if self.read(self.action(assistant_message("", [call])), first=True).attempts != [call]:
            self._reject(f"its tool calls cannot be read: it writes {self.action(assistant_message('', [_CALL]))!r}")
        if len(self.framing([_CALL.tool] * 2)) != 3:
            self._reject("it does not show every tool's result")

    @property
    def _name(self) -> str:
        return self._tokenizer.name_or_path or "the model"

    def _reject(self, why: str) -> NoReturn:
        raise UserError(
            f"The chat format of {self._name} is not supported: {why}. Take another model, or put a chat_template.jinja"
            " in its folder that writes calls as Nemotron, Qwen, Llama 3, Mistral, GLM-4.5 or gpt-oss does."
        )

    def _probe(self, messages: list[Message], tools: list[dict[str, Any]] | None = None) -> str:
        """Render messages that the template may not support; nothing if it objects."""
        try:
            return self._apply(messages, tools, prompting=False)
        except (TemplateError, TypeError):
            return ""

    def _render(self, messages: Sequence[Message], *, prompting: bool) -> str:
        chat, tools = (messages, self._tools) if self.has_tools else (self._as_plain_chat(messages), None)
        try:
            return self._apply(chat, tools, prompting=prompting)
        except (TemplateError, TypeError) as error:
            self._reject(f"its template fails on a conversation with tools ({error})")

    def _apply(self, messages: Sequence[Message], tools: list[dict[str, Any]] | None, *, prompting: bool) -> str:
        return self._tokenizer.apply_chat_template(
            _with_call_ids(self._with_system(messages)),
            tools=tools,
            chat_template=self._source,
            add_generation_prompt=prompting,
            enable_thinking=self._thinking,
            thinking=self._thinking,  # DeepSeek's and Granite's name for it.
            tokenize=False,
        )

    def _with_system(self, messages: Sequence[Message]) -> list[Message]:
        """Where there is no system role, the system prompt starts the first user turn."""
        if self._has_system or messages[0]["role"] != "system":
            return list(messages)
        system, task, *rest = messages
        return [{**task, "content": f"{system['content']}\n{task['content']}"}, *rest]

    def _as_plain_chat(self, messages: Sequence[Message]) -> list[Message]:
        """The same conversation in text alone, with the user and the assistant taking turns."""
        chat: list[Message] = []
        for message in messages:
            role, text = message["role"], _spell_out(message)
            if role == "system":
                text = f"{text}\n\n{_describe(self._tools)}"
            elif role == "tool":
                role, text = "user", f"<tool_response>\n{text}\n</tool_response>"
            if chat and chat[-1]["role"] == role:
                text = f"{chat.pop()['content']}\n{text}"
            chat.append({"role": role, "content": text})
        return chat


def _exchange(calls: Sequence[Call], replies: int) -> list[Message]:
    return [*_OPENING, assistant_message("", calls), *[tool_message(_REPLIED)] * replies]


def _with_call_ids(messages: Sequence[Message]) -> list[Message]:
    """Templates tie a result to its call by name or by id. Mistral's insist on ids of nine characters."""
    linked: list[Message] = []
    calls: list[Message] = []
    for message in messages:
        if message.get("tool_calls"):
            calls = [{**call, "id": f"call{number:05}"} for number, call in enumerate(message["tool_calls"])]
            message = {**message, "tool_calls": calls}
        elif message["role"] == "tool" and calls:
            message = {**message, "tool_call_id": calls[0]["id"], "name": calls[0]["function"]["name"]}
            calls = calls[1:] or calls
        linked.append(message)
    return linked


def _beyond(start: str, text: str) -> str:
    """The text from where it first differs from `start`."""
    return text[len(commonprefix([start, text])) :]  # noqa: RUF071


def _escaped(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)[1:-1]


def _spell_out(message: Message) -> str:
    return "\n".join(filter(None, [message["content"], *map(format_call, calls_of(message))]))


def _describe(tools: list[dict[str, Any]]) -> str:
    listed = "\n".join(json.dumps(tool["function"]) for tool in tools)
    example = format_call(Call("TOOL", {"ARGUMENT": "VALUE"}))
    return f"The tools are:\n{listed}\n\nTo use one, write:\n{example}"
