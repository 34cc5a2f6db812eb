"""Time each phase of a whole step of the h200 preset, on NeMo RL's workers and real Spark, under several settings."""

import argparse
import asyncio
import json
from collections.abc import Iterator
from contextlib import closing, contextmanager
from itertools import count
from pathlib import Path
from statistics import fmean
from time import perf_counter
from typing import Any

from scripted_episodes import Player

from delta_world.algorithms import get_algorithm
from delta_world.core.engine import Engine
from delta_world.core.settings import Settings, load_settings
from delta_world.core.threads import off_the_loop
from delta_world.engines.nemo.config import nemo_config
from delta_world.engines.nemo.engine import open_nemo
from delta_world.engines.nemo.workers import Workers, prepare
from delta_world.engines.vllm.options import graphs_in_use
from delta_world.monitoring.metrics import measure_agreement
from delta_world.service.client import connect
from delta_world.training import batches, schedule
from delta_world.training.overlap import LookAhead

_GRAPHS = ["sampler.eager=false", "sampler.prefill_chunk=4096"]
ROWS = {"fast": [*_GRAPHS, "sampler.prefix_caching=true"], "graphs": _GRAPHS, "preset": [], "baseline": []}
"""`baseline` is the preset's sampler, which is the study's, with the trainer offloaded as NeMo RL's own loop does."""


class SwitchableWorkers(Workers):
    """All rows share one trainer, which takes minutes to start and to tune its kernels."""

    offloads = False

    def replace_sampler(self, settings: Settings, name: str) -> None:
        generation = prepare(nemo_config(settings), self._model)[0].policy["generation"]
        if generation == self._config.policy["generation"]:
            return
        self._config.policy["generation"] = generation
        self.prepare_trainer(training=False)

        def replace() -> None:
            cluster = self._generation.worker_group.cluster
            self._generation.shutdown()
            options = {**generation, "model_name": str(self._model.folder)}
            self._generation = self._grpo.VllmGeneration(cluster, options, name_prefix=name)
            self._generation.finish_generation()
            self._generation.prepare_refit_info(self._policy.prepare_refit_info())

        self._call("The sampler's start", replace, "start_timeout_s")
        self._prepare_sampler()

    def _sampler_fits(self) -> bool:
        return not self.offloads and super()._sampler_fits()


@contextmanager
def timed(record: dict[str, Any], name: str) -> Iterator[None]:
    started = perf_counter()
    yield
    record[name] = round(perf_counter() - started, 2)


async def step(engine: Engine, player: Player, tasks: list[str], settings: Settings) -> dict[str, Any]:
    """The training loop's calls. Scoring includes the sampler's sleep, and the transfer its waking."""
    record: dict[str, Any] = {}
    arm = get_algorithm(settings)
    with timed(record, "step_s"):
        with timed(record, "sampling_s"):
            groups = await player.play(tasks, settings.train.rollouts)
        with timed(record, "scoring_s"):
            reference = await off_the_loop(
                lambda: batches.score(engine.trainer, groups, arm, settings.agent.temperature)
            )
        with timed(record, "update_s"):
            batch = batches.make_batch(groups, arm, settings, reference)
            await off_the_loop(lambda: engine.trainer.update(batch, settings.train.learning_rate))
        with timed(record, "transfer_s"):
            await off_the_loop(engine.sampler.sync_weights)
    tokens = sum(len(rollout.tokens) for group in groups for rollout in group)
    return record | {"tools_s": round(fmean(player.tools_s), 2), "tokens": tokens} | measure_agreement(groups)


async def main(arguments: argparse.Namespace) -> None:
    def settings_of(row: str) -> Settings:
        overrides = ["tasksets=study", f"model.name={arguments.model}", *ROWS[row], *arguments.set]
        return load_settings("h200", overrides=overrides)

    def show(**record: Any) -> None:
        print(json.dumps(record), flush=True)

    rows = [(row, int(steps or 3)) for row, _, steps in (text.partition(":") for text in arguments.rows)]
    first, numbers, once = settings_of(rows[0][0]), count(1), dict[str, Any]()
    with closing(open_nemo(arguments.model, first, SwitchableWorkers)) as engine:
        phases = engine.sampler._phases
        workers = phases.workers
        async with connect(first.workspace) as environment, LookAhead(environment) as ahead:
            player = Player(engine.sampler, environment, first.agent.temperature)
            ahead.build(schedule.prompts(first, 1))
            with timed(once, "start_s"):
                await off_the_loop(engine.sampler.sync_weights)
            show(**once)
            for place, (row, steps) in enumerate(rows):
                settings, workers.offloads = settings_of(row), row == "baseline"
                if place:
                    phases.enter("scoring")
                    workers.replace_sampler(settings, f"sampler_{place}")
                    phases.sampler_is_stale = True
                for done in range(steps + 1):
                    # A row's first step warms up. After the first row's, two groups are enough for that.
                    tasks = schedule.prompts(first, number := next(numbers))[: 2 if place and not done else None]
                    ahead.build(schedule.prompts(first, number + 1))
                    record = await step(engine, player, tasks, settings)
                    show(row=row, graphs=graphs_in_use(settings), warm_up=not done, **record)
                if arguments.export and not place:
                    with timed(once := {}, "export_s"):
                        engine.trainer.export(arguments.export)
                    show(**once)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="a model's folder, such as random_model.py writes")
    parser.add_argument(
        "--rows", nargs="+", default=list(ROWS), metavar="ROW[:STEPS]", help="default: all, 3 steps each"
    )
    parser.add_argument("--export", type=Path, metavar="DIR", help="export the model here after the first row")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="a setting for every row")
    asyncio.run(main(parser.parse_args()))
