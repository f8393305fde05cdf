"""Changing the files of vfolders: one writer to a path at a time, and within the quotas."""

import errno
import secrets
from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator, Iterator
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path
from typing import TypeVar

from aliquot.control.sessions import Sessions
from aliquot.control.vfolders.catalogue import Catalogue, require_settled
from aliquot.control.vfolders.stores import Store
from aliquot.control.vfolders.turns import Claim, Turns
from aliquot.control.vfolders.usage import Usage
from aliquot.model.errors import Conflict, InvalidInput, quoted
from aliquot.storage.copying import Amount, copy_all, measure
from aliquot.storage.tree import Entry, Kind, Reader, Tree, failure, is_within

T = TypeVar("T")

_SPOOLED = "spooled-"
"""Begins the name of a file that only a running request knows of."""
_SPOOLED_HERE = f"{_SPOOLED}{secrets.token_hex(4)}-"


def is_left_over(path: Path) -> bool:
    """Whether it was spooled by an earlier controller's process."""
    return path.name.startswith(_SPOOLED) and not path.name.startswith(_SPOOLED_HERE)


async def each_of(store: Store, items: Iterator[T]) -> AsyncGenerator[T, None]:
    """Of an iterator that blocks."""
    while (item := await store.do(partial(next, items, None))) is not None:
        yield item


async def content_of(
    store: Store, reader: Reader, start: int = 0, end: int | None = None
) -> AsyncGenerator[bytes, None]:
    """The reader closes itself once no thread uses it."""
    async for piece in each_of(store, reader.pieces(start, end)):
        yield piece


@asynccontextmanager
async def spooled(store: Store, pieces: AsyncIterable[bytes]) -> AsyncIterator[Path]:
    path = await store.do(partial(store.new_file, _SPOOLED_HERE + secrets.token_hex(8)))
    try:
        file = await store.do(lambda: path.open("xb"))
        try:
            async for piece in pieces:
                await store.do(partial(file.write, piece))
        finally:
            await store.do(file.close)
        yield path
    finally:
        await store.do(partial(path.unlink, missing_ok=True))


class Files:
    """Its callers have checked who may."""

    def __init__(self, sessions: Sessions, catalogue: Catalogue, usage: Usage) -> None:
        self._sessions, self._catalogue, self._usage = sessions, catalogue, usage
        self._turns = Turns()

    @asynccontextmanager
    async def turn(self, store: Store, path: str, *wholes: str) -> AsyncIterator[Entry | None]:
        """Gives what is there. Nobody else changes that meanwhile, or anything in `wholes`."""
        claims = (Claim(store.vfolder.id, each, is_whole=True) for each in wholes)
        async with self._turns.take(Claim(store.vfolder.id, path), *claims):
            require_settled(now := self._catalogue.get(store.vfolder.id))
            if now.volume != store.vfolder.volume:
                raise Conflict(f"{now.full_name} has been moved meanwhile. Try again.", "moving")
            yield await store.run(lambda tree: tree.find(path))

    async def wait_for_writers(self, vfolder_id: str) -> None:
        async with self._turns.take(Claim(vfolder_id, "", is_whole=True)):
            pass

    async def put(
        self,
        store: Store,
        path: str,
        file: Path,
        like: Entry,
        before: Entry | None,
        credit: int = 0,
    ) -> Entry:
        """In its turn. `like` has the file's size."""
        growth = Amount.of(like).plus(Amount.of(before), -1)
        async with self._usage.reserve(store.vfolder, growth.size, credit):
            entry = await store.finish(lambda tree: tree.put(path, file, like))
            self._usage.add(store.vfolder.id, growth)
        return entry

    async def put_link(self, store: Store, path: str, target: str, before: Entry | None) -> Entry:
        entry = await store.finish(lambda tree: tree.make_link(path, target))
        self._usage.add(store.vfolder.id, Amount.of(entry).plus(Amount.of(before), -1))
        return entry

    async def remove(self, store: Store, entry: Entry) -> None:
        """In its turn. A folder must be empty."""
        self._refuse_if_mounted(store, entry.path)
        await store.finish(lambda tree: tree.remove(entry.path))
        self._usage.add(store.vfolder.id, Amount().plus(Amount.of(entry), -1))

    async def write(self, store: Store, file: Path, like: Entry, *, exclusive: bool) -> Entry:
        async with self.turn(store, like.path) as before:
            if before and exclusive:
                with store.explained():
                    raise failure(errno.EEXIST, like.path)
            return await self.put(store, like.path, file, like, before)

    async def delete(self, store: Store, path: str, *, recursive: bool) -> None:
        if not path:
            raise InvalidInput("That is the vfolder itself. `aliquot vfolder rm` removes one.")
        async with self.turn(store, path, path) as found:
            entry = found or await store.run(lambda tree: tree.stat(path))
            if not (recursive and entry.kind is Kind.FOLDER):
                return await self.remove(store, entry)
            self._refuse_if_mounted(store, path)
            try:
                return await store.finish(lambda tree: tree.remove_all(path))
            finally:
                self._usage.measure_soon(store.vfolder.id)

    async def move(self, store: Store, path: str, target: str, *, replace: bool) -> None:
        self._refuse_if_mounted(store, path)
        async with self.turn(store, target, path, target) as before:
            if before and not replace:
                with store.explained():
                    raise failure(errno.EEXIST, target)
            await store.finish(lambda tree: tree.move(path, target))
            self._usage.add(store.vfolder.id, Amount().plus(Amount.of(before), -1))

    async def copy(self, source: Store, path: str, store: Store, target: str) -> None:
        top = await source.run(lambda tree: tree.resolve(path))
        if source.vfolder.id == store.vfolder.id and is_within(target, top.path):
            raise InvalidInput(f"{quoted(path)} cannot be copied onto itself, or into itself.")
        amount = await source.run(lambda tree: measure(tree, top))

        def work(tree: Tree) -> None:
            copy_all(source.tree(), top, tree, target)

        async with self.turn(store, target) as before:
            growth = amount.plus(Amount.of(before), -1)
            async with self._usage.reserve(store.vfolder, growth.size):
                try:
                    await store.finish(work)
                    self._usage.add(store.vfolder.id, growth)
                finally:
                    if top.kind is Kind.FOLDER:  # It may have replaced files, or got half-way.
                        self._usage.measure_soon(store.vfolder.id)

    def _refuse_if_mounted(self, store: Store, path: str) -> None:
        for record in self._sessions.live.values():
            for mount in record.spec.mounts if record.state.holds_grant else ():
                if mount.vfolder == store.vfolder.id and is_within(mount.path, path):
                    raise Conflict(
                        f"{record.owner}'s `{record.spec.name}` has {quoted(mount.path)} mounted.",
                        "mounted",
                    )
