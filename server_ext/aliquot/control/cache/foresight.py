"""Between the caches and the scheduler: where a session's data is, and getting it there early."""

import asyncio
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack, suppress
from functools import partial

from aliquot.control.access import Access, Principal
from aliquot.control.cache.filling import Filling, Terms
from aliquot.control.cache.holdings import Holdings
from aliquot.control.inventory import Inventory
from aliquot.control.vfolders.binding import Binding
from aliquot.control.vfolders.catalogue import Catalogue, require
from aliquot.control.vfolders.stores import Stores
from aliquot.db.records import SessionRecord
from aliquot.engines.cache.protocol import Version
from aliquot.engines.tasks import cancel_all
from aliquot.model.errors import AliquotError
from aliquot.model.vfolders import Mount

_NEAR_ENOUGH = 0.9
"""Of what the best node has."""


class Foresight:
    def __init__(
        self,
        inventory: Inventory,
        catalogue: Catalogue,
        stores: Stores,
        binding: Binding,
        holdings: Holdings,
        filling: Filling,
        principal_of: Callable[[str], Principal],
    ) -> None:
        self._inventory, self._catalogue, self._stores = inventory, catalogue, stores
        self._binding, self._holdings, self._filling = binding, holdings, filling
        self._principal_of = principal_of
        self._near: dict[tuple[str, tuple[Mount, ...]], tuple[str, ...]] = {}
        self._near_as_of, self._is_closed = -1, False
        self._tasks: dict[tuple[str, str], asyncio.Task[None]] = {}
        """By session and node. One that is done stays, so that it is not done again."""
        self._brought: dict[tuple[str, str], set[str]] = {}

    async def close(self) -> None:
        self._is_closed = True
        await cancel_all(self._tasks.values())

    def near(self, record: SessionRecord) -> tuple[str, ...]:
        """The nodes of its pool that have the most of its data, if that is worth a thought."""
        if not record.spec.mounts:
            return ()
        if self._near_as_of != self._holdings.changes:
            self._near, self._near_as_of = {}, self._holdings.changes
        if (key := (record.spec.pool, record.spec.mounts)) not in self._near:
            self._near[key] = self._find_near(*key)
        return self._near[key]

    def _find_near(self, pool: str, mounts: Iterable[Mount]) -> tuple[str, ...]:
        sizes: Counter[str] = Counter()
        for name, entry in self._inventory.nodes.items():
            for mount in mounts if entry.pool == pool else ():
                found = (
                    each
                    for each in self._holdings.versions(name)
                    if each.overlaps(mount.vfolder, mount.path)
                )
                sizes[name] += max((each.stored for each in found), default=0)
        least = max(self._inventory.config.storage.near_data, 1)
        least = max(least, int(_NEAR_ENOUGH * max(sizes.values(), default=0)))
        return tuple(name for name, size in sizes.items() if size >= least)

    def expect(self, likely: Mapping[str, tuple[SessionRecord, Iterable[str]]]) -> None:
        """These waiting sessions, by id, will probably start soon, and on those nodes."""
        wanted = {(key, node): record for key, (record, nodes) in likely.items() for node in nodes}
        for key in self._tasks.keys() - wanted.keys():
            self._tasks.pop(key).cancel()
            del self._brought[key]
        for key, record in wanted.items():
            if key not in self._tasks and not self._is_closed:
                self._brought[key] = brought = set[str]()
                self._tasks[key] = asyncio.create_task(self._warm(record, key[1], brought))

    async def _warm(self, record: SessionRecord, node: str, brought: set[str]) -> None:
        """Whatever fails here fails again at the start, where it can be told."""
        terms = Terms(spared=partial(self._brought_to, node))
        for mount in record.spec.mounts:
            with suppress(AliquotError), ExitStack() as holds:
                owner = self._principal_of(record.owner)
                require(owner, Access.READER, vfolder := self._catalogue.find(owner, mount.vfolder))
                store = self._stores.of(vfolder)
                if self._binding.is_cached(store, node, read_only=mount.read_only):
                    found = await self._filling.bring(store, mount.path, [node], terms, holds)
                    brought |= {each.id for each in found.values() if isinstance(each, Version)}

    def _brought_to(self, node: str) -> set[str]:
        """One who waits must not drive out the data of another."""
        return {each for key, ids in self._brought.items() if key[1] == node for each in ids}
