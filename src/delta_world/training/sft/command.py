"""The `sft` command: makes an SFT checkpoint from episode files, in a folder of its own. It needs no workspace."""

from collections import Counter
from pathlib import Path

from delta_world.core.errors import UserError
from delta_world.core.files import remove_folder, remove_partials
from delta_world.core.formats import Record, read_record, write_record
from delta_world.core.progress import Progress
from delta_world.core.resume import changes_between, check_empty_or_ours, describe_changes, locked, with_changes
from delta_world.core.settings import Settings
from delta_world.core.sft_recipe import sft_recipe
from delta_world.evaluation.digests import digest
from delta_world.training.checks import check_model, check_settings
from delta_world.training.sft.dataset import choose_episodes
from delta_world.training.sft.teach import describe_counts, taught

_MARK = "sft.json"
_LAST = "config.json"
"""The file that makes a folder a model, and so the last to arrive."""
_CHOOSING = ("tasksets", "warm_start.teacher", "warm_start.episodes", "warm_start.per_family")
"""The settings that only choose the episodes. `sft.json` has a digest of the episodes in their place."""


async def sft(settings: Settings, out: Path, progress: Progress, per_family: int | None = None) -> Record:
    """Start or resume SFT in `out`, from `per_family` episodes a family of `warm_start.episodes`, or from all."""
    check_settings(settings)
    check_model(with_changes(settings, train={"start": None}))
    if not settings.warm_start.episodes:
        raise UserError("Name the episode files to learn from. `delta-world teach` makes one.")
    episodes = choose_episodes(settings.warm_start.episodes, per_family, settings, progress)
    check_empty_or_ours(out, _MARK, "model that sft made")
    counts = Counter(episode["family"] for episode in taught(episodes, settings))
    with locked(out):
        work = out / "warm_start"
        _claim(out, work, _recipe(settings, episodes))
        if not (out / _LAST).exists():
            unused = len(episodes) - counts.total()
            more = f"; {unused} more are of warm_start.left_out_kinds" if unused else ""
            progress.line(f"SFT of {settings.model.name} on {counts.total()} episodes: {describe_counts(counts)}{more}")
            await _make(settings, episodes, work, out, progress)
        remove_folder(work)
    summary = {"model": str(out), "episodes": counts.total(), "by_family": dict(counts)}
    text = f"The SFT checkpoint is in {out}. Give it to `train --start`, or to `pilot`."
    progress.record({"event": "summary", **summary}, text)
    return summary


def _recipe(settings: Settings, episodes: list[Record]) -> Record:
    recipe = {key: value for key, value in sft_recipe(settings.model_dump(mode="json")).items() if key not in _CHOOSING}
    content = digest([episode["messages"] for episode in episodes])
    return {"episodes": f"{len(episodes)}, digest {content}", **recipe}


def _claim(out: Path, work: Path, recipe: Record) -> None:
    """Another recipe may take the folder over only while nothing in it has been trained."""
    stored = read_record(out / _MARK) if (out / _MARK).exists() else {}
    if changes := changes_between(stored, recipe):
        if (out / _LAST).exists() or (work / "model").exists() or any(work.glob("checkpoints/step-*")):
            raise UserError(f"{out} holds a model of another recipe: {describe_changes(changes)}. Name another folder.")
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
