"""Messages between the coordinator and a rank, over a socket pair that only they hold."""

import pickle
import socket
import struct
from collections.abc import Iterator
from typing import Any

Message = tuple[Any, ...]

_LENGTH = struct.Struct("<Q")


def encode(message: Message) -> bytes:
    body = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
    return _LENGTH.pack(len(body)) + body


class Reader:
    def __init__(self, source: socket.socket) -> None:
        self._source = source
        self._bytes = bytearray()
        self.is_closed = False

    def messages(self) -> Iterator[Message]:
        """Those that have come in whole. It never waits."""
        while not self.is_closed:
            try:
                piece = self._source.recv(1 << 18, socket.MSG_DONTWAIT)
            except BlockingIOError:
                break
            except ConnectionError:
                piece = b""
            self._bytes += piece
            self.is_closed = not piece
            if len(piece) < 1 << 16:
                break
        while len(self._bytes) >= _LENGTH.size:
            end = _LENGTH.size + _LENGTH.unpack_from(self._bytes)[0]
            if len(self._bytes) < end:
                return
            message = pickle.loads(self._bytes[_LENGTH.size : end])
            del self._bytes[:end]
            yield message
