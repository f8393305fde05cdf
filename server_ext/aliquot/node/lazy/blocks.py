"""One mount's blocks: fetched through its door, read ahead, and kept for a short while."""

import errno
import os
import socket
import threading
import time
from bisect import bisect_right
from collections import OrderedDict
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from itertools import accumulate

from aliquot.node.lazy import door
from aliquot.node.manifest import Item

_AHEAD = 12
_KEPT = 48
_THREADS = 32
_PAUSE = 0.2


class Blocks:
    """They are numbered through all the files, so reading ahead also goes from file to file.

    The door is the working folder. Only one thread may call `get`.
    """

    def __init__(self, items: Sequence[Item]) -> None:
        self._items = items
        self._firsts = [0, *accumulate(door.blocks_in(item.size) for item in items)]
        self._kept: OrderedDict[int, Future[bytes]] = OrderedDict()
        self._asked: OrderedDict[int, None] = OrderedDict()
        self._threads, self._local = ThreadPoolExecutor(_THREADS), threading.local()
        self.is_waiting = False
        """For the controller or the store to come back."""

    def get(self, index: int, block: int) -> "Future[bytes]":
        number = self._firsts[index] + block
        found = self._begin(number)
        if number not in self._asked:
            self._asked[number] = None
            if number - 1 in self._asked:
                for later in range(number + 1, min(number + 1 + _AHEAD, self._firsts[-1])):
                    self._begin(later)
        for recent in (self._asked, self._kept):
            while len(recent) > _KEPT:
                recent.popitem(last=False)
        return found

    def _begin(self, number: int) -> "Future[bytes]":
        found = self._kept.pop(number, None)
        if found is None or (found.done() and found.exception()):
            index = bisect_right(self._firsts, number) - 1
            found = self._threads.submit(self._fetch, index, number - self._firsts[index])
        self._kept[number] = found
        return found

    def _fetch(self, index: int, block: int) -> bytes:
        """An outage must not fail a long run, so it is waited out, as on a hard NFS mount."""
        while True:
            error, data = self._ask(index, block)
            self.is_waiting = error == errno.EAGAIN
            if not error:
                return data
            if error != errno.EAGAIN:
                raise OSError(error, os.strerror(error))
            time.sleep(_PAUSE)

    def _ask(self, index: int, block: int) -> tuple[int, bytes]:
        with suppress(OSError):
            if (line := getattr(self._local, "line", None)) is None:
                line = socket.socket(socket.AF_UNIX)
                line.connect(door.SOCKET_NAME)
            self._local.line = None
            line.sendall(door.QUESTION.pack(index, block))
            (error,) = door.ANSWER.unpack(_receive(line, door.ANSWER.size))
            data = _receive(line, 0 if error else door.block_size(self._items[index].size, block))
            self._local.line = line
            return error, data
        return errno.EAGAIN, b""


def _receive(line: socket.socket, count: int) -> bytes:
    if len(data := line.recv(count, socket.MSG_WAITALL) if count else b"") < count:
        raise ConnectionResetError
    return data
