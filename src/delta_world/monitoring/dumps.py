"""Rollout dumps, ours or NeMo RL's: reading them into one form, and finding where a corrupted rollout turned."""

import json
import math
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from delta_world.core.errors import UserError
from delta_world.core.formats import Record, unstamped
from delta_world.core.json_lines import json_lines
from delta_world.core.rollout import Message, Role
from delta_world.monitoring.divergence import CORRUPTION_NATS, Differences, Divergence, differences, largest_gap
from delta_world.rollout.messages import StoredCall, StoredMessage, read_message

Numbers = NDArray[np.float64]

RIGHT_AFTER_TOKENS = 8
"""A turn's first few tokens are markup that even a broken sampler may get right."""

_MOST_LISTED = 10_000
_EXCERPT = 80
_PLACE = "{path}, line {number}"
_IN_A_FOLDER = ("rollouts/step-*.jsonl*", "step-*.jsonl*", "**/train_data_step*.jsonl*")


@dataclass(frozen=True)
class DumpedRollout:
    """What a dump tells of one rollout. Entry i of each array is about token i."""

    roles: NDArray[Any]
    sampler_logprobs: Numbers
    trainer_logprobs: Numbers
    """Empty if the trainer did not score it."""
    turns: list[tuple[str, str]]
    """For each of the policy's turns, the text just before it and its own. Empty if the dump has no text."""
    task: str | None
    reward: float | None
    masked: bool = False
    """NeMo RL left it out of its loss."""


def find_dumps(path: Path) -> list[Path]:
    """A file itself, or the dumps of a run folder or of NeMo RL's log folder, in order of step."""
    if not path.is_dir():
        return [path]
    for pattern in _IN_A_FOLDER:
        if found := list(path.glob(pattern)):
            return sorted(found, key=lambda file: re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(file)))
    raise UserError(f"{path} holds no dumps: neither a run's rollouts/ nor NeMo RL's train_data_step*.jsonl.")


def read_dump(path: Path) -> Iterator[tuple[int, DumpedRollout]]:
    """Each rollout after the number of its line."""
    for number, record in json_lines(path, errors="replace", place=_PLACE):
        place = _PLACE.format(path=path, number=number)
        try:
            if not isinstance(record, dict):
                raise ValueError("it is not a JSON object")
            is_ours = "format" in record or "sampler_logprobs" in record
            yield number, _ours(unstamped(record, place)) if is_ours else _nemo(record)
        except KeyError as error:
            raise UserError(f"{place}: not a rollout, since it has no `{error.args[0]}`.") from None
        except (ValueError, TypeError, AttributeError, OverflowError) as error:
            raise UserError(f"{place}: not a rollout that can be read, since {error}.") from None


def message_text(message: Message) -> str:
    """A message's own words, and then its calls."""
    return "\n".join(map(_said_text, read_message(message)))


def _said_text(said: StoredMessage) -> str:
    return "\n".join(filter(None, [said.text, *map(_call_text, said.calls)]))


def _call_text(call: StoredCall) -> str:
    """A corrupted turn's arguments need not be JSON, and are then shown as they are."""
    arguments = call.arguments
    if isinstance(arguments, str):
        with suppress(ValueError, RecursionError):
            arguments = json.loads(arguments)
    return f"{call.name}: {' '.join(map(str, arguments.values())) if isinstance(arguments, dict) else call.arguments}"


def finite(value: Any) -> float | None:
    """A number that JSON can hold, or `None`."""
    return float(value) if isinstance(value, int | float) and math.isfinite(value) else None


def _ours(record: Record) -> DumpedRollout:
    scored = ["trainer_logprobs"] if record.get("trainer_logprobs") else []
    sampler, roles, *trainer = _per_token(record, ["sampler_logprobs", "roles", *scored])
    messages = [said for message in record.get("messages") or [] for said in read_message(message)]
    texts = ["", *map(_said_text, messages)]
    turns = [(texts[i], texts[i + 1]) for i, said in enumerate(messages) if said.role == "assistant"]
    task = str(record["task"]) if "task" in record else None
    return DumpedRollout(
        roles, sampler, trainer[0] if trainer else np.zeros(0), turns, task, finite(record.get("reward"))
    )


def _nemo(batch: Record) -> DumpedRollout:
    if "content" in batch and "generation_logprobs" not in batch:
        raise ValueError("it has no `generation_logprobs`: NeMo RL writes them only to GRPO's train_data_step*.jsonl")
    if "generation_logprobs" in batch and "token_loss_mask" not in batch:
        raise ValueError("it has no `token_loss_mask` to mark the sampled tokens: NeMo RL writes one from version 0.6")
    # NeMo RL writes each line as a batch of one.
    record = {key: value[0] if isinstance(value, list) and len(value) == 1 else value for key, value in batch.items()}
    padded = _per_token(record, ["generation_logprobs", "prev_logprobs", "token_loss_mask"])
    length = record.get("input_lengths", len(padded[0]))
    if not isinstance(length, int | float) or not 0 <= length <= len(padded[0]):
        raise ValueError(f"`input_lengths` is {length!r}, not a number from 0 to {len(padded[0])}")
    sampler, trainer, mask = (values[: int(length)] for values in padded)
    sampled = mask > 0
    sampled[:1] = False  # Nothing predicts the first token, and NeMo RL's formulas leave it out.
    roles = np.select([sampled, np.cumsum(sampled) > 0], [Role.ACTION, Role.OBSERVATION], Role.PROMPT)
    return DumpedRollout(
        roles,
        sampler,
        trainer if trainer.any() else np.zeros(0),  # Under `force_on_policy_ratio` it writes zeros.
        _nemo_turns(record.get("content"), int(np.sum(sampled[1:] & ~sampled[:-1]))),
        task=None,
        reward=finite(record.get("filtered_rewards", record.get("rewards"))),
        masked=record.get("sample_loss_mask") == 0,
    )


