"""A manifest as a read-only file system, in the kernel's FUSE protocol (`linux/fuse.h`, 7.28).

An inode's number is its item's place in the manifest, from 1. Nothing ever changes, so the kernel
may keep all that it is told.
"""

import errno
import os
import select
import stat
import struct
import threading
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import suppress

from aliquot.node import manifest
from aliquot.node.lazy import door
from aliquot.node.lazy.blocks import Blocks
from aliquot.node.manifest import Item

_LOOKUP, _FORGET, _GETATTR, _READLINK, _READ, _STATFS, _INIT = 1, 2, 3, 5, 15, 17, 26
_OPENDIR, _RELEASEDIR, _INTERRUPT, _BATCH_FORGET, _READDIRPLUS = 27, 29, 36, 42, 44
_ASYNC_READ, _DO_READDIRPLUS, _PARALLEL_DIROPS, _MAX_PAGES = 1, 1 << 13, 1 << 18, 1 << 22
_KEEP_CACHE, _CACHE_DIR = 1 << 1, 1 << 3

_REQUEST = struct.Struct("=4xIQQ16x")
_REPLY = struct.Struct("=IiQ")
_RANGE = struct.Struct("=8xQI")
_ATTRIBUTES = struct.Struct("=6Q5I12xI4x")
_ENTRY = struct.Struct("=Q8xQQ8x")
_NAME = struct.Struct("=QQII")

_TYPES = {manifest.FILE: stat.S_IFREG, manifest.FOLDER: stat.S_IFDIR, manifest.LINK: stat.S_IFLNK}
_FOR_EVER = 1 << 30
_PAGE = 4096
_BEST_READ = 1 << 17
_LONGEST_REQUEST = 1 << 16
_TICK = 0.5


