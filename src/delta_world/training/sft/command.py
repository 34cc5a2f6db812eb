"""Makes an S0 from episode files, in a folder of its own. It needs no workspace."""

from collections import Counter
from pathlib import Path

from delta_world.core.errors import UserError
from delta_world.core.files import remove_folder, remove_partials
from delta_world.core.formats import Record, read_record, write_record
from delta_world.core.progress import Progress
from delta_world.core.resume import changes_between, describe_changes, has_content, locked
from delta_world.core.settings import Settings
from delta_world.core.settings.schema import KEYS
from delta_world.evaluation.digests import digest
from delta_world.training.checks import check_settings
from delta_world.training.sft.dataset import choose_episodes

_MARK = "sft.json"
_LAST = "config.json"
"""The file that makes a folder a model, and so the last to arrive."""
_DECIDING = ("seed", "model.", "optimizer.", "agent.max_", "agent.context_tokens", "warm_start.", "train.families")
_CHOOSING = ("warm_start.teacher", "warm_start.episodes", "warm_start.per_family")


async def sft(settings: Settings, out: Path, progress: Progress, per_family: int | None = None) -> Record:
    """Start or resume an S0 in `out`, from `per_family` episodes a family of `warm_start.episodes`, or from all."""
    check_settings(settings)
    if not settings.warm_start.episodes:
        raise UserError("Name the episode files to learn from. `delta-world teach` makes one.")
    episodes = choose_episodes(settings.warm_start.episodes, per_family, settings, progress)
    if not (out / _MARK).exists() and (out.is_file() or (out.exists() and has_content(out))):
        raise UserError(f"{out} is not empty, and sft did not make it. Name a new or empty folder.")
    left_out = settings.warm_start.left_out_kinds
    counts = Counter(episode["family"] for episode in episodes if episode["kind"] not in left_out)
    with locked(out):
        work = out / "warm_start"
        _claim(out, work, _recipe(settings, episodes))
        if not (out / _LAST).exists():
            shares = ", ".join(f"{family} {number}" for family, number in counts.items())
            unused = len(episodes) - counts.total()
            more = f"; {unused} more are of warm_start.left_out_kinds" if unused else ""
            progress.line(f"Making S0 from {settings.model.name} and {counts.total()} episodes: {shares}{more}")
            await _make(settings, episodes, work, out, progress)
        remove_folder(work)
    summary = {"model": str(out), "episodes": counts.total(), "by_family": dict(counts)}
    progress.record({"event": "summary", **summary}, f"S0 is in {out}. Give it to `train --start`, or to `pilot`.")
    return summary


def _recipe(settings: Settings, episodes: list[Record]) -> Record:
    """All that decides the weights."""
    tree = settings.model_dump(mode="json")
    keys = [key for key in KEYS if key.name.startswith(_DECIDING) and key.name not in _CHOOSING and not key.may_change]
    content = digest([episode["messages"] for episode in episodes])
    return {"episodes": f"{len(episodes)}, digest {content}", **{key.name: key.value_in(tree) for key in keys}}


def _claim(out: Path, work: Path, recipe: Record) -> None:
    """Another recipe may take the folder over only while nothing in it has been trained."""
    stored = read_record(out / _MARK) if (out / _MARK).exists() else {}
    if changes := changes_between(stored, recipe):
        if (out / _LAST).exists() or (work / "model").exists() or any(work.glob("checkpoints/step-*")):
            raise UserError(f"{out} holds an S0 of another recipe: {describe_changes(changes)}. Name another folder.")
        remove_folder(work)
    write_record(out / _MARK, recipe)
    remove_partials(out)


async def _make(settings: Settings, episodes: list[Record], work: Path, out: Path, progress: Progress) -> None:
    made = work / "model"
    if not made.exists():
        from delta_world.training.sft.warm_start import train_start_model, vocabulary_episodes  # Imports torch.

        async def chosen() -> list[Record]:
            return episodes + vocabulary_episodes(settings)

        await train_start_model(settings, chosen, work, made, progress)
    for entry in sorted(made.iterdir(), key=lambda entry: entry.name == _LAST):
        entry.replace(out / entry.name)
