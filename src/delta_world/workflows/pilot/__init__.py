"""`delta-world pilot`: evaluate a model, and say whether it is ready for RL. Few-shot and warm starts are more rows."""

from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path

from delta_world.core.environment import Environment
from delta_world.core.errors import InfrastructureError, UserError
from delta_world.core.files import expand_home
from delta_world.core.formats import Record
from delta_world.core.progress import Progress
from delta_world.core.resume import with_changes
from delta_world.core.run_folder import RunFolder
from delta_world.core.settings import Settings
from delta_world.engines import require_train_extra
from delta_world.environment import open_environment
from delta_world.evaluation.evaluate import evaluate
from delta_world.evaluation.readiness import judge
from delta_world.evaluation.stored import read_evaluation
from delta_world.evaluation.target import find_target, is_named
from delta_world.monitoring.history import tally
from delta_world.rollout.api import is_api_model
from delta_world.training.checks import check_model, check_settings, find_start_model
from delta_world.training.sft.dataset import choose_episodes
from delta_world.training.sft.teach import gather_episodes, taught
from delta_world.workflows.pilot.folder import WARM_START, claim_pilot, default_folder, recipe_of
from delta_world.workflows.pilot.results import Result, show_comparison, show_row

RESUME_HINT = "The same command resumes the pilot."

_COLLECTION = "episodes.jsonl"
_SHOWN_FAMILIES = 5
"""The most in a few-shot prompt. An episode of each of twenty would be tens of thousands of tokens."""


@dataclass(frozen=True)
class _Row:
    name: str
    model: Path
    episodes: int | None = None
    """Of each family, for a model that the pilot makes."""
    few_shot: bool = False


async def pilot(
    model: str | None,
    settings: Settings,
    out: Path | None,
    progress: Progress,
    *,
    environment: Environment | None = None,
) -> list[Result]:
    """Judge a model, or else the SFT checkpoint that a run has or `train` would make. Nothing is done twice."""
    check_settings(settings)
    require_train_extra()
    named = model or (str(settings.train.start) if settings.train.start else None)
    given, base = _find(full_name(named), settings) if named else (None, {})
    begins_from = base.get("model.name", settings.model.name)
    settings = with_changes(settings, eval={"world_model": False}, model={"name": begins_from})
    check_model(settings, given)
    recipe = recipe_of(settings) | base
    out = (out or default_folder(str(given), recipe, settings)).absolute()
    rows = _rows(given, settings, out)
    if settings.warm_start.episodes and (most := max(row.episodes or 0 for row in rows)):
        _from_files(settings, most)  # Files that are too short are refused before anything is trained.

    with claim_pilot(out, recipe if any(row.episodes for row in rows) else None):
        progress.line(f"Pilot in {out}: {', '.join(row.name for row in rows)}")
        # One workspace serves several pieces of new work. A single piece starts its own, and only if it has to.
        new = [row for row in rows if not (out / row.name / "evals").exists()]
        shared = any(row.episodes or row.few_shot for row in new)
        results = []
        try:
            async with (
                open_environment(settings.workspace, environment) if shared else nullcontext(environment) as opened
            ):
                if given and settings.pilot.few_shot:
                    # A prompt that does not fit is refused now: a lower limit would have every row played again.
                    await _few_shot(given, settings, out, opened, progress)
                for row in rows:
                    results.append(await _try(row, settings, out, opened, progress))
                    show_row(results[-1], progress)
        except InfrastructureError as error:
            if "The same command" in str(error):
                raise
            raise InfrastructureError(f"{str(error).rstrip('.')}. {RESUME_HINT}") from error
    if results[1:]:
        show_comparison(results, progress)
    return results


def full_name(model: str) -> str:
    """`OWNER/MODEL` stands for `hf:OWNER/MODEL`, unless it could be a path."""
    path = expand_home(model)
    return f"hf:{model}" if not is_named(model) and len(path.parts) == 2 and not path.parent.exists() else model


