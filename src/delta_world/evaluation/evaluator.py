"""The evaluator, which the training loop, `eval` and `pilot` share: play, score, and make the record."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from delta_world.core.engine import ScoreRequest, Trainer
from delta_world.core.errors import InfrastructureError
from delta_world.core.formats import Record
from delta_world.core.progress import Progress
from delta_world.core.rollout import Role, Rollout
from delta_world.core.seeds import derive_seed
from delta_world.core.settings import Settings
from delta_world.core.threads import off_the_loop
from delta_world.environment import CATALOG
from delta_world.evaluation.stored import conditions_of
from delta_world.evaluation.summary import summarize
from delta_world.monitoring.divergence import mark_corrupted
from delta_world.monitoring.metrics import measure_agreement
from delta_world.rollout.api.journal import price_of
from delta_world.rollout.api.provider import Tokens
from delta_world.rollout.loop import EpisodeRunner, Played

Slot = tuple[str, int]
"""A task id, and the number of one of its samples."""

_SCORED_AT_ONCE = 64
_MOST_LOST = 0.25
"""Of a family's episodes. Those that survive our errors are the quick ones, so a rate from them alone is biased."""


class Evaluator:
    """One evaluation of one model on one split, of the size that `settings.eval` gives."""

    def __init__(
        self,
        split: str,
        settings: Settings,
        progress: Progress,
        families: Iterable[str] | None = None,
        task: str | None = None,
    ) -> None:
        """A `task` takes the place of the split, the families and `eval.per_family`."""
        self._settings = settings
        self._progress = progress
        letters = CATALOG.families_of(settings.tasksets, [*(families or ())] or settings.train.families)
        self._tasks = [task] if task else CATALOG.task_ids(split, letters, settings.eval.per_family)
        CATALOG.kind_of(self._tasks[0])
        self._samples = range(settings.eval.samples)
        self.size = len(self._tasks) * len(self._samples)
        self.conditions = conditions_of(self._tasks, settings.eval.samples, settings.agent.model_dump())
        self.played: dict[Slot, Rollout] = {}
        """An episode that is put here beforehand is not played again."""

    @property
    def missing(self) -> list[Slot]:
        return [(task, n) for task in self._tasks for n in self._samples if (task, n) not in self.played]

    @property
    def groups(self) -> list[list[Rollout]]:
        """Each task's rollouts, once none is missing."""
        return [[self.played[task, n] for n in self._samples] for task in self._tasks]

    @property
    def unscored(self) -> list[Rollout]:
        return [rollout for rollout in chain(*self.groups) if rollout.tokens and not rollout.trainer_logprobs]

    async def play(self, agent: EpisodeRunner[Any], on_played: Callable[[int, Rollout], None] | None = None) -> None:
        """Play the missing episodes. Every model gets the same seeds, so that luck differs little between models."""
        slots = self.missing
        episodes = [(task, derive_seed(self._settings.seed, "eval", task, n)) for task, n in slots]
        with self._progress.bar("evaluation", len(slots)) as advance:

            def keep(index: int, played: Played[Any]) -> None:
                self.played[slots[index]] = played.rollout
                if on_played:
                    on_played(slots[index][1], played.rollout)
                advance()

            await agent.run(episodes, keep)

    async def score(self, trainer: Trainer) -> None:
        """Find the corrupted rollouts. It works in batches, so that Ctrl-C need not wait for them all."""
        unscored, temperature = self.unscored, self._settings.agent.temperature
        batches = [unscored[start : start + _SCORED_AT_ONCE] for start in range(0, len(unscored), _SCORED_AT_ONCE)]
        with self._progress.bar("checking the sampler", len(batches)) as advance:
            for batch in batches:
                await off_the_loop(partial(score_rollouts, trainer, batch, temperature))
                advance()

    def record(self, model: Record, rollouts: str) -> Record:
        """What is stored. `model` is a `model_stamp`, and `rollouts` is their file's path from the record's folder."""
        summary = summarize(self.groups, lambda billed: price_of(Tokens(**billed), self._settings.api))
        for family, own in summary["families"].items():
            if own["environment_errors"] > _MOST_LOST * own["episodes"]:
                raise InfrastructureError(
                    f"The evaluation lost {own['environment_errors']} of {own['episodes']} episodes of"
                    f" {CATALOG.family_label(family)} to our own errors: {own['first_error']}"
                )
        about = {"split": self.conditions["split"], "seed": self._settings.seed, "conditions": self.conditions}
        about |= {"tasksets": list(self._settings.tasksets)} if "task_digests" in self.conditions else {}
        return {**model, **about, "rollouts": rollouts, **measure_agreement(self.groups), **summary}


def score_rollouts(trainer: Trainer, rollouts: Sequence[Rollout], temperature: float) -> None:
    """Fill in `trainer_logprobs`, and mark as corrupted the rollouts on which the sampler disagrees."""
    requests = [score_request(rollout, Role.ACTION, Role.OBSERVATION) for rollout in rollouts]
    for rollout, logprobs in zip(rollouts, trainer.score(requests, temperature), strict=True):
        rollout.trainer_logprobs = logprobs.tolist()
    mark_corrupted([rollouts])


def score_request(rollout: Rollout, *roles: Role) -> ScoreRequest:
    return ScoreRequest(np.array(rollout.tokens, np.int64), np.isin(rollout.roles, roles))
