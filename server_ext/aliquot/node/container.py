"""A member container's first process. It keeps the container up from before the command begins
until the attempt is over, so that a gang can wait for everyone and a kernel can restart in place.

A connection to its socket sends one request:

    spawn    run a supervisor on the three streams sent along, and keep any fourth file open for it
    resolve  learn whether these host names all resolve yet
    socket   get a TCP socket of the container's network
    terminal get both ends of a new terminal
    place    learn its CPUs and NUMA nodes
    usage    learn what its processes use, for a helper that cannot see them
"""

import json
import os
import signal
import socket
import sys
from contextlib import suppress
from glob import glob
from typing import Any

from aliquot.node import supervisor
from aliquot.node.linux import descendants, first_variables, read_proc
from aliquot.node.status_file import BOOT_ID_FILE

SOCKET_NAME = "init.sock"
GUEST_FOLDER = "guest"
"""Made where the kernel is not the node's, so that the socket is of no use from outside."""

SECRETS_FILE = "/run/aliquot/secrets.json"
"""Further variables, where the engine has a store for secrets."""

_MAX_REQUEST = 1 << 18
_TIMES, _RESIDENT_PAGES = slice(11, 15), 21
"""In a process's `stat`, after its name."""


class Init:
    def __init__(self) -> None:
        self._supervisors: set[int] = set()
        self._is_ending = False

    def serve(self, folder: str, hosts_boot: str) -> None:
        signal.signal(signal.SIGCHLD, self._reap)
        signal.signal(signal.SIGTERM, self._end)
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        path = os.path.join(folder, SOCKET_NAME)
        with suppress(FileNotFoundError):
            os.unlink(path)
        self._listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self._listener.bind(path)
        self._listener.listen(socket.SOMAXCONN)
        if read_proc(BOOT_ID_FILE).strip() != hosts_boot:
            os.makedirs(os.path.join(folder, GUEST_FOLDER), exist_ok=True)
        while True:
            with suppress(OSError, ValueError), self._listener.accept()[0] as connection:
                self._answer(connection)

    def _answer(self, connection: socket.socket) -> None:
        data, files, _, _ = socket.recv_fds(connection, _MAX_REQUEST, 4)
        request = json.loads(data)
        if request["op"] == "spawn":
            self._spawn(files, connection)
        elif request["op"] == "resolve":
            connection.send(json.dumps(all(map(_resolves, request["names"]))).encode())
        elif request["op"] == "socket":
            with socket.socket() as made:
                socket.send_fds(connection, [b"true"], [made.fileno()])
        elif request["op"] == "terminal":
            master, slave = os.openpty()
            with open(master, "rb", 0), open(slave, "rb", 0):
                socket.send_fds(connection, [b"true"], [master, slave])
        elif request["op"] == "place":
            connection.send(json.dumps(_place()).encode())
        elif request["op"] == "usage":
            tree = [pid for each in list(self._supervisors) for pid in descendants(each)]
            connection.send(json.dumps(_usage(tree)).encode())

    def _spawn(self, files: list[int], connection: socket.socket) -> None:
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGCHLD, signal.SIGTERM])
        try:
            if (pid := os.fork()) == 0:
                self._listener.close()
                connection.close()
                os._exit(supervisor.take_over(files[:3], _fit_to_the_image))
            self._supervisors.add(pid)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, [])
            for file in files:
                os.close(file)

    def _reap(self, *_signal: object) -> None:
        with suppress(ChildProcessError):
            while (child := os.waitpid(-1, os.WNOHANG))[0]:
                if child[0] in self._supervisors and child[1]:
                    os._exit(1)  # Whatever it has left behind ends with us.
                self._supervisors.discard(child[0])
        if self._is_ending and not self._supervisors:
            os._exit(0)

    def _end(self, *_signal: object) -> None:
        self._is_ending = True
        for pid in self._supervisors:
            os.kill(pid, signal.SIGTERM)
        self._reap()


def _resolves(name: str) -> bool:
    with suppress(OSError):
        return bool(socket.gethostbyname(name))
    return False


def _fields(path: str) -> dict[str, str]:
    rows = (line.partition(":") for line in read_proc(path).splitlines())
    return {name: value.strip() for name, _, value in rows}


def _place() -> list[str]:
    status = _fields("/proc/self/status")
    return [status.get(f"{kind}_allowed_list", "0") for kind in ("Cpus", "Mems")]


def _usage(tree: list[int]) -> list[float]:
    """CPU seconds, memory, processes, and bytes read and written."""
    rows = (read_proc(f"/proc/{pid}/stat").rpartition(")")[2].split() for pid in tree)
    stats = list(filter(None, rows))
    transfers = [_fields(f"/proc/{pid}/io") for pid in tree]
    return [
        sum(int(ticks) for row in stats for ticks in row[_TIMES]) / os.sysconf("SC_CLK_TCK"),
        sum(int(row[_RESIDENT_PAGES]) for row in stats) * os.sysconf("SC_PAGE_SIZE"),
        len(stats),
        *(sum(int(each.get(f"{way}_bytes", 0)) for each in transfers) for way in ("read", "write")),
    ]


def _fit_to_the_image(job: dict[str, Any]) -> None:
    job["env"] = first_variables() | json.loads(read_proc(SECRETS_FILE) or "{}") | job["env"]
    if job["preload"] and (glob("/lib/ld-musl-*") or not glob("/lib*/ld-linux-*")):
        # Every program would fail to start, and CUDA needs glibc anyway.
        job["preload"] = None
        job["status"]["limits"]["gpu_memory"] = False, "gpucap needs an image with glibc"


if __name__ == "__main__":
    Init().serve(*sys.argv[1:])
