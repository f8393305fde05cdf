"""The networks that keep sessions apart, and each session's members together."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any

import docker

from aliquot.engines.docker import swarm
from aliquot.engines.docker.contact import DockerContact
from aliquot.engines.docker.daemon import INSTALLATION_LABEL, Refused, unless
from aliquot.engines.protocol import MemberRef

_SESSION_LABEL = "aliquot.session"
_IN_USE_FOR = 2
"""A manager hears only after a moment that a container has left."""


def _name(ref: MemberRef) -> str:
    return f"aliquot-{ref.session}-{ref.attempt}"


class Networks:
    def __init__(self, installation: str, contacts: Callable[[], list[DockerContact]]) -> None:
        """`contacts` gives the nodes that answer."""
        self._installation, self._contacts = installation, contacts
        self._locks: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._wanted: set[str] = set()

    def name_for(self, node: DockerContact, members: Sequence[MemberRef]) -> str:
        """Sessions of one member share a bridge on which nobody can talk to anybody else.

        Docker has addresses for only some thirty networks. Podman has no such bridge, and more.
        """
        if len(members) == 1 and not node.daemon.is_podman:
            return f"aliquot-{self._installation[:12]}"
        return _name(members[0])

    async def ensure(self, nodes: Sequence[DockerContact], members: Sequence[MemberRef]) -> None:
        name = self.name_for(nodes[0], members)
        labels = {INSTALLATION_LABEL: self._installation}
        options: dict[str, Any] = {"driver": "bridge", "labels": labels}
        if name == _name(members[0]):
            labels[_SESSION_LABEL] = members[0].session
            self._wanted.add(name)
        else:
            options["options"] = {"com.docker.network.bridge.enable_icc": "false"}
        if nodes[0].daemon.is_podman:
            options["options"] = {"isolate": "true"}
        maker = nodes[0]
        if len(nodes) > 1:
            options |= {"driver": "overlay", "attachable": True}
            async with self._locks[""]:
                maker = await swarm.gather(nodes, self._contacts())

        def make(api: docker.APIClient) -> None:
            if not any(each["Name"] == name for each in api.networks(names=[name])):
                api.create_network(name, check_duplicate=True, **options)

        async with self._locks[maker.name]:
            await maker.daemon.do(make)

    async def remove(self, members: Sequence[MemberRef]) -> None:
        """Whatever cannot be removed now is swept up later."""
        contacts, name = self._contacts(), _name(members[0])
        self._wanted.discard(name)
        holder = next((each for each in contacts if each.name == members[0].node), None)
        if len({ref.node for ref in members}) > 1:
            holder = await swarm.find_manager(contacts)
        if holder and self.name_for(holder, members) == name:
            await _remove(holder, name)

    async def sweep(self, node: DockerContact, present: Iterable[MemberRef]) -> None:
        """Docker refuses to remove one that a member on a silent node is still in."""
        filters = {"label": [f"{INSTALLATION_LABEL}={self._installation}", _SESSION_LABEL]}
        in_use = set(map(_name, present))
        for network in await node.daemon.ask(lambda api: api.networks(filters=filters)):
            if network["Name"] not in in_use | self._wanted:
                await _remove(node, network["Name"])


async def _remove(node: DockerContact, name: str) -> None:
    deadline = time.monotonic() + _IN_USE_FOR
    while time.monotonic() < deadline:
        with suppress(Refused):
            with unless(404):
                await node.daemon.do(lambda api: api.remove_network(name))
            return
        await asyncio.sleep(0.1)
