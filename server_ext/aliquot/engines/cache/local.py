"""The cache of a node, where it is a folder of this machine."""

import errno
from collections.abc import AsyncIterable, Callable, Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TypeVar

from aliquot.engines.cache.blocks import Door
from aliquot.engines.cache.folder import Arrival
from aliquot.engines.cache.protocol import Admission, Supplier, Survey, Version
from aliquot.engines.cache.shelves import Shelves
from aliquot.engines.cache.tiers import Tier
from aliquot.engines.protocol import CHANGED, EngineContext, EngineError
from aliquot.engines.threads import to_the_end
from aliquot.model.config import TIERS, TierConfig
from aliquot.model.states import Reason

T = TypeVar("T")

_THREAD = ThreadPoolExecutor(1, "aliquot-cache")
"""It makes every change, in the order asked, so none needs a lock. Simulated nodes share it."""


class LocalCache:
    def __init__(self, context: EngineContext, node: str, tiers: Sequence[TierConfig]) -> None:
        def folder_of(tier: TierConfig) -> Path:
            if tier.folder is None:
                return context.state_folder / "cache" / node / tier.tier
            return Path(tier.folder, f"aliquot-{context.installation[:12]}-{node}-{tier.tier}")

        ordered = sorted(tiers, key=lambda tier: TIERS.index(tier.tier))
        self._node, self._shelves = node, Shelves(node, [Tier(t, folder_of(t)) for t in ordered])
        self._arrivals: dict[str, Arrival] = {}
        self._doors: dict[str, Door] = {}

    async def survey(self) -> Survey:
        found = await self._do(self._shelves.survey)
        versions = [
            replace(each, stored=self._doors[each.id].stored) if each.id in self._doors else each
            for each in found.versions
        ]
        return replace(found, versions=versions)

    async def admit(self, wanted: Version, manifest: bytes, keep: Collection[str]) -> Admission:
        arrival = await self._do(partial(self._shelves.admit, wanted, manifest, keep))
        self._arrivals = {name: each for name, each in self._arrivals.items() if name in keep}
        if not wanted.is_lazy:
            self._arrivals[wanted.id] = arrival
        return arrival.admission

    async def fill(self, version: str, content: AsyncIterable[bytes]) -> None:
        if (arrival := self._arrivals.pop(version, None)) is None:
            raise self._lost()
        try:
            async for data in content:
                await self._do(partial(arrival.feed, data))
        except BaseException:
            with suppress(EngineError):
                await self._do(arrival.pause)
            raise
        if not await self._do(arrival.end):
            raise self._lost()

    async def serve(self, version: str, supplier: Supplier) -> None:
        if not (found := await self._do(partial(self._shelves.named, [version]))):
            raise self._lost()
        self._doors[version] = door = Door(found[0], supplier)
        try:
            await door.serve()
        except OSError as error:
            raise self._failure(error) from None
        finally:
            if self._doors.get(version) is door:
                del self._doors[version]
            with suppress(EngineError):
                await self._do(partial(found[0].note, stored=door.stored))

    async def unpin(self, versions: Collection[str]) -> None:
        def work() -> None:
            for folder in self._shelves.named(versions):
                folder.note(is_pinned=False)

        await self._do(work)

    async def remove(self, versions: Collection[str]) -> None:
        def work() -> None:
            for folder in self._shelves.named(versions):
                self._shelves.remove(folder)

        await self._do(work)

    async def _do(self, work: Callable[[], T]) -> T:
        try:
            return await to_the_end(work, _THREAD)
        except OSError as error:
            raise self._failure(error) from None

    def _failure(self, error: OSError) -> EngineError:
        code = Reason.DISK_FULL if error.errno in (errno.ENOSPC, errno.EDQUOT) else None
        return EngineError(f"The cache of {self._node} failed: {error.strerror or error}.", code)

    def _lost(self) -> EngineError:
        return EngineError(f"The cache of {self._node} has lost it meanwhile.", CHANGED)
