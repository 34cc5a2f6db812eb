"""The Python kernels of one workspace: one for each sandbox that has run Python."""

import fcntl
import logging
import os
import signal
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from py4j.protocol import Py4JError

from delta_world.core.environment import ToolResult
from delta_world.core.errors import InfrastructureError, UserError
from delta_world.core.settings.workspace import WorkspaceSettings
from delta_world.workspace.connection import Connection, timed_out
from delta_world.workspace.final_state import StatementError
from delta_world.workspace.kernel.confinement import gaps
from delta_world.workspace.kernel.parent import Parent
from delta_world.workspace.kernel.proxy import forward, status_of
from delta_world.workspace.kernel.wire import MAX_OUTPUT_BYTES, MAX_REQUEST_BYTES, Broken, Frame, Wire
from delta_world.workspace.render import render_error, render_text
from delta_world.workspace.sandbox import Sandbox
from delta_world.workspace.session import Session

_MOST_WAITING = 20
"""Waiting is forgiven up to this many times the limit, since the code's own threads can cause it."""

_START_S = 120
_RESTARTED = "Python was restarted, and its variables are gone."
_log = logging.getLogger(__name__)


class Budget:
    def __init__(self, pid: int, seconds: float) -> None:
        self._statistics = Path(f"/proc/{pid}/schedstat")
        self._end = time.monotonic() + seconds
        self._waited_before = self._waited()
        self._most_waiting = _MOST_WAITING * seconds

    def left(self) -> float:
        waited = min(max(self._waited() - self._waited_before, 0), self._most_waiting)
        return self._end + waited - time.monotonic()

    @contextmanager
    def on_spark(self, connection: Connection) -> Iterator[float]:
        """Gives the time left. The work inside costs what the server charges for it, and our checks of it."""

        def uncharged() -> float:
            return time.monotonic() - connection.charged_s - time.thread_time()

        before = uncharged()
        try:
            yield self.left()
        finally:
            self._end += uncharged() - before

    def _waited(self) -> float:
        """How long the kernel has stood ready to run without a core, where the system tells."""
        try:
            return int(self._statistics.read_text().split()[1]) / 1e9
        except OSError:
            return 0


def can_run_python(required: bool) -> bool:
    """Whether this system can confine a kernel. If not, warn, or refuse if Python is `required`."""
    if missing := gaps():
        problem = f"An episode's Python cannot be confined: this system lacks {' and '.join(missing)}."
        if required:
            raise UserError(f"{problem} Set workspace.require_confinement=false to serve episodes without run_python.")
        _log.warning("%s Episodes have no run_python.", problem)
    return not missing


class Kernels:
    """Safe to use from several threads, each with a sandbox of its own."""

    def __init__(self, settings: WorkspaceSettings) -> None:
        self._settings = settings
        self._lock = threading.Lock()
        self._parent: Parent | None = None
        self._stopped = False
        self._kernels: dict[Sandbox, _Kernel] = {}

    def run(self, sandbox: Sandbox, code: str) -> ToolResult:
        sandbox.hand_to_python()
        if sandbox not in self._kernels:
            self._kernels[sandbox] = _Kernel(self._running_parent(), self._settings.python_memory_mb)
        kernel, start = self._kernels[sandbox], time.time()
        try:
            error, lost = kernel.run(code, sandbox.session, sandbox.timeout_s), False
        except TimeoutError:
            error, lost = f"{timed_out(sandbox.timeout_s)} {_RESTARTED}", True
        except Broken:
            error, lost = f"[PYTHON_STOPPED] The code ended its own process. {_RESTARTED}", True
        except Py4JError as failure:
            raise InfrastructureError(f"The Spark server failed: {str(failure)[:300]}") from failure
        # This goes through the parent, so it raises if the parent's death is what ended the kernel.
        kernel.pause()
        printed = kernel.take_output()
        if lost:
            self.end(sandbox)
        if not sandbox.server.alive:
            raise InfrastructureError("The Spark server stopped during a call.")
        sandbox.check_disk()
        clock = sandbox.note_work(start, code, lasting=True)
        if not error:
            return ToolResult(render_text(printed, clock))
        shown = [render_text(printed, clock)] if printed.strip() else []
        return ToolResult(render_text("\n".join([*shown, render_error(error, clock)])), error=True)

    def end(self, sandbox: Sandbox) -> None:
        if kernel := self._kernels.pop(sandbox, None):
            kernel.end()

    def stop(self) -> None:
        with self._lock:
            self._stopped = True
            if self._parent is not None:
                self._parent.stop()
        for sandbox in list(self._kernels):
            self.end(sandbox)

    def _running_parent(self) -> Parent:
        with self._lock:
            if self._stopped:
                raise InfrastructureError("The workspace has stopped.")
            if self._parent is None or not self._parent.alive:
                self._parent = Parent()
            return self._parent


class _Kernel:
    def __init__(self, parent: Parent, memory_mb: int) -> None:
        self._parent = parent
        # In memory, or a full disk would show as an error of the agent's `print`.
        self._output = os.fdopen(os.memfd_create("output"), "r+b", buffering=0)
        fcntl.fcntl(self._output, fcntl.F_SETFL, os.O_APPEND)
        ours, theirs = socket.socketpair()
        self._wire = Wire(ours, MAX_REQUEST_BYTES)
        with theirs:
            self._pid = parent.fork(theirs.fileno(), self._output.fileno(), memory_mb)
        self._wire.time_left = Budget(self._pid, _START_S).left
        try:
            self._wire.receive()
        except (Broken, TimeoutError) as error:
            cause = self.take_output().strip()[-500:]
            self.end()
            raise InfrastructureError(f"A Python kernel did not start: {cause}") from error

    def run(self, code: str, session: Session, timeout_s: float) -> str:
        """Serve the kernel's calls to Spark until the code ends. Gives its error, or nothing."""
        self._parent.signal(self._pid, signal.SIGCONT)
        budget = Budget(self._pid, timeout_s)
        self._wire.time_left = budget.left
        self._wire.send(Frame.RUN, code.encode())
        while (received := self._wire.receive())[0] == Frame.CALL:
            try:
                with budget.on_spark(session.connection) as left_s:
                    responses, status = forward(session, received[1], left_s), b""
            except StatementError as error:
                responses, status = [], status_of(error)
            for response in responses:
                self._wire.send(Frame.RESPONSE, response)
            self._wire.send(Frame.END, status)
        if received[0] != Frame.DONE:
            raise Broken
        return received[1].decode(errors="replace")

    def pause(self) -> None:
        """Threads that the code left running get no time between calls."""
        self._parent.signal(self._pid, signal.SIGSTOP)

    def take_output(self) -> str:
        self._output.seek(0)
        printed = self._output.read(MAX_OUTPUT_BYTES)
        self._output.truncate(0)
        self._output.seek(0)
        return printed.decode(errors="replace")

    def end(self) -> None:
        with suppress(InfrastructureError):  # It died with its parent.
            self._parent.signal(self._pid, signal.SIGKILL)
        self._wire.close()
        self._output.close()
