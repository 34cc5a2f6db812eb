"""The episodes of one model on one split under one set of limits, kept so that none is played twice."""

import asyncio
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import asynccontextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from delta_world.core.errors import UserError
from delta_world.core.formats import append_to_log, read_log, rollout_from, write_log, write_rollouts
from delta_world.core.progress import Progress
from delta_world.core.rollout import Rollout
from delta_world.evaluation.stored import read_groups

_LOCK_POLL_S = 0.5

Slot = tuple[str, int]
"""A task, and the number of a sample of it."""


class Episodes:
    """Each goes to a log as it ends, and to the file of rollouts once its evaluation is whole."""

    def __init__(self, stem: Path) -> None:
        self.rollouts = stem.with_suffix(".jsonl.gz")
        self._log = stem.with_suffix(".pending")
        self._settled = _by_slot(read_groups(self.rollouts) if self.rollouts.exists() else [])
        lines = read_log(self._log)
        self._pending = {(line["rollout"]["task"], line["sample"]): rollout_from(line["rollout"]) for line in lines}
        self._borrowed: dict[Slot, Rollout] = {}
        self._write_log()  # Drops a last line that a killed process left unfinished.

    def borrow(self, groups: Iterable[Sequence[Rollout]]) -> None:
        """Take episodes that were played elsewhere with the same seeds, in place of those never played here."""
        self._borrowed = {slot: rollout for slot, rollout in _by_slot(groups).items() if slot not in self._settled}

    def get(self, slot: Slot) -> Rollout | None:
        """`None` if it has to be played: for the first time, or again because it was lost or corrupted."""
        found = (source.get(slot) for source in (self._settled, self._pending, self._borrowed))
        return next((rollout for rollout in found if rollout and rollout.kept), None)

    def add(self, sample: int, rollout: Rollout) -> None:
        self._pending[rollout.task, sample] = rollout
        append_to_log(self._log, {"sample": sample, "rollout": vars(rollout)})

    def groups(self, tasks: Sequence[str], samples: int) -> list[list[Rollout]]:
        """Every one of these must have been played."""
        return [[self.get((task, n)) or self._pending[task, n] for n in range(samples)] for task in tasks]

    def settle(self, groups: Sequence[Sequence[Rollout]]) -> None:
        """Store a whole evaluation, beside what other sizes have stored."""
        whole = _by_slot(groups)
        if any(self._settled.get(slot) is not rollout for slot, rollout in whole.items()):
            self._settled |= whole
            by_task: dict[str, list[Rollout]] = {}
            for (task, _), rollout in self._settled.items():
                by_task.setdefault(task, []).append(rollout)
            write_rollouts(self.rollouts, by_task.values())
        self._pending = {slot: rollout for slot, rollout in self._pending.items() if slot not in whole}
        self._write_log()

    def _write_log(self) -> None:
        if self._pending:
            write_log(self._log, ({"sample": n, "rollout": vars(rollout)} for (_, n), rollout in self._pending.items()))
        else:
            self._log.unlink(missing_ok=True)


@asynccontextmanager
async def open_episodes(stem: Path, progress: Progress) -> AsyncIterator[Episodes]:
    """Waits for any other process that is playing the same episodes, and then has them too."""
    lock = FileLock(stem.with_suffix(".lock"), timeout=0)
    if not _acquire(lock):
        progress.line("Another evaluation is playing these episodes. Waiting for it.")
        while not _acquire(lock):
            await asyncio.sleep(_LOCK_POLL_S)
    try:
        yield Episodes(stem)
    finally:
        lock.release()


def _acquire(lock: FileLock) -> bool:
    try:
        lock.acquire()
    except Timeout:
        return False
    except OSError as error:
        folder = Path(lock.lock_file).parent
        raise UserError(f"Cannot write to {folder}: {error.strerror}. Name another folder with --out.") from None
    return True


def _by_slot(groups: Iterable[Sequence[Rollout]]) -> dict[Slot, Rollout]:
    return {(rollout.task, sample): rollout for group in groups for sample, rollout in enumerate(group)}
