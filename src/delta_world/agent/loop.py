"""The agent loop: a model plays episodes, many at once."""

import json
import random
from collections.abc import Awaitable, Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from delta_world.agent.activity import Activity
from delta_world.agent.concurrency import map_concurrently
from delta_world.agent.messages import SYSTEM_PROMPT, assistant_message, opening_messages
from delta_world.agent.outcomes import judged, lost
from delta_world.agent.parsing import Malformed
from delta_world.agent.transcript import ChatFormat, Reply, Transcript
from delta_world.core.engine import Sampler, SampleRequest
from delta_world.core.environment import Environment, Episode
from delta_world.core.errors import EngineLost, InfrastructureError, Refusal
from delta_world.core.rollout import Ending, Message, Role, Rollout
from delta_world.core.settings.agent import AgentSettings

T = TypeVar("T")


def turn_seeds(seed: int) -> Iterator[int]:
    """The sampling seed of each turn of the episode with this seed."""
    seeds = random.Random(seed)
    while True:
        yield seeds.getrandbits(63)


class Agent:
    """Each episode asks the sampler for a turn whenever it is ready, so none waits for another's tools."""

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
        """`system_prompt` takes the place of the usual one, as for few-shot prompting."""
        self._system_prompt = system_prompt or SYSTEM_PROMPT
        self._activity = activity or Activity()
        self._sampler = sampler
        self._tokenizer = tokenizer
        self._environment = environment
        self._settings = settings
        self._formats: dict[str, ChatFormat] = {}

    async def run(
        self, episodes: Sequence[tuple[str, int]], on_done: Callable[[Rollout], None] | None = None
    ) -> list[Rollout]:
        """Play each (task id, seed). Results are in order; `on_done` hears of each as it ends."""

        async def play(episode: tuple[str, int]) -> Rollout:
            rollout = await self._play(*episode)
            if on_done:
                on_done(rollout)
            return rollout

        return await map_concurrently(play, episodes, self._settings.concurrency)

    async def _play(self, task: str, seed: int) -> Rollout:
        for retries in range(self._settings.retries + 1):
            try:
                return await self._attempt(task, seed, retries)
            except EngineLost:
                raise
            except InfrastructureError as error:
                reason = str(error)
        return lost(task, reason, retries)

    async def _attempt(self, task: str, seed: int, retries: int) -> Rollout:
        episode = await self._wait_on(self._environment.open(task))
        try:
            chat = self._format(episode.tools)
            transcript = Transcript(chat, self._opening(episode.prompt))
            if len(transcript.tokens) >= self._settings.context_tokens:
                raise Refusal(
                    f"agent.context_tokens is {self._settings.context_tokens}, "
                    f"but the prompt of {task} alone takes {len(transcript.tokens)} tokens"
                )
            ending = await self._converse(episode, chat, transcript, turn_seeds(seed))
            verdict = await self._wait_on(episode.finish())
        finally:
            await episode.close()
        rollout = judged(task, episode, transcript.messages, ending, verdict, retries)
        return replace(rollout, tokens=transcript.tokens, roles=transcript.roles, sampler_logprobs=transcript.logprobs)

    async def _converse(
        self, episode: Episode, chat: ChatFormat, transcript: Transcript, seeds: Iterator[int]
    ) -> Ending:
        settings = self._settings
        for number in range(settings.max_turns):
            room = settings.context_tokens - len(transcript.tokens)
            request = SampleRequest(
                tokens=list(transcript.tokens),
                max_new_tokens=min(room, settings.max_new_tokens),
                temperature=settings.temperature,
                stop_tokens=chat.stop_tokens,
                seed=next(seeds),
            )
            with self._activity.doing("generating"):
                sample = await self._sampler.sample(request)
            if not sample.stopped:
                transcript.add_action(assistant_message(chat.decode(sample.tokens), []), sample.tokens, sample.logprobs)
                return Ending.CONTEXT if room < settings.max_new_tokens else Ending.LENGTH

            turn = chat.read(sample.tokens, first=number == 0)
            transcript.add_action(assistant_message(turn.content, turn.calls), sample.tokens, sample.logprobs)
            if not turn.attempts:
                return Ending.NO_CALL

            replies = []
            for attempt in turn.attempts:
                if isinstance(attempt, Malformed):
                    replies.append(Reply(attempt.reply, Role.HARNESS))
                    continue
                result = await self._wait_on(episode.call(attempt))
                if result.done:
                    return Ending.SUBMITTED
                replies.append(Reply(result.observation, tool=attempt.tool))
            if not transcript.add_replies(replies, limit=settings.context_tokens - 1):
                return Ending.CONTEXT
        return Ending.TURN_LIMIT

    def _opening(self, prompt: str) -> list[Message]:
        system, task = opening_messages(prompt)
        return [{**system, "content": self._system_prompt}, task]

    async def _wait_on(self, workspace: Awaitable[T]) -> T:
        with self._activity.doing("waiting"):
            return await workspace

    def _format(self, tools: list[dict[str, Any]]) -> ChatFormat:
        key = json.dumps(tools)
        if key not in self._formats:
            self._formats[key] = ChatFormat(self._tokenizer, tools, self._settings.thinking)
        return self._formats[key]
