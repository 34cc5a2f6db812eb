"""`delta-world eval`: run the evaluator on any model. Whatever was played or scored before is not done again."""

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
from delta_world.evaluation.digests import digest
from delta_world.evaluation.episode_cache import open_cache
from delta_world.evaluation.evaluator import Evaluator
from delta_world.evaluation.stored import SIZE, WORLD_MODEL, read_groups, stored_by_training, task_subject
from delta_world.evaluation.target import Target, find_target
from delta_world.evaluation.world_model import HeldOut, episodes_for, world_model_score
from delta_world.monitoring.history import tasks_version
from delta_world.rollout.api import open_api_agent
from delta_world.rollout.sampler_policy import Agent


async def evaluate(
    target: Path | str,
    split: str,
    settings: Settings,
    progress: Progress,
    *,
    step: int | None = None,
    families: Iterable[str] | None = None,
    task: str | None = None,
    out: Path | None = None,
    environment: Environment | None = None,
    system_prompt: str | None = None,
    on_played: Callable[[Record], None] | None = None,
) -> Record:
    """Store an evaluation of the size that `settings.eval` gives, and return it with its `path` and `world_model`.

    Episodes are played in `environment`, or else in the workspace that the settings name. `system_prompt` takes the
    place of the usual one, for a model that is not behind an API. `on_played` is given the stored pass rates before
    the world-model score is begun. One `task` is stored apart from its split's evaluation, with no such score.
    """
    evaluator = Evaluator(split, settings, progress, families, task)
    split = evaluator.conditions["split"]
    model = find_target(target, settings, step, out)
    is_scored = settings.eval.world_model and model.weights and not task
    held_out = HeldOut.read(episodes_for(settings)) if is_scored else None
    if not model.weights:
        evaluator.conditions.pop("agent.thinking", None)
        evaluator.conditions |= _api_limits(settings)
    if system_prompt:
        evaluator.conditions["system_prompt"] = digest(system_prompt)
    path = model.result(task_subject(task) if task else split)
    home, key = model.result(split).parent, _cache_key(model, settings.seed, evaluator.conditions)

    with ExitStack() as stack:
        engine = cache(lambda: stack.enter_context(model.engine(settings)))
        async with open_cache(path.parent / "episodes" / key, progress) as episodes:
            elsewhere = _played_apart(home, key, episodes.rollouts)
            evaluator.played = episodes.reusable([*_played_in_training(model, split, key), *elsewhere])
            missing = len(evaluator.missing)
            progress.line(
                f"{model.name} on {task or split}: {evaluator.size} episodes, {missing} of them still to play"
            )
            if missing and model.weights:
                sampler, tokenizer = engine().sampler, engine().trainer.tokenizer
                sampler.sync_weights(model.step or 0)
                async with open_environment(settings.workspace, environment) as opened:
                    agent = Agent(sampler, tokenizer, opened, settings.agent, system_prompt=system_prompt)
                    await evaluator.play(agent, episodes.add)
            elif missing:
                journal = home / f"replies-{model.digest}.jsonl"
                async with (
                    open_environment(settings.workspace, environment) as opened,
                    open_api_agent(model.name, opened, settings, journal, progress) as api_agent,
                ):
                    # The journal keeps each paid reply. An episode that a faulty server cut short must not be kept.
                    await evaluator.play(api_agent)
                    if api_agent.spent is not None:
                        progress.line(f"${api_agent.spent:.2f} spent on this split, over all resumptions")
            if evaluator.unscored:
                await evaluator.score(engine().trainer)
            episodes.store(evaluator.groups)
            record = _whole_record(evaluator, model, episodes.rollouts.relative_to(path.parent))
            write_record(path, record)
        if on_played:
            on_played(record)
        world_model = _world_model(model, engine, held_out, settings, progress) if held_out else None
    return {**record, "path": str(path), "world_model": world_model}


def _api_limits(settings: Settings) -> Record:
    api = settings.api
    return {"agent.max_turns": api.max_turns, "agent.max_new_tokens": api.max_tokens, "agent.context_tokens": None}


def _cache_key(model: Target, seed: int, conditions: Record) -> str:
    """Evaluations with one key differ only in size, and share their episodes. Each of those has its task's digest."""
    how = {name: value for name, value in conditions.items() if name not in (*SIZE, "task_digests")}
    return digest([model.digest, seed, how])


def _played_apart(home: Path, key: str, own: Path) -> Groups:
    """A split's evaluation and those of single tasks have a file each, and take up each other's episodes."""
    files = (file for place in ("", "tasks/*/*/") for file in sorted(home.glob(f"{place}episodes/{key}.jsonl.gz")))
    return [group for file in files if file != own for group in read_groups(file)]


def _played_in_training(model: Target, split: str, key: str) -> Groups:
    """The run's own evaluation of this model, if it had these tasks, seeds and limits."""
    run, step = model.run, model.step
    if run is None or step is None or not run.evaluation(step).exists():
        return []
    if tasks_version(read_record(run.evaluation(step))) != CATALOG.VERSION:
        return []
    own = stored_by_training(run, split, step)
    if own and own.rollouts.exists() and _cache_key(model, own.record["seed"], own.conditions) == key:
        return read_groups(own.rollouts)
    return []


def _whole_record(evaluator: Evaluator, model: Target, rollouts: Path) -> Record:
    """Fails if too little of a family is left to judge."""
    again = "The same command plays those episodes again."
    try:
        record = evaluator.record(model.stamp, rollouts.as_posix())
    except InfrastructureError as error:
        raise InfrastructureError(f"{str(error).rstrip('.')}. {again}") from error
    if empty := [family for family, own in record["families"].items() if not own["instances"]]:
        raise InfrastructureError(
            f"Every episode of {CATALOG.family_label(empty[0])} was left out as corrupted: the sampler and the trainer"
            f" disagree. `delta-world diagnose` finds a sampler's settings on which they agree. {again}"
        )
    return record


def _world_model(
    model: Target, engine: Callable[[], Engine], held_out: HeldOut, settings: Settings, progress: Progress
) -> Record:
    allowed, path = settings.agent.context_tokens, model.result(WORLD_MODEL)
    context = min(allowed, model.config.get("max_position_embeddings") or allowed)
    wanted = {**model.stamp, "digest": held_out.digest, "context_tokens": context}
    score = read_record(path) if path.exists() else {}
    if any(score.get(key) != wanted[key] for key in ("model_digest", "digest", "context_tokens")):
        score = world_model_score(engine().trainer, held_out, context, progress)
    write_record(path, score | wanted)
    return score | wanted
