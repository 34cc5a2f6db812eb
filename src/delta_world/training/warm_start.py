"""Makes S0: a model after supervised training on the solver's episodes."""

from collections.abc import Sequence
from contextlib import closing
from itertools import groupby
from pathlib import Path

from delta_world.agent.messages import opening_messages
from delta_world.agent.transcript import ChatFormat, Transcript, transcribe
from delta_world.core.engine import Engine
from delta_world.core.environment import Environment
from delta_world.core.errors import Refusal
from delta_world.core.files import atomic_folder, remove_folder
from delta_world.core.progress import Progress
from delta_world.core.rollout import Message, Role
from delta_world.core.settings import Settings
from delta_world.core.settings.agent import AgentSettings
from delta_world.core.tools import TOOLS
from delta_world.engines import open_engine
from delta_world.tasks import FAMILIES, get_task, task_ids
from delta_world.training.supervised import Lessons, train_supervised
from delta_world.training.teacher_episodes import collect, train_tasks
from delta_world.training.tiny import Renamer, write_tiny_model

_TINY = "tiny"
_VOCABULARY_PROMPTS = 60
"""Prompts of each family that the tiny model's vocabulary is built from, besides the episodes."""


async def make_start_model(
    settings: Settings, environment: Environment, work: Path, out: Path, progress: Progress
) -> None:
    """Write S0 to `out` in Hugging Face format. What is needed to resume is kept in `work`."""
    taught, left_out = _choose_tasks(settings)
    episodes_file, checkpoints = work / "episodes.jsonl", work / "checkpoints"
    tiny = settings.model.name == _TINY
    base = work / "untrained" if tiny else settings.model.name
    episodes = None
    if tiny:
        episodes = await collect([*taught, *left_out], environment, episodes_file, settings, progress)
        _make_untrained(Path(base), list(episodes.values()), settings)

    # A pretrained model is opened first, so that a wrong name is refused before any episode is played.
    optimizer = settings.optimizer.model_copy(update=settings.warm_start.model_dump(include={"beta1", "beta2"}))
    with closing(open_engine(base, settings.model_copy(update={"optimizer": optimizer}))) as engine:
        episodes = episodes or await collect(taught, environment, episodes_file, settings, progress)
        transcripts = _transcribe(engine, {task: episodes[task] for task in taught}, settings.agent)
        if tiny:
            renamer = Renamer(engine.tokenizer)
            lessons = Lessons(transcripts, settings.seed, renamer, settings.warm_start.pretraining_steps)
        else:
            lessons = Lessons(transcripts, settings.seed)
        await train_supervised(engine, lessons, settings.warm_start, checkpoints, progress)
        with atomic_folder(out) as folder:
            engine.export(folder)
    remove_folder(checkpoints)


def _choose_tasks(settings: Settings) -> tuple[list[str], list[str]]:
    """The tasks to learn from, and one of each left-out kind, whose words a tiny model must be able to write."""
    kinds = [kind for family in FAMILIES.values() for kind in family.kinds]
    left_out = settings.warm_start.left_out_kinds
    families = settings.train.families or tuple(FAMILIES)
    shown = set(kinds) - set(left_out)
    taught = [task for family in families for task in train_tasks(family, shown, settings.warm_start.per_family)]
    if not taught:
        raise Refusal("warm_start.left_out_kinds leaves no kind to learn from")
    return taught, [task for family in families for kind in left_out for task in train_tasks(family, [kind], 1)]


def _make_untrained(folder: Path, episodes: Sequence[list[Message]], settings: Settings) -> None:
    if folder.exists():
        return
    tasks = task_ids("train", settings.train.families or None, _VOCABULARY_PROMPTS)
    prompts = [opening_messages(get_task(task).prompt) for task in tasks]
    with atomic_folder(folder) as partial:
        write_tiny_model(partial, [*episodes, *prompts], settings.seed)


def _transcribe(engine: Engine, episodes: dict[str, list[Message]], limits: AgentSettings) -> list[Transcript]:
    """Refuses limits under which the policy could not repeat what it is taught."""
    chat = ChatFormat(engine.tokenizer, TOOLS)
    transcripts = {task: transcribe(chat, messages) for task, messages in episodes.items()}
    for task, transcript in transcripts.items():
        turns = [len(list(tokens)) for role, tokens in groupby(transcript.roles) if role == Role.ACTION]
        needs = {"context_tokens": len(transcript.tokens), "max_turns": len(turns), "max_new_tokens": max(turns)}
        for name, needed in needs.items():
            if needed > getattr(limits, name):
                raise Refusal(
                    f"agent.{name} is {getattr(limits, name)}, but the solver's episode of {task} takes {needed}."
                    " Raise it, as --preset pretrained does, in a new run folder."
                )
    return list(transcripts.values())
