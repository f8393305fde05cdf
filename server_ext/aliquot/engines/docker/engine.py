"""The Docker engine."""

from collections.abc import Callable, Collection, Sequence
from contextlib import suppress

from aliquot.engines.containers.engine import ContainerEngine
from aliquot.engines.containers.records import Records
from aliquot.engines.containers.reports import believable
from aliquot.engines.docker import starting
from aliquot.engines.docker.contact import DockerContact
from aliquot.engines.docker.networks import Networks
from aliquot.engines.docker.nodes import DockerNodes
from aliquot.engines.protocol import EngineContext, EngineError, MemberRef, MemberSpec, MemberStatus
from aliquot.model.config import NodeConfig, PoolConfig
from aliquot.model.team import UnixAccount
from aliquot.model.topology import Topology


class DockerEngine(ContainerEngine[DockerContact]):
    _nodes: DockerNodes

    def __init__(self, context: EngineContext) -> None:
        records = Records(context.state_folder)
        super().__init__(DockerNodes(context, records), records)
        self._installation = context.installation
        self._networks = Networks(context.installation, self._nodes.answering)

    async def add_node(self, name: str, config: NodeConfig, pool: PoolConfig) -> Topology:
        return await self._nodes.add(name, config, needs_swarm=pool.network == "private")

    def remove_node(self, name: str) -> None:
        self._nodes.remove(name)

    def refusal_of(self, account: UnixAccount) -> str | None:
        """A node that does not answer now refuses when a member starts there."""
        return next(
            filter(None, (node.refusal_of(account) for node in self._nodes.answering())), None
        )

    async def _make_ready(
        self, spec: MemberSpec, node: DockerContact, progress: Callable[[str], None]
    ) -> None:
        nodes = await self._everyones(spec)
        await starting.make_ready(self._installation, spec, nodes, self._networks, progress)

    async def _begin(self, spec: MemberSpec, node: DockerContact) -> MemberStatus:
        complete = await starting.with_network_variables(spec, await self._everyones(spec))
        status = await (await node.helpers.of(spec.ref)).guests.start(complete)
        if not (spec.peers or spec.host_network or spec.runtime):
            node.spares.replenish(self._networks.name_for(node, [spec.ref]))
        return believable(status, spec.ref)

    async def _everyones(self, spec: MemberSpec) -> dict[str, DockerContact]:
        names = sorted({ref.node for ref in (spec.ref, *spec.peers)})
        return {name: await self._nodes[name].reach() for name in names}

    async def _remove_shared(self, members: Sequence[MemberRef]) -> None:
        await self._networks.remove(members)

    async def _sweep(self, members: Collection[MemberRef]) -> None:
        for node in self._nodes.answering():
            with suppress(EngineError):
                await self._networks.sweep(node, members)
