"""A program that cannot outlive this process, even after `kill -9`, and nor can anything that it starts.

A keeper stands between the two. It is this file, run as a script, and ends its process group when its input closes.
"""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

_GRACE_S = 15


class ChildProcess:
    """Output is appended to `log`. The folder `scratch` is removed if this process dies while the program runs."""

    def __init__(
        self,
        command: Sequence[str],
        log: Path,
        environment: Mapping[str, str],
        scratch: Path | None = None,
        cwd: Path | None = None,
    ) -> None:
        with log.open("ab") as output:
            self._keeper = subprocess.Popen(
                [sys.executable, "-I", "-S", __file__, str(scratch or ""), *command],
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=subprocess.STDOUT,
                env=environment,
                cwd=cwd,
                start_new_session=True,
            )

    @property
    def status(self) -> int | None:
        """The exit status, as a shell gives it; `None` while the program runs."""
        return _as_in_a_shell(self._keeper.returncode) if self._keeper.poll() is not None else None

    def stop(self) -> None:
        """Ask the program to end, and after a while make it."""
        assert self._keeper.stdin is not None
        if self._keeper.stdin.closed:
            return
        for number in (signal.SIGTERM, signal.SIGKILL):
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._keeper.pid, number)
            with suppress(subprocess.TimeoutExpired):
                self._keeper.wait(_GRACE_S)
        self._keeper.stdin.close()


@contextmanager
def scratch_folder(parent: Path | None, prefix: str, suffix: str = "") -> Iterator[Path]:
    """A temporary folder that is removed even if this process is killed, for what is too large to leave behind."""
    with tempfile.TemporaryDirectory(suffix, prefix, parent, ignore_cleanup_errors=True) as name:
        folder, idle = Path(name).absolute(), [sys.executable, "-I", "-S", "-c", "import signal; signal.pause()"]
        janitor = ChildProcess(idle, Path(os.devnull), os.environ, folder)
        try:
            yield folder
        finally:
            janitor.stop()


def _as_in_a_shell(returncode: int) -> int:
    return returncode if returncode >= 0 else 128 - returncode


def _keep(scratch: str, *command: str) -> None:
    program = subprocess.Popen(command, stdin=subprocess.DEVNULL)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    orphaned = threading.Event()

    def watch_parent() -> None:
        os.read(sys.stdin.fileno(), 1)
        orphaned.set()
        os.killpg(0, signal.SIGTERM)
        with suppress(subprocess.TimeoutExpired):
            program.wait(_GRACE_S)
        if scratch:
            shutil.rmtree(scratch, ignore_errors=True)
        os.killpg(0, signal.SIGKILL)

    watcher = threading.Thread(target=watch_parent, daemon=True)
    watcher.start()
    status = program.wait()
    if orphaned.is_set():
        watcher.join()
    os.killpg(0, signal.SIGTERM)
    os._exit(_as_in_a_shell(status))


if __name__ == "__main__":
    _keep(*sys.argv[1:])
