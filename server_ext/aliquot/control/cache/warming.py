"""Warm-ups that people ask for, and taking data out again.

A request is a file in the state folder until it has ended, so a later controller goes on with it.
"""

import asyncio
import hashlib
import logging
from collections.abc import Container, Iterable, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from aliquot.control.access import Principal
from aliquot.control.cache.filling import Filling, Terms
from aliquot.control.cache.holdings import Holdings
from aliquot.control.inventory import Inventory
from aliquot.control.vfolders import state_files
from aliquot.control.vfolders.binding import Binding
from aliquot.control.vfolders.catalogue import Catalogue, may_manage
from aliquot.control.vfolders.mounts import find_folder
from aliquot.control.vfolders.stores import Stores
from aliquot.engines.cache.protocol import Version
from aliquot.engines.protocol import Disconnected
from aliquot.engines.tasks import cancel_all
from aliquot.model.cache_requests import CachePart, EvictRequest, WarmRequest
from aliquot.model.errors import (
    AliquotError,
    Conflict,
    Forbidden,
    InvalidInput,
    Unavailable,
    quoted,
    suggestion,
)
from aliquot.model.vfolders import Vfolder
from aliquot.storage.posix import PosixTree
from aliquot.storage.tree import is_within, join

log = logging.getLogger("aliquot")

_AT_ONCE = 4
_PAUSE = 1


@dataclass(frozen=True)
class Order:
    node: str
    vfolder: str
    path: str
    tier: str | None
    pin: bool

    @property
    def key(self) -> tuple[str, str, str]:
        return self.node, self.vfolder, self.path

    @property
    def file_name(self) -> str:
        return hashlib.sha256(ascii(self.key).encode()).hexdigest()[:24]


_ORDER = TypeAdapter(Order)


