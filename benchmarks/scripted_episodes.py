"""Episodes of a fixed shape for a model that cannot play: it samples every turn, and the solver makes the calls."""

import asyncio
from dataclasses import dataclass
from time import perf_counter

import numpy as np

from delta_world.core.engine import Sampler, SampleRequest
from delta_world.core.environment import Call, Environment
from delta_world.core.rollout import Ending, Role, Rollout
from delta_world.tasks import get_task

SYSTEM_TOKENS, TASK_TOKENS = 500, 300
"""The prompt: a part that all episodes share, and one that a group does."""
SAMPLED_TOKENS, TOOL_TOKENS = 1000, 2200
_VOCABULARY = 1000


@dataclass(frozen=True)
class Script:
    turns: list[int]
    """Tokens that each turn samples."""
    replies: list[int]
    """Tokens of tool output after each turn but the last."""


def script(number: int) -> Script:
    """4 to 8 turns, and from half to one and a half times the mean length. Every step plays the same scripts."""
    draw = np.random.default_rng(number)
    turns, scale = 4 + number % 5, 0.5 + (number * 27 % 64 + 0.5) / 64

    def split(total: int, parts: int) -> list[int]:
        return [max(1, round(share * total * scale)) for share in draw.dirichlet([3] * parts)]

    return Script(split(SAMPLED_TOKENS, turns), split(TOOL_TOKENS, turns - 1))


class Player:
    def __init__(self, sampler: Sampler, environment: Environment, temperature: float) -> None:
        self._sampler = sampler
        self._environment = environment
        self._temperature = temperature
        self._draw = np.random.default_rng(0)
        self._system = self._text(SYSTEM_TOKENS)
        self.tools_s: list[float] = []
        """How long each episode of the last batch waited for the workspace."""

    async def play(self, tasks: list[str], rollouts: int) -> list[list[Rollout]]:
        self.tools_s = []

        async def group(first: int, task: str) -> list[Rollout]:
            prompt = self._system + self._text(TASK_TOKENS)
            return await asyncio.gather(*(self._episode(task, prompt, first + n) for n in range(rollouts)))

        return await asyncio.gather(*(group(slot * rollouts, task) for slot, task in enumerate(tasks)))

    async def _episode(self, task: str, prompt: list[int], number: int) -> Rollout:
        plan, solver, started, sampling_s = script(number), get_task(task).solve(), perf_counter(), 0.0
        tokens, roles, logprobs = list(prompt), [Role.PROMPT] * len(prompt), [0.0] * len(prompt)
        episode = await self._environment.open(task)
        call: Call | None = next(solver)
        for length, reply in zip(plan.turns, [*plan.replies, 0], strict=True):
            asked = perf_counter()
            sample = await self._sampler.sample(SampleRequest(list(tokens), length, self._temperature, frozenset(), 0))
            sampling_s += perf_counter() - asked
            tokens += sample.tokens + self._text(reply)
            roles += [Role.ACTION] * len(sample.tokens) + [Role.OBSERVATION] * reply
            logprobs += sample.logprobs + [0.0] * reply
            if call is not None:
                result = await episode.call(call)
                call = None if result.done or result.error else solver.send(result.observation)
        await episode.finish()
        await episode.close()
        self.tools_s.append(perf_counter() - started - sampling_s)
        # Half of each group is rewarded, so that no advantage is 0 and the update can skip no rollout.
        return Rollout(
            task, episode.family, episode.kind, [], tokens, roles, logprobs, Ending.SUBMITTED, number % 2, ""
        )

    def _text(self, length: int) -> list[int]:
        return self._draw.integers(_VOCABULARY, size=length).tolist()
