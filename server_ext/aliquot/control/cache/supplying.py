"""Fetching blocks for lazy mounts, for as long as any member has one."""

import asyncio
import errno
import logging
from collections.abc import Callable

from aliquot.control.cache.holdings import Holdings
from aliquot.control.cache.traffic import Traffic, Volumes
from aliquot.control.vfolders.catalogue import Catalogue
from aliquot.control.vfolders.mounted import Mounted
from aliquot.control.vfolders.stores import Store, Stores
from aliquot.engines.cache.protocol import Version
from aliquot.engines.tasks import cancel_all
from aliquot.model.errors import AliquotError, Unavailable
from aliquot.storage.bulk import read_exactly
from aliquot.storage.errors import as_os_error
from aliquot.storage.tree import PIECE, Entry, is_within

log = logging.getLogger("aliquot")

_PAUSE = 1


class Supplying:
    def __init__(
        self,
        holdings: Holdings,
        mounted: Mounted,
        catalogue: Catalogue,
        stores: Stores,
        volumes: Volumes,
        tell: Callable[[], None],
    ) -> None:
        self._holdings, self._mounted, self._catalogue = holdings, mounted, catalogue
        self._stores, self._volumes, self._tell = stores, volumes, tell
        self._tasks: dict[tuple[str, str], asyncio.Task[None]] = {}

    async def close(self) -> None:
        await cancel_all(self._tasks.values())

    def follow(self) -> None:
        wanted = {
            (journal.header.member.node, version.id): version
            for journal in self._mounted.all
            for version in journal.versions_in_use.values()
            if version.is_lazy
        }
        for key in self._tasks.keys() - wanted.keys():
            self._tasks.pop(key).cancel()
        for key in wanted.keys() - self._tasks.keys():
            self._tasks[key] = asyncio.create_task(self._serve(key[0], wanted[key]))

    async def _serve(self, node: str, version: Version) -> None:
        def note(fact: str, detail: str) -> None:
            for journal in self._mounted.all:
                if any(each.id == version.id for each in journal.versions_in_use.values()):
                    self._mounted.note_once(journal, fact, detail)

        while True:
            try:
                store = self._stores.of(self._catalogue.get(version.vfolder))
                traffic = self._volumes.of(store.vfolder)
                supplier = _Supplier(store, version.path, traffic, note, self._tell)
                await self._holdings.cache_of(node).serve(version.id, supplier)
            except AliquotError as error:
                log.debug("A lazy mount on %s is not served. %s", node, error)
            await asyncio.sleep(_PAUSE)


class _Supplier:
    def __init__(
        self,
        store: Store,
        path: str,
        traffic: Traffic,
        note: Callable[[str, str], None],
        tell: Callable[[], None],
    ) -> None:
        self._store, self._path, self._traffic = store, path, traffic
        self._note, self._tell = note, tell

    async def fetch(self, file: Entry, start: int, count: int) -> bytes:
        if not is_within(file.path, self._path) or count > PIECE:
            raise OSError(errno.EINVAL, "That is no block of this mount")
        name = self._store.vfolder.full_name
        try:
            data = await self._store.run(
                lambda tree: read_exactly(tree, file, start, start + count)
            )
        except Unavailable as error:
            self._note(f"Reading {name} has had to wait for its store.", error.message)
            await asyncio.sleep(_PAUSE)
            raise OSError(errno.EAGAIN, error.message) from None
        except AliquotError as error:
            self._note(f"A read from {name} has failed.", error.message)
            raise as_os_error(error) from None
        self._traffic.missed += count
        self._traffic.note_fetched(count)
        self._tell()
        return data

    async def note_hits(self, size: int) -> None:
        self._traffic.hit += size
        self._tell()
