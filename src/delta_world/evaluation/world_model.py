"""The world-model score: a model's cross-entropy on the tool outputs of a fixed set of held-out episodes."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from delta_world.core.engine import ScoreRequest, Trainer
from delta_world.core.environment import OPERATIONS, STUDY, TOOLS
from delta_world.core.errors import InfrastructureError, UserError
from delta_world.core.formats import Record
from delta_world.core.progress import Progress
from delta_world.core.rollout import Message, Role
from delta_world.core.settings import Settings
from delta_world.environment import families_of, of_operations
from delta_world.evaluation.digests import digest
from delta_world.evaluation.intervals import ratio_interval
from delta_world.evaluation.stored import PARTS, read_groups
from delta_world.rollout.episode_files import read_episodes
from delta_world.rollout.messages import calls_of
from delta_world.rollout.transcript import ChatFormat, Reply, transcribe

BUILT_IN = {
    STUDY: Path(__file__).with_name("world_model_episodes.jsonl"),
    OPERATIONS: Path(__file__).with_name("world_model_operations.jsonl"),
}
"""By task set. Stored, and not played: some outputs hold file sizes, which need not be the same on every machine."""
Span = tuple[int, int]
"""The start and the end of some characters."""

_WORD = re.compile(r"<(?:TS|MS|ID|PATH)>|\d+\.\d+|\w+")
_SHORTEST_COPY = 4
"""A shorter word, such as `OK` or a small count, comes again by chance."""


@dataclass(frozen=True)
class HeldOut:
    """The episodes that a score is taken on."""

    episodes: list[Record]
    digest: str
    """Covers the text and which of it counts, so scores with one digest measure one thing."""

    @classmethod
    def read(cls, path: Path) -> "HeldOut":
        """From an episode file, or from an evaluation's rollouts."""
        episodes = list(_one_a_task(path)) if path.suffix == ".gz" and path.is_file() else read_episodes(path)
        if seen := [episode["task"] for episode in episodes if episode["task"].startswith("train/")]:
            raise UserError(f"The world-model score needs held-out episodes, and {path} has {seen[0]}.")
        spans = [[spans for _, spans in tool_outputs(episode["messages"])] for episode in episodes]
        if not any(map(any, spans)):
            raise UserError(f"{path} has no tool output to predict.")
        return cls(episodes, digest([[episode["messages"] for episode in episodes], spans]))


def episodes_for(settings: Settings) -> Path:
    """The file that a run is scored on."""
    built_in = BUILT_IN[OPERATIONS if of_operations(families_of(settings)) else STUDY]
    return settings.eval.world_model_episodes or built_in


def world_model_score(trainer: Trainer, held_out: HeldOut, context_tokens: int, progress: Progress) -> Record:
    """At temperature 1. Every model is scored on every byte, whatever its tokenizer and its context."""
    chat, sums = ChatFormat(trainer.tokenizer, TOOLS), []
    with progress.bar("world-model score", len(held_out.episodes)) as advance:
        for episode in held_out.episodes:
            about = {"task": episode["task"], "family": episode["task"].split("/")[1], "kind": episode["kind"]}
            sums.append(about | _episode_sums(trainer, chat, episode, context_tokens))
            advance()
    return {
        "digest": held_out.digest,
        "context_tokens": context_tokens,
        "episodes": len(sums),
        "windowed": sum(episode["windowed"] for episode in sums),
        **{part: _metrics(sums, part) for part in PARTS},
        "by_episode": sums,
    }


def _one_a_task(rollouts: Path) -> Iterator[Record]:
    """Each task's first rollout with a tool output, and with no reply of ours that could be taken for one."""
    for group in read_groups(rollouts):
        usable = (r for r in group if r.kept and Role.OBSERVATION in r.roles and Role.HARNESS not in r.roles)
        if first := next(usable, None):
            yield {"task": first.task, "kind": first.kind, "messages": first.messages}


