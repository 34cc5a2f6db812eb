"""The policy that is trained: a sampler writes each turn, and every token is kept with its role."""

import json
import random
from collections.abc import Iterator, Sequence
from typing import Any

from delta_world.core.engine import Sampler, SampleRequest
from delta_world.core.environment import Environment, Episode, ToolResult
from delta_world.core.errors import UserError
from delta_world.core.rollout import Ending, Role, Rollout
from delta_world.core.settings.agent import AgentSettings
from delta_world.rollout.loop import Activity, Attempts, EpisodeRunner
from delta_world.rollout.messages import SYSTEM_PROMPT, assistant_message, opening_messages
from delta_world.rollout.parsing import Malformed
from delta_world.rollout.transcript import ChatFormat, Reply, Transcript


def turn_seeds(seed: int) -> Iterator[int]:
    """The sampling seed of each turn of the episode with this seed."""
    seeds = random.Random(seed)
    while True:
        yield seeds.getrandbits(63)


class SampledConversation:
    def __init__(self, sampler: Sampler, transcript: Transcript, settings: AgentSettings, seed: int) -> None:
        self._sampler = sampler
        self._transcript = transcript
        self._settings = settings
        self._seeds = turn_seeds(seed)
        self._versions: list[int] = []
        """The version of the weights that wrote each turn."""

    async def act(self) -> Attempts | Ending:
        settings, transcript, chat = self._settings, self._transcript, self._transcript.chat
        room = settings.context_tokens - len(transcript.tokens)
        request = SampleRequest(
            tokens=list(transcript.tokens),
            max_new_tokens=min(room, settings.max_new_tokens),
            temperature=settings.temperature,
            stop_tokens=chat.stop_tokens,
            seed=next(self._seeds),
        )
        sample = await self._sampler.sample(request)
        self._versions.append(sample.weights_version)
        if not sample.stopped:
            transcript.add_action(assistant_message(chat.decode(sample.tokens), []), sample.tokens, sample.logprobs)
            return Ending.CONTEXT if room < settings.max_new_tokens else Ending.LENGTH
        turn = chat.read(sample.tokens, first=len(self._versions) == 1)
        transcript.add_action(assistant_message(turn.content, turn.calls), sample.tokens, sample.logprobs)
        return turn.attempts

    def observe(self, attempts: Attempts, results: Sequence[ToolResult]) -> Ending | None:
        if results[-1].done:
            return None
        replies = [
            Reply(attempt.reply, Role.HARNESS)
            if isinstance(attempt, Malformed)
            else Reply(result.observation, tool=attempt.tool)
            for attempt, result in zip(attempts, results, strict=True)
        ]
        if not self._transcript.add_replies(replies, limit=self._settings.context_tokens - 1):
            return Ending.CONTEXT
        return Ending.TURN_LIMIT if len(self._versions) == self._settings.max_turns else None

    def record(self, rollout: Rollout) -> None:
        transcript = self._transcript
        rollout.messages, rollout.tokens, rollout.roles = transcript.messages, transcript.tokens, transcript.roles
        rollout.sampler_logprobs, rollout.weights_version = transcript.logprobs, min(self._versions)


class Agent(EpisodeRunner[SampledConversation]):
    """A model that plays episodes. `system_prompt` takes the place of the usual one, as for few-shot prompting."""

    def __init__(
        self,
        sampler: Sampler,
        tokenizer: Any,
        environment: Environment,
        settings: AgentSettings,
        activity: Activity | None = None,
        *,
        system_prompt: str | None = None,
    ) -> None:
        super().__init__(self._begin, environment, settings.concurrency, settings.retries, activity or Activity())
        self._sampler = sampler
        self._tokenizer = tokenizer
        self._settings = settings
        self._system_prompt = system_prompt or SYSTEM_PROMPT
        self._formats: dict[str, ChatFormat] = {}

    def _begin(self, episode: Episode, seed: int) -> SampledConversation:
        settings = self._settings
        if (tools := json.dumps(episode.tools)) not in self._formats:
            self._formats[tools] = ChatFormat(self._tokenizer, episode.tools, settings.thinking)
        transcript = Transcript(self._formats[tools], opening_messages(episode.prompt, self._system_prompt))
        if len(transcript.tokens) >= settings.context_tokens:
            raise UserError(
                f"agent.context_tokens is {settings.context_tokens}, "
                f"but the prompt of {episode.task} alone takes {len(transcript.tokens)} tokens"
            )
        return SampledConversation(self._sampler, transcript, settings, seed)
