"""Which account is at the other end of a loopback TCP connection."""

import os
import socket
import struct
import sys
from contextlib import suppress
from typing import NamedTuple

_Address = tuple[str, int]

# See sock_diag(7).
_NETLINK_SOCK_DIAG, _SOCK_DIAG_BY_FAMILY, _REQUEST, _ANY = 4, 20, 1, -1
_HEADER = struct.Struct("=IHH8x")
_ENDS = struct.Struct("!HH16s16s")
_QUESTION = struct.Struct("=BB2xi36s4xq")
_ANSWER = struct.Struct("=4x4s56xII")


class _Owner(NamedTuple):
    uid: int
    inode: int


def is_own_connection(
    peer: _Address | None, ours: _Address, uid: int | None = None, process: str = "self"
) -> bool:
    """Whether this account, or that one, made the connection in a process's network.

    Only Linux can say that it did not.
    """
    if not os.path.exists("/proc/self/net/tcp"):
        return True
    if peer is None:
        return False
    owner = (process == "self" and _asked(peer, ours)) or _listed(peer, ours, process)
    # What is left of a socket that was closed is shown as root's, whoever had it.
    if owner is None or owner == _Owner(uid=0, inode=0):
        return False
    return owner.uid == (os.getuid() if uid is None else uid)


def _asked(peer: _Address, ours: _Address) -> _Owner | None:
    """At once, but only of our own network, and not in every kernel or sandbox."""
    ends = _ENDS.pack(peer[1], ours[1], socket.inet_aton(peer[0]), socket.inet_aton(ours[0]))
    question = _QUESTION.pack(socket.AF_INET, socket.IPPROTO_TCP, _ANY, ends, _ANY)
    header = _HEADER.pack(_HEADER.size + len(question), _SOCK_DIAG_BY_FAMILY, _REQUEST)
    try:
        with socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, _NETLINK_SOCK_DIAG) as kernel:
            kernel.send(header + question)
            answer = kernel.recv(4096, socket.MSG_DONTWAIT)
    except OSError:
        return None
    if _HEADER.unpack_from(answer)[1] != _SOCK_DIAG_BY_FAMILY:
        return None
    ports, uid, inode = _ANSWER.unpack_from(answer, _HEADER.size)
    # For want of such a connection, it tells of whoever listens on the peer's port.
    return _Owner(uid, inode) if ends.startswith(ports) else None


def _listed(peer: _Address, ours: _Address, process: str) -> _Owner | None:
    """This reads through all the network's sockets, which takes milliseconds."""
    # IPv6 sockets reach IPv4 addresses too, and are listed with a prefix before those.
    ends = [
        f"{int.from_bytes(socket.inet_aton(host), sys.byteorder):08X}:{port:04X}"
        for host, port in (peer, ours)
    ]
    for table in ("tcp", "tcp6"):
        with suppress(OSError), open(f"/proc/{process}/net/{table}") as rows:
            for row in map(str.split, rows):
                if row[1].endswith(ends[0]) and row[2].endswith(ends[1]):
                    return _Owner(int(row[7]), int(row[9]))
    return None
