"""The checkpoints and evaluations that a run is known to have made, whether or not their files are still there.

A step's metrics are logged first, then its checkpoint is saved, and then its model is exported and evaluated.
So what a later step has left proves that all of that was done.
"""

from delta_world.core.files import is_partial
from delta_world.core.formats import Record, read_log, read_record
from delta_world.core.run_folder import RunFolder


def last_saved_step(run: RunFolder) -> int:
    """The latest step that was given a checkpoint; 0 if none was."""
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
    """The steps that the training loop has evaluated on dev."""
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
