"""The caches as the API shows them."""

import asyncio
from collections.abc import Iterator
from dataclasses import replace

from aliquot.control.access import Principal
from aliquot.control.cache.filling import Filling
from aliquot.control.cache.holdings import Holdings
from aliquot.control.cache.traffic import Traffic, Volumes
from aliquot.control.cache.warming import Warming
from aliquot.control.inventory import Inventory
from aliquot.control.vfolders.catalogue import Catalogue, may_manage
from aliquot.control.views import as_time
from aliquot.engines.cache.protocol import Version
from aliquot.model import cache_views as views
from aliquot.model.vfolders import Vfolder

_PATIENCE = 2


class CacheViews:
    def __init__(
        self,
        inventory: Inventory,
        catalogue: Catalogue,
        holdings: Holdings,
        filling: Filling,
        warming: Warming,
        volumes: Volumes,
    ) -> None:
        self._inventory, self._catalogue, self._holdings = inventory, catalogue, holdings
        self._filling, self._warming, self._volumes = filling, warming, volumes
        self._refreshing: dict[str, asyncio.Task[None]] = {}

    async def refresh(self) -> None:
        """A node that is slow or busy is shown as it was."""
        for node in self._inventory.nodes.keys() - self._refreshing.keys():
            self._refreshing[node] = asyncio.create_task(self._refresh(node))
        if self._refreshing:
            await asyncio.wait(self._refreshing.values(), timeout=_PATIENCE)

    async def _refresh(self, node: str) -> None:
        try:
            await self._holdings.refresh(node)
        finally:
            del self._refreshing[node]

    def of(self, caller: Principal) -> views.CacheView:
        readable = {each.id: each for each in self._catalogue.visible(caller, everyones=True)}
        entries = [
            self._entry(caller, readable[version.vfolder], node, version, state, problem)
            for node in self._inventory.nodes
            for version, state, problem in self._on(node)
            if version.vfolder in readable
        ]
        entries.sort(key=lambda each: (each.vfolder, each.path, each.node))
        return views.CacheView(entries=entries, tiers=self.tiers(), volumes=self.volumes())

    def tiers(self) -> list[views.TierView]:
        surveys, problems = self._holdings.surveys, self._holdings.problems
        return [
            views.TierView(
                node=node,
                tier=tier.name,
                capacity=tier.capacity,
                used=tier.used,
                problem=problems.get(node) or tier.problem,
            )
            for node in self._inventory.nodes
            for tier in (surveys[node].tiers if node in surveys else ())
        ]

    def volumes(self) -> list[views.TrafficView]:
        return [_traffic(name, traffic) for name, traffic in self._volumes.all.items()]

    def _on(self, node: str) -> Iterator[tuple[Version, views.CacheState, str | None]]:
        """Of several versions of one folder, only the latest speaks for its warm-up."""
        asked = {each.key[1:] for each in self._warming.orders if each.node == node}
        failed = {key[1:]: why for key, why in self._warming.failures.items() if key[0] == node}
        seen, under_way = set(), self._filling.under_way
        for version in sorted(self._holdings.versions(node), key=lambda each: -each.used_at):
            kind, progress = (version.dataset, version.is_lazy), under_way.get((node, version.id))
            if progress and not version.is_whole:
                yield replace(version, stored=progress.done), "warming", None
            elif kind in seen:
                yield version, "outdated", None
            elif version.is_lazy:
                yield version, "lazy", None
            elif version.dataset in asked:
                yield version, "warming", None
            else:
                yield version, "warm" if version.is_whole else "partial", failed.get(kind[0])
            seen.add(kind)
        for dataset in (asked | failed.keys()) - {each for each, is_lazy in seen if not is_lazy}:
            state: views.CacheState = "warming" if dataset in asked else "failed"
            yield Version("", *dataset, size=0, files=0), state, failed.get(dataset)

    def _entry(
        self,
        caller: Principal,
        vfolder: Vfolder,
        node: str,
        version: Version,
        state: views.CacheState,
        problem: str | None,
    ) -> views.CachedView:
        return views.CachedView(
            vfolder=vfolder.full_name,
            path=version.path,
            node=node,
            tier=version.tier or None,
            state=state,
            size=version.size,
            files=version.files,
            stored=version.stored,
            pinned=version.is_pinned,
            used_by=sorted(self._holdings.users(node).get(version.id, ())),
            used_at=as_time(version.used_at) if version.used_at else None,
            problem=problem,
            may_manage=may_manage(caller, vfolder),
        )


def _traffic(volume: str | None, traffic: Traffic) -> views.TrafficView:
    wanted = traffic.hit + traffic.missed
    return views.TrafficView(
        volume=volume,
        hit_bytes=traffic.hit,
        missed_bytes=traffic.missed,
        hit_rate=traffic.hit / wanted if wanted else None,
        fetched_bytes=traffic.fetched,
        throughput=round(traffic.throughput),
    )
