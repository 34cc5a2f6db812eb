"""Evaluate one model on one split. Whatever was played or scored before is not done again."""

from collections.abc import Callable, Iterable
from contextlib import ExitStack
from functools import cache
from pathlib import Path

from delta_world.core.engine import Engine
from delta_world.core.environment import Environment
from delta_world.core.errors import InfrastructureError
from delta_world.core.formats import Record, read_record, write_record
from delta_world.core.progress import Progress
from delta_world.core.rollout import Groups
from delta_world.core.settings import Settings
from delta_world.environment import CATALOG, open_environment
from delta_world.evaluation import playing
from delta_world.evaluation.digests import digest
from delta_world.evaluation.episodes import open_episodes
from delta_world.evaluation.figures import figures
from delta_world.evaluation.stored import (
    LIMITS,
    WORLD_MODEL,
    conditions,
    evaluated_in_training,
    read_groups,
    tasks_version,
)
from delta_world.evaluation.summary import evaluation_episodes
from delta_world.evaluation.target import Target, find_target
from delta_world.evaluation.world_model import HeldOut, world_model_score
from delta_world.rollout.api import open_api_agent
from delta_world.rollout.sampler_policy import sampler_agent


async def evaluate(
    target: Path | str,
    split: str,
    settings: Settings,
    progress: Progress,
    *,
    step: int | None = None,
    families: Iterable[str] | None = None,
    out: Path | None = None,
    environment: Environment | None = None,
    system_prompt: str | None = None,
    on_played: Callable[[Record], None] | None = None,
) -> Record:
    """Store an evaluation of the size that `settings.eval` gives, and return it with its `path` and `world_model`.

    Episodes are played in `environment`, or else in the workspace that the settings name. `system_prompt` takes the
    place of the usual one, for a model that is not behind an API. `on_played` is given the stored pass rates before
    the world-model score is begun.
    """
    tasks = CATALOG.task_ids(split, sorted(families or settings.train.families) or None, settings.eval.per_family)
    model = find_target(target, settings, step, out)
    held_out = HeldOut.read(settings.eval.world_model_episodes) if settings.eval.world_model and model.weights else None
    limits, samples, path = _limits(model, settings), settings.eval.samples, model.result(split)
    prompt = {"system_prompt": digest(system_prompt)} if system_prompt else {}
    stem = path.parent / "episodes" / digest([model.digest, settings.seed, limits, prompt, CATALOG.VERSION])
    record = {**model.stamp, "seed": settings.seed, "conditions": conditions(split, tasks, samples, limits) | prompt}
    planned = evaluation_episodes(tasks, samples, settings.seed)
    seeds = {(task, sample): seed for group in planned for sample, (task, seed) in enumerate(group)}

    with ExitStack() as stack:
        engine = cache(lambda: stack.enter_context(model.engine(settings)))
        async with open_episodes(stem, progress) as episodes:
            if split == "dev" and not prompt:
                episodes.borrow(_played_in_training(model, settings.seed, limits))
            missing = {slot: seed for slot, seed in seeds.items() if episodes.get(slot) is None}
            progress.line(f"{model.name} on {split}: {len(seeds)} episodes, {len(missing)} of them still to play")
            if missing and model.weights:
                engine().sampler.sync_weights(model.step or 0)
                async with open_environment(settings.workspace, environment) as opened:
                    agent = sampler_agent(
                        engine().sampler,
                        engine().trainer.tokenizer,
                        opened,
                        settings.agent,
                        system_prompt=system_prompt,
                    )
                    await playing.play(agent, missing, episodes, progress)
            elif missing:
                journal = path.parent / f"replies-{model.digest}.jsonl"
                async with (
                    open_environment(settings.workspace, environment) as opened,
                    open_api_agent(model.name, opened, settings, journal, progress) as api_agent,
                ):
                    await playing.play_by_api(api_agent, missing, episodes, progress)
            groups = episodes.groups(tasks, samples)
            await playing.score(engine, groups, settings.agent.temperature, progress)
            episodes.settle(groups)
            record |= {"rollouts": episodes.rollouts.relative_to(path.parent).as_posix(), **_figures(groups)}
            write_record(path, record)
        if on_played:
            on_played(record)
        world_model = _world_model(model, engine, held_out, settings, progress) if held_out else None
    return {**record, "path": str(path), "world_model": world_model}


def _limits(model: Target, settings: Settings) -> Record:
    limits = {name: getattr(settings.agent, name) for name in LIMITS}
    by_api = {"max_turns": settings.api.max_turns, "max_new_tokens": settings.api.max_tokens, "context_tokens": None}
    thinking = {"thinking": True} if settings.agent.thinking else {}
    return limits | thinking if model.weights else limits | by_api


def _played_in_training(model: Target, seed: int, limits: Record) -> Groups:
    """The run's own evaluation of this model, if it had these tasks, seeds and limits."""
    run, step = model.run, model.step
    if run is None or step is None or not evaluated_in_training(run, step):
        return []
    if tasks_version(read_record(run.evaluation(step))) != CATALOG.VERSION:
        return []
    stored = read_record(run.settings)
    wanted = ({"thinking": False} | limits).items()
    alike = stored["seed"] == seed and all(stored["agent"].get(name, False) == limit for name, limit in wanted)
    return read_groups(run.evaluation_rollouts(step)) if alike else []


def _figures(groups: Groups) -> Record:
    try:
        return figures(groups)
    except InfrastructureError as error:
        raise InfrastructureError(f"{str(error).rstrip('.')}. The same command plays those episodes again.") from error


def _world_model(
    model: Target, engine: Callable[[], Engine], held_out: HeldOut, settings: Settings, progress: Progress
) -> Record:
    allowed, path = settings.agent.context_tokens, model.result(WORLD_MODEL)
    context = min(allowed, model.config.get("max_position_embeddings") or allowed)
    wanted = {**model.stamp, "digest": held_out.digest, "context_tokens": context}
    stored = read_record(path) if path.exists() else {}
    if all(stored.get(key) == wanted[key] for key in ("model_digest", "digest", "context_tokens")):
        score = stored | wanted
    else:
        score = wanted | world_model_score(engine(), held_out, context, progress)
    write_record(path, score)
    return score
