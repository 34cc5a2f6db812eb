"""Where a run keeps each thing, and how to read it. Reading needs no lock."""

import re
from pathlib import Path

from delta_world.core.files import is_partial, remove_folder
from delta_world.core.formats import Record, Shape, read_log, read_record, write_record

_RESUMABLE_CHECKPOINTS = 2
_OF_A_STEP = {"step": int}


class RunFolder:
    """The paths of one run. Each exists only once it is whole."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.settings = path / "settings.json"
        self.changes = path / "changes.jsonl"
        self.checks = path / "checks.json"
        self.warm_start = path / "warm_start"
        self.start = path / "start"
        self.metrics = path / "metrics.jsonl"
        self.findings = path / "findings.jsonl"
        self.usage = path / "usage.json"
        self.model = path / "model"
        self.report = path / "report.html"
        self.summary = path / "summary.json"

    def rollouts(self, step: int) -> Path:
        return self.path / "rollouts" / f"{_name(step)}.jsonl.gz"

    def corrupted(self, step: int) -> Path:
        """A copy of the step's corrupted rollouts alone, if it had any."""
        return self.path / "corrupted" / f"{_name(step)}.jsonl.gz"

    def evaluation(self, step: int) -> Path:
        return self.path / "evals" / f"{_name(step)}.json"

    def evaluation_rollouts(self, step: int) -> Path:
        return self.path / "evals" / f"{_name(step)}.jsonl.gz"

    def result(self, subject: str, step: int | None) -> Path:
        """What `delta-world eval` found on a split, or for `world-model`. Only a run's models have a step."""
        return self.path / "evals" / subject / f"{'model' if step is None else _name(step)}.json"

    def checkpoint_state(self, step: int) -> Path:
        """The engine's weights and optimizer state, to resume from."""
        return self.path / "checkpoints" / _name(step) / "state"

    def checkpoint_model(self, step: int) -> Path:
        """An evaluated step's model, in Hugging Face format."""
        return self.checkpoint_state(step).with_name("model") if step else self.start

    def read_metrics(self, shape: Shape = _OF_A_STEP) -> list[Record]:
        return read_log(self.metrics, shape)

    def read_evaluations(self, shape: Shape = _OF_A_STEP) -> list[Record]:
        return [read_record(path, shape) for _, path in self.by_step("evals") if path.suffix == ".json"]

    def last_checkpoint(self) -> int:
        """The step that the run would resume after; 0 for the SFT checkpoint."""
        steps = self._resumable_steps()
        return read_record(_checkpoint_mark(self.checkpoint_state(steps[-1])), _OF_A_STEP)["step"] if steps else 0

    def missing_state(self, step: int) -> Path | None:
        """What has been deleted of a step's checkpoint: its whole state, or a file of it."""
        state = self.checkpoint_state(step)
        mark = _checkpoint_mark(state)
        names = read_record(mark, {"files?": [str]}).get("files", []) if mark.exists() else [mark.name]
        return next((path for path in (state, *(state / name for name in names)) if not path.exists()), None)

    def final_step(self) -> int | None:
        """The last step, if the run is finished."""
        return read_record(self.summary, {"steps": int})["steps"] if self.summary.exists() else None

    def weights(self, step: int) -> Path | None:
        """The step's model folder, or else its engine's state, if the run still has either."""
        final = [self.model] if step == self.final_step() else []
        return next((p for p in (*final, self.checkpoint_model(step), self.checkpoint_state(step)) if p.is_dir()), None)

    def kept_steps(self) -> list[int]:
        """The steps that have `weights`."""
        steps = {0, self.final_step() or 0, *(step for step, _ in self.by_step("checkpoints"))}
        return [step for step in sorted(steps) if self.weights(step)]

    def prune_checkpoints(self) -> None:
        """Keep the state of the last two checkpoints, and the model of every evaluated step."""
        recent = self._resumable_steps()[-_RESUMABLE_CHECKPOINTS:]
        for step, folder in self.by_step("checkpoints"):
            if step not in recent:
                remove_folder(self.checkpoint_state(step) if self.checkpoint_model(step).exists() else folder)

    def by_step(self, part: str) -> list[tuple[int, Path]]:
        """What `rollouts`, `corrupted`, `evals` or `checkpoints` holds, in order of step."""
        matches = ((re.fullmatch(r"step-(\d+)(\.json|\.jsonl\.gz)?", p.name), p) for p in (self.path / part).glob("*"))
        return sorted((int(match[1]), path) for match, path in matches if match)

    def _resumable_steps(self) -> list[int]:
        return [
            step for step, _ in self.by_step("checkpoints") if _checkpoint_mark(self.checkpoint_state(step)).exists()
        ]


