"""The kernels' parent: it imports pyspark once, and forks a kernel on request. Its standard input is a socket."""

import gc
import importlib
import os
import signal
import socket
import sys
import traceback
from contextlib import suppress
from pathlib import Path

from delta_world.workspace.kernel.confinement import confine, missing_features, readable_paths
from delta_world.workspace.kernel.interpreter import interpret
from delta_world.workspace.kernel.parent import FORK, REQUEST
from delta_world.workspace.kernel.wire import Wire

_MODULES = (
    "pyspark.sql.functions",
    "pyspark.sql.connect.functions",
    "pyspark.sql.window",
    "pyspark.sql.connect.catalog",
)


def main() -> None:
    for module in _MODULES:
        importlib.import_module(module)
    missing_features()
    readable = readable_paths()
    for folder in sys.path:
        # A kernel may not list these folders, so the import system must know them already.
        importlib.machinery.PathFinder.find_spec("-", [folder])
    gc.freeze()  # A collection would touch every object, and so copy the memory that the kernels share.
    control = socket.socket(fileno=0)
    kernels: set[int] = set()
    with suppress(ConnectionError):
        while (received := socket.recv_fds(control, REQUEST.size, 2))[0]:
            action, number = REQUEST.unpack(received[0])
            if action == FORK:
                number = _fork(received[1], number, readable)
                kernels.add(number)
            else:
                # A kernel stays unreaped until the service lets go of it, so its id is never another process's.
                os.kill(number, action)
                if action == signal.SIGKILL:
                    os.waitpid(number, 0)
                    kernels.remove(number)
            control.sendall(REQUEST.pack(action, number))
    for pid in kernels:
        os.kill(pid, signal.SIGKILL)
    for pid in kernels:
        os.waitpid(pid, 0)  # So that whoever waits for this process knows that the kernels are gone too.
    os._exit(0)


def _fork(descriptors: list[int], memory_mb: int, readable: list[Path]) -> int:
    if pid := os.fork():
        for descriptor in descriptors:
            os.close(descriptor)
        return pid
    try:
        wire, output = descriptors
        for source, target in ((os.open(os.devnull, os.O_RDONLY), 0), (output, 1), (output, 2)):
            os.dup2(source, target)
        interpret(Wire(socket.socket(fileno=wire)), lambda: confine(memory_mb, readable))
    except Exception:
        print(traceback.format_exc(limit=0), flush=True)
    finally:
        os._exit(1)
