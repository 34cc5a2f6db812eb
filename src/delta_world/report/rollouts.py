"""The rollouts that a page holds: a sample of each file, compressed, so that the page stays small for any run."""

import base64
import gzip
import json
import random
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from io import BytesIO
from itertools import chain, count
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from delta_world.core.errors import UserError
from delta_world.core.formats import Record, read_rollout_groups
from delta_world.core.rollout import Message, Role, Rollout, spans_of
from delta_world.core.run_folder import RunFolder
from delta_world.evaluation.behavior import failure_of, output_tokens_of, turns_of
from delta_world.monitoring.divergence import differences, largest_gap, rollout_differences
from delta_world.monitoring.dumps import find_onset, message_text

_CLIP_TOKENS = 60
_CLIP_CHARACTERS = 300
_BROKEN = "\ufffd"
_LONGEST_CHARACTER_BYTES = 4
_NO_LOGPROBS: Record = {"sampler_logprobs": [], "trainer_logprobs": []}
_View = Callable[[Rollout], Record]


@dataclass(frozen=True)
class FileVersion:
    """A cache key. A resumed run writes a step's file again, and that is another version."""

    path: Path
    identity: tuple[int, ...]

    @classmethod
    def at(cls, path: Path) -> "FileVersion | None":
        with suppress(FileNotFoundError):
            status = path.stat()
            return cls(path.absolute(), (status.st_ino, status.st_size, status.st_mtime_ns))
        return None

    def groups(self) -> list[list[Rollout]]:
        """Empty if the file is damaged, which must cost the report no more than its rollouts."""
        with suppress(UserError, OSError):
            return list(read_rollout_groups(self.path))
        return []


class TokenText:
    """The text of single tokens."""

    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer = tokenizer
        # Decoded after another token, a token keeps the space that SentencePiece drops from the start of a text.
        self._anchor = tokenizer.encode("a", add_special_tokens=False).ids
        self._skip = len(tokenizer.decode(self._anchor, skip_special_tokens=False))
        self._decode = lru_cache(maxsize=1 << 16)(self._decode_anew)

    def pieces(self, tokens: Sequence[int]) -> list[str]:
        """A text for each token. A character that takes several tokens goes to the last, and the others get none."""
        pieces: list[str] = []
        pending: tuple[int, ...] = ()
        for number, token in enumerate(tokens, 1):
            pending += (token,)
            text = self._decode(pending)
            if text.endswith(_BROKEN) and number < len(tokens) and len(pending) < _LONGEST_CHARACTER_BYTES:
                pieces.append("")
            else:
                pieces.append(text or _BROKEN)
                pending = ()
        return pieces

    def _decode_anew(self, tokens: tuple[int, ...]) -> str:
        return self._tokenizer.decode([*self._anchor, *tokens], skip_special_tokens=False)[self._skip :]


def find_token_text(folder: RunFolder) -> TokenText | None:
    """`None` if the run has no tokenizer that can be read, or the `tokenizers` package is not installed."""
    models = [folder.start, folder.model, *(folder.checkpoint_model(step) for step, _ in folder.by_step("checkpoints"))]
    file = next(filter(None, (FileVersion.at(model / "tokenizer.json") for model in models)), None)
    return _load_tokenizer(file) if file else None


@lru_cache(maxsize=4)
def _load_tokenizer(file: FileVersion) -> TokenText | None:
    with suppress(Exception):  # The package has no error class of its own.
        from tokenizers import Tokenizer

        return TokenText(Tokenizer.from_file(str(file.path)))
    return None


@cache
def pack(file: FileVersion, named: frozenset[int], text: TokenText | None, sample: int, whole: int) -> Record:
    """A file's `rows` for the list and their `transcripts`, each as JSON lines in gzip in base 64.

    Corrupted rollouts and the `named` lines are always held, clipped once the pack has `whole` compressed bytes.
    The others are held until it has `sample` bytes. A damaged file has a `total` of 0.
    """
    rollouts = dict(enumerate(chain.from_iterable(file.groups()), 1))
    return _pack(rollouts, file.path.name, named, sample, whole, _row, lambda rollout: _transcript(rollout, text))


def pack_episodes(rollouts: dict[int, Rollout], named: frozenset[int], size: int) -> Record:
    """As `pack`, for some lines of an evaluation's file, as text with no log-probabilities."""

    def row(rollout: Rollout) -> Record:
        lengths = {"turns": turns_of(rollout), "generated": output_tokens_of(rollout)}
        return {**_about(rollout), **lengths, "failure": failure_of(rollout)}

    def transcript(rollout: Rollout) -> Record:
        return _transcript(replace(rollout, tokens=[], roles=[], corrupted=False, **_NO_LOGPROBS), None)

    return _pack(rollouts, "", named, size, 2 * size, row, transcript)