def mark_checkpoint(state: Path, step: int) -> None:
    """Give an engine's saved state its step, its format and the list of its files."""
    files = sorted(path.relative_to(state).as_posix() for path in state.rglob("*") if path.is_file())
    write_record(_checkpoint_mark(state), {"step": step, "files": files})


def _checkpoint_mark(state: Path) -> Path:
    return state / "checkpoint.json"


def _name(step: int) -> str:
    return f"step-{step:06d}"


def last_saved_step(run: RunFolder) -> int:
    """The latest step that was given a checkpoint, whether or not its files are still there; 0 if none was.

    A step's metrics are logged, then its checkpoint is saved, and then its model is exported and evaluated.
    So what a later step has left proves that all of that was done.
    """
    settings, trained = read_record(run.settings), _last_trained_step(run)
    steps = [run.final_step() or 0]
    if _stored(settings, "train", "save"):
        every = _stored(settings, "train", "checkpoint_every")
        completed = max([trained - 1, *(step for step, _ in run.by_step("evals"))])
        steps += _evaluation_steps(settings, completed)
        steps += range(every, completed + 1, every) if every else ()
        steps += [change["after_step"] for change in _changes(run)[-1:] if change["after_step"] <= trained]
        # A save that failed leaves no folder, and one that was killed leaves its temporary in it.
        steps += [step for step, _ in run.by_step("checkpoints") if not _is_half_saved(run, step)]
    return max(steps)


def evaluated_steps(run: RunFolder) -> set[int]:
    """The steps that the training loop has evaluated on dev, whether or not their files are still there."""
    settings, final = read_record(run.settings), run.final_step()
    steps = {step for step, _ in run.by_step("evals")}
    if _stored(settings, "eval", "enabled"):
        completed = _last_trained_step(run) - 1 if final is None else final
        since = max((change["after_step"] for change in _changes(run) if "eval.every" in change["changes"]), default=0)
        steps |= {step for step in _evaluation_steps(settings, completed) if step > since or not step}
        steps |= {
            step for step, _ in run.by_step("checkpoints") if step <= completed and run.checkpoint_model(step).exists()
        }
    return steps


def _evaluation_steps(settings: Record, completed: int) -> list[int]:
    every, last = _stored(settings, "eval", "every"), _stored(settings, "train", "steps")
    steps = [*range(0, completed + 1, every)] if every and _stored(settings, "eval", "enabled") else []
    return [*steps, completed] if completed == last else steps


def _is_half_saved(run: RunFolder, step: int) -> bool:
    entries = list(run.checkpoint_state(step).parent.glob("*"))
    return bool(entries) and all(is_partial(entry) and entry.name.startswith(".state.") for entry in entries)


def _last_trained_step(run: RunFolder) -> int:
    return max((line["step"] for line in run.read_metrics()), default=0)


def _changes(run: RunFolder) -> list[Record]:
    return read_log(run.changes, {"after_step": int, "changes": dict})


def _stored(settings: Record, section: str, name: str) -> int:
    """A number or a switch; 0 if the release that wrote the run had no such setting."""
    value = settings[section].get(name) if isinstance(settings.get(section), dict) else None
    return value if isinstance(value, int) else 0
