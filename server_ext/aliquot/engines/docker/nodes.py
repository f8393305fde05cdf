"""The Docker engine's nodes: taking them on, and knowing which can take work."""

import asyncio
import socket
from functools import partial

from aliquot.engines.cache.tiers import memory_problem
from aliquot.engines.containers.link import Link
from aliquot.engines.containers.nodes import Nodes
from aliquot.engines.containers.records import Records
from aliquot.engines.docker import swarm
from aliquot.engines.docker.contact import DockerContact, make_contact
from aliquot.engines.docker.daemon import Refused
from aliquot.engines.docker.helpers import try_mount
from aliquot.engines.protocol import EngineContext, EngineError
from aliquot.model.config import NodeConfig
from aliquot.model.errors import InvalidInput
from aliquot.model.topology import Topology
from aliquot.node.status_file import boot_id

_UNKNOWN = Topology((), notes=("It has not been reached yet, so its hardware is not known.",))


class DockerNodes(Nodes[DockerContact]):
    def __init__(self, context: EngineContext, records: Records) -> None:
        super().__init__(context, records)
        self._adding = asyncio.Lock()

    async def probe(self) -> dict[str, Topology]:
        for name, config in self._context.nodes.items():
            self._links[name] = self._link(name, config)
        topologies = await asyncio.gather(*map(self._first_look, self._links.values()))
        return dict(zip(self._links, topologies, strict=True))

    async def _first_look(self, link: Link[DockerContact]) -> Topology:
        await self._await_first_try(link)
        known = link.contact.topology if link.contact else self._records.topology(link.name)
        return known or _UNKNOWN

    def problem(self, name: str) -> str | None:
        link = self[name]
        if link.contact and not link.problem:
            if twin := self._twin_of(link.contact):
                return (
                    f"It is the same machine as {twin}, which would be granted twice. Remove one."
                )
            if why := self._cache_problem(link.contact):
                return why
        return super().problem(name)

    async def add(self, name: str, config: NodeConfig, needs_swarm: bool) -> Topology:
        async with self._adding:
            link = self._link(name, config)
            try:
                await link.first_try.wait()
                if link.contact is None:
                    raise link.problem or EngineError(f"{name} does not answer.")
                await self._check(link.contact, needs_swarm)
            except BaseException as error:
                await asyncio.wait([link.close()])
                if isinstance(error, EngineError):
                    code = None if error.code == EngineError.code else error.code
                    raise InvalidInput(error.message, code=code) from None
                raise
            self._links[name] = link
            self._records.keep_topology(name, link.contact.topology)
            return link.contact.topology

    async def _check(self, node: DockerContact, needs_swarm: bool) -> None:
        if twin := self._twin_of(node):
            raise EngineError(f"That is the same machine as {twin}.", code="same-machine")
        if node.config.engine == "process" and not _is_here(node):
            raise EngineError("That Docker is not this machine's own.", code="other-machine")
        if why := self._cache_problem(node):
            raise EngineError(why)
        has_gpus = any(gpu.accelerator == "nvidia" for gpu in node.topology.gpus)
        if node.facts.has_nvidia_card and not has_gpus:
            cause = node.helpers.without_gpus or " ".join(node.topology.notes).rstrip(".")
            raise EngineError(
                f"{node.name} has an NVIDIA GPU, but its containers do not get it: "
                f"{cause}. Check that "
                "`nvidia-smi` works there, install NVIDIA's container toolkit, and restart Docker.",
                code="no-gpu-toolkit",
            )
        for path in node.config.shared:
            await _check_shared(node, path, self._context.installation)
        others = [
            each
            for each in self.answering()
            if each.config.pool == node.config.pool and not each.daemon.is_podman
        ]
        if needs_swarm and others and not node.daemon.is_podman:
            await swarm.check_ports(node, others)
            await swarm.gather([*others, node], [*self.answering(), node])

    def _cache_problem(self, node: DockerContact) -> str | None:
        tiers = node.config.tiers(self._context.default_tiers)
        return memory_problem(node.name, tiers, node.topology.memory)

    def _twin_of(self, node: DockerContact) -> str | None:
        """An earlier node that is the same machine."""
        if self._context.has_this_machine and node.config.engine != "process" and _is_here(node):
            return "the controller's own"
        for link in self._links.values():
            if link.contact is node:
                break
            if link.contact and link.contact.facts.volume == node.facts.volume:
                return f"the node {link.name}"
        return None

    def remove(self, name: str) -> None:
        self._links.pop(name).close()
        for ref in [ref for ref in self._records.abandoned if ref.node == name]:
            self._records.forget(ref)

    def _link(self, name: str, config: NodeConfig) -> Link[DockerContact]:
        connect = partial(make_contact, name, config, self._context)
        return Link(name, connect, self._context.settings.node_grace, partial(self.notify, name))

    def notify(self, name: str) -> None:
        if link := self._links.get(name):
            topology = link.contact.topology if link.contact else None
            if topology:
                self._records.keep_topology(name, topology)
            self._context.notify(name, topology)


async def _check_shared(node: DockerContact, path: str, installation: str) -> None:
    try:
        await try_mount(node.daemon, installation, path)
    except Refused as error:
        raise EngineError(f"{node.name} cannot share {path}: {error.text}.") from None


def _is_here(node: DockerContact) -> bool:
    return (node.daemon.info["Name"], node.facts.boot_id) == (socket.gethostname(), boot_id())
