"""A step's worst rollouts, as a table."""

from itertools import chain

from delta_world.core.formats import Record
from delta_world.core.rollout import Groups, Message, Rollout
from delta_world.monitoring.divergence import largest_gap, mult_prob_error, rollout_differences
from delta_world.rollout.messages import calls_of

_ROWS = 8
_MESSAGE_CHARACTERS = 2000


def worst_rollouts(step: int, groups: Groups) -> list[Record]:
    """The corrupted ones, then the failures, each by their largest gap between sampler and trainer."""
    scored = [
        (line, rollout, rollout_differences(rollout))
        for line, rollout in enumerate(chain.from_iterable(groups), 1)
        if rollout.reward is not None
    ]
    scored.sort(key=lambda entry: (entry[1].reward if entry[1].kept else -1, -largest_gap(entry[2])))
    return [
        {
            "step": step,
            "line": line,
            "task": rollout.task,
            "kind": rollout.kind,
            "corrupted": rollout.corrupted,
            "largest_gap": largest_gap(d),
            "probability_ratio": mult_prob_error(d) if d.size else None,
            "reward": rollout.reward,
            "ending": rollout.ending.value,
            "reason": rollout.reason,
            "transcript": _transcript(rollout),
        }
        for line, rollout, d in scored[:_ROWS]
    ]


def _transcript(rollout: Rollout) -> str:
    text = "\n\n".join(_shown(message) for message in rollout.messages if message["role"] != "system")
    return text.encode(errors="replace").decode()


def _shown(message: Message) -> str:
    text = "\n".join([message["content"], *(f"{call.tool} {call.arguments}" for call in calls_of(message))]).strip()
    return f"[{message['role']}] {text[:_MESSAGE_CHARACTERS]}{'…' if text[_MESSAGE_CHARACTERS:] else ''}"