def _nemo_turns(content: Any, turns: int) -> list[tuple[str, str]]:
    """Its messages have no roles. The prompt comes first, and then the policy and the environment take turns."""
    if not isinstance(content, list) or len(content) < 2 * turns:
        return []
    first = max(len(content) - 2 * turns, 1)
    return [(str(content[i - 1]), str(content[i])) for i in range(first, first + 2 * turns, 2)]


def _per_token(record: Record, keys: Sequence[str]) -> list[Numbers]:
    lists = [_numbers(record[key], key) for key in keys]
    if len({len(values) for values in lists}) > 1:
        sizes = ", ".join(f"`{key}` {len(values)}" for key, values in zip(keys, lists, strict=True))
        raise ValueError(f"its lists differ in length: {sizes}")
    return lists


def _numbers(values: Any, key: str) -> Numbers:
    try:
        return np.array(values, np.float64).reshape(len(values))
    except (ValueError, TypeError, OverflowError):
        raise ValueError(f"`{key}` is not a list of numbers") from None


@dataclass(frozen=True)
class Onset:
    """The first sampled token on which the sampler and the trainer are more than 10 nats apart."""

    position: int
    """Among all the rollout's tokens, from 0."""
    turn: int
    """Among the policy's turns, from 1."""
    tokens_into_turn: int
    after_tool_result: bool
    """It is among the first tokens of a turn that follows a tool's result."""


def find_onset(roles: NDArray[Any], d: Differences) -> Onset | None:
    """`d` has an entry for each sampled token. `None` for a rollout that is not corrupted."""
    bad = np.flatnonzero(np.abs(d) > CORRUPTION_NATS)
    if not bad.size:
        return None
    sampled = np.flatnonzero(roles == Role.ACTION)[: bad[0] + 1]
    starts = np.flatnonzero(np.diff(sampled, prepend=-2) > 1)
    start, into = starts[-1], int(bad[0] - starts[-1])
    follows_tool = start > 0 and Role.OBSERVATION in roles[sampled[start - 1] : sampled[start]]
    return Onset(int(sampled[-1]), len(starts), into, bool(follows_tool) and into < RIGHT_AFTER_TOKENS)


def inspect_dump(path: Path) -> Record:
    """A file's metrics and its corrupted rollouts. Only one rollout is in memory at a time."""
    divergence, listed = Divergence(), list[Record]()
    rollouts = masked = after_tool_result = 0
    for line, rollout in read_dump(path):
        rollouts += 1
        masked += rollout.masked
        if not rollout.trainer_logprobs.size:
            continue
        d = differences(rollout.trainer_logprobs, rollout.sampler_logprobs)[rollout.roles == Role.ACTION]
        divergence.add(d)
        if onset := find_onset(rollout.roles, d):
            after_tool_result += onset.after_tool_result
            if len(listed) < _MOST_LISTED:
                listed.append({"line": line, **_describe(rollout, onset, d)})
    if not rollouts:
        raise UserError(f"{path} is empty: it holds no rollouts.")
    return {
        "file": str(path),
        "rollouts": rollouts,
        "scored": divergence.sequences,
        "masked": masked,
        "corrupted": divergence.corrupted,
        "corrupted_after_tool_result": after_tool_result,
        "gen_kl_error": divergence.gen_kl_error,
        "max_seq_mult_prob_error": divergence.max_seq_mult_prob_error,
        "max_logprob_gap": divergence.max_logprob_gap,
        "corrupted_rollouts": listed,
    }


def _describe(rollout: DumpedRollout, onset: Onset, d: Differences) -> Record:
    before, text = rollout.turns[onset.turn - 1] if onset.turn <= len(rollout.turns) else ("", "")
    # A dump does not say which characters are which token's, so the place in a long turn is found by proportion.
    left = int(np.argmax(np.append(rollout.roles[onset.position :] != Role.ACTION, True)))
    place = len(text) * onset.tokens_into_turn // (onset.tokens_into_turn + left)
    start = max(place - _EXCERPT // 2, 0)
    return {
        "task": rollout.task,
        "reward": rollout.reward,
        **vars(onset),
        "sampler_logprob": finite(rollout.sampler_logprobs[onset.position]),
        "trainer_logprob": finite(rollout.trainer_logprobs[onset.position]),
        "bad_tokens": int(np.sum(np.abs(d) > CORRUPTION_NATS)),
        "max_logprob_gap": largest_gap(d),
        "before": before[-_EXCERPT:],
        "text": text[start : start + _EXCERPT],
    }
