"""Forks supervisors, which then need not each start Python. None of them depends on it.

Its standard input is a socket, on which each message brings a supervisor's three files and any
claim. It ends with that socket.
"""

import gc
import os
import signal
import socket
import sys

from aliquot.node import supervisor


def serve(requests: socket.socket) -> None:
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # So they leave no zombies.
    gc.freeze()  # A collection would write to the pages that they share.
    while files := socket.recv_fds(requests, 1, 4)[1]:
        if os.fork() == 0:
            os.setsid()
            requests.detach()
            claim = files[3] if files[3:] else None
            os._exit(supervisor.take_over(files[:3], lambda job: job.update(claim=claim)))  # noqa: B023
        for file in files:
            os.close(file)


if __name__ == "__main__":
    if os.fork() == 0:  # Leave the controller's process tree.
        serve(socket.socket(fileno=sys.stdin.fileno()))
    os._exit(0)
