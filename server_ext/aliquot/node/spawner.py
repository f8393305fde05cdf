"""Forks supervisors, which then need not each start Python. None of them depends on it.

Its standard input is a socket, on which each message brings a supervisor's three files and any
claim. It ends with that socket. With the argument `once` it becomes the one supervisor itself.
"""

import gc
import os
import signal
import socket
import sys
from contextlib import suppress
from typing import NoReturn

from aliquot.node import supervisor


def _receive(requests: socket.socket) -> list[int]:
    return socket.recv_fds(requests, 1, 4)[1]


def _supervise(requests: socket.socket, files: list[int], *, detaches: bool) -> NoReturn:
    requests.detach()
    claim = files[3] if files[3:] else None
    os._exit(supervisor.take_over(files[:3], lambda job: job.update(claim=claim), detaches))


def serve(requests: socket.socket) -> None:
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # So they leave no zombies.
    gc.freeze()  # A collection would write to the pages that they share.
    while files := _receive(requests):
        try:
            if os.fork() == 0:
                os.setsid()
                _supervise(requests, files, detaches=False)
        except OSError as error:
            with suppress(OSError):
                os.write(files[2], f"{error.strerror}.".encode())
        for file in files:
            os.close(file)


if __name__ == "__main__":
    line = socket.socket(fileno=sys.stdin.fileno())
    if sys.argv[1:] == ["once"]:
        _supervise(line, _receive(line), detaches=True)
    if os.fork() == 0:  # Leave the controller's process tree.
        serve(line)
    os._exit(0)
