"""An episode's tokens. They are only ever appended to, and a sampled episode and a teacher's are built alike."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

from tokenizers import Tokenizer

from delta_world.core.errors import UserError
from delta_world.core.rollout import Message, Role
from delta_world.rollout.messages import assistant_message, calls_of, tool_message
from delta_world.rollout.parsing import Turn
from delta_world.rollout.template import Template


@dataclass(frozen=True)
class Reply:
    """The answer to one attempt at a call: a tool's output, or our own message."""

    text: str
    role: Role = Role.OBSERVATION
    tool: str = "run_sql"
    """Some templates name it in the reply's header."""


class ChatFormat:
    """How one model writes a conversation with these tools as tokens."""

    def __init__(self, tokenizer: Any, tools: list[dict[str, Any]], thinking: bool = False) -> None:
        backend = getattr(tokenizer, "backend_tokenizer", None)
        if backend is None:
            raise UserError("the model's tokenizer has no tokenizer.json form, which the agent loop needs")
        self.template = Template(tokenizer, tools, thinking)
        self._tokenizer = tokenizer
        # The same tokenizer without its added tokens: whatever text it is given stays text.
        self._plain = Tokenizer(backend.model)
        self._plain.normalizer, self._plain.pre_tokenizer = backend.normalizer, backend.pre_tokenizer
        self._adds_space = self.decode(self._markup("a") + self._markup("b")) != "ab"
        self._framings: dict[tuple[str, ...], list[list[int]]] = {}
        self._ends: dict[str, int] = {end: tokenizer.convert_tokens_to_ids(end) for end in self.template.stop_tokens}
        self.stop_tokens: frozenset[int] = frozenset({*self._ends.values(), tokenizer.eos_token_id} - {None})

    def opening(self, messages: Sequence[Message]) -> list[int]:
        return self._markup(self.template.opening(messages))

    def action(self, message: Message, first: bool = True) -> list[int]:
        """A teacher's turn, as the model would have sampled it."""
        text, end = self.template.action(message, first), self.template.end_of(message)
        return [*self._continuing(text, markup=True), self._ends[end]]

    def read(self, action: Sequence[int], first: bool) -> Turn:
        """The words and calls of an episode's first turn or a later one, from its tokens with the one that ends it."""
        return self.template.read(self.decode(action[:-1]), first)

    def replies(self, replies: Sequence[Reply]) -> list[tuple[list[int], Role]]:
        """Everything between one action and the next."""
        tools = tuple(reply.tool for reply in replies)
        if tools not in self._framings:
            self._framings[tools] = [self._continuing(text, markup=True) for text in self.template.framing(tools)]
        first, *rest = self._framings[tools]
        pieces = [(first, Role.FRAMING)]
        for reply, framing in zip(replies, rest, strict=True):
            shown = self._continuing(self.template.reply(reply.text), markup=False)
            pieces += [(shown, reply.role), (framing, Role.FRAMING)]
        return pieces

    def decode(self, tokens: Sequence[int]) -> str:
        return self._tokenizer.decode(list(tokens), skip_special_tokens=False, clean_up_tokenization_spaces=False)

    def _markup(self, text: str) -> list[int]:
        return self._tokenizer.encode(text, add_special_tokens=False, verbose=False)

    def _text(self, text: str) -> list[int]:
        return self._plain.encode(text.encode(errors="replace").decode()).ids

    def _continuing(self, text: str, *, markup: bool) -> list[int]:
        """Encode the middle of a sequence, without the space that SentencePiece puts before the start of one."""
        encode = self._markup if markup else self._text
        if self._adds_space:
            anchor, anchored = encode("\n"), encode("\n" + text)
            if anchored[: len(anchor)] == anchor:
                return anchored[len(anchor) :]
        return encode(text)


class Transcript:
    """The messages so far and their tokens, each token with its role and the sampler's log-probability."""

    def __init__(self, chat: ChatFormat, opening: Sequence[Message]) -> None:
        self.chat = chat
        self.messages = list(opening)
        self.tokens: list[int] = []
        self.roles: list[Role] = []
        self.logprobs: list[float] = []
        self._extend(chat.opening(opening), Role.PROMPT)

    def add_action(self, message: Message, tokens: Sequence[int], logprobs: Sequence[float] | None = None) -> None:
        self.messages.append(message)
        self._extend(tokens, Role.ACTION, logprobs)

    def add_replies(self, replies: Sequence[Reply], limit: int | None = None) -> bool:
        """Add the replies to the last action, unless the transcript would then be longer than `limit`."""
        pieces = self.chat.replies(replies)
        if limit is not None and len(self.tokens) + sum(len(tokens) for tokens, _ in pieces) > limit:
            return False
        self.messages += [tool_message(reply.text) for reply in replies]
        for tokens, role in pieces:
            self._extend(tokens, role)
        return True

    def _extend(self, tokens: Sequence[int], role: Role, logprobs: Sequence[float] | None = None) -> None:
        self.tokens += tokens
        self.roles += [role] * len(tokens)
        self.logprobs += [0.0] * len(tokens) if logprobs is None else logprobs


def transcribe(chat: ChatFormat, messages: Sequence[Message]) -> Transcript:
    """The transcript that the episode loop would have made, had the model written these assistant messages."""
    first = next((i for i, message in enumerate(messages) if message["role"] == "assistant"), len(messages))
    transcript = Transcript(chat, messages[:first])
    for number, (message, replies) in enumerate(_turns(messages, chat.template.takes_parallel_calls)):
        transcript.add_action(message, chat.action(message, first=number == 0))
        if replies:
            transcript.add_replies(replies)
    return transcript


def _turns(messages: Sequence[Message], parallel: bool) -> Iterator[tuple[Message, list[Reply]]]:
    """Each assistant message with its replies. For a model that makes one call a turn, several become as many turns."""
    for index, message in enumerate(messages):
        if message["role"] != "assistant":
            continue
        calls = calls_of(message)
        texts = [reply["content"] for reply in takewhile(lambda m: m["role"] != "assistant", messages[index + 1 :])]
        replies = [Reply(text, tool=call.tool) for text, call in zip(texts, calls, strict=False)]
        replies += map(Reply, texts[len(calls) :])
        while not parallel and len(calls) > 1:
            yield assistant_message(message["content"], calls[:1]), replies[:1]
            calls, replies = calls[1:], replies[1:]
            message = assistant_message("", calls)
        yield message, replies
