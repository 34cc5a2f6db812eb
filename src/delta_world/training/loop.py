"""The training loop: sample, score, update, and now and then save and evaluate."""

import math
from dataclasses import asdict
from statistics import fmean
from time import perf_counter

from delta_world import signals
from delta_world.agent.loop import Agent
from delta_world.analysis.evaluation import evaluation_episodes, play_groups, summarize
from delta_world.analysis.report import write_report
from delta_world.core.batch import Batch
from delta_world.core.engine import Engine
from delta_world.core.environment import Environment
from delta_world.core.errors import InfrastructureError
from delta_world.core.files import atomic_folder
from delta_world.core.formats import Record, append_to_log, write_record, write_rollouts
from delta_world.core.progress import Progress
from delta_world.core.run_folder import RunFolder, mark_checkpoint
from delta_world.core.settings import Settings
from delta_world.tasks import task_ids
from delta_world.training import batches, lines, schedule
from delta_world.training.arms import get_arm


class Loop:
    """Takes a run from its last checkpoint to its last step. The engine must hold S0."""

    def __init__(
        self, settings: Settings, folder: RunFolder, engine: Engine, environment: Environment, progress: Progress
    ) -> None:
        self._settings = settings
        self._folder = folder
        self._engine = engine
        self._progress = progress
        self._arm = get_arm(settings)
        self._agent = Agent(engine, engine.tokenizer, environment, settings.agent)

    async def run(self) -> None:
        done, last = self._folder.last_checkpoint(), self._settings.train.steps
        if self._arm.needs_reference:
            self._engine.load_reference(self._folder.start)
        if done:
            self._engine.load(self._folder.checkpoint_state(done))
        self._engine.sync_sampler()
        await self._evaluate_if_due(done)
        with self._progress.bar("steps", last - done) as advance:
            for step in range(done + 1, last + 1):
                await self._step(step)
                if schedule.checkpoints(self._settings, step):
                    self._checkpoint(step)
                await self._evaluate_if_due(step)
                advance()

    async def _step(self, step: int) -> None:
        settings, started = self._settings, perf_counter()
        groups = await play_groups(self._agent, schedule.episodes(settings, step), self._progress, f"step {step}")
        if not batches.kept(groups):
            self._checkpoint(step - 1)
            raise InfrastructureError(f"Step {step} lost every episode to our own errors: {groups[0][0].reason}")
        played = perf_counter()
        reference = batches.score(self._engine, groups, self._arm, settings.agent.temperature)
        write_rollouts(self._folder.rollouts(step), groups)
        scored = perf_counter()
        update = self._update(batches.make_batch(groups, self._arm, settings, reference), step)
        updated = perf_counter()
        figures = {
            "step": step,
            **signals.measure(groups),
            **update,
            "rollout_s": played - started,
            "score_s": scored - played,
            "update_s": updated - scored,
            "step_s": updated - started,
        }
        _check_finite(figures, step)
        append_to_log(self._folder.metrics, figures)
        self._progress.record({"event": "step", **figures}, lines.step(figures, settings.train.steps))

    def _update(self, batch: Batch, step: int) -> dict[str, float]:
        rate = schedule.learning_rate(self._settings, step)
        updates = [asdict(self._engine.update(batch, rate)) for _ in range(self._settings.train.updates_per_step)]
        self._engine.sync_sampler()
        return {**{name: fmean(update[name] for update in updates) for name in updates[0]}, "learning_rate": rate}

    def _checkpoint(self, step: int) -> None:
        if step > self._folder.last_checkpoint():
            with atomic_folder(self._folder.checkpoint_state(step)) as state:
                self._engine.save(state)
                mark_checkpoint(state, step)
            self._folder.prune_checkpoints()

    async def _evaluate_if_due(self, step: int) -> None:
        settings, folder, started = self._settings, self._folder, perf_counter()
        if not schedule.evaluates(settings, step) or folder.evaluation(step).exists():
            return
        if not folder.checkpoint_model(step).exists():
            with atomic_folder(folder.checkpoint_model(step)) as model:
                self._engine.export(model)
        tasks = task_ids("dev", schedule.families(settings), settings.eval.per_family)
        episodes = evaluation_episodes(tasks, settings.eval.samples, settings.seed)
        groups = await play_groups(self._agent, episodes, self._progress, "evaluation")
        figures = {"step": step, "split": "dev", **summarize(groups), "eval_s": perf_counter() - started}
        write_rollouts(folder.evaluation_rollouts(step), groups)
        write_record(folder.evaluation(step), figures)
        write_report(folder)
        self._progress.record({"event": "evaluation", **figures}, lines.evaluation(figures))


def _check_finite(figures: Record, step: int) -> None:
    broken = [name for name, value in figures.items() if isinstance(value, float) and not math.isfinite(value)]
    if broken:
        raise InfrastructureError(
            f"Step {step} gave figures that are not finite: {', '.join(broken)}."
            " If that happens again, start a new run with a lower train.learning_rate."
        )