class Warming:
    def __init__(
        self,
        folder: Path,
        inventory: Inventory,
        catalogue: Catalogue,
        stores: Stores,
        binding: Binding,
        holdings: Holdings,
        filling: Filling,
    ) -> None:
        folder.mkdir(exist_ok=True)
        self._files, self._inventory, self._catalogue = PosixTree(folder), inventory, catalogue
        self._stores, self._binding = stores, binding
        self._holdings, self._filling = holdings, filling
        self._places = asyncio.Semaphore(_AT_ONCE)
        self._tasks: dict[tuple[str, str, str], tuple[Order, asyncio.Task[None]]] = {}
        self.failures: dict[tuple[str, str, str], str] = {}

    @property
    def orders(self) -> list[Order]:
        return [order for order, _ in self._tasks.values()]

    def resume(self) -> None:
        for entry in list(self._files.list("")):
            with suppress(ValidationError):
                self._begin(_ORDER.validate_json(self._files.content(entry.path)))

    async def close(self) -> None:
        await cancel_all(task for _, task in self._tasks.values())

    async def warm(self, by: Principal, vfolder: Vfolder, request: WarmRequest) -> list[str]:
        """Returns the nodes on which it has begun."""
        if (request.pin or request.tier) and not may_manage(by, vfolder):
            raise Forbidden(
                f"Only those who manage {vfolder.full_name} may pin it, or name a tier."
            )
        store = self._stores.of(vfolder)
        await store.run(lambda tree: find_folder(request.path, tree))
        nodes = [each for each in self._named(request) if self._binding.is_cached(store, each)]
        if not nodes:
            raise Conflict(
                f"{vfolder.full_name} is not cached: sessions read its own folder. For a NAS, "
                "an administrator can set `cache = true` on its volume."
            )
        for node in nodes:
            tiers = self._inventory.nodes[node].config.tiers(self._inventory.config.storage.cache)
            if request.tier and request.tier not in (names := [each.tier for each in tiers]):
                has = ", ".join(names) or "none"
                raise InvalidInput(
                    f"tier: the cache of {node} has no {request.tier}. It has {has}."
                )
        for node in nodes:
            order = Order(node, vfolder.id, request.path, request.tier, request.pin)
            for old in (each for each in self.orders if each.key == order.key):
                order = replace(order, tier=order.tier or old.tier, pin=order.pin or old.pin)
            await self._give(order)
        self._catalogue.announce()
        return nodes

    async def _give(self, order: Order) -> None:
        """In place of an earlier one."""
        await self._stop([order.key])
        state_files.write(self._files.root / order.file_name, [_ORDER.dump_json(order)])
        self._begin(order)

    def _named(self, part: CachePart) -> Sequence[str]:
        for name in part.nodes:
            if name not in (known := self._inventory.nodes):
                raise InvalidInput(f"There is no node {quoted(name)}. {suggestion(name, known)}")
        return list(dict.fromkeys(part.nodes or self._inventory.nodes))

    def _begin(self, order: Order) -> None:
        self.failures.pop(order.key, None)
        if order.key not in self._tasks:
            self._tasks[order.key] = order, asyncio.create_task(self._carry_out(order))

    async def _carry_out(self, order: Order) -> None:
        try:
            async with self._places:
                await self._bring(order)
        except AliquotError as error:
            self.failures[order.key] = error.message
        except Exception as error:
            log.exception("Warming the cache of %s failed.", order.node)
            self.failures[order.key] = f"It failed: {error!r}."
        self._forget(order)

    async def _bring(self, order: Order) -> None:
        terms = Terms(tier=order.tier, pin=order.pin)
        while True:
            await self._holdings.refresh(order.node)
            if problem := self._holdings.problems.get(order.node):  # Others wait for its place.
                raise Unavailable(problem)
            store = self._stores.of(self._catalogue.get(order.vfolder))
            with suppress(Disconnected), ExitStack() as holds:
                found = await self._filling.bring(store, order.path, [order.node], terms, holds)
                if isinstance(outcome := found[order.node], AliquotError):
                    raise outcome
                return
            await asyncio.sleep(_PAUSE)

    def _forget(self, order: Order) -> None:
        self._tasks.pop(order.key, None)
        with suppress(OSError):
            self._files.remove(order.file_name)
        self._catalogue.announce()

    async def _stop(self, keys: Iterable[tuple[str, str, str]]) -> None:
        running = [self._tasks[key] for key in keys if key in self._tasks]
        await cancel_all(task for _, task in running)
        for order, _ in running:
            self._forget(order)

    async def unpin(self, vfolder: Vfolder, part: CachePart) -> None:
        for order in self._orders_of(vfolder, part):
            if order.pin:
                await self._give(replace(order, pin=False))
        for node in self._named(part):
            await self._holdings.refresh(node)
            found = _within(self._holdings.versions(node), vfolder, part)
            if pinned := [each.id for each in found if each.is_pinned]:
                await self._holdings.cache_of(node).unpin(pinned)
                await self._holdings.refresh(node)
        for node in self._named(part):
            for whole in self._around(node, vfolder, part):
                if whole.is_pinned:
                    name = join(vfolder.full_name, whole.path)
                    raise Conflict(f"On {node} it is pinned as a part of {name}. Unpin that.")

    def forget(self, vfolder_id: str, nodes: Container[str]) -> None:
        """Its failures."""
        for key in [each for each in self.failures if each[0] in nodes and each[1] == vfolder_id]:
            del self.failures[key]

    async def evict(self, vfolder: Vfolder, request: EvictRequest) -> None:
        """It takes all that it may, and then says what it has left."""
        nodes, left = self._named(request), list[str]()
        await self._stop([order.key for order in self._orders_of(vfolder, request)])
        self.forget(vfolder.id, nodes)

        def chosen(versions: Iterable[Version]) -> Iterator[Version]:
            found = _within(versions, vfolder, request)
            return (each for each in found if request.unpin or not each.is_pinned)

        for node in nodes:
            try:
                await self._holdings.evict(node, chosen)
            except AliquotError as error:
                if _within(self._holdings.versions(node), vfolder, request):
                    left.append(error.message)
                continue
            for whole in self._around(node, vfolder, request):
                name = join(vfolder.full_name, whole.path)
                left.append(f"On {node} it stays as a part of {name}. Evict that.")
            users = self._holdings.users(node)
            for version in _within(self._holdings.versions(node), vfolder, request):
                name = join(vfolder.full_name, version.path)
                why = "it is being fetched for a session"
                if version.id in users:
                    why = f"it is in use by {', '.join(sorted(users[version.id])[:5])}"
                elif version.is_pinned and not request.unpin:
                    why = "it is pinned. Add --unpin"
                left.append(f"{name} stays on {node}: {why}.")
        self._catalogue.announce()
        if left:
            raise Conflict(" ".join(left[:5]), "in-use")

    def _around(self, node: str, vfolder: Vfolder, part: CachePart) -> list[Version]:
        found = (v for v in self._holdings.versions(node) if v.overlaps(vfolder.id, part.path))
        return [each for each in found if not is_within(each.path, part.path)]

    def _orders_of(self, vfolder: Vfolder, part: CachePart) -> list[Order]:
        nodes = self._named(part)
        ours = (each for each in self.orders if each.vfolder == vfolder.id and each.node in nodes)
        return [each for each in ours if is_within(each.path, part.path)]


def _within(versions: Iterable[Version], vfolder: Vfolder, part: CachePart) -> list[Version]:
    return [v for v in versions if v.vfolder == vfolder.id and is_within(v.path, part.path)]
