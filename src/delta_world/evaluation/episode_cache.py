"""The episodes of one model on one split under one set of limits, kept so that none is played twice."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from filelock import AsyncFileLock, Timeout

from delta_world.core.errors import UserError
from delta_world.core.formats import append_to_log, read_log, rollout_from, write_log, write_rollouts
from delta_world.core.progress import Progress
from delta_world.core.rollout import Groups, Rollout
from delta_world.environment import is_edited
from delta_world.evaluation.evaluator import Slot
from delta_world.evaluation.stored import read_groups
from delta_world.monitoring.history import grouped

_LOCK_POLL_S = 0.5


class EpisodeCache:
    """Each goes to a log as it ends, and to the file of rollouts once its evaluation is whole."""

    def __init__(self, stem: Path) -> None:
        self.rollouts = stem.with_suffix(".jsonl.gz")
        self._log = stem.with_suffix(".pending")
        self._settled = _of_present_tasks(_by_slot(read_groups(self.rollouts) if self.rollouts.exists() else []))
        lines = read_log(self._log)
        pending = {(line["rollout"]["task"], line["sample"]): rollout_from(line["rollout"]) for line in lines}
        self._pending = _of_present_tasks(pending)
        self._write_log()  # Drops a last line that a killed process left unfinished.

    def reusable(self, elsewhere: Groups) -> dict[Slot, Rollout]:
        """All but the lost and the corrupted. Episodes played `elsewhere` stand in for those never stored here."""
        others = {
            slot: rollout for group in elsewhere for slot, rollout in _of_present_tasks(_by_slot([group])).items()
        }
        found = [*(others | self._settled).items(), *self._pending.items()]
        return {slot: rollout for slot, rollout in reversed(found) if rollout.kept}

    def add(self, sample: int, rollout: Rollout) -> None:
        self._pending[rollout.task, sample] = rollout
        append_to_log(self._log, {"sample": sample, "rollout": vars(rollout)})

    def store(self, groups: Groups) -> None:
        """Store a whole evaluation, beside what other sizes have stored."""
        whole = _by_slot(groups)
        if any(self._settled.get(slot) is not rollout for slot, rollout in whole.items()):
            self._settled |= whole
            write_rollouts(self.rollouts, grouped(self._settled.values(), lambda rollout: rollout.task).values())
        self._pending = {slot: rollout for slot, rollout in self._pending.items() if slot not in whole}
        self._write_log()

    def _write_log(self) -> None:
        if self._pending:
            write_log(self._log, ({"sample": n, "rollout": vars(rollout)} for (_, n), rollout in self._pending.items()))
        else:
            self._log.unlink(missing_ok=True)


@asynccontextmanager
async def open_cache(stem: Path, progress: Progress) -> AsyncIterator[EpisodeCache]:
    """Waits for any other process that is playing the same episodes, and then has them too."""
    lock = AsyncFileLock(stem.with_suffix(".lock"))
    try:
        await lock.acquire(blocking=False)
    except Timeout:
        progress.line("Another evaluation is playing these episodes. Waiting for it.")
        await lock.acquire(poll_interval=_LOCK_POLL_S)
    except OSError as error:
        raise UserError(f"Cannot write to {stem.parent}: {error.strerror}. Name another folder with --out.") from None
    try:
        yield EpisodeCache(stem)
    finally:
        await lock.release()


def _of_present_tasks(rollouts: dict[Slot, Rollout]) -> dict[Slot, Rollout]:
    """Without the tasks that have been edited. A task's episodes go together, since a lost one has no digest."""
    edited = {rollout.task for rollout in rollouts.values() if is_edited(rollout.family, rollout.task_digest)}
    return {slot: rollout for slot, rollout in rollouts.items() if rollout.task not in edited}


def _by_slot(groups: Groups) -> dict[Slot, Rollout]:
    return {(rollout.task, sample): rollout for group in groups for sample, rollout in enumerate(group)}
