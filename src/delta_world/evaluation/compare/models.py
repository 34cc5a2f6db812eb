"""From the paths that the user gave to the models that are compared."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from delta_world.core.errors import UserError
from delta_world.core.formats import Record, read_record
from delta_world.core.run_folder import RunFolder
from delta_world.evaluation import stored_shapes
from delta_world.evaluation.digests import step_digest, weights_digest
from delta_world.evaluation.stored import default_step, locate


@dataclass(frozen=True, eq=False)
class Model:
    path: Path
    """As the user would name it to `delta-world eval`."""
    folder: RunFolder
    step: int | None
    settings: Record
    """Empty, with no step, if it is not of a run."""

    @property
    def seed(self) -> int | None:
        return self.settings.get("seed")

    @cached_property
    def start(self) -> str | None:
        """A digest of its S0, if the run kept it."""
        return weights_digest(self.folder.start) if self.settings and self.folder.start.is_dir() else None


def find_models(paths: Sequence[Path]) -> tuple[list[Model], list[str]]:
    """The models, and a note on each run that is left out."""
    models, notes = [], []
    for path in paths:
        for model in _models_in(path):
            is_untrained = model.step == 0 and model.folder.path == model.path and model.settings["train"]["steps"]
            problem = f"{model.path} has not been evaluated since S0: it is running, or it was stopped"
            if not is_untrained:
                models.append(model)
            elif model.path == path:
                raise UserError(f"{problem}. Let it finish, or name its S0 as {model.folder.start}.")
            else:
                notes.append(f"{problem}. It is left out.")
    if not models:
        raise UserError(" ".join(["There is nothing to compare.", *notes]))
    return _once_each(models), notes


def runs_in(path: Path) -> list[Path]:
    """The runs that a folder of runs stands for. Any other folder has none."""
    return [] if RunFolder(path).settings.exists() else sorted(file.parent for file in path.glob("*/settings.json"))


def _models_in(path: Path) -> Iterator[Model]:
    if not path.is_dir():
        raise UserError(f"{path} is a file, not a run's folder." if path.exists() else f"There is no folder {path}.")
    for place in runs_in(path) or [path]:
        folder, step = locate(place)
        if folder.settings.exists():
            settings = read_record(folder.settings, stored_shapes.SETTINGS)
            yield Model(place, folder, default_step(folder) if step is None else step, settings)
        elif (place / "evals").is_dir() or (place / "config.json").exists():
            yield Model(place, folder, None, {})
        else:
            raise UserError(f"{path} is not a run, and holds no runs and no evaluation.")


def _once_each(models: Sequence[Model]) -> list[Model]:
    """Runs may well share an S0, which then counts once. Any other repeat would pass for one more seed."""
    places: dict[tuple[Path, int | None], Model] = {}
    contents: dict[object, Model] = {}
    for model in models:
        if (first := places.setdefault((model.folder.path.resolve(), model.step), model)) is not model:
            also = "" if first.path == model.path else f", once as {model.path}"
            raise UserError(f"{first.path} is given twice{also}. Name each run once.")
        if (first := contents.setdefault(_content(model), model)) is not model and model.step:
            raise UserError(
                f"{model.path} is a copy of {first.path}, so that run is given twice. Name only one of them."
            )
    return list(contents.values())


def _content(model: Model) -> object:
    """A step's figures hold its timings, so only a copy has the same ones."""
    if model.step:
        return model.settings["arm"], model.seed, model.start, step_digest(model.folder, model.step)
    return model.start or model
