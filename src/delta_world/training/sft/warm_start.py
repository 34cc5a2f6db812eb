"""Makes the SFT checkpoint (the study's S0): a model after supervised training on a teacher's episodes."""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import closing, nullcontext
from pathlib import Path

from delta_world.core.environment import SQL_TOOLS, TOOLS, Environment
from delta_world.core.files import atomic_folder, remove_folder
from delta_world.core.formats import Record, write_log
from delta_world.core.json_lines import holding_log
from delta_world.core.progress import Progress
from delta_world.core.settings import Settings
from delta_world.engines.shared import SharedEngine
from delta_world.environment import CATALOG, families_of
from delta_world.rollout.episode_files import read_episodes
from delta_world.rollout.messages import opening_messages
from delta_world.rollout.transcript import ChatFormat
from delta_world.training.sft.dataset import choose_episodes, transcribe_those_that_fit
from delta_world.training.sft.supervised import SftDataset, train_supervised
from delta_world.training.sft.teach import gather_episodes, left_out_kinds, play_solver, taught, train_tasks
from delta_world.training.tiny import Renamer, write_tiny_model

_TINY = "tiny"
_ONE_OF_EACH_KIND = Path(__file__).parent.with_name("tiny") / "kinds.jsonl"
"""The solver's episode of the first train task of each built-in kind."""
_VOCABULARY_PROMPTS = 60
"""Prompts of each family that the tiny model's vocabulary is built from, besides the episodes."""


async def make_start_model(
    settings: Settings,
    environment: Environment,
    work: Path,
    out: Path,
    progress: Progress,
    episodes_file: Path | None = None,
    engines: SharedEngine | None = None,
) -> None:
    """Write the SFT checkpoint to `out` in Hugging Face format. What is needed to resume is kept in `work`.

    Warm starts that are given the same `episodes_file` share their teacher's episodes.
    """
    plan, own_file = settings.warm_start, work / "episodes.jsonl"
    extra = _vocabulary_tasks(settings) if settings.model.name == _TINY else []

    async def episodes() -> list[Record]:
        if not plan.episodes:
            path = episodes_file or own_file
            return await gather_episodes(settings, nullcontext(environment), path, progress, extra=extra)
        if not own_file.exists():  # With a copy, a resumed run learns from what it began with.
            write_log(own_file, choose_episodes(plan.episodes, plan.per_family, settings, progress))
        if extra:
            with holding_log(own_file):
                await play_solver(extra, environment, own_file, settings, progress)
        return read_episodes(own_file)

    await train_start_model(settings, episodes, work, out, progress, engines)


async def train_start_model(
    settings: Settings,
    episodes: Callable[[], Awaitable[list[Record]]],
    work: Path,
    out: Path,
    progress: Progress,
    engines: SharedEngine | None = None,
) -> None:
    """Train on what `episodes` gives. Those of the left-out kinds only add their words to a tiny model's vocabulary."""
    checkpoints = work / "checkpoints"
    tiny = settings.model.name == _TINY
    base = work / "untrained" if tiny else settings.model.name
    given = None
    if tiny:
        given = await episodes()
        _make_untrained(Path(base), given, settings)

    # A pretrained model is opened first, so that a wrong name fails before any episode is played.
    optimizer = settings.optimizer.model_copy(update=settings.warm_start.model_dump(include={"beta1", "beta2"}))
    with nullcontext(engines) if engines else closing(SharedEngine(settings)) as shared:
        engine = shared.open(base, optimizer)
        given = given or await episodes()
        lessons = taught(given, settings)
        tools = SQL_TOOLS if all(episode.get("tools") == SQL_TOOLS for episode in lessons) else TOOLS
        transcripts = transcribe_those_that_fit(
            ChatFormat(engine.trainer.tokenizer, tools), lessons, settings.agent, progress
        )
        if tiny:
            renamer = Renamer(engine.trainer.tokenizer)
            dataset = SftDataset(transcripts, settings.seed, renamer, settings.warm_start.pretraining_steps)
        else:
            dataset = SftDataset(transcripts, settings.seed)
        await train_supervised(engine, dataset, settings.warm_start, checkpoints, progress)
        with atomic_folder(out) as folder:
            engine.trainer.export(folder)
    remove_folder(checkpoints)


def vocabulary_episodes(settings: Settings) -> list[Record]:
    """The episodes that `make_start_model` plays for a tiny model's words, for where there is no workspace."""
    tasks = _vocabulary_tasks(settings)
    return [episode for episode in read_episodes(_ONE_OF_EACH_KIND) if episode["task"] in tasks]


def _vocabulary_tasks(settings: Settings) -> list[str]:
    """One task of each left-out kind, whose words a tiny model must be able to write."""
    families, kinds = families_of(settings), sorted(left_out_kinds(settings))
    return [task for family, kind in kinds if family in families for task in train_tasks(family, [kind], 1)]


def _make_untrained(folder: Path, episodes: Sequence[Record], settings: Settings) -> None:
    if folder.exists():
        return
    tasks = CATALOG.task_ids("train", families_of(settings), _VOCABULARY_PROMPTS)
    prompts = [opening_messages(CATALOG.prompt_of(task)) for task in tasks]
    with atomic_folder(folder) as partial:
        write_tiny_model(partial, [*(episode["messages"] for episode in episodes), *prompts], settings.seed)
