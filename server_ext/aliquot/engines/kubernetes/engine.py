"""The Kubernetes engine, for all attached clusters."""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime, timedelta

from aliquot.engines.containers.engine import ContainerEngine
from aliquot.engines.containers.records import Records
from aliquot.engines.kubernetes import names, starting
from aliquot.engines.kubernetes.cluster import Cluster
from aliquot.engines.kubernetes.contact import PodContact
from aliquot.engines.kubernetes.nodes import KubernetesNodes
from aliquot.engines.protocol import (
    Disconnected,
    EngineContext,
    EngineError,
    MemberRef,
    MemberSpec,
    MemberStatus,
    NodeStats,
    Prepared,
    Taken,
)
from aliquot.model.config import NodeConfig, PoolConfig
from aliquot.model.errors import InvalidInput
from aliquot.model.resources import Grant
from aliquot.model.states import Reason
from aliquot.model.team import UnixAccount
from aliquot.model.topology import Topology

log = logging.getLogger("aliquot")

_MOST_REJECTIONS = 3
"""Of one session, for lack of room. Beyond that it is no race, but something that we do not see."""
_KUBELETS_LAG = 2
"""It counts a pod for a moment after the API server has let go of it."""
_LEFT_OVER_AFTER = timedelta(hours=1)
"""An attempt's policy comes before its pods, which may wait for a holder's image."""
_REQUESTS_LIFE = 90
"""By then an API server has carried out a request, or given it up."""
_LONGEST_REPEAT = 30
"""Every engine's search for strays waits for it."""


class KubernetesEngine(ContainerEngine[PodContact]):
    _nodes: KubernetesNodes

    def __init__(self, context: EngineContext) -> None:
        records = Records(context.state_folder)
        super().__init__(KubernetesNodes(context, records), records)
        self._installation = context.installation
        self._grants: dict[MemberRef, Grant] = {}
        self._rejections: Counter[str] = Counter()
        self._interrupted: set[MemberRef] = set()
        """A request of their start went unanswered, so their pod or its holder may yet appear."""
        self._in_doubt: dict[MemberRef, float] = {}
        """Those of them that were torn down, and until when that is to be repeated."""
        self._repeating = asyncio.Lock()

    async def add_node(self, name: str, config: NodeConfig, pool: PoolConfig) -> Topology:
        raise InvalidInput("A cluster's nodes are those that its `selector` finds.")

    def remove_node(self, name: str) -> None:
        raise InvalidInput("A cluster's nodes are those that its `selector` finds.")

    def refusal_of(self, account: UnixAccount) -> str | None:
        return None

    async def stats(self, node: str, members: Sequence[MemberRef]) -> NodeStats:
        is_worth_asking = members and node in self._nodes.sites
        found = await super().stats(node, members) if is_worth_asking else NodeStats()
        return replace(found, conditions=self._nodes.conditions(node))

    async def prepare(
        self, members: Sequence[MemberRef], ports: Sequence[str]
    ) -> Mapping[MemberRef, Prepared]:
        ids = {ref.id for ref in members}  # A displaced member keeps its id, on any node.
        if returning := [ref for ref in self._in_doubt if ref.id in ids]:
            async with self._repeating:
                for ref in returning:
                    self._in_doubt.pop(ref, None)
        return await super().prepare(members, ports)

    async def teardown(self, members: Sequence[MemberRef]) -> None:
        await super().teardown(members)
        for ref in self._interrupted.intersection(members):
            self._interrupted.remove(ref)
            if ref not in self._records.abandoned:  # That is removed when its node returns.
                self._in_doubt[ref] = time.monotonic() + _REQUESTS_LIFE

    async def _make_ready(
        self, spec: MemberSpec, node: PodContact, progress: Callable[[str], None]
    ) -> None:
        session = spec.ref.session
        try:
            self._grants[spec.ref] = await starting.make_ready(spec, node, progress)
        except (asyncio.CancelledError, Disconnected):
            self._interrupted.add(spec.ref)
            raise
        except Taken as error:
            self._rejections[session] += 1
            if self._rejections[session] < _MOST_REJECTIONS:
                await asyncio.sleep(_KUBELETS_LAG)
                raise
            del self._rejections[session]
            raise EngineError(error.message, Reason.ADMISSION_REFUSED) from None
        self._interrupted.discard(spec.ref)

    async def _begin(self, spec: MemberSpec, node: PodContact) -> MemberStatus:
        del self._rejections[spec.ref.session]
        return await starting.begin(spec, self._grants[spec.ref], node)

    async def _remove_shared(self, members: Sequence[MemberRef]) -> None:
        """Also the pods on a lost node, which its kubelet ends if it returns."""
        sites = [site for ref in members if (site := self._nodes.sites.get(ref.node))]
        for ref in members:
            self._grants.pop(ref, None)
            for site in sites:
                site.slots.forget(ref)
        for cluster in {site.cluster for site in sites} or self._nodes.clusters.values():
            for ref in self._records.abandoned.intersection(members):
                await cluster.pods.discard(names.of_member(ref))
            for name in {names.of_attempt(ref) for ref in members}:
                await cluster.api.delete("secrets", name)
                await cluster.api.delete("networkpolicies", name)

    async def _sweep(self, members: Collection[MemberRef]) -> None:
        async with self._repeating:
            await asyncio.gather(*map(self._repeat_teardown, self._in_doubt))
        with suppress(EngineError):
            await self._nodes.let_go()
        for cluster in self._nodes.clusters.values():
            if not cluster.problem:
                with suppress(EngineError):
                    await self._sweep_policies(cluster)

    async def _repeat_teardown(self, ref: MemberRef) -> None:
        is_last = time.monotonic() > self._in_doubt[ref]
        if ref.node in {node.name for node in self._nodes.answering()}:
            try:
                await asyncio.wait_for(super().teardown([ref]), _LONGEST_REPEAT)
            except (EngineError, TimeoutError) as error:
                log.warning("A pod of %s may be left: %s", ref.id, str(error) or "No answer came.")
        elif ref.node in self._nodes.sites:
            return
        if is_last:
            del self._in_doubt[ref]

    async def _sweep_policies(self, cluster: Cluster) -> None:
        def attempt_of(labels: dict[str, str]) -> tuple[str | None, ...]:
            return labels.get(names.SESSION), labels.get(names.ATTEMPT)

        used = {
            attempt_of(each.own["metadata"]["labels"])
            for machine in cluster.machines
            for each in cluster.tenants_of(machine)
            if each.own
        }
        for policy in await cluster.api.find(
            "networkpolicies", {names.INSTALLATION: self._installation}
        ):
            meta = policy["metadata"]
            age = datetime.now(UTC) - datetime.fromisoformat(meta["creationTimestamp"])
            if attempt_of(meta["labels"]) not in used and age > _LEFT_OVER_AFTER:
                await cluster.api.delete("networkpolicies", meta["name"])
