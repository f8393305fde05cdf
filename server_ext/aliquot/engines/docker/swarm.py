"""Joining nodes into one swarm, whose overlay networks then join a session's members.

One node is the manager. More would need a majority of them to be up, which two machines cannot
give. A swarm that exists already is used as it is.
"""

import asyncio
from collections.abc import Sequence
from typing import Any

from aliquot.engines.containers import calls
from aliquot.engines.containers.helper.service import Service
from aliquot.engines.docker.contact import DockerContact
from aliquot.engines.protocol import EngineError

_MANAGER_PORT = 2377
_PORTS = (7946, "tcp"), (7946, "udp"), (4789, "udp")


async def address_of(node: DockerContact, others: Sequence[DockerContact]) -> str:
    """The one at which the others reach it."""
    if node.config.advertise:
        return str(node.config.advertise)
    if node.route.seen_at in node.facts.interfaces:
        return node.route.seen_at
    known = (each.route.seen_at for each in others if each.route.seen_at in each.facts.interfaces)
    routed = await node.helper.call(Service.address_towards, next(known, None))
    if address := routed or next(iter(node.facts.interfaces), None):
        return address
    raise EngineError(f"Cannot tell the address of {node.name}. Give it as `advertise`.")


async def _state(node: DockerContact) -> dict[str, Any]:
    if node.daemon.is_podman:
        return {}
    return dict((await node.daemon.ask(lambda api: api.info()))["Swarm"])


async def find_manager(nodes: Sequence[DockerContact]) -> DockerContact | None:
    states = await asyncio.gather(*map(_state, nodes))
    pairs = zip(nodes, states, strict=True)
    return next((node for node, state in pairs if state.get("ControlAvailable")), None)


async def gather(
    wanted: Sequence[DockerContact], everyone: Sequence[DockerContact]
) -> DockerContact:
    """Bring the wanted nodes into the swarm, and return its manager."""
    for node in wanted:
        if node.daemon.is_podman:
            raise EngineError(
                f"{node.name} runs Podman, which has no overlay networks. For sessions on several "
                'nodes, set network = "host" for its pool.'
            )
    states = dict(
        zip([n.name for n in wanted], await asyncio.gather(*map(_state, wanted)), strict=True)
    )
    manager = await find_manager(everyone)
    if manager is None:
        if joined := [name for name, state in states.items() if state.get("NodeID")]:
            raise EngineError(
                f"{joined[0]} is in a swarm whose manager is not among the nodes that answer. "
                "Bring that one back or add it, or run `docker swarm leave` on the others."
            )
        manager = min(wanted, key=lambda node: node.config.engine != "process")  # This machine.
        address = await address_of(manager, everyone)
        await manager.daemon.do(lambda api: api.init_swarm(advertise_addr=address))

    known = {each["ID"] for each in await manager.daemon.ask(lambda api: api.nodes())}
    for node in (each for each in wanted if each is not manager):
        if not (identity := states[node.name].get("NodeID")):
            await _join(node, manager, everyone)
        elif identity not in known:
            raise EngineError(
                f"{node.name} is in another swarm than {manager.name}. Run `docker swarm leave` on "
                'it, or set network = "host" for its pool.'
            )
    return manager


async def _join(
    node: DockerContact, manager: DockerContact, everyone: Sequence[DockerContact]
) -> None:
    token = (await manager.daemon.ask(lambda api: api.inspect_swarm()))["JoinTokens"]["Worker"]
    managers = [each["Addr"] for each in (await _state(manager))["RemoteManagers"]]
    address = await address_of(node, everyone)
    await node.daemon.do(lambda api: api.join_swarm(managers, token, advertise_addr=address))


async def check_ports(newcomer: DockerContact, others: Sequence[DockerContact]) -> None:
    """Docker would join a swarm through a firewall, and its networks would then lose packets."""
    manager = await find_manager([*others, newcomer]) or others[0]
    for other in others:
        for sender, listener in ((newcomer, other), (other, newcomer)):
            ports = [*_PORTS, *[(_MANAGER_PORT, "tcp")] * (listener is manager)]
            address = await address_of(listener, [sender])
            with await listener.helper.open(Service.listen, ports) as channel:
                tried = await calls.receive(channel)
                answers = (sender.helper.call(Service.reaches, address, port) for port in tried)
                results = zip(tried, await asyncio.gather(*answers), strict=True)
            if closed := [f"{number}/{kind}" for (number, kind), is_open in results if not is_open]:
                raise EngineError(
                    f"{sender.name} cannot reach {listener.name} at {address} on "
                    f"{', '.join(closed)}, which Swarm needs. Open that in the firewall; or if the "
                    "address is not the right one, give it with --advertise.",
                    code="ports-closed",
                )
