"""The training loop: sample, score, update, and now and then save and evaluate.

With `train.overlap`, the next step is played during this one's update, so its rollouts are *stale*: one step behind.
"""

import asyncio
from dataclasses import asdict, fields
from functools import partial
from pathlib import Path
from statistics import fmean
from time import perf_counter

from delta_world.algorithms import get_algorithm
from delta_world.core.engine import Batch, Engine, Example, Floats, Sampler, Update
from delta_world.core.environment import Environment
from delta_world.core.errors import EngineLost, InfrastructureError
from delta_world.core.files import atomic_folder
from delta_world.core.formats import Record, write_record, write_rollouts
from delta_world.core.progress import Progress
from delta_world.core.rollout import Groups
from delta_world.core.run_folder import RunFolder, mark_checkpoint
from delta_world.core.settings import Settings
from delta_world.core.threads import off_the_loop
from delta_world.evaluation.evaluator import Evaluator
from delta_world.evaluation.stored import model_stamp
from delta_world.monitoring.history import sampling_settings
from delta_world.monitoring.metrics import measure, measure_agreement, measure_staleness
from delta_world.monitoring.rules.faults import doubts_sampler
from delta_world.monitoring.usage import RunState
from delta_world.rollout.loop import play_groups
from delta_world.rollout.sampler_policy import Agent
from delta_world.training import batches, fault_injection, schedule, task_sampling
from delta_world.training.monitor import Monitor
from delta_world.training.overlap import LookAhead


