"""A rollout as the page shows it: its messages, with each sampled token and its gap in the policy's turns."""

import re
from itertools import count

import numpy as np
from numpy.typing import ArrayLike

from delta_world.core.formats import Record
from delta_world.core.rollout import Message, Role, Rollout
from delta_world.monitoring.divergence import differences, rollout_differences
from delta_world.monitoring.dumps.corruption import find_onset
from delta_world.monitoring.dumps.reading import message_text
from delta_world.report.token_text import TokenText

_TURN = re.compile(b"%c+" % Role.ACTION)
_REPLY = re.compile(b"[%c%c]+" % (Role.OBSERVATION, Role.HARNESS))
_CLIP_TOKENS = 60
_CLIP_CHARACTERS = 300
_PER_TOKEN = ("tokens", "sampler", "gaps")


def transcript(rollout: Rollout, text: TokenText | None) -> Record:
    """Log-probabilities and gaps are in thousandths of a nat, which compress well."""
    spans = (slice(*run.span()) for run in _TURN.finditer(bytes(rollout.roles)))
    repliers = (run[0][0] for run in _REPLY.finditer(bytes(rollout.roles)))
    turns = count(1)
    figures = {"sampler": _thousandths(rollout.sampler_logprobs)}
    if rollout.trainer_logprobs:
        figures["gaps"] = _thousandths(differences(rollout.trainer_logprobs, rollout.sampler_logprobs))

    def turn(span: slice, words: str) -> Record:
        tokens = rollout.tokens[span]
        shown: Record = {"tokens": text.pieces(tokens)} if text and tokens else {"text": words}
        return {"role": "assistant", "turn": next(turns), **shown, **{key: own[span] for key, own in figures.items()}}

    def block(message: Message) -> Record:
        role, words = message["role"], message_text(message)
        if role == "assistant":
            return turn(next(spans, slice(0)), words)
        is_ours = role == "tool" and words and next(repliers, None) == Role.HARNESS
        return {"role": "harness" if is_ours else role, "text": words}

    blocks = [*map(block, rollout.messages), *(turn(span, "") for span in spans)]
    onset = find_onset(np.array(rollout.roles), rollout_differences(rollout)) if rollout.corrupted else None
    return {"reason": rollout.reason, "blocks": blocks, "onset": vars(onset) if onset else None}


def clipped(whole: Record) -> Record:
    """Only the stretch where it turned, or else the start of its last turn, and the end of the message before."""
    blocks, onset = whole["blocks"], whole["onset"]
    turns = [index for index, block in enumerate(blocks) if block["role"] == "assistant"]
    if not turns:
        return whole
    index = turns[onset["turn"] - 1 if onset else -1]
    start = max(onset["tokens_into_turn"] - _CLIP_TOKENS, 0) if onset else 0
    turn = {
        key: value[start : start + 2 * _CLIP_TOKENS] if key in _PER_TOKEN else value
        for key, value in blocks[index].items()
    }
    if "text" in turn:
        turn["text"] = turn["text"][:_CLIP_CHARACTERS]
    before = [{**b, "text": b["text"][-_CLIP_CHARACTERS:]} for b in blocks[:index][-1:] if b["role"] != "assistant"]
    return {**whole, "blocks": [*before, turn], "clipped": True}


def _thousandths(nats: ArrayLike) -> list[int]:
    """`fmax` also replaces what is not a number."""
    return np.rint(np.fmin(np.fmax(nats, -1e6), 1e6) * 1000).astype(int).tolist()
