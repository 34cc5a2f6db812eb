"""An episode's tokens. They are only ever appended to, and a sampled episode and a teacher's are built alike."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from tokenizers import Tokenizer

from delta_world.agent.messages import tool_message
from delta_world.agent.template import Template
from delta_world.core.errors import Refusal
from delta_world.core.rollout import Message, Role


@dataclass(frozen=True)
class Reply:
    """The answer to one attempt at a call: a tool's output, or our own message."""

    text: str
    role: Role = Role.OBSERVATION


class ChatFormat:
    """How one model writes a conversation with these tools as tokens."""

    def __init__(self, tokenizer: Any, tools: list[dict[str, Any]]) -> None:
        backend = getattr(tokenizer, "backend_tokenizer", None)
        if backend is None:
            raise Refusal("the model's tokenizer has no tokenizer.json form, which the agent loop needs")
        self._template = Template(tokenizer, tools)
        self._tokenizer = tokenizer
        # The same tokenizer without its added tokens: whatever text it is given stays text.
        self._plain = Tokenizer(backend.model)
        self._plain.normalizer, self._plain.pre_tokenizer = backend.normalizer, backend.pre_tokenizer
        self._adds_space = self.decode(self._markup("a") + self._markup("b")) != "ab"
        self._end_of_turn: int = tokenizer.convert_tokens_to_ids(self._template.end_of_turn)
        self._framings: dict[int, list[list[int]]] = {}
        self.stop_tokens: frozenset[int] = frozenset({self._end_of_turn, tokenizer.eos_token_id} - {None})

    def opening(self, messages: Sequence[Message]) -> list[int]:
        return self._markup(self._template.opening(messages))

    def action(self, message: Message) -> list[int]:
        """A teacher's turn, as the model would have sampled it."""
        return [*self._continuing(self._template.action(message), markup=True), self._end_of_turn]

    def replies(self, replies: Sequence[Reply]) -> list[tuple[list[int], Role]]:
        """Everything between one action and the next."""
        if len(replies) not in self._framings:
            texts = self._template.framing(len(replies))
            self._framings[len(replies)] = [self._continuing(text, markup=True) for text in texts]
        first, *rest = self._framings[len(replies)]
        pieces = [(first, Role.FRAMING)]
        for reply, framing in zip(replies, rest, strict=True):
            pieces += [(self._continuing(reply.text, markup=False), reply.role), (framing, Role.FRAMING)]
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
        self._chat = chat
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
        pieces = self._chat.replies(replies)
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
    """The transcript that the agent loop would have made, had the model written these assistant messages."""
    first = next((i for i, message in enumerate(messages) if message["role"] == "assistant"), len(messages))
    transcript = Transcript(chat, messages[:first])
    for role, group in groupby(messages[first:], key=lambda message: message["role"]):
        if role == "assistant":
            for message in group:
                transcript.add_action(message, chat.action(message))
        else:
            transcript.add_replies([Reply(message["content"]) for message in group])
    return transcript
