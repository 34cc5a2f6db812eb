"""Take a run folder for writing, whether it is new or an earlier process left it at any moment."""

import fcntl
import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path

from filelock import FileLock, Timeout

from delta_world.core.errors import UserError
from delta_world.core.files import is_partial, remove_folder, remove_partials
from delta_world.core.formats import Record, read_log, read_record, write_log, write_record
from delta_world.core.run_folder import RunFolder, last_saved_step
from delta_world.core.settings import Settings
from delta_world.core.settings.schema import KEYS, with_task_choice

_LOCK = ".lock"
_STORED_SETTINGS = {
    "settings.json": "",
    "start/settings.json": "",
    "pilot.json": "recipe",
    "diagnosis.json": "settings",
}


@contextmanager
def claim(path: Path, settings: Settings) -> Iterator[RunFolder]:
    """Lock a folder that these settings may start or resume a run in. Nothing in it is changed.

    A new run that is refused before SFT has ended is taken back, so that it does not block the corrected command.
    One that has paid a teacher stays.
    """
    folder = RunFolder(path)
    existed = path.exists()
    if existed and not path.is_dir():
        raise UserError(f"{path} is a file. A run needs a new or empty folder.")
    check_empty_or_ours(path, folder.settings.name, "run")
    with locked(path):
        is_new = not folder.settings.exists()
        if not is_new:
            _check_resumable(folder, settings)
        try:
            yield folder
        except UserError:
            has_paid = any(journal.stat().st_size for journal in folder.warm_start.glob("*.journal"))
            has_results = has_paid or folder.by_step("evals") or folder.by_step("rollouts")
            if is_new and (settings.train.start or not folder.start.exists()) and not has_results:
                _take_back(folder, keep_folder=existed)
            raise


def kept_task_choice(path: Path) -> Record:
    """The `tasksets` of the run, study, pilot or diagnosis in a folder, as a `base` that wins over a preset's.

    A run or a study also keeps its way of sampling them.
    """
    for name, part in _STORED_SETTINGS.items():
        with suppress(OSError, UserError):  # Whoever takes the folder says what is wrong with it.
            record = read_record(path / name, {part: dict} if part else {"train?": dict})
            if stored := record[part] if part else record:
                stored = with_task_choice(stored)
                sampling = {"train.task_sampling": stored["train"]["task_sampling"]} if "train" in stored else {}
                return {"tasksets": stored["tasksets"], **sampling}
    return {}


def is_finished(folder: RunFolder, settings: Settings) -> bool:
    return folder.final_step() == settings.train.steps


def rewind(folder: RunFolder, settings: Settings) -> Record:
    """Drop all that came after the last checkpoint, and store the settings. Gives those that changed."""
    step = folder.last_checkpoint()
    metrics = [line for line in folder.read_metrics() if line["step"] <= step]
    if [line["step"] for line in metrics] != list(range(1, step + 1)):
        raise UserError(f"{folder.metrics} is damaged: it should hold each of steps 1 to {step} once.")
    changes = _differences(folder, settings) if folder.settings.exists() else {}
    # The steps go before the settings change, so that the stored settings are always those of the stored steps.
    if folder.settings.exists():
        _drop_after(folder, step, metrics)
    earlier = read_log(folder.changes, {"changes": dict})
    # The change is logged before it is stored, so a crash between the two finds it logged already.
    if changes and not (earlier and earlier[-1]["changes"] == changes):
        time = datetime.now(UTC).isoformat(timespec="seconds")
        write_log(folder.changes, [*earlier, {"after_step": step, "time": time, "changes": changes}])
    write_record(folder.settings, settings.model_dump(mode="json"))
    folder.metrics.touch()
    remove_partials(folder.path)
    return changes


def _drop_after(folder: RunFolder, step: int, metrics: list[Record]) -> None:
    findings = read_log(folder.findings, {"step": int, "level": str})
    folder.summary.unlink(missing_ok=True)
    for later, path in folder.by_step("rollouts") + folder.by_step("corrupted") + folder.by_step("evals"):
        if later > step:
            path.unlink()
    for later, path in folder.by_step("checkpoints"):
        if later > step:
            remove_folder(path)
    folder.prune_checkpoints()
    write_log(folder.metrics, metrics)
    if findings:
        # A stop says why the run ended, so it outlives its step.
        write_log(folder.findings, [found for found in findings if found["step"] <= step or found["level"] == "stop"])


