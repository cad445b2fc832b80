"""A connection that speaks the protocol directly, so that it can say what no library would."""

import fcntl
import os
import socket
import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from google.protobuf.json_format import ParseDict

from tests.interfaces.schema import Schema
from tests.support.daemon import COMMAND_SECONDS

LENGTH = struct.Struct("<I")


def frame(schema: Schema, fields: dict[str, Any]) -> bytes:
    message: bytes = ParseDict(fields, schema.new("Request")).SerializeToString()
    return LENGTH.pack(len(message)) + message


@contextmanager
def sealed_memory(size: int) -> Iterator[int]:
    with open(os.memfd_create("buffer", os.MFD_ALLOW_SEALING), "r+b") as memory:
        memory.truncate(size)
        fcntl.fcntl(memory, fcntl.F_ADD_SEALS, fcntl.F_SEAL_SHRINK)
        yield memory.fileno()


class Peer:
    def __init__(self, schema: Schema, path: Path) -> None:
        self.schema = schema
        self.last_id = 0
        self.socket = socket.socket(socket.AF_UNIX)
        self.socket.settimeout(COMMAND_SECONDS)
        self.socket.connect(str(path))
        self.replies = self.socket.makefile("rb")

    def close(self) -> None:
        self.replies.close()
        self.socket.close()

    def exchange(self, data: bytes, fds: Sequence[int] = ()) -> Any:
        """Sends the bytes of one frame, and gives the next reply."""
        sent = socket.send_fds(self.socket, [data], fds)
        if sent < len(data):
            self.socket.sendall(data[sent:])
        [length] = LENGTH.unpack(self.replies.read(LENGTH.size))
        return self.schema.decode("Reply", self.replies.read(length))

    def ask(self, *fds: int, **body: Any) -> Any:
        self.last_id += 1
        fields = {"id": self.last_id, "fd_count": len(fds), **body}
        return self.exchange(frame(self.schema, fields), fds)
