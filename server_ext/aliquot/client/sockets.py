"""Local sockets: reaching one in a deep folder, and knowing who is at the other end."""

import os
import socket
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

_LONGEST_ADDRESS = 100
_CREDENTIALS = struct.Struct("iII")


class Peer(NamedTuple):
    pid: int
    uid: int
    gid: int


def peer_of(connection: socket.socket) -> Peer:
    raw = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
    return Peer(*_CREDENTIALS.unpack(raw))


@contextmanager
def short_path(socket_file: Path) -> Iterator[str]:
    """A name for the socket that fits in an address, which holds only about 100 bytes."""
    if len(os.fsencode(socket_file)) <= _LONGEST_ADDRESS or not hasattr(os, "O_PATH"):
        yield str(socket_file)
        return
    folder = os.open(socket_file.parent, os.O_PATH)
    try:
        yield f"/proc/self/fd/{folder}/{socket_file.name}"
    finally:
        os.close(folder)
