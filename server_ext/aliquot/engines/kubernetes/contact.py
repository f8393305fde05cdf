"""One connection to a node of a cluster."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, aclosing, asynccontextmanager, suppress
from dataclasses import dataclass, replace

from aliquot.engines.containers import runtime
from aliquot.engines.containers.contact import Contact
from aliquot.engines.containers.remote import Helper
from aliquot.engines.kubernetes import names, verdicts
from aliquot.engines.kubernetes.capacity import Machine
from aliquot.engines.kubernetes.cluster import Cluster
from aliquot.engines.kubernetes.gpus import Slots
from aliquot.engines.kubernetes.helpers import Archive, Helpers
from aliquot.engines.kubernetes.manifests import Manifests
from aliquot.engines.kubernetes.volumes import state_of
from aliquot.engines.protocol import Ending, MemberRef
from aliquot.model.config import ClusterNode

_KUBELETS_TIME = 15
"""It learns how a pod ended a moment after we do."""


@dataclass(eq=False)
class PodContact(Contact):
    name: str
    cluster: Cluster
    manifests: Manifests
    slots: Slots
    helpers: Helpers

    @property
    def state_path(self) -> str:
        return state_of(None)

    def visitor(self, ref: MemberRef, version: str) -> AbstractAsyncContextManager[Helper]:
        return self.helpers.visitor(ref, version)

    async def kill(self, ref: MemberRef) -> None:
        await self.cluster.pods.discard(names.of_member(ref))

    async def remove(self, ref: MemberRef) -> None:
        await self.cluster.pods.remove(names.of_member(ref))
        self.slots.forget(ref)
        # Its GPUs may have come after we did: a device plugin starts late on a new node.
        if self.cluster.config.shares or self.manifests.machine.allocatable.gpus:
            await self.slots.release_unused()

    async def explain(self, ref: MemberRef, lost: Ending) -> Ending:
        name, pods, pod = names.of_member(ref), self.cluster.pods, None
        with suppress(TimeoutError):
            async with asyncio.timeout(_KUBELETS_TIME), aclosing(pods.looks_at(name)) as looks:
                while (found := await anext(looks)) and not verdicts.has_ended(pod := found):
                    pass
        if name in self.slots.bereft:
            return replace(lost, detail="The pod that held its GPU was ended.")
        if pod := pod or pods.last_seen.get(name):
            return verdicts.ending_of(pod, lost)
        return replace(lost, detail=verdicts.deleted(name))


@asynccontextmanager
async def make_contact(
    name: str,
    config: ClusterNode,
    cluster: Cluster,
    machine: Machine,
    slots: Slots,
    archive: Archive,
) -> AsyncIterator[PodContact]:
    context = cluster.context
    runtime.check_architecture(name, machine.architecture)
    version, grace = await asyncio.to_thread(runtime.version), context.settings.stop_grace
    manifests = Manifests(
        context.installation, cluster.config, cluster.template, machine, version, grace
    )
    helpers = Helpers(name, config, cluster, manifests)
    try:
        await helpers.begin(archive)
        yield PodContact(name, cluster, manifests, slots, helpers)
    finally:
        await helpers.close()