def _find(named: str, settings: Settings) -> tuple[Path, Record]:
    """The model's folder, and what the warm starts begin from. Those of a run begin where its own SFT did."""
    path = expand_home(named)
    if is_api_model(named):
        raise UserError(f"{named} is behind an API and cannot be trained here. `delta-world eval` evaluates it.")
    if RunFolder(path).settings.exists():
        return find_start_model(path).resolve(), {}
    if not path.is_dir() and not is_named(named):
        raise UserError(f"There is no folder {path}. Name a model folder, a run, or a Hugging Face model as hf:NAME.")
    target = find_target(named, settings)
    assert target.weights is not None
    if not (target.weights / "config.json").exists():
        raise UserError(f"{named} is a checkpoint without a model folder. `delta-world export` makes one.")
    folder = target.weights.resolve()
    return folder, {"model.name": str(folder), "the model's weights": target.digest}


def _rows(given: Path | None, settings: Settings, out: Path) -> list[_Row]:
    def warm_start(size: int) -> _Row:
        return _Row(f"{WARM_START}{size}", RunFolder(out / f"{WARM_START}{size}").start, size)

    sizes = set(settings.pilot.warm_starts)
    if given:
        rows = [first := _Row("model", given), *map(warm_start, sorted(sizes))]
    else:
        first = warm_start(settings.warm_start.per_family)
        rows = [warm_start(size) for size in sorted(sizes | {settings.warm_start.per_family})]
    if settings.pilot.few_shot:
        rows.insert(rows.index(first) + 1, _Row("few-shot", first.model, few_shot=True))
    return rows


async def _try(row: _Row, settings: Settings, out: Path, environment: Environment | None, progress: Progress) -> Result:
    home, prompt = RunFolder(out / row.name), None
    if row.episodes and not row.model.exists():
        from delta_world.training.sft.warm_start import make_start_model  # Imports torch.

        progress.line(f"\nMaking an SFT checkpoint from {settings.model.name} and {row.episodes} episodes a family")
        sized = with_changes(settings, warm_start={"per_family": row.episodes})
        async with open_environment(settings.workspace, environment) as opened:
            await make_start_model(sized, opened, home.warm_start, row.model, progress, out / _COLLECTION)
    if row.few_shot:
        prompt, context = await _few_shot(row.model, settings, out, environment, progress)
        progress.line(f"\nFew-shot: the demonstrations raise the context to {context} tokens")
        settings = with_changes(settings, agent={"context_tokens": context})
    await evaluate(row.model, "dev", settings, progress, out=home.path, environment=environment, system_prompt=prompt)
    readiness = judge([tally(group) for group in read_evaluation(home.path).groups()], settings)
    return Result(row.name, readiness, None if row.few_shot else row.model)


async def _few_shot(
    model: Path, settings: Settings, out: Path, environment: Environment | None, progress: Progress
) -> tuple[str, int]:
    """The prompt and its context. It shows the first of the episodes that the warm starts learn from."""
    from delta_world.workflows.pilot.few_shot import few_shot_prompt  # Imports torch.

    if settings.warm_start.episodes:
        shots = _from_files(settings, settings.pilot.shots)
    else:
        sized = with_changes(settings, warm_start={"per_family": settings.pilot.shots})
        shots = await gather_episodes(
            sized, open_environment(settings.workspace, environment), out / _COLLECTION, progress
        )
    families = list(dict.fromkeys(episode["family"] for episode in shots))
    shown = {families[place * len(families) // _SHOWN_FAMILIES] for place in range(_SHOWN_FAMILIES)}
    messages = [episode["messages"] for episode in shots if episode["family"] in shown]
    return few_shot_prompt(model, messages, settings.agent.context_tokens)


def _from_files(settings: Settings, per_family: int) -> list[Record]:
    return taught(choose_episodes(settings.warm_start.episodes, per_family, settings), settings)
