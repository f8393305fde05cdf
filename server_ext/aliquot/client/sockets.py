"""Local sockets: reaching one in a deep folder, and knowing who is at the other end."""

import os
import socket
import struct
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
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


def is_own_connection(
    peer: tuple[str, int] | None,
    ours: tuple[str, int],
    uid: int | None = None,
    process: str = "self",
) -> bool:
    """Whether this account, or that one, made a loopback TCP connection in a process's network.

    Only Linux can say that it did not.
    """
    if not os.path.exists("/proc/self/net/tcp"):
        return True
    if peer is None:
        return False
    # IPv6 sockets reach IPv4 addresses too, and are listed with a prefix before those.
    ends = [
        f"{int.from_bytes(socket.inet_aton(host), sys.byteorder):08X}:{port:04X}"
        for host, port in (peer, ours)
    ]
    for table in ("tcp", "tcp6"):
        with suppress(OSError), open(f"/proc/{process}/net/{table}") as rows:
            for row in map(str.split, rows):
                if row[1].endswith(ends[0]) and row[2].endswith(ends[1]):
                    return int(row[7]) == (os.getuid() if uid is None else uid)
    return False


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
