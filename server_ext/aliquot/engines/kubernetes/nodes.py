"""The nodes of all attached clusters, as they come, change and go."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial

from aliquot.engines.cache.tiers import memory_problem
from aliquot.engines.containers.link import Link
from aliquot.engines.containers.nodes import Nodes
from aliquot.engines.containers.records import Records
from aliquot.engines.kubernetes.capacity import Machine, conditions_of, topology_of
from aliquot.engines.kubernetes.cluster import Cluster
from aliquot.engines.kubernetes.contact import PodContact, make_contact
from aliquot.engines.kubernetes.gpus import Slots
from aliquot.engines.kubernetes.helpers import Archive
from aliquot.engines.protocol import EngineContext, EngineError
from aliquot.model.conditions import Conditions
from aliquot.model.config import ClusterNode
from aliquot.model.topology import Topology

log = logging.getLogger("aliquot")

_WAIT_FOR_CLUSTER = 10
_TIDYING = 10


@dataclass
class Site:
    """One node."""

    cluster: Cluster
    machine: Machine
    slots: Slots
    topology: Topology
    told: tuple[Topology, Conditions] | None = None


def _config_of(cluster: Cluster) -> ClusterNode:
    config = cluster.config
    return ClusterNode(
        engine=config.engine,
        pool=config.pool,
        labels={"cluster": cluster.name, **config.labels},
        shared=config.shared,
        cache=config.cache,
        cluster=cluster.name,
        claimed=tuple(config.claims),
    )


class KubernetesNodes(Nodes[PodContact]):
    def __init__(self, context: EngineContext, records: Records) -> None:
        super().__init__(context, records)
        self.clusters = {name: Cluster(name, context) for name in context.clusters}
        self.sites: dict[str, Site] = {}
        self._archive = Archive(context.state_folder)
        self._empty: set[str] = set()
        """A cluster with no node is shown as one, which says why."""
        self._gone: set[asyncio.Task[None]] = set()

    async def probe(self) -> dict[str, Topology]:
        for cluster in self.clusters.values():
            cluster.follow(partial(self._review, cluster))
        for cluster in self.clusters.values():
            with suppress(TimeoutError):
                await asyncio.wait_for(cluster.first_try.wait(), _WAIT_FOR_CLUSTER)
            self._review(cluster, None)
        await asyncio.gather(*map(self._await_first_try, self._links.values()))
        return {name: site.topology for name, site in self.sites.items()}

    async def close(self) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(_TIDYING):
                leaving = (node.helpers.leave_if_vacant() for node in self.answering())
                await asyncio.gather(*leaving, return_exceptions=True)
        self.sites.clear()
        await asyncio.gather(super().close(), *(each.close() for each in self.clusters.values()))

    def conditions(self, name: str) -> Conditions:
        if (site := self.sites.get(name)) is None:
            problem = self.clusters[name].problem if name in self._empty else "It has gone."
            return Conditions(unreachable=problem or "No node of that cluster has its `selector`.")
        tenants = site.cluster.tenants_of(site.machine.name)
        found = conditions_of(site.machine, site.topology, tenants, site.slots.promised)
        if self._is_left_alone(name):
            return found
        tiers = _config_of(site.cluster).tiers(self._context.default_tiers)
        closed = found.closed or memory_problem(name, tiers, site.topology.memory)
        return replace(found, closed=closed, unreachable=site.cluster.problem or self.problem(name))

    def notify(self, name: str) -> None:
        if (site := self.sites.get(name)) is None:
            return
        if self[name].contact and not self._records.topology(name):
            self._records.keep_topology(name, site.topology)
        if (now := (site.topology, self.conditions(name))) != site.told:
            site.told = now
            self._context.announce(name, (_config_of(site.cluster), site.topology))

    async def let_go(self) -> None:
        """Of the nodes that are no longer selected, once nothing of ours is on them."""
        for node in self.answering():
            site = self.sites.get(node.name)
            if site and not site.machine.is_selected and await node.helpers.leave_if_vacant():
                self._drop(node.name)
                self._review(site.cluster, None)

    def _review(self, cluster: Cluster, machine: str | None) -> None:
        ours = {site.machine.name for site in self.sites.values() if site.cluster is cluster}
        for each in [machine] if machine else sorted({*cluster.machines, *ours}):
            self._review_one(cluster, each)
        is_empty = not any(site.cluster is cluster for site in self.sites.values())
        if is_empty and cluster.name not in self.sites:
            self._empty.add(cluster.name)
            if machine is None or machine in ours:
                self._context.announce(cluster.name, (_config_of(cluster), Topology(())))
        elif cluster.name in self._empty:
            self._empty.remove(cluster.name)
            if cluster.name not in self.sites:
                self._context.announce(cluster.name, None)

    def _review_one(self, cluster: Cluster, theirs: str) -> None:
        name, machine = f"{cluster.config.prefix or ''}{theirs}", cluster.machines.get(theirs)
        site = self.sites.get(name)
        if site and site.cluster is not cluster:
            if machine and machine.is_selected:
                log.warning("Two clusters have a node %s. Give one a `prefix`.", name)
            return
        if machine is None:
            if site:
                self._drop(name)
            return
        if not (site or machine.is_selected or self._is_known(name, cluster)):
            return
        topology = topology_of(name, machine, cluster.tenants_of(theirs), cluster.config.shares)
        if site is None:
            site = self.sites[name] = Site(cluster, machine, Slots(cluster, theirs), topology)
            connect, grace = partial(self._connect, name, site), self._context.settings.node_grace
            self._links[name] = Link(name, connect, grace, partial(self.notify, name))
        site.machine, site.topology = machine, topology
        # Not at once: amid a new list of pods, a member may come before its holder.
        cluster.meanwhile(site.slots.end_the_bereft())
        self.notify(name)

    def _is_known(self, name: str, cluster: Cluster) -> bool:
        """A helper has been there, so members may be. Two clusters may be parts of one."""
        others = (each for each in self.clusters.values() if each is not cluster)
        theirs = name.removeprefix(cluster.config.prefix or "")
        is_anothers = any((m := e.machines.get(theirs)) and m.is_selected for e in others)
        return not is_anothers and self._records.topology(name) is not None

    def _is_left_alone(self, name: str) -> bool:
        """Not even a helper goes where we have never been welcome, such as a control plane."""
        site = self.sites[name]
        return bool(site.machine.closed) and not self._is_known(name, site.cluster)

    @asynccontextmanager
    async def _connect(self, name: str, site: Site) -> AsyncIterator[PodContact]:
        cluster = site.cluster
        await cluster.first_try.wait()
        if why := cluster.problem or (self._is_left_alone(name) and site.machine.closed):
            raise EngineError(why)
        parts = _config_of(cluster), cluster, site.machine, site.slots, self._archive
        async with make_contact(name, *parts) as contact:
            yield contact

    def _drop(self, name: str) -> None:
        del self.sites[name]
        self._gone.add(closing := self._links.pop(name).close())
        closing.add_done_callback(self._gone.discard)
        self._records.forget_topology(name)
        self._context.announce(name, None)
