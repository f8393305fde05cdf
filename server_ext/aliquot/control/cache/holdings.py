"""What each node's cache holds, as last heard, and what must stay there."""

import asyncio
import logging
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace

from aliquot.control.inventory import Inventory
from aliquot.control.vfolders.catalogue import Catalogue
from aliquot.control.vfolders.mounted import Mounted
from aliquot.engines.cache.protocol import Admission, Cache, Survey, Version
from aliquot.engines.protocol import EngineError, NodeLost
from aliquot.engines.tasks import cancel_all

log = logging.getLogger("aliquot")


class Holdings:
    def __init__(self, inventory: Inventory, catalogue: Catalogue, mounted: Mounted) -> None:
        self._inventory, self._catalogue, self._mounted = inventory, catalogue, mounted
        self.surveys: dict[str, Survey] = {}
        self.problems: dict[str, str] = {}
        """Why a node's is out of date."""
        self.changes = 0
        self._held: dict[str, Counter[str]] = defaultdict(Counter)
        self._turns: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._due: set[str] = set()
        self._void: set[str] = set()
        self._tidying: dict[str, asyncio.Task[None]] = {}
        self._is_closed = False

    async def close(self) -> None:
        self._is_closed = True
        await cancel_all(self._tidying.values())

    def cache_of(self, node: str) -> Cache:
        if (entry := self._inventory.nodes.get(node)) is None:
            raise NodeLost(f"The node {node} is no longer in the configuration.")
        return self._inventory.engines[entry.engine].cache_of(node)

    def versions(self, node: str) -> Iterable[Version]:
        return self.surveys[node].versions if node in self.surveys else ()

    def users(self, node: str) -> dict[str, set[str]]:
        """The ids of sessions, by those of versions."""
        found = defaultdict(set)
        for journal in self._mounted.all:
            if journal.header.member.node == node:
                for version in journal.versions_in_use.values():
                    found[version.id].add(journal.header.member.session)
        return found

    def kept(self, node: str) -> set[str]:
        return {*self.users(node), *+self._held[node]}

    @contextmanager
    def holding(self, node: str, version: str) -> Iterator[None]:
        self._held[node][version] += 1
        try:
            yield
        finally:
            self._held[node] -= Counter([version])
            self.tidy_soon(node)

    async def admit(
        self,
        node: str,
        wanted: Version,
        packed: bytes,
        holds: ExitStack,
        spared: Iterable[str] = (),
    ) -> Admission:
        """It then stays for as long as `holds` lasts."""
        async with self._turns[node]:
            keep = {*self.kept(node), *spared}
            admission = await self.cache_of(node).admit(wanted, packed, keep)
            self._void.discard(wanted.id)
            holds.enter_context(self.holding(node, wanted.id))
            await self._survey(node)
        return admission

    async def evict(
        self, node: str, choose: Callable[[Iterable[Version]], Iterable[Version]]
    ) -> None:
        """Of those that it chooses, what is not in use."""
        async with self._turns[node]:
            await self._survey(node)
            chosen = {each.id for each in choose(self.versions(node))} - self.kept(node)
            if chosen:
                await self.cache_of(node).remove(chosen)
                await self._survey(node)

    async def refresh(self, node: str) -> None:
        """A node that does not answer is left with its problem."""
        with suppress(EngineError):
            await self._survey(node)

    async def _survey(self, node: str) -> None:
        try:
            survey = await self.cache_of(node).survey()
        except EngineError as error:
            self.problems[node] = error.message
            raise
        self.problems.pop(node, None)
        before, self.surveys[node] = self.versions(node), survey
        self.changes += list(before) != list(survey.versions)
        # A listener asks again at once, so what keeps growing must not be news by itself.
        if [replace(v, stored=0) for v in before] != [
            replace(v, stored=0) for v in survey.versions
        ]:
            self._catalogue.announce()

    def forget(self, vfolder_id: str) -> None:
        """Its versions, pinned or not."""
        for node in list(self.surveys):
            if found := {each.id for each in self.versions(node) if each.vfolder == vfolder_id}:
                self._void |= found
                self.tidy_soon(node)

    def tidy_soon(self, node: str) -> None:
        """Remove what no session will be given again."""
        self._due.add(node)
        if node not in self._tidying and not self._is_closed:
            self._tidying[node] = asyncio.create_task(self._tidy(node))

    async def _tidy(self, node: str) -> None:
        try:
            while node in self._due:
                self._due.remove(node)
                await self.evict(node, self._useless)
        except EngineError as error:
            log.info("The cache of %s is not tidied yet. %s", node, error)
        finally:
            del self._tidying[node]

    def _useless(self, versions: Iterable[Version]) -> Iterator[Version]:
        seen = set()
        for each in sorted(versions, key=lambda each: -each.used_at):
            is_superseded = (key := (each.dataset, each.is_lazy)) in seen and not each.is_pinned
            vfolder = self._catalogue.all.get(each.vfolder)
            if is_superseded or each.id in self._void or not vfolder or vfolder.trashed_at:
                yield each
            seen.add(key)
