"""Whether two things that should hold the same weights give the same log-probabilities."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from delta_world.agent.concurrency import map_concurrently
from delta_world.agent.transcript import ChatFormat, Reply, Transcript
from delta_world.core.batch import Floats
from delta_world.core.engine import Sampler, SampleRequest, ScoreRequest
from delta_world.core.errors import Refusal
from delta_world.core.rollout import Message, Role
from delta_world.core.seeds import derive_seed
from delta_world.core.settings import Settings
from delta_world.core.settings.agent import AgentSettings
from delta_world.signals.divergence import Differences, differences, is_corrupted, largest_gap
from delta_world.training.doctor.check import Check

_TURNS = 3
_TURN_TOKENS = 48
_ROUNDING = 1e-4
_ANOTHER_MODEL = 1.0
"""A mean gap, in nats, that no difference of precision explains."""


@dataclass(frozen=True)
class Sampled:
    """Episodes, and the sampler's log-probabilities of all their sampled tokens in a row."""

    requests: list[ScoreRequest]
    logprobs: Floats

    def pick(self, scores: list[Floats]) -> Floats:
        """The trainer's scores of `requests`, in the order of `logprobs`."""
        return np.concatenate([score[request.wanted] for score, request in zip(scores, self.requests, strict=True)])


async def sample_episodes(
    sampler: Sampler, chat: ChatFormat, messages: list[Message], count: int, limits: AgentSettings
) -> Sampled:
    """The model writes each turn, and gets a teacher's tool results whatever it wrote.

    An untrained model calls no tool, and a sampler's faults show after a tool's result, among episodes out of step.
    """
    opening = messages[: [message["role"] for message in messages].index("assistant")]
    results = [Reply(message["content"]) for message in messages if message["role"] == "tool"]
    if (prompt := len(chat.opening(opening))) >= limits.context_tokens:
        raise Refusal(f"agent.context_tokens is {limits.context_tokens}, but a prompt alone takes {prompt} tokens")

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


def check_agreement(d: Differences, settings: Settings) -> Check:
    mean = np.abs(d).mean()
    found = (
        f"on {settings.doctor.episodes} multi-turn episodes, sampler and trainer differ by {mean:.1e} nats on average"
        f" and {largest_gap(d):.1e} at most"
    )
    if is_corrupted(d):
        return Check("agreement", "failed", f"{found}, so the sampler corrupts rollouts. Run `delta-world diagnose`")
    if mean > settings.doctor.max_mean_gap:
        return Check("agreement", "failed", f"{found}, and doctor.max_mean_gap is {settings.doctor.max_mean_gap:g}")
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
