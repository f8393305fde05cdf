"""The Docker engine's nodes: taking them on, and knowing which can take work."""

import asyncio
import socket
from contextlib import suppress
from functools import partial

from aliquot.engines.docker import swarm
from aliquot.engines.docker.contact import Contact
from aliquot.engines.docker.daemon import Refused
from aliquot.engines.docker.helpers import try_mount
from aliquot.engines.docker.link import Link
from aliquot.engines.docker.records import Records
from aliquot.engines.protocol import EngineContext, EngineError, NodeLost
from aliquot.model.config import NodeConfig
from aliquot.model.errors import InvalidInput
from aliquot.model.topology import Topology
from aliquot.node.status_file import boot_id

_WAIT_FOR_KNOWN, _WAIT_FOR_NEW = 3, 15
"""At the controller's start. A node that takes longer joins when it answers."""
_UNKNOWN = Topology((), notes=("It has not been reached yet, so its hardware is not known.",))


class Nodes:
    def __init__(self, context: EngineContext, records: Records) -> None:
        self._context, self._records = context, records
        self._links: dict[str, Link] = {}
        self._adding = asyncio.Lock()

    async def probe(self) -> dict[str, Topology]:
        for name, config in self._context.nodes.items():
            self._links[name] = self._link(name, config)
        topologies = await asyncio.gather(*map(self._first_look, self._links.values()))
        return dict(zip(self._links, topologies, strict=True))

    async def _first_look(self, link: Link) -> Topology:
        known = self._records.topology(link.name)
        with suppress(TimeoutError):
            await asyncio.wait_for(
                link.first_try.wait(), _WAIT_FOR_KNOWN if known else _WAIT_FOR_NEW
            )
        return link.contact.topology if link.contact else known or _UNKNOWN

    def __getitem__(self, name: str) -> Link:
        if name not in self._links:
            raise NodeLost(f"The node {name} is no longer in the configuration.")
        return self._links[name]

    def answering(self) -> list[Contact]:
        return [link.contact for link in self._links.values() if link.contact and not link.problem]

    def problem(self, name: str) -> str | None:
        link = self[name]
        if link.problem or link.contact is None:
            return str(link.problem)
        if twin := self._twin_of(link.contact):
            return f"It is the same machine as {twin}, which would be granted twice. Remove one."
        if any(ref.node == name for ref in self._records.abandoned):
            return "It is back, and what was given up on it is being removed."
        return None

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

    async def _check(self, node: Contact, needs_swarm: bool) -> None:
        if twin := self._twin_of(node):
            raise EngineError(f"That is the same machine as {twin}.", code="same-machine")
        if node.config.engine == "process" and not _is_here(node):
            raise EngineError("That Docker is not this machine's own.", code="other-machine")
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

    def _twin_of(self, node: Contact) -> str | None:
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

    async def close(self) -> None:
        closing = [link.close() for link in self._links.values()]
        await asyncio.gather(*closing, return_exceptions=True)

    def _link(self, name: str, config: NodeConfig) -> Link:
        return Link(name, config, self._context, partial(self.notify, name))

    def notify(self, name: str) -> None:
        if link := self._links.get(name):
            topology = link.contact.topology if link.contact else None
            if topology:
                self._records.keep_topology(name, topology)
            self._context.notify(name, topology)


async def _check_shared(node: Contact, path: str, installation: str) -> None:
    try:
        await try_mount(node.daemon, installation, path)
    except Refused as error:
        raise EngineError(f"{node.name} cannot share {path}: {error.text}.") from None


def _is_here(node: Contact) -> bool:
    return (node.daemon.info["Name"], node.facts.boot_id) == (socket.gethostname(), boot_id())