def by_name(tree: Record) -> Record:
    """The settings that a tree has, by dotted name."""
    return {key.name: key.value_in(tree) for key in KEYS if key.is_in(tree)}


def with_changes(settings: Settings, **sections: Record) -> Settings:
    """A copy that has other values in some of its sections."""
    changed = {name: getattr(settings, name).model_copy(update=values) for name, values in sections.items()}
    return settings.model_copy(update=changed)


def changes_between(stored: Record, wanted: Record) -> Record:
    """Of two flat records. A key that is not stored is newer than the record, and no change."""
    stored = with_task_choice(stored) if stored else stored
    return {key: {"from": stored[key], "to": to} for key, to in wanted.items() if stored.get(key, to) != to}


def describe_changes(changes: Record) -> str:
    return ", ".join(
        f"{key} ({json.dumps(change['from']) if 'from' in change else 'unset'} -> {json.dumps(change['to'])})"
        for key, change in changes.items()
    )


def check_empty_or_ours(path: Path, mark: str, what: str) -> None:
    """A command writes only to a new or empty folder, or to one with its own record `mark`."""
    if (path / mark).exists():
        read_record(path / mark)
    elif path.exists() and (not path.is_dir() or any(map(_is_content, path.iterdir()))):
        raise UserError(f"{path} is not empty and holds no {what}. Name a new or empty folder.")


def _is_content(entry: Path) -> bool:
    return entry.name not in (_LOCK, "lost+found") and not is_partial(entry)


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """The system frees the lock when its process dies, and no program that the process starts inherits it."""
    lock = FileLock(path / _LOCK, timeout=0)
    try:
        path.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except Timeout:
        raise UserError(f"{path} is in use by another run. Wait for it to end, or name another folder.") from None
    except OSError as error:
        raise UserError(f"Cannot write a run to {path}: {error.strerror}.") from None
    try:
        yield
    finally:
        lock.release()


def is_locked(path: Path) -> bool:
    """Whether a live process is writing to the folder. Nothing is created, so the folder may be read-only."""
    try:
        with (path / _LOCK).open("rb") as lock:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def _check_resumable(folder: RunFolder, settings: Settings) -> None:
    fixed = {key.name for key in KEYS if not key.may_change}
    # A setting with no stored value is newer than the run, which cannot have chosen otherwise.
    clashes = {
        key: change for key, change in _differences(folder, settings).items() if key in fixed and "from" in change
    }
    if clashes:
        raise UserError(
            f"{folder.path} holds a run with other settings: {describe_changes(clashes)}."
            f" Name another folder, or resume it with --config {folder.settings}."
        )
    if is_finished(folder, settings):
        return
    done = folder.last_checkpoint()
    if (saved := max(done, last_saved_step(folder))) and (missing := folder.missing_state(saved)):
        models = [
            path for step in folder.kept_steps() if (path := folder.weights(step)) != folder.checkpoint_state(step)
        ]
        start = f" To train on from its latest model, start a new run with --start {models[-1]}." if models else ""
        raise UserError(
            f"{missing} is missing, so the run cannot go on from step {saved}. Nothing was changed."
            f" Put it back to resume, or name another folder.{start}"
        )
    if settings.train.steps < done:
        raise UserError(
            f"{folder.path} has already done {done} steps, so train.steps cannot be {settings.train.steps}."
        )


def _differences(folder: RunFolder, settings: Settings) -> Record:
    stored = by_name(with_task_choice(read_record(folder.settings)))
    return {
        name: {"from": stored[name], "to": to} if name in stored else {"to": to}
        for name, to in by_name(settings.model_dump(mode="json")).items()
        if name not in stored or stored[name] != to
    }


def _take_back(folder: RunFolder, *, keep_folder: bool) -> None:
    remove_folder(folder.warm_start)
    remove_folder(folder.start)
    for file in (folder.checks, folder.metrics, folder.findings, folder.usage, folder.settings, folder.path / _LOCK):
        file.unlink(missing_ok=True)
    if not keep_folder and not any(folder.path.iterdir()):
        folder.path.rmdir()
