"""Bringing a folder's present version into nodes' caches."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Collection, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, ExitStack, aclosing
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

from aliquot.control.cache.holdings import Holdings
from aliquot.control.cache.listing import Listing, Listings
from aliquot.control.cache.traffic import Volumes
from aliquot.control.vfolders.files import each_of
from aliquot.control.vfolders.stores import Store
from aliquot.control.vfolders.turns import Claim, Turns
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
        """By node and version."""
        self._turns, self._overlaps, self._fills = Turns(), Turns(), 0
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
        wanted = replace(listing.version, tier=terms.tier or "", is_pinned=terms.pin)
        async with self._turns.take(Claim(f"{node} {wanted.vfolder}", wanted.path)):
            try:
                admission = await self._fetch(node, store, listing, wanted, terms, holds)
            except EngineError as error:
                if error.code == NO_ROOM and terms.may_be_lazy:
                    lazy = replace(wanted, id=f"{wanted.id}-lazy", allowance=2 * wanted.size)
                    return (await self._holdings.admit(node, lazy, listing.packed, holds)).version
                if error.code in (NO_ROOM, NO_CACHE):
                    return error
                raise
        if terms.is_for_session:
            traffic, version = self._volumes.of(store.vfolder), admission.version
            traffic.hit += version.stored
            traffic.missed += version.size - version.stored
        return admission.version

    async def _fetch(
        self,
        node: str,
        store: Store,
        listing: Listing,
        wanted: Version,
        terms: Terms,
        holds: ExitStack,
    ) -> Admission:
        """Of two whose folders overlap, the second finds there what the first has fetched. One
        that lacks nothing does not wait for that."""
        admit = partial(self._holdings.admit, node, wanted, listing.packed, holds)
        fills, admission = self._fills, await admit(terms.spared())
        async with AsyncExitStack() as turn:
            if admission.missing:
                claim = Claim(f"{node} {wanted.vfolder}", wanted.path, is_whole=True)
                await turn.enter_async_context(self._overlaps.take(claim))
                if self._fills != fills:
                    admission = await admit(terms.spared())
            await self._fill(node, store, listing, admission)
        return admission

    def progress_of(self, node: str, vfolder: str, path: str) -> Progress | None:
        """That may be another's, for whose end it has to wait."""
        for (there, _), progress in self.under_way.items():
            if there == node and progress.version.overlaps(vfolder, path):
                return progress
        return None

    async def _fill(self, node: str, store: Store, listing: Listing, admission: Admission) -> None:
        version, key = admission.version, (node, admission.version.id)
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
            self._fills += bool(admission.missing)
            self._announce()

    def tell(self) -> None:
        """Have listeners look again, but not too often."""
        if time.monotonic() - self._announced_at > _NEWS_INTERVAL:
            self._announced_at = time.monotonic()
            self._announce()
