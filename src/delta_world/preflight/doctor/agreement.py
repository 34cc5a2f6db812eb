"""Whether the sampler's log-probabilities are the trainer's: in episodes, and in batches that break CUDA graphs."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np
from numpy.typing import ArrayLike

from delta_world.core.engine import Floats, Sample, Sampler, SampleRequest, ScoreRequest
from delta_world.core.errors import UserError
from delta_world.core.rollout import Message, Role
from delta_world.core.seeds import derive_seed
from delta_world.core.settings import Settings
from delta_world.core.settings.agent import AgentSettings
from delta_world.monitoring.divergence import Differences, differences, is_corrupted, largest_gap
from delta_world.preflight.doctor import Check
from delta_world.rollout.loop import map_concurrently
from delta_world.rollout.transcript import ChatFormat, Reply, Transcript

_TURNS = 3
_TURN_TOKENS = 48
_WAVES = (7, 15, 23, 15)
"""Turns at once. vLLM has graphs for 1, 2, 4, 8, 16, 24... rows, and pads a batch up to the next."""
_LONE_PROMPTS = 8
_LONE_TOKENS = 2
_ROUNDING = 1e-4
_ANOTHER_MODEL = 1.0
"""A mean gap, in nats, that no difference of precision explains."""


@dataclass(frozen=True)
class Sampled:
    """Sequences, and the sampler's log-probabilities of all their sampled tokens in a row."""

    requests: list[ScoreRequest]
    logprobs: Floats


async def sample_episodes(
    sampler: Sampler, chat: ChatFormat, messages: list[Message], count: int, limits: AgentSettings
) -> Sampled:
    """The model writes each turn, and gets a teacher's tool results whatever it wrote.

    An untrained model calls no tool, and a sampler's faults show after a tool's result, among episodes out of step.
    """
    opening = messages[: [message["role"] for message in messages].index("assistant")]
    results = [Reply(message["content"]) for message in messages if message["role"] == "tool"]
    if (prompt := len(chat.opening(opening))) >= limits.context_tokens:
        raise UserError(f"agent.context_tokens is {limits.context_tokens}, but a prompt alone takes {prompt} tokens")

    async def play(number: int) -> Transcript:
        transcript = Transcript(chat, opening)
        for turn in range(_TURNS):
            room = limits.context_tokens - len(transcript.tokens)
            length = min(room, limits.max_new_tokens, _TURN_TOKENS) * (1 + (number + turn) % 4) // 4 or 1
            seed = derive_seed("rehearsal", number, turn)
            request = SampleRequest(list(transcript.tokens), length, limits.temperature, chat.stop_tokens, seed)
            sample = await sampler.sample(request)
            transcript.add_action({}, sample.tokens, sample.logprobs)
            if not transcript.add_replies([results[(number + turn) % len(results)]], limits.context_tokens - 1):
                break
        return transcript

    played = await map_concurrently(play, range(count), limits.concurrency)
    requests = [ScoreRequest(np.array(t.tokens, np.int64), np.array(t.roles) == Role.ACTION) for t in played]
    logprobs = [np.array(t.logprobs, np.float32)[request.wanted] for t, request in zip(played, requests, strict=True)]
    return Sampled(requests, np.concatenate(logprobs))


async def hard_batches(sampler: Sampler, text: Sequence[int], settings: Settings) -> dict[str, Sampled]:
    """Turns that continue stretches of `text`, by the name of what makes them hard."""
    chunk, room = settings.sampler.prefill_chunk, settings.agent.context_tokens
    draw = np.random.default_rng(0)

    async def turn(length: int, new_tokens: int) -> tuple[list[int], Sample]:
        prompt = np.resize(np.roll(text, draw.integers(len(text))), length).tolist()
        request = SampleRequest(prompt, new_tokens, settings.agent.temperature, frozenset(), int(draw.integers(2**63)))
        return prompt, await sampler.sample(request)

    # Short turns end while the last to arrive is still in prefill. Its row moves, and the old one is then padding.
    longest = min(2 * chunk, room - _TURN_TOKENS)
    uneven = []
    for size in _WAVES if longest > 0 else ():
        lengths = [*draw.integers(1, longest // 8 + 2, size - 3), *[longest] * 3]
        plans = [
            (int(n), 1 + row if row < size // 2 else int(draw.integers(8, _TURN_TOKENS)))
            for row, n in enumerate(lengths)
        ]
        uneven.append(await asyncio.gather(*(turn(*plan) for plan in plans)))
    # Alone, such a prompt has the whole chunk, so its last token makes a batch that looks like decoding.
    fits = chunk + 1 + _LONE_TOKENS <= room
    lone = [await turn(chunk + 1, _LONE_TOKENS) for _ in range(_LONE_PROMPTS if fits else 0)]
    batches = {"uneven batches": list(chain.from_iterable(uneven)), f"prompts of {chunk + 1} tokens": lone}
    return {name: _as_sampled(turns) for name, turns in batches.items() if turns}


def _as_sampled(turns: list[tuple[list[int], Sample]]) -> Sampled:
    sequences = [(np.array(prompt + sample.tokens, np.int64), len(prompt)) for prompt, sample in turns]
    requests = [ScoreRequest(tokens, np.arange(len(tokens)) >= start) for tokens, start in sequences]
    return Sampled(requests, np.array([p for _, sample in turns for p in sample.logprobs], np.float32))


def check_agreement(gaps: dict[str, Differences], settings: Settings) -> Check:
    """Each kind of batch is judged alone, so that the others cannot dilute its faults."""
    listed = "; ".join(f"{np.abs(d).mean():.2g} and {largest_gap(d):.2g} on {name}" for name, d in gaps.items())
    found = f"the mean and largest gap between sampler and trainer, in nats, is {listed}"
    if any(map(is_corrupted, gaps.values())):
        return Check("agreement", "failed", f"{found}, so the sampler corrupts rollouts. Run `delta-world diagnose`")
    if any(np.abs(d).mean() > settings.doctor.max_mean_gap for d in gaps.values()):
        limit = f"doctor.max_mean_gap is {settings.doctor.max_mean_gap:g}"
        return Check("agreement", "failed", f"{found}, and {limit}. Run `delta-world diagnose`")
    return Check("agreement", "ok", found)


def check_follows(
    name: str, subject: str, seen: ArrayLike, right: ArrayLike, *stale: ArrayLike, usual: float = np.inf
) -> Check:
    """Whether `seen` comes from the right weights or from those that it had before, at any precision.

    `usual` is the mean gap that `subject` shows with the right weights, if that is known.
    """
    gap, *others = (np.abs(differences(trainer, seen)).mean() for trainer in (right, *stale))
    stale_gap = min(others)
    found = f"{subject} is {gap:.0e} nats from the right weights and {stale_gap:.0e} from stale ones"
    if stale_gap < gap / 2:
        return Check(name, "failed", f"{found}, so it has the stale ones")
    unclear = stale_gap <= 2 * gap
    if gap > _ANOTHER_MODEL or (unclear and gap > max(10 * usual, _ROUNDING)):
        advice = ". Run `delta-world diagnose`" if name == "transfer" else ""
        return Check(name, "failed", f"{found}, so it has neither{advice}")
    if unclear:
        return Check(name, "warning", f"{found}, which is too close to tell")
    return Check(name, "ok", found)
