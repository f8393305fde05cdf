"""A lazy version's blocks, which all its mounts on a node share, and the door to them."""

import asyncio
import errno
import hashlib
import os
import time
from collections import OrderedDict
from collections.abc import Sequence
from contextlib import suppress

from aliquot.client.sockets import short_path
from aliquot.engines.cache.folder import VersionFolder, in_pages
from aliquot.engines.cache.protocol import Supplier
from aliquot.engines.threads import to_the_end
from aliquot.node.lazy import door
from aliquot.node.manifest import Item
from aliquot.storage.tree import Entry, Kind

_FRESH_FOR = 3600
_REPORT_INTERVAL = 1


def _key(item: Item) -> str:
    return hashlib.sha256(ascii(tuple(item)).encode()).hexdigest()[:32]


def inherit_blocks(folder: VersionFolder, other: VersionFolder, items: Sequence[Item]) -> None:
    """Those of the files that are the same in both."""
    folder.blocks.mkdir(exist_ok=True)
    keys = set(map(_key, items))
    for block in other.blocks.glob("*-*"):
        if block.name.partition("-")[0] in keys:
            with suppress(FileNotFoundError, FileExistsError):
                os.link(block, folder.blocks / block.name)


class Door:
    def __init__(self, folder: VersionFolder, supplier: Supplier) -> None:
        self._folder, self._supplier = folder, supplier
        self._kept: OrderedDict[str, tuple[int, float]] = OrderedDict()
        """Each block's size, and when this door last gave it out. The latest comes last."""
        self._arriving: dict[str, asyncio.Task[bytes]] = {}
        self._callers: set[asyncio.StreamWriter] = set()
        self.stored = self._hits = 0

    async def serve(self) -> None:
        await to_the_end(self._load)
        socket_file = self._folder.door / door.SOCKET_NAME
        with short_path(socket_file) as address:
            server = await asyncio.start_unix_server(self._answer, address)
        try:
            socket_file.chmod(0o666)
            while True:
                await asyncio.sleep(_REPORT_INTERVAL)
                if hits := self._hits:
                    self._hits = 0
                    await self._supplier.note_hits(hits)
        finally:
            server.close()
            for caller in self._callers:
                caller.close()
            for task in self._arriving.values():
                task.cancel()

    def _load(self) -> None:
        self._items = self._folder.items()
        self._folder.blocks.mkdir(exist_ok=True)
        for block in self._folder.blocks.iterdir():
            size = in_pages(block.stat().st_size)
            if "." in block.name or self.stored + size > self._folder.version.allowance:
                block.unlink()
            else:
                self._kept[block.name] = size, -_FRESH_FOR
                self.stored += size

    async def _answer(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._callers.add(writer)
        try:
            with suppress(EOFError, OSError, asyncio.CancelledError):
                while True:
                    asked = door.QUESTION.unpack(await reader.readexactly(door.QUESTION.size))
                    try:
                        writer.write(door.ANSWER.pack(0) + await self._block(*asked))
                    except OSError as error:
                        writer.write(door.ANSWER.pack(error.errno or errno.EIO))
                    await writer.drain()
        finally:
            self._callers.remove(writer)
            writer.close()

    async def _block(self, place: int, block: int) -> bytes:
        if place >= len(self._items) or block >= door.blocks_in(self._items[place].size):
            raise OSError(errno.EINVAL, "There is no such block")
        name = f"{_key(item := self._items[place])}-{block}"
        if name in self._arriving:
            data = await asyncio.shield(self._arriving[name])
        elif not (data := await self._read(name, door.block_size(item.size, block))):
            if name not in self._arriving:
                self._arriving[name] = asyncio.create_task(self._fetch(item, block, name))
            return await asyncio.shield(self._arriving[name])
        self._hits += len(data)
        return data

    async def _read(self, name: str, size: int) -> bytes:
        if name in self._kept:
            self._kept[name] = self._kept.pop(name)[0], time.monotonic()
            with suppress(OSError):
                data = await asyncio.to_thread((self._folder.blocks / name).read_bytes)
                if len(data) == size:
                    return data
            self.stored -= self._kept.pop(name, (0, 0))[0]
        return b""

    async def _fetch(self, item: Item, block: int, name: str) -> bytes:
        try:
            file = Entry(item.path, Kind.FILE, item.size, item.modified, item.version)
            count = door.block_size(item.size, block)
            data = await self._supplier.fetch(file, block * door.BLOCK, count)
            if (victims := self._make_room(name, in_pages(count))) is not None:
                await to_the_end(lambda: self._store(name, data, victims))
            return data
        finally:
            del self._arriving[name]

    def _make_room(self, name: str, size: int) -> list[str] | None:
        """Only what has lain unread makes way. An epoch reads everything once, so replacing the
        oldest block would always throw away one that is needed sooner than the new one."""
        now, victims = time.monotonic(), []
        excess = self.stored + size - self._folder.version.allowance
        for other, (its_size, read_at) in self._kept.items():
            if excess <= 0 or now - read_at < _FRESH_FOR:
                break
            victims.append(other)
            excess -= its_size
        if excess > 0:
            return None
        self.stored += size - sum(self._kept.pop(each)[0] for each in victims)
        self._kept[name] = size, now
        return victims

    def _store(self, name: str, data: bytes, victims: Sequence[str]) -> None:
        with suppress(OSError):  # A full disk must not fail the read.
            for victim in victims:
                (self._folder.blocks / victim).unlink(missing_ok=True)
            (draft := self._folder.blocks / f"{name}.new").write_bytes(data)
            draft.replace(self._folder.blocks / name)
