"""Supervised training on the assistant's tokens."""

import asyncio
import math
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from delta_world.core.engine import Batch, Engine, Example, ScoreRequest
from delta_world.core.errors import UserError
from delta_world.core.files import atomic_folder, remove_folder
from delta_world.core.formats import read_record, write_record
from delta_world.core.progress import Progress
from delta_world.core.rollout import Role
from delta_world.core.settings.training import WarmStartSettings
from delta_world.rollout.transcript import Transcript

Variation = Callable[[NDArray[np.int64], np.random.Generator], NDArray[np.int64]]
"""Makes a fresh copy of an episode's tokens, with each role where it was."""

_ORDER, _COPIES, _CHECK = range(3)
_STATE = "warm_start.json"


class SftDataset:
    """The episodes to learn from. What a step sees depends on the seed and its number alone, so training can resume.

    The first `pretraining_steps` are for a model made from scratch: they teach the tools' outputs and no action.
    """

    def __init__(
        self, transcripts: Sequence[Transcript], seed: int, vary: Variation | None = None, pretraining_steps: int = 0
    ) -> None:
        self.pretraining_steps = pretraining_steps
        self._episodes = [(np.array(t.tokens), np.array(t.roles)) for t in transcripts]
        self._seed = seed
        self._vary = vary

    def __len__(self) -> int:
        return len(self._episodes)

    def batch(self, step: int, size: int) -> Batch:
        """The batch of a step, counted from 0. After pretraining, its loss is the mean over the assistant's tokens."""
        places = (divmod(place, len(self)) for place in range(step * size, (step + 1) * size))
        chosen = [self._random(_ORDER, epoch).permutation(len(self))[place] for epoch, place in places]
        pretrains = step < self.pretraining_steps
        copies = self._copies(chosen, self._random(_COPIES, step), Role.OBSERVATION if pretrains else Role.ACTION)
        actions = sum(int(copy.wanted.sum()) for copy in copies)
        examples = []
        for copy in copies:
            # Episodes count alike in pretraining, or OPTIMIZE's long output would be most of it.
            weights = copy.wanted / (size * max(copy.wanted.sum(), 1) if pretrains else actions)
            examples.append(Example.supervised(copy.tokens, weights))
        return Batch(examples, temperature=1.0)

    def probability(self, engine: Engine, step: int) -> float:
        """The model's mean probability of writing a whole episode, at temperature 1."""
        copies = self._copies(range(len(self)), self._random(_CHECK, step), Role.ACTION)
        return float(np.mean([math.exp(logprobs.sum()) for logprobs in engine.trainer.score(copies, 1.0)]))

    def _copies(self, chosen: Sequence[int], random: np.random.Generator, taught: Role) -> list[ScoreRequest]:
        return [
            ScoreRequest(self._vary(tokens, random) if self._vary else tokens, roles == taught)
            for tokens, roles in (self._episodes[index] for index in chosen)
        ]

    def _random(self, purpose: int, number: int) -> np.random.Generator:
        return np.random.default_rng([self._seed, purpose, number])


async def train_supervised(
    engine: Engine, dataset: SftDataset, settings: WarmStartSettings, checkpoints: Path, progress: Progress
) -> None:
    """Train from the newest checkpoint in `checkpoints`, or from the start, to the last step."""
    most = dataset.pretraining_steps + math.ceil(settings.epochs * len(dataset) / settings.batch_size)
    step, last = _resume(engine, checkpoints) or (0, most)
    progress.line(f"warm start: training from step {step}, for at most {last} steps in all")
    losses = []
    with progress.bar("warm start", last - step) as advance:
        while step < last:
            update = engine.trainer.update(
                dataset.batch(step, settings.batch_size), _learning_rate(settings, step, last)
            )
            if not math.isfinite(update.loss + update.grad_norm):
                raise UserError(
                    f"the warm start diverged at step {step + 1}; lower warm_start.learning_rate, in a new run folder"
                )
            losses.append(update.loss)
            step += 1
            advance()
            if step <= dataset.pretraining_steps:
                if step == dataset.pretraining_steps:
                    _save(engine, checkpoints, step, last)
                    progress.line(
                        f"warm start: step {step} ends the pretraining, loss on tool outputs {update.loss:.4f}"
                    )
                    losses.clear()
            elif step % settings.checkpoint_every == 0 or step == last:
                line = f"warm start: step {step}, loss {np.mean(losses):.4f}"
                if settings.target_probability is not None:
                    probability = dataset.probability(engine, step)
                    line += f", chance of a whole episode {probability:.2f}"
                    if probability >= settings.target_probability:
                        last = min(last, step + settings.cooldown_steps)
                if step < last:  # The export follows at once, and is a seventh of a checkpoint's size.
                    _save(engine, checkpoints, step, last)
                progress.line(line)
                losses.clear()
            await asyncio.sleep(0)  # Lets a cancellation in.


def _learning_rate(settings: WarmStartSettings, step: int, last: int) -> float:
    rising, falling = (step + 1) / (settings.warmup_steps + 1), (last - step) / (settings.cooldown_steps + 1)
    return settings.learning_rate * min(rising, 1, falling)


def _save(engine: Engine, checkpoints: Path, step: int, last: int) -> None:
    earlier = list(checkpoints.glob("step-*"))
    with atomic_folder(checkpoints / f"step-{step:08}") as folder:
        engine.trainer.save(folder)
        write_record(folder / _STATE, {"step": step, "last": last})
    for folder in earlier:
        remove_folder(folder)


def _resume(engine: Engine, checkpoints: Path) -> tuple[int, int] | None:
    newest = max(checkpoints.glob("step-*"), default=None)
    if newest is None:
        return None
    state = read_record(newest / _STATE)
    engine.trainer.load(newest)
    return state["step"], state["last"]
