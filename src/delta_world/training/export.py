"""A checkpoint as a Hugging Face model."""

import shutil
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path

from delta_world.core.errors import UserError
from delta_world.core.files import atomic_folder
from delta_world.core.run_folder import RunFolder
from delta_world.core.settings import Settings, load_settings
from delta_world.engines import open_engine


def export(run: Path, step: int | None, out: Path, overrides: Iterable[str] = ()) -> int:
    """Gives the step that was written. An evaluated step's model is copied, and any other needs the run's engine."""
    folder = RunFolder(run)
    if not folder.settings.is_file():
        raise UserError(f"{run} is not a run folder: it has no {folder.settings.name}.")
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise UserError(f"{out} is in the way. Name a new or empty folder.")
    settings = load_settings(config=folder.settings, overrides=overrides)
    kept = folder.kept_steps()
    if not kept:
        raise UserError(f"The run in {run} has no model yet.")
    step = kept[-1] if step is None else step
    if step not in kept:
        raise UserError(f"The run in {run} has no checkpoint of step {step}. It has: {', '.join(map(str, kept))}.")
    with atomic_folder(out.resolve()) as partial:
        if (weights := folder.weights(step)) and weights != folder.checkpoint_state(step):
            shutil.copytree(weights, partial, dirs_exist_ok=True)
        else:
            # Nothing is sampled, so no server or second GPU is needed.
            nemo = settings.nemo.model_copy(update={"placement": "colocated"})
            settings = settings.model_copy(update={"nemo": nemo, "sampler": Settings().sampler})
            with closing(open_engine(folder.start, settings)) as engine:
                engine.trainer.load(folder.checkpoint_state(step))
                engine.trainer.export(partial)
    return step
