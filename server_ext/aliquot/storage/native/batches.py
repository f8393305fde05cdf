"""Calling the library.

Python lets another thread run at every system call. Among dozens of threads that handover costs
several times what a cached call does, and takes away most of what the threads have gained.
"""

import ctypes
import os
import struct
import sys
from collections.abc import Iterator, Sequence

_ROOM = 32768
_STATUS = struct.Struct("6Q4q3d5qQ")


class Batches:
    def __init__(self, library: ctypes.CDLL) -> None:
        self._library = library

    def names(self, folder: int) -> Iterator[tuple[list[str], bytes]]:
        """With the `d_type` of each."""
        names, types, scratch = (ctypes.create_string_buffer(_ROOM) for _ in range(3))
        used = ctypes.c_int()
        read = self._library.read_names
        while count := read(folder, names, types, scratch, _ROOM, ctypes.byref(used)):
            if count < 0:
                raise OSError(-count, os.strerror(-count))
            text = os.fsdecode(memoryview(names)[: used.value - 1].tobytes())
            yield text.split("\0"), memoryview(types)[:count].tobytes()

    def statuses(self, folder: int, names: Sequence[str]) -> Iterator[os.stat_result]:
        """Of the first names, for as long as they come without a wait or a failure."""
        found = bytearray(_STATUS.size * len(names))
        start = ctypes.byref(ctypes.c_char.from_buffer(found))
        count = self._library.read_statuses(folder, _joined(names), len(names), start)
        return map(os.stat_result, _STATUS.iter_unpack(memoryview(found)[: count * _STATUS.size]))

    def set_modes(self, folder: int, names: Sequence[str], modes: Sequence[int]) -> int:
        """Returns how many it set before one failed."""
        packed = struct.pack(f"{len(modes)}I", *modes)
        return int(self._library.set_modes(folder, _joined(names), len(names), packed))


def _joined(names: Sequence[str]) -> bytes:
    return os.fsencode("\0".join(names))


def load() -> Batches | None:
    """None on a system that it was not built for. All works without it, only slower."""
    path = os.path.join(os.path.dirname(__file__), "lib", os.uname().machine, "libbatches.so.1")
    try:
        return Batches(ctypes.CDLL(path)) if sys.platform == "linux" else None
    except OSError:
        return None
