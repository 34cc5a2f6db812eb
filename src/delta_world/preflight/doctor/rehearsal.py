"""Try once, on weights that are then thrown away, everything that a run does only later."""

import asyncio
from collections.abc import Awaitable, Callable
from pathlib import Path
from time import perf_counter

import numpy as np
import torch
from numpy.typing import ArrayLike

from delta_world.algorithms import get_algorithm
from delta_world.core.child_process import scratch_folder
from delta_world.core.engine import Batch, Example, Floats, ScoreRequest
from delta_world.core.environment import TOOLS, Environment
from delta_world.core.errors import InfrastructureError, UserError
from delta_world.core.rollout import Message
from delta_world.core.settings import Settings
from delta_world.engines.local.network import Network, load_pretrained
from delta_world.engines.model_outline import first_line
from delta_world.engines.shared import SharedEngine
from delta_world.environment import families_of
from delta_world.monitoring.divergence import differences
from delta_world.preflight.doctor import Check, Checklist, size
from delta_world.preflight.doctor.agreement import (
    Sampled,
    check_agreement,
    check_follows,
    hard_batches,
    sample_episodes,
)
from delta_world.preflight.doctor.machine import find_model, folder_bytes, nearest_folder
from delta_world.preflight.doctor.template import check_template
from delta_world.rollout.solver_policy import verified
from delta_world.rollout.transcript import ChatFormat, transcribe
from delta_world.training.tiny import write_tiny_model

_RATES = [1e-4 * 2**doubling for doubling in range(6)]
_VISIBLE = 20
"""Weights have moved enough to tell once log-probabilities differ by this many times the sampler's usual gap."""
_PROBE_TOKENS = 32
"""Within one of Mamba's chunks, beyond which older versions of transformers compute it wrongly on a CPU."""


async def run(
    settings: Settings, environment: Environment, out: Path, engines: SharedEngine, checklist: Checklist
) -> None:
    """It stops at the first check that fails."""
    task, started = _task(settings), perf_counter()
    messages = (await verified(environment, task, settings.agent.retries)).messages
    checklist.add(Check("pool", "ok", f"the solver passed {task} in {perf_counter() - started:.1f}s"))
    # Named as an unfinished write, so that a resumed run clears what a lost machine left.
    with scratch_folder(nearest_folder(out), ".rehearsal.", ".partial") as scratch:
        model = find_model(settings, out)
        untrained = scratch / "untrained"
        if model is None:
            write_tiny_model(untrained, [messages], settings.seed)
        rehearsal = _Rehearsal(settings, engines, model or untrained, messages, scratch)
        for part in ("template", "agreement", "save", "export", "load", "transfer", "update", "reset"):
            if part not in settings.doctor.skip:
                checklist.add(await _attempt(getattr(rehearsal, part)))
                checklist.require_passed()
        if model is None:
            engines.close()  # The real tiny model will have another vocabulary.


def _task(settings: Settings) -> str:
    """One that the run or its warm start plays anyway. A task that changes no table is the quickest."""
    families = families_of(settings)
    return settings.train.tasks[0] if settings.train.tasks else f"train/{'E' if 'E' in families else families[0]}/0"


async def _attempt(part: Callable[[], Awaitable[Check]]) -> Check:
    await asyncio.sleep(0)  # Lets a cancellation in.
    try:
        return await part()
    except UserError:
        raise
    except Exception as error:  # Finding whatever can go wrong is the purpose, and any library may be the one to say.
        cause = error if isinstance(error, InfrastructureError) else f"{type(error).__name__}: {first_line(error)}"
        raise InfrastructureError(f"The {part.__name__} check failed: {cause}") from error


