"""Connections that break the protocol, each in its own way."""

import os
import random
import socket
import struct
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

HELLO = bytes.fromhex("08 01 1a 02 08 01")
STATUS = bytes.fromhex("08 02 6a 00")


def frame(message: bytes) -> bytes:
    return struct.pack("<I", len(message)) + message


def say_nothing(peer: socket.socket, chance: random.Random) -> None:
    pass


def send_noise(peer: socket.socket, chance: random.Random) -> None:
    peer.send(frame(HELLO) + frame(chance.randbytes(chance.randrange(200))))


def send_half_a_frame(peer: socket.socket, chance: random.Random) -> None:
    peer.send(frame(HELLO) + frame(bytes(1 << 20))[: chance.randrange(1, 1 << 16)])


def send_stray_descriptors(peer: socket.socket, chance: random.Random) -> None:
    stray = os.memfd_create("stray")
    try:
        unfinished = frame(STATUS)[: chance.randrange(1, 8)]
        socket.send_fds(peer, [frame(HELLO) + unfinished], [stray] * chance.randrange(1, 200))
    finally:
        os.close(stray)


def never_read(peer: socket.socket, chance: random.Random) -> None:
    peer.send(frame(HELLO) + frame(STATUS) * chance.randrange(200))


TRICKS: list[Callable[[socket.socket, random.Random], None]] = [
    say_nothing,
    send_noise,
    send_half_a_frame,
    send_stray_descriptors,
    never_read,
]


def misbehave(path: Path, chance: random.Random) -> socket.socket:
    """The caller closes the connection, when it likes."""
    peer = socket.socket(socket.AF_UNIX)
    peer.connect(str(path))
    peer.setblocking(False)
    with suppress(BlockingIOError, ConnectionError):
        chance.choice(TRICKS)(peer, chance)
    return peer
