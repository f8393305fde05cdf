"""How much each vfolder holds, and whether more may be written.

What goes through the controller is counted as it goes. What members write to a bound mount is found
by walking the folder, which also restores its ownership.
"""

import asyncio
import logging
import time
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager

from aliquot.control.vfolders.catalogue import Catalogue
from aliquot.control.vfolders.stores import Store, Stores
from aliquot.model.errors import AliquotError, Conflict
from aliquot.model.quantities import format_size
from aliquot.model.vfolders import Vfolder
from aliquot.storage.copying import Amount
from aliquot.storage.posix import PosixTree
from aliquot.storage.tree import Tree

log = logging.getLogger("aliquot")

_REST = 20
"""A folder is walked unasked for at most this part of the time."""
_FRESH_FOR = 5


class Usage:
    def __init__(self, catalogue: Catalogue, stores: Stores) -> None:
        self._catalogue, self._stores = catalogue, stores
        self._reserved: Counter[str] = Counter()
        self._written: dict[str, Amount] = defaultdict(Amount)
        """Ever, through this controller."""
        self._walks: dict[str, asyncio.Task[None]] = {}
        self._is_due: set[str] = set()
        self._walked: dict[str, tuple[float, float]] = {}
        """When the last walk of this controller's ended, and how long it took."""
        self._is_closed = False
        self.on_measured: Callable[[Vfolder], object] = lambda _vfolder: None

    def close(self) -> None:
        self._is_closed = True
        for walk in self._walks.values():
            walk.cancel()

    def add(self, vfolder_id: str, change: Amount) -> None:
        self._written[vfolder_id] = self._written[vfolder_id].plus(change)
        if vfolder := self._catalogue.all.get(vfolder_id):
            size, files = Amount(vfolder.size, vfolder.files).plus(change)
            self._catalogue.count(vfolder_id, size=max(0, size), files=max(0, files))

    def is_limited(self, vfolder: Vfolder) -> bool:
        return bool(self._limits(vfolder))

    def excess(self, vfolder: Vfolder, growth: int = 0) -> str | None:
        """In words, going by the figures as they are."""
        for whose, limit, together in self._limits(self._catalogue.get(vfolder.id)):
            used = sum(each.size + self._reserved[each.id] for each in together)
            if used + growth > limit:
                more = f", so {format_size(growth)} more does not fit" if growth else ""
                return (
                    f"The quota of {whose} is {format_size(limit)}, and {format_size(used)} is "
                    f"used{more}. Remove files, or ask an administrator for more."
                )
        return None

    async def check(self, vfolder: Vfolder, growth: int) -> None:
        """Nothing is refused, or first allowed, on figures that may be out of date."""
        for _, _, together in self._limits(vfolder) if growth > 0 else ():
            since = time.monotonic() - _FRESH_FOR if self.excess(vfolder, growth) else -1
            for each in together:
                if self._walked.get(each.id, (-2, 0))[0] < since:
                    await self.measure(each.id)
        if growth > 0 and (why := self.excess(vfolder, growth)):
            raise Conflict(why, "quota")

    @asynccontextmanager
    async def reserve(self, vfolder: Vfolder, growth: int, credit: int = 0) -> AsyncIterator[None]:
        """`credit` is what is about to be removed."""
        await self.check(vfolder, growth - credit)
        self._reserved[vfolder.id] += max(0, growth)
        try:
            yield
        finally:
            self._reserved[vfolder.id] -= max(0, growth)

    async def measure(self, vfolder_id: str) -> None:
        await asyncio.shield(self.measure_soon(vfolder_id))

    def measure_soon(self, vfolder_id: str) -> "asyncio.Task[None]":
        """By a walk that begins after this call. One serves all who ask before it does."""
        self._is_due.add(vfolder_id)
        if vfolder_id not in self._walks:
            self._walks[vfolder_id] = asyncio.create_task(self._walk_while_due(vfolder_id))
        return self._walks[vfolder_id]

    def measure_if_rested(self, vfolder_id: str) -> None:
        ended, took = self._walked.get(vfolder_id, (0, 0))
        if vfolder_id not in self._walks and time.monotonic() - ended >= _REST * took:
            self.measure_soon(vfolder_id)

    async def settle(self, vfolder_ids: Iterable[str], patience: float | None) -> None:
        """Wait for the walks that are under way."""
        if walks := [self._walks[each] for each in vfolder_ids if each in self._walks]:
            await asyncio.wait(walks, timeout=patience)

    async def _walk_while_due(self, vfolder_id: str) -> None:
        try:
            while vfolder_id in self._is_due:
                self._is_due.remove(vfolder_id)
                await self._walk(self._stores.of(self._catalogue.get(vfolder_id)))
        except AliquotError as error:
            log.warning("The vfolder %s cannot be measured. %s", vfolder_id, error)
        finally:
            del self._walks[vfolder_id]

    async def _walk(self, store: Store) -> None:
        vfolder_id, began = store.vfolder.id, time.monotonic()
        before = self._written[vfolder_id]
        found = await store.run(lambda tree: self._count(tree, store.vfolder))
        # The walk may have seen some of that already. Too much is the safer error.
        size, files = found.plus(self._written[vfolder_id]).plus(before, -1)
        figures = {"size": max(size, found.size), "files": max(files, found.files)}
        self._catalogue.count(vfolder_id, **figures, measured_at=time.time())
        self._walked[vfolder_id] = time.monotonic(), time.monotonic() - began
        self.on_measured(self._catalogue.get(vfolder_id))

    def _count(self, tree: Tree, vfolder: Vfolder) -> Amount:
        total = Amount()
        is_ours = vfolder.volume is not None
        for entry in tree.tidy() if is_ours and isinstance(tree, PosixTree) else tree.walk(""):
            total = total.plus(Amount.of(entry))
            if self._is_closed:
                break
        return total

    def _limits(self, vfolder: Vfolder) -> list[tuple[str, int, list[Vfolder]]]:
        limits = [(vfolder.full_name, vfolder.quota, [vfolder])] if vfolder.quota else []
        volume = self._stores.volumes.get(vfolder.volume or "")
        if volume and volume.owner_quota:
            place = vfolder.owner, vfolder.volume
            theirs = [v for v in self._catalogue.all.values() if (v.owner, v.volume) == place]
            whose = f"{vfolder.owner} on the volume {vfolder.volume}, its trash included,"
            limits.append((whose, volume.owner_quota, theirs))
        return limits