def _episode_sums(trainer: Trainer, chat: ChatFormat, episode: Record, context_tokens: int) -> Record:
    transcript = transcribe(chat, episode["messages"])
    tokens, wanted = np.array(transcript.tokens, np.int64), np.array(transcript.roles) == Role.OBSERVATION
    requests = list(_windows(tokens, wanted, context_tokens))
    scores = [scored[request.wanted] for request, scored in zip(requests, trainer.score(requests, 1.0), strict=True)]
    nats = -np.concatenate([np.zeros(0), *scores])
    if not np.isfinite(nats).all():
        raise InfrastructureError(f"The model's log-probabilities on {episode['task']} are not finite.")
    outputs = list(tool_outputs(episode["messages"]))
    counts = np.array([flag for text, spans in outputs for flag in _overlaps(chat, text, spans)], bool)
    every = sum(_bytes(text) for text, _ in outputs)
    predictable = sum(_bytes(text[start:end]) for text, spans in outputs for start, end in spans)
    return {
        "windowed": bool(wanted[context_tokens:].any()),
        "all": {"nats": float(nats.sum()), "tokens": len(nats), "bytes": every},
        "predictable": {"nats": float(nats[counts].sum()), "tokens": int(counts.sum()), "bytes": predictable},
    }


def _windows(tokens: NDArray[np.int64], wanted: NDArray[np.bool_], size: int) -> Iterator[ScoreRequest]:
    """Each wanted token is scored once. Past the first window, it has at least half a window before it."""
    done = 0
    while wanted[done:].any():
        start = max(0, done - size // 2)
        own = wanted[start : start + size].copy()
        own[: done - start] = False
        if own.any():
            yield ScoreRequest(tokens[start : start + size], own)
        done = start + size


def _overlaps(chat: ChatFormat, text: str, spans: Sequence[Span]) -> Iterator[bool]:
    """For each token of an output, whether it holds any part of a span."""
    (before, _), (tokens, _), _ = chat.replies([Reply(text)])
    inside = np.zeros(len(text), bool)
    for start, end in spans:
        inside[start:end] = True
    inside = np.repeat(inside, [len(chat.template.reply(character)) for character in text])
    # Some tokenizers drop a space that starts a text, so the output is decoded after what comes before it.
    offset, start = len(chat.decode(before)), 0
    for count in range(1, len(tokens) + 1):
        so_far = chat.decode(before + tokens[:count])[offset:]
        whole = len(so_far.rstrip("\ufffd"))  # A token may end inside a character.
        yield bool(inside[start : min(len(so_far), whole + 1)].any())
        start = whole


def _bytes(text: str) -> int:
    return len(text.encode(errors="replace"))


def _metrics(sums: Sequence[Record], part: str) -> Record:
    nats, tokens, size = ([episode[part][key] for episode in sums] for key in ("nats", "tokens", "bytes"))
    strata = [(episode["family"], episode["kind"]) for episode in sums]
    intervals = {
        "nats_per_token": ratio_interval(nats, tokens, strata),
        "bits_per_byte": ratio_interval([float(total / np.log(2)) for total in nats], size, strata),
    }
    metrics: Record = {"tokens": sum(tokens), "bytes": sum(size)}
    for unit, interval in intervals.items():
        metrics |= {unit: interval.value, f"{unit}_low": interval.low, f"{unit}_high": interval.high}
    return metrics


def tool_outputs(messages: Sequence[Message]) -> Iterator[tuple[str, list[Span]]]:
    """Each tool output of an episode, with the spans that are neither layout nor a copy. No tokenizer is involved."""
    seen: set[str] = set()
    tools: list[str] = []
    for message in messages:
        text = message["content"] or ""
        if message["role"] == "tool":
            is_table = bool(tools) and tools.pop(0) == "run_sql" and not text.startswith("Error")
            yield text, _new_words(text, text.find("\n") + 1 if is_table else 0, seen)
            continue
        calls = calls_of(message)
        tools = [call.tool for call in calls]
        for written in (text, *(str(value) for call in calls for value in call.arguments.values())):
            seen.update(_WORD.findall(written))


def _new_words(text: str, header_end: int, seen: set[str]) -> list[Span]:
    spans = []
    for match in _WORD.finditer(text):
        word = match[0]
        copied = len(word) >= _SHORTEST_COPY and word in seen
        if match.start() >= header_end and not word.startswith("<") and not copied:
            spans.append(match.span())
        seen.add(word)
    return spans