class FileSystem:
    def __init__(self, device: int, items: Sequence[Item]) -> None:
        self._device, self._items, self._blocks = device, items, Blocks(items)
        self._inodes = {item.path: inode for inode, item in enumerate(items, 1)}
        self._children: dict[int, list[int]] = defaultdict(list)
        for inode, item in enumerate(items[1:], 2):
            self._children[self._inodes[item.path.rpartition("/")[0]]].append(inode)
        self._reading: dict[int, bool] = {}
        """Unanswered reads, and whether their callers have had a signal."""
        self._turn = threading.Lock()
        # The rest get ENOSYS. After that the kernel opens and closes files without asking.
        self._answers: dict[int, Callable[[int, bytes], bytes]] = {
            _INIT: self._begin,
            _LOOKUP: self._look_up,
            _GETATTR: lambda inode, _: struct.pack("=Q8x", _FOR_EVER) + self._attributes(inode),
            _READLINK: lambda inode, _: os.fsencode(items[inode - 1].link or ""),
            _STATFS: self._totals,
            _OPENDIR: lambda *_: struct.pack("=8xI4x", _KEEP_CACHE | _CACHE_DIR),
            _READDIRPLUS: self._list,
            _RELEASEDIR: lambda *_: b"",
        }

    def serve(self, lifeline: int | None) -> None:
        """Until the mount is gone, or the lifeline has been closed."""
        watched = [self._device] if lifeline is None else [self._device, lifeline]
        os.set_blocking(self._device, False)
        while lifeline not in select.select(watched, [], [], _TICK if self._reading else None)[0]:
            try:
                self._handle(os.read(self._device, _LONGEST_REQUEST))
            except OSError as error:
                if error.errno not in (errno.EAGAIN, errno.ENOENT):
                    return
            # Until a read is answered, not even SIGKILL ends its caller.
            for unique, is_interrupted in list(self._reading.items()):
                if is_interrupted and self._blocks.is_waiting:
                    self._end_read(unique, error=errno.EINTR)

    def _handle(self, request: bytes) -> None:
        (opcode, unique, inode), body = _REQUEST.unpack_from(request), request[_REQUEST.size :]
        if opcode == _READ:
            self._read(unique, inode, *_RANGE.unpack_from(body))
        elif opcode == _INTERRUPT:
            with self._turn:
                if (read := struct.unpack_from("=Q", body)[0]) in self._reading:
                    self._reading[read] = True
        elif opcode in self._answers:
            self._reply(unique, self._answers[opcode](inode, body))
        elif opcode not in (_FORGET, _BATCH_FORGET):
            self._reply(unique, error=errno.ENOSYS)

    def _reply(self, unique: int, *parts: bytes | memoryview, error: int = 0) -> None:
        with suppress(OSError):  # Its caller, or the mount, has gone.
            size = _REPLY.size + sum(map(len, parts))
            os.writev(self._device, [_REPLY.pack(size, -error, unique), *parts])

    def _begin(self, _inode: int, body: bytes) -> bytes:
        ahead, offered = struct.unpack_from("=8xII", body)
        wanted = offered & (_ASYNC_READ | _DO_READDIRPLUS | _PARALLEL_DIROPS | _MAX_PAGES)
        return struct.pack("=4I2H2IH34x", 7, 28, ahead, wanted, 64, 48, _PAGE, 1, 256)

    def _totals(self, _inode: int, _body: bytes) -> bytes:
        pages = sum(item.size for item in self._items) // _PAGE
        return struct.pack("=Q16xQ8x3I28x", pages, len(self._items), _PAGE, 255, _PAGE)

    def _attributes(self, inode: int) -> bytes:
        item = self._items[inode - 1]
        size = len(os.fsencode(item.link)) if item.link else item.size
        seconds, nanoseconds = divmod(max(0, item.modified), 10**9)
        times, mode = [*[seconds] * 3, *[nanoseconds] * 3], _TYPES[item.kind] | item.cached_mode
        return _ATTRIBUTES.pack(inode, size, -(-size // 512), *times, mode, 1, _BEST_READ)

    def _entry(self, inode: int) -> bytes:
        """Of 0: that there is no such name."""
        attributes = self._attributes(inode) if inode else bytes(_ATTRIBUTES.size)
        return _ENTRY.pack(inode, _FOR_EVER, _FOR_EVER) + attributes

    def _look_up(self, inode: int, body: bytes) -> bytes:
        path = f"{self._items[inode - 1].path}/{os.fsdecode(body[:-1])}".lstrip("/")
        return self._entry(self._inodes.get(path, 0))

    def _list(self, inode: int, body: bytes) -> bytes:
        (start, room), found = _RANGE.unpack_from(body), bytearray()
        children = self._children.get(inode, ())
        for place in range(start, len(children)):
            item = self._items[(child := children[place]) - 1]
            name = os.fsencode(item.path.rpartition("/")[2])
            about = _NAME.pack(child, place + 1, len(name), _TYPES[item.kind] >> 12)
            row = self._entry(child) + about + name + bytes(-len(name) % 8)
            if len(found) + len(row) > room:
                break
            found += row
        return bytes(found)

    def _read(self, unique: int, inode: int, start: int, count: int) -> None:
        """It is answered by whichever thread has the last of its blocks."""
        end = min(start + count, self._items[inode - 1].size)
        offsets = range(start - start % door.BLOCK, end, door.BLOCK)
        blocks = [self._blocks.get(inode - 1, offset // door.BLOCK) for offset in offsets]
        self._reading[unique] = False

        def answer(_done: "Future[bytes] | None" = None) -> None:
            if pending := next((each for each in blocks if not each.done()), None):
                return pending.add_done_callback(answer)
            try:
                parts = [
                    memoryview(each.result())[max(0, start - offset) : end - offset]
                    for offset, each in zip(offsets, blocks, strict=True)
                ]
            except OSError as error:
                return self._end_read(unique, error=error.errno or errno.EIO)
            return self._end_read(unique, *parts)

        answer()

    def _end_read(self, unique: int, *parts: memoryview, error: int = 0) -> None:
        with self._turn:
            is_open = self._reading.pop(unique, None) is not None
        if is_open:
            self._reply(unique, *parts, error=error)