def _pack(
    rollouts: dict[int, Rollout], seed: str, named: frozenset[int], sample: int, whole: int, row: _View, view: _View
) -> Record:
    needed = {line for line, rollout in rollouts.items() if rollout.corrupted or line in named}
    others = _stratified({line: rollouts[line] for line in sorted(rollouts.keys() - needed)}, seed)
    rows, transcripts = [], BytesIO()
    with gzip.GzipFile(fileobj=transcripts, mode="wb", compresslevel=6, mtime=0) as stream:
        for line in [*sorted(needed), *others]:
            if line not in needed and transcripts.tell() >= sample:
                break
            full = view(rollouts[line])
            stream.write(_json_line(full if transcripts.tell() < whole else _clipped(full)))
            stream.flush()
            rows.append(_json_line({"line": line, "named": line in named, **row(rollouts[line])}))
    return {
        "total": len(rollouts),
        "held": len(rows),
        "rows": base64.b64encode(gzip.compress(b"".join(rows), mtime=0)).decode(),
        "transcripts": base64.b64encode(transcripts.getvalue()).decode(),
    }


def _outcome(rollout: Rollout) -> str:
    if rollout.kept:
        return "passed" if rollout.reward == 1 else "failed"
    return "corrupted" if rollout.corrupted else "environment error"


def _stratified(rollouts: dict[int, Rollout], seed: str) -> list[int]:
    """The lines, with one of each kind and outcome before a second of any, so that a filter finds what there is."""
    seen: Counter[tuple[str, str, str]] = Counter()
    rounds = {}
    for line in random.Random(seed).sample(list(rollouts), len(rollouts)):
        sort = rollouts[line].family, rollouts[line].kind, _outcome(rollouts[line])
        rounds[line] = seen[sort]
        seen[sort] += 1
    return sorted(rounds, key=rounds.__getitem__)


def _row(rollout: Rollout) -> Record:
    d = rollout_differences(rollout)
    gap = float(f"{largest_gap(d):.3g}") if d.size else None
    return {**_about(rollout), "generated": rollout.roles.count(Role.ACTION), "gap": gap}


def _about(rollout: Rollout) -> Record:
    return {
        "task": rollout.task,
        "family": rollout.family,
        "kind": rollout.kind,
        "outcome": _outcome(rollout),
        "ending": rollout.ending.value,
        "reward": rollout.reward,
        "damage": rollout.damage,
    }


def _transcript(rollout: Rollout, text: TokenText | None) -> Record:
    """Its messages, with each sampled token's log-probability and gap in thousandths of a nat, which compress well."""
    spans = iter(spans_of(rollout.roles, Role.ACTION))
    repliers = (rollout.roles[span.start] for span in spans_of(rollout.roles, Role.OBSERVATION, Role.HARNESS))
    turns = count(1)
    logprobs = {"sampler": _thousandths(rollout.sampler_logprobs)}
    if rollout.trainer_logprobs:
        logprobs["gaps"] = _thousandths(differences(rollout.trainer_logprobs, rollout.sampler_logprobs))

    def turn(span: slice, words: str) -> Record:
        tokens = rollout.tokens[span]
        shown: Record = {"tokens": text.pieces(tokens)} if text and tokens else {"text": words}
        return {"role": "assistant", "turn": next(turns), **shown, **{key: own[span] for key, own in logprobs.items()}}

    def block(message: Message) -> Record:
        role, words = message["role"], message_text(message)
        if role == "assistant":
            return turn(next(spans, slice(0)), words)
        is_ours = role == "tool" and words and next(repliers, None) == Role.HARNESS
        return {"role": "harness" if is_ours else role, "text": words}

    blocks = [*map(block, rollout.messages), *(turn(span, "") for span in spans)]
    onset = find_onset(np.array(rollout.roles), rollout_differences(rollout)) if rollout.corrupted else None
    return {"reason": rollout.reason, "blocks": blocks, "onset": vars(onset) if onset else None}


def _clipped(whole: Record) -> Record:
    """Only the stretch around the onset of corruption, or else the start of the last turn, and what came before."""
    blocks, onset = whole["blocks"], whole["onset"]
    turns = [index for index, block in enumerate(blocks) if block["role"] == "assistant"]
    if not turns:
        return whole
    index = turns[onset["turn"] - 1 if onset else -1]
    start = max(onset["tokens_into_turn"] - _CLIP_TOKENS, 0) if onset else 0
    turn = {
        key: value[start : start + 2 * _CLIP_TOKENS] if isinstance(value, list) else value
        for key, value in blocks[index].items()
    }
    if "text" in turn:
        turn["text"] = turn["text"][:_CLIP_CHARACTERS]
    before = [{**b, "text": b["text"][-_CLIP_CHARACTERS:]} for b in blocks[:index][-1:] if b["role"] != "assistant"]
    return {**whole, "blocks": [*before, turn], "clipped": True}


def _thousandths(nats: ArrayLike) -> list[int]:
    """`fmax` also replaces what is not a number."""
    return np.rint(np.fmin(np.fmax(nats, -1e6), 1e6) * 1000).astype(int).tolist()


def _json_line(record: Record) -> bytes:
    return json.dumps(record, separators=(",", ":"), allow_nan=False).encode() + b"\n"