class _Rehearsal:
    """Its parts run in the order written. They tell three versions of the weights apart: start, saved and moved."""

    _usual_gap: float
    _turns: list[ScoreRequest]
    _at_start: Floats
    _at_save: Floats
    _moved: Floats
    _moved_turns: Sampled
    _moved_scores: Floats

    def __init__(
        self, settings: Settings, engines: SharedEngine, model: str | Path, messages: list[Message], scratch: Path
    ) -> None:
        self._settings = settings
        self._engines = engines
        engine = engines.open(model)
        self._trainer, self._sampler = engine.trainer, engine.sampler
        self._model = model
        self._scratch = scratch
        self._temperature = settings.agent.temperature
        self._has_reference = get_algorithm(settings).needs_reference
        self._chat = ChatFormat(engine.trainer.tokenizer, TOOLS, settings.agent.thinking)
        self._episode = transcribe(self._chat, messages)
        self._probe = _whole(self._episode.tokens[: min(_PROBE_TOKENS, settings.agent.context_tokens)])

    async def template(self) -> Check:
        return check_template(self._trainer.tokenizer, self._chat, self._episode)

    async def agreement(self) -> Check:
        settings = self._settings
        if self._has_reference:
            self._trainer.load_reference(self._model)
        sampled = {"episodes": await self._sample(settings.doctor.episodes)}
        if settings.engine.name == "nemo" or settings.sampler.server:
            sampled |= await hard_batches(self._sampler, self._episode.tokens, settings)
        gaps = {name: differences(self._score(one.requests), one.logprobs) for name, one in sampled.items()}
        self._usual_gap, self._turns = float(np.abs(gaps["episodes"]).mean()), sampled["episodes"].requests[:4]
        return check_agreement(gaps, settings)

    async def save(self) -> Check:
        """After a step, so that there is optimizer state to write."""
        self._at_start = self._score([self._probe])
        self._move([self._probe])
        self._at_save = self._score([self._probe])
        state, started = self._scratch / "state", perf_counter()
        state.mkdir()
        self._trainer.save(state)
        return Check("save", "ok", f"a checkpoint of {size(folder_bytes(state))} took {perf_counter() - started:.1f}s")

    async def export(self) -> Check:
        episode = _whole(self._episode.tokens[: self._settings.agent.context_tokens])
        self._move([episode], *self._turns)
        self._moved = self._score([self._probe])
        folder = self._scratch / "model"
        folder.mkdir()
        self._trainer.export(folder)
        # LoRA is for machines that may have too little RAM for the model in float32.
        dtype = "auto" if self._settings.model.lora_rank else torch.float32
        model, tokenizer = load_pretrained(folder, torch.device("cpu"), dtype)
        exported = ChatFormat(tokenizer, TOOLS, self._settings.agent.thinking)
        if transcribe(exported, self._episode.messages).tokens != self._episode.tokens:
            return Check("export", "failed", "the exported tokenizer or chat template writes an episode differently")
        tokens, wanted = (torch.from_numpy(row)[None] for row in (self._probe.tokens, self._probe.wanted))
        with torch.no_grad():
            seen = Network(model).logprobs(tokens, wanted, self._temperature).numpy()
        return check_follows("export", "the export, in transformers,", seen, self._moved, self._at_save, self._at_start)

    async def load(self) -> Check:
        """The moved weights sample first, for `transfer`, since loading ends them."""
        self._moved_turns = await self._sample(episodes=8)
        self._moved_scores = self._score(self._moved_turns.requests)
        started = perf_counter()
        self._trainer.load(self._scratch / "state")
        subject = f"a checkpoint, loaded in {perf_counter() - started:.1f}s,"
        return check_follows("load", subject, self._score([self._probe]), self._at_save, self._moved, self._at_start)

    async def transfer(self) -> Check:
        turns = self._moved_turns
        saved = self._score(turns.requests)
        return check_follows(
            "transfer", "the sampler", turns.logprobs, self._moved_scores, saved, usual=self._usual_gap
        )

    async def update(self) -> Check:
        """Late, when memory is at its fullest: the optimizer has its state and the sampler has run."""
        length = self._settings.agent.context_tokens
        rows = max(2, self._settings.engine.micro_batch_tokens // length)
        sequences = [_whole(np.roll(np.resize(self._episode.tokens, length), row)) for row in range(rows)]
        started = perf_counter()
        self._step(sequences, self._settings.train.learning_rate)
        self._sampler.sync_weights()
        return Check("update", "ok", f"{rows} sequences of {length} tokens took {perf_counter() - started:.1f}s")

    async def reset(self) -> Check:
        """The run goes on with this engine, so it must be able to forget the rehearsal."""
        trained = self._score([self._probe])
        self._engines.prepare(self._model)
        return check_follows("reset", "the model, loaded again,", self._score([self._probe]), self._at_start, trained)

    async def _sample(self, episodes: int) -> Sampled:
        self._sampler.sync_weights()
        return await sample_episodes(self._sampler, self._chat, self._episode.messages, episodes, self._settings.agent)

    def _score(self, requests: list[ScoreRequest]) -> Floats:
        """The trainer's log-probabilities of all the wanted tokens, in a row."""
        scores = self._trainer.score(requests, self._temperature)
        return np.concatenate([score[request.wanted] for score, request in zip(scores, requests, strict=True)])

    def _move(self, sequences: list[ScoreRequest], *watched: ScoreRequest) -> None:
        """Train at ever higher rates, until rounding cannot hide the change on the probe or on `watched`."""
        views = [[self._probe], *([list(watched)] if watched else [])]
        before = [self._score(view) for view in views]
        for rate in _RATES:
            self._step(sequences, rate)
            after = [self._score(view) for view in views]
            if all(np.abs(a - b).mean() > _VISIBLE * self._usual_gap for a, b in zip(after, before, strict=True)):
                return

    def _step(self, sequences: list[ScoreRequest], learning_rate: float) -> None:
        """An update with every term of the loss on every token, which is the most that an arm can ask."""
        old = self._trainer.score(sequences, self._temperature)
        frozen = self._trainer.score(sequences, self._temperature, reference=True) if self._has_reference else old
        examples = []
        for sequence, before, reference in zip(sequences, old, frozen, strict=True):
            ones = sequence.wanted.astype(np.float32)
            weights = ones / np.float32(ones.sum() * len(sequences))
            w_kl = weights * np.float32(self._settings.train.kl_beta * self._has_reference)
            examples.append(Example(sequence.tokens, ones, before, reference, weights, weights, w_kl))
        update = self._trainer.update(Batch(examples, self._temperature, self._settings.train.clip), learning_rate)
        if not (np.isfinite(update.loss) and 0 < update.grad_norm < np.inf):
            raise InfrastructureError(f"an update gave the loss {update.loss} and the gradient norm {update.grad_norm}")


def _whole(tokens: ArrayLike) -> ScoreRequest:
    sequence = np.array(tokens, np.int64)
    return ScoreRequest(sequence, np.arange(len(sequence)) > 0)
