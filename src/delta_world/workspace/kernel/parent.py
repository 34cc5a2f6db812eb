"""The service's handle on the process that forks kernels."""

import socket
import struct
import subprocess
import sys
import threading
from collections.abc import Sequence
from pathlib import Path

from delta_world.core.errors import InfrastructureError

REQUEST = struct.Struct("ii")
"""`FORK` and the kernel's memory in MiB, or a signal and the kernel's process id."""
FORK = 0

_PATIENCE_S = 120
_STOP_S = 10
_ENVIRONMENT = {
    "LANG": "C.UTF-8",
    "TZ": "UTC",
    "PYTHONHASHSEED": "0",
    "PYTHONDONTWRITEBYTECODE": "1",
    "SPARK_CONNECT_MODE_ENABLED": "1",
    # The memory limit counts address space, which thread pools and allocators would reserve by the gigabyte.
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "MALLOC_ARENA_MAX": "1",
    "ARROW_DEFAULT_MEMORY_POOL": "system",
    "JE_ARROW_MALLOC_CONF": "background_thread:false",
}
_START = "import sys; sys.path[:] = sys.argv[1:]; del sys.argv[1:]; from {0}.preload import main; main()"


class Parent:
    """It kills its kernels and exits when our end of its socket closes, which the system does even if we are killed."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._socket, theirs = socket.socketpair()
        self._socket.settimeout(_PATIENCE_S)
        paths = [str(Path(entry).resolve()) for entry in sys.path]
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-u", "-c", _START.format(__package__), *paths],
                cwd="/",
                env=_ENVIRONMENT,
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                start_new_session=True,
            )

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def fork(self, wire: int, output: int, memory_mb: int) -> int:
        """Start a kernel on these two file descriptors, and give its process id."""
        return self._ask(FORK, memory_mb, (wire, output))

    def signal(self, pid: int, number: int) -> None:
        """After SIGKILL the id may not be used again."""
        self._ask(number, pid)

    def stop(self) -> None:
        self._socket.close()
        try:
            self._process.wait(_STOP_S)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()

    def _ask(self, action: int, number: int, descriptors: Sequence[int] = ()) -> int:
        with self._lock:
            try:
                socket.send_fds(self._socket, [REQUEST.pack(action, number)], descriptors)
                return int(REQUEST.unpack(self._socket.recv(REQUEST.size))[1])
            except (OSError, struct.error) as error:
                self.stop()
                raise InfrastructureError("The process that starts Python kernels stopped.") from error