class Loop:
    """Takes a run from its last checkpoint to its last step."""

    def __init__(
        self,
        settings: Settings,
        folder: RunFolder,
        engine: Engine,
        environment: Environment,
        progress: Progress,
        monitor: Monitor,
    ) -> None:
        self._settings = settings
        self._folder = folder
        self._engine = engine
        self._progress = progress
        self._monitor = monitor
        self._algorithm = get_algorithm(settings)
        self._environment = environment
        self._agent = self._agent_on(engine.sampler)
        self._look_ahead = LookAhead(environment)
        self._playing: asyncio.Task[tuple[Groups, Record]] | None = None
        """The next step, if it is played ahead. The sampler keeps its weights until that ends."""
        self._guide = None
        if settings.guide.enabled:
            from delta_world.training.guide import Guide  # Imports transformers.

            self._guide = Guide(settings, folder.read_metrics(), engine.trainer.tokenizer, environment, progress)

    async def run(self, start: Path) -> None:
        """The engine must hold the SFT checkpoint, the model in `start`."""
        done, last = self._folder.last_checkpoint(), self._settings.train.steps
        if self._algorithm.needs_reference:
            self._engine.trainer.load_reference(start)
        if done:
            self._engine.trainer.load(self._folder.checkpoint_state(done))
        self._engine.sampler.sync_weights(done)
        await self._export_and_evaluate_if_due(done)
        async with self._look_ahead:
            with self._progress.bar("steps", last - done) as advance:
                for step in range(done + 1, last + 1):
                    await self._step(step)
                    await self._export_and_evaluate_if_due(step)
                    advance()

    async def _step(self, step: int) -> None:
        settings, started = self._settings, perf_counter()
        self._monitor.enter(RunState.TRAINING)
        is_stale = self._playing is not None
        groups, collected = await self._collect(step)
        if schedule.may_overlap(settings, step) and not doubts_sampler(self._monitor.history):
            self._playing = self._look_ahead.start(self._play(step + 1))
        else:
            self._build_after(step)
        learned = await self._learn(groups, step, is_stale)
        if batches.kept(groups) and not self._playing:
            collected["sync_s"] += await self._sync(step)
        metrics = {"step": step, **measure(groups), **measure_staleness(groups, is_stale), **collected, **learned}
        record, findings = self._monitor.step(metrics | {"step_s": perf_counter() - started}, groups)
        stops = any(finding.level == "stop" for finding in findings)
        # A lost step is done again. After a stop on a loss that is not finite, the last checkpoint is the safer start.
        if lost := record["environment_errors"] == record["episodes"]:
            self._checkpoint(step - 1)
        elif (stops and not record["not_finite"]) or (not stops and schedule.checkpoints(settings, step)):
            self._checkpoint(step)
        self._monitor.act_on(findings)
        if lost:
            raise InfrastructureError(f"Step {step} lost every episode to our own errors: {record['first_error']}")
        if self._playing:
            self._build_after(step + 1)

    def _prompts(self, step: int) -> list[str]:
        return task_sampling.prompts(self._monitor.history, step)

    def _build_after(self, step: int) -> None:
        if step < self._settings.train.steps:
            self._look_ahead.build(set(self._prompts(step + 1)) - set(self._prompts(step)))

    async def _collect(self, step: int) -> tuple[Groups, Record]:
        """The step's rollouts, played now or ahead. Either way, the sampler then has the trainer's weights."""
        started, playing, self._playing = perf_counter(), self._playing, None
        try:
            groups, metrics = await (playing or self._play(step))
            metrics["rollout_wait_s"] = perf_counter() - started
            return groups, metrics | {"sync_s": await self._sync(step - 1) if playing else 0.0}
        except EngineLost:
            self._checkpoint(step - 1)
            raise

    async def _play(self, step: int) -> tuple[Groups, Record]:
        started, episodes = perf_counter(), schedule.episodes(self._settings, step, self._prompts(step))
        agent, guard = self._agent, self._settings.guard
        if fault_injection.is_due(guard, step):
            agent = self._agent_on(fault_injection.FaultInjector(self._engine, guard.drill_share, step, episodes))
        groups = await play_groups(agent, episodes, self._progress, f"step {step}")
        return groups, {**self._monitor.activity.take_metrics(), "rollout_s": perf_counter() - started}

    async def _sync(self, step: int) -> float:
        """Give the sampler the weights after a step. Gives the seconds that it took."""
        started = perf_counter()
        await off_the_loop(lambda: self._engine.sampler.sync_weights(step))
        return perf_counter() - started

    def _agent_on(self, sampler: Sampler) -> Agent:
        tokenizer = self._engine.trainer.tokenizer
        return Agent(sampler, tokenizer, self._environment, self._settings.agent, self._monitor.activity)

    async def _learn(self, groups: Groups, step: int, is_stale: bool) -> Record:
        started = perf_counter()
        reference = await off_the_loop(lambda: self._score(groups, step))
        scored = perf_counter()
        demonstrations, guide_metrics = await self._demonstrate(groups, step)
        demonstrated = perf_counter()
        batch = batches.make_batch(groups, self._algorithm, self._settings, reference, is_stale=is_stale)
        minibatches = batches.split(batch, demonstrations, self._settings.train.minibatches)
        metrics = await self._update(minibatches, step)
        return {**metrics, **guide_metrics, "score_s": scored - started, "update_s": perf_counter() - demonstrated}

    def _score(self, groups: Groups, step: int) -> list[Floats] | None:
        reference = batches.score(self._engine.trainer, groups, self._algorithm, self._settings.agent.temperature)
        write_rollouts(self._folder.rollouts(step), groups)
        if any(corrupted := [[rollout for rollout in group if rollout.corrupted] for group in groups]):
            write_rollouts(self._folder.corrupted(step), corrupted)
        self._progress.touch()
        return reference

    async def _demonstrate(self, groups: Groups, step: int) -> tuple[list[Example], Record]:
        """The guide's examples and metrics. A step that kept no rollout must leave the weights as they are."""
        if self._guide is None or not batches.kept(groups):
            return [], {}
        started = perf_counter()
        examples, metrics = await self._guide.examples(groups, step)
        return examples, {"guide": metrics, "guide_s": perf_counter() - started}

    async def _update(self, minibatches: list[Batch], step: int) -> Record:
        updates, rates = [], schedule.learning_rates(self._settings, step, max(len(minibatches), 1))
        for batch, rate in [*zip(minibatches, rates, strict=False)] * self._settings.train.updates_per_step:
            updates.append(asdict(await off_the_loop(partial(self._engine.trainer.update, batch, rate))))
            self._progress.touch()
        means = {term.name: fmean(u[term.name] for u in updates) if updates else None for term in fields(Update)}
        return {**means, "learning_rate": fmean(rates)}

    def _checkpoint(self, step: int) -> None:
        if self._settings.train.save and step > self._folder.last_checkpoint():
            with atomic_folder(self._folder.checkpoint_state(step)) as state:
                self._engine.trainer.save(state)
                mark_checkpoint(state, step)
            self._folder.prune_checkpoints()
            self._progress.touch()

    async def _export_and_evaluate_if_due(self, step: int) -> None:
        settings, folder = self._settings, self._folder
        if folder.evaluation(step).exists():
            return
        if settings.train.save and schedule.exports(settings, step) and not folder.checkpoint_model(step).exists():
            with atomic_folder(folder.checkpoint_model(step)) as model:
                self._engine.trainer.export(model)
        if schedule.evaluates(settings, step):
            await self._evaluate(step)

    async def _evaluate(self, step: int) -> None:
        started, rollouts = perf_counter(), self._folder.evaluation_rollouts(step)
        self._monitor.enter(RunState.EVALUATING)
        evaluator = Evaluator("dev", self._settings, self._progress)
        await evaluator.play(self._agent)
        await evaluator.score(self._engine.trainer)
        groups = evaluator.groups
        write_rollouts(rollouts, groups)
        # Before the record is stored, so that a run that stops here plays the evaluation again when it resumes.
        self._monitor.check_evaluation(measure_agreement(groups), groups)
        record = evaluator.record(model_stamp(self._folder, step), rollouts.name)
        record |= self._monitor.activity.take_metrics()
        record |= {"sampling": sampling_settings(self._settings), "eval_s": perf_counter() - started}
        write_record(self._folder.evaluation(step), record)
        self._monitor.act_on(self._monitor.evaluation(record, groups))
