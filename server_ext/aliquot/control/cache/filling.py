"""Bringing a folder's present version into nodes' caches."""

import asyncio
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Collection, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, aclosing
from dataclasses import dataclass, replace
from typing import NamedTuple

from aliquot.control.cache.holdings import Holdings
from aliquot.control.cache.listing import Listing, Listings
from aliquot.control.cache.traffic import Volumes
from aliquot.control.vfolders.files import each_of
from aliquot.control.vfolders.stores import Store
from aliquot.engines.cache.protocol import NO_CACHE, NO_ROOM, Admission, Version
from aliquot.engines.protocol import CHANGED, EngineError
from aliquot.model.errors import AliquotError
from aliquot.storage import bulk

_TRIES = 4
_NEWS_INTERVAL = 1


@dataclass(frozen=True)
class Terms:
    is_for_session: bool = False
    """It counts as a hit or a miss."""
    may_be_lazy: bool = False
    tier: str | None = None
    pin: bool = False
    spared: Callable[[], Iterable[str]] = tuple
    """Versions that it may not drive out, though they are not in use."""


class Progress(NamedTuple):
    version: Version
    done: int


Outcome = Version | AliquotError
"""The error says why a cache does not take it, though all is well."""


class Filling:
    def __init__(self, holdings: Holdings, volumes: Volumes, announce: Callable[[], None]) -> None:
        self._holdings, self._volumes, self._announce = holdings, volumes, announce
        self.listings = Listings()
        self.under_way: dict[tuple[str, str], Progress] = {}
        """By node and vfolder."""
        self._turns: dict[tuple[str, str], asyncio.Lock] = defaultdict(asyncio.Lock)
        self._announced_at = 0.0

    async def bring(
        self, store: Store, path: str, nodes: Collection[str], terms: Terms, holds: ExitStack
    ) -> Mapping[str, Outcome]:
        """All get the same version, which stays for as long as `holds` lasts."""
        for _ in range(_TRIES):
            listing = await self.listings.take(store, path)
            with ExitStack() as ours:
                try:
                    async with asyncio.TaskGroup() as group:
                        works = (self._on(node, store, listing, terms, ours) for node in nodes)
                        tasks = list(map(group.create_task, works))
                except ExceptionGroup as errors:
                    failure = errors.exceptions[0]
                    if not (isinstance(failure, AliquotError) and failure.code == CHANGED):
                        raise failure from None
                else:
                    holds.enter_context(ours.pop_all())
                    return {node: task.result() for node, task in zip(nodes, tasks, strict=True)}
        restless = EngineError(f"It keeps changing while it is fetched. {failure}", CHANGED)
        return dict.fromkeys(nodes, restless)

    async def _on(
        self, node: str, store: Store, listing: Listing, terms: Terms, holds: ExitStack
    ) -> Outcome:
        """Whoever comes second finds there what the first has fetched."""
        wanted = replace(listing.version, tier=terms.tier or "", is_pinned=terms.pin)
        async with self._turns[node, store.vfolder.id]:
            try:
                spared = terms.spared()
                admission = await self._holdings.admit(node, wanted, listing.packed, holds, spared)
            except EngineError as error:
                if error.code == NO_ROOM and terms.may_be_lazy:
                    lazy = replace(wanted, id=f"{wanted.id}-lazy", allowance=2 * wanted.size)
                    return (await self._holdings.admit(node, lazy, listing.packed, holds)).version
                if error.code in (NO_ROOM, NO_CACHE):
                    return error
                raise
            await self._fill(node, store, listing, admission)
        if terms.is_for_session:
            traffic, version = self._volumes.of(store.vfolder), admission.version
            traffic.hit += version.stored
            traffic.missed += version.size - version.stored
        return admission.version

    async def _fill(self, node: str, store: Store, listing: Listing, admission: Admission) -> None:
        version, key = admission.version, (node, store.vfolder.id)
        files = ((listing.entry(each), admission.begun.get(each, 0)) for each in admission.missing)
        threads = ThreadPoolExecutor(bulk.THREADS, "aliquot-fetch")

        async def content() -> AsyncIterator[bytes]:
            pieces = await store.run(lambda tree: bulk.contents(tree, files, threads))
            async with aclosing(each_of(store, pieces)) as arriving:
                async for piece in arriving:
                    self._volumes.of(store.vfolder).note_fetched(len(piece))
                    yield piece
                    self.under_way[key] = Progress(version, self.under_way[key].done + len(piece))
                    self.tell()

        self.under_way[key] = Progress(version, version.stored)
        try:
            await self._holdings.cache_of(node).fill(version.id, content())
            await self._holdings.refresh(node)
        finally:
            threads.shutdown(wait=False, cancel_futures=True)
            del self.under_way[key]
            self._announce()

    def tell(self) -> None:
        """Have listeners look again, but not too often."""
        if time.monotonic() - self._announced_at > _NEWS_INTERVAL:
            self._announced_at = time.monotonic()
            self._announce()
