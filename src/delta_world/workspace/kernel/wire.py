"""Frames between a kernel and the service. The service trusts none of them, so nothing here is pickled."""

import socket
import struct
from collections.abc import Callable
from enum import IntEnum
from typing import TypeVar

MAX_REQUEST_BYTES = 16 * 2**20
MAX_OUTPUT_BYTES = 4 * 2**20

_HEADER = struct.Struct("!BI")

T = TypeVar("T")


class Frame(IntEnum):
    RUN = 1
    """To the kernel: code."""
    DONE = 2
    """From the kernel: it waits for code. Holds the error of the code before, if there was one."""
    CALL = 3
    """From the kernel: the name of a Spark Connect method, a space, and the request."""
    RESPONSE = 4
    END = 5
    """Follows a call's responses. Holds a `google.rpc.Status` if the call failed."""


class Broken(Exception):
    """The other side is gone, or sent nonsense."""


class Wire:
    """Raises `Broken`, and `TimeoutError` when time is up."""

    def __init__(self, connection: socket.socket, max_bytes: int = 2**31) -> None:
        self.time_left: Callable[[], float] | None = None
        self._socket = connection
        self._max_bytes = max_bytes

    def send(self, frame: Frame, body: bytes = b"") -> None:
        data = memoryview(_HEADER.pack(frame, len(body)) + body)
        while data:
            data = data[self._in_time(self._socket.send, data) :]

    def receive(self) -> tuple[int, bytes]:
        frame, size = _HEADER.unpack(self._read(_HEADER.size))
        if size > self._max_bytes:
            raise Broken
        return frame, self._read(size)

    def close(self) -> None:
        self._socket.close()

    def _read(self, size: int) -> bytes:
        data = bytearray()
        while len(data) < size:
            piece = self._in_time(self._socket.recv, min(size - len(data), 2**20))
            if not piece:
                raise Broken
            data += piece
        return bytes(data)

    def _in_time(self, operation: Callable[..., T], argument: object) -> T:
        if self.time_left is None:
            return operation(argument)
        while (left := self.time_left()) > 0:
            self._socket.settimeout(left)
            try:
                return operation(argument)
            except TimeoutError:
                continue  # Some of that time may have been forgiven.
            except ConnectionError:
                raise Broken from None
        raise TimeoutError
