"""Whether the disk will hold the whole run."""

import shutil
from pathlib import Path

from delta_world.core.errors import UserError
from delta_world.core.run_folder import RunFolder
from delta_world.core.settings import Settings
from delta_world.preflight.doctor.check import Check, size
from delta_world.training import schedule

_STATE_BYTES = {"local": 12, "nemo": 14}
"""For each parameter: float32 weights and two moments, and Megatron's bfloat16 copy besides."""
_MODEL_BYTES = {"local": 4, "nemo": 2}
_OTHER_BYTES = 16 * 2**20
"""The report, the metrics and the tokenizers."""
_TOKEN_BYTES = 16
"""For each token of a stored rollout: its id, role, two log-probabilities and text, compressed."""


def nearest_folder(path: Path) -> Path:
    """`path`, or the folder that it would be made in."""
    found = next(folder for folder in (path, *path.absolute().parents) if folder.exists())
    if not found.is_dir():
        raise UserError(f"{found} is a file. A run needs a new or empty folder.")
    return found


def needed_bytes(settings: Settings, parameters: int) -> int:
    """The most that the run's folder holds at any moment, if every episode fills its context."""
    train, steps = settings.train, range(1, settings.train.steps + 1)
    evaluated = sum(schedule.evaluates(settings, step) for step in steps)
    episodes = train.steps * train.prompts * train.rollouts
    if settings.eval.enabled:
        episodes += (
            (evaluated + 1) * len(schedule.families(settings)) * settings.eval.per_family * settings.eval.samples
        )
    # A new checkpoint is whole before the oldest goes. The warm start keeps one, and the rehearsal writes one.
    states = max(
        min(3, sum(schedule.checkpoints(settings, step) for step in steps)) if train.save else 0,
        0 if train.start else 2,
        0 if "rehearsal" in settings.doctor.skip else 1,
    )
    models = sum(schedule.exports(settings, step) for step in steps) + 2 if train.save else 0
    weights = states * _STATE_BYTES[settings.engine.name] + models * _MODEL_BYTES[settings.engine.name]
    return _OTHER_BYTES + parameters * weights + episodes * settings.agent.context_tokens * _TOKEN_BYTES


def check_disk(settings: Settings, out: Path, parameters: int | None) -> Check:
    free = shutil.disk_usage(nearest_folder(out)).free
    if parameters is None:
        return Check("disk", "warning", f"{size(free)} free, but the model's size is not known")
    files = out.rglob("*") if RunFolder(out).settings.exists() else ()
    needed = max(0, needed_bytes(settings, parameters) - sum(file.stat().st_size for file in files if file.is_file()))
    if needed > free:
        advice = "Free some, name another folder, or keep fewer models by raising eval.every"
        return Check("disk", "failed", f"the run needs up to {size(needed)} in {out}, which has {size(free)}. {advice}")
    return Check("disk", "ok", f"the run needs up to {size(needed)}, and {size(free)} is free")
