"""Getting a member's container ready: its folder, its files, its image and its network."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from aliquot.engines.containers.helper.service import Service
from aliquot.engines.containers.laying_out import lay_out
from aliquot.engines.docker import containers, swarm
from aliquot.engines.docker.contact import DockerContact
from aliquot.engines.docker.daemon import Refused, unless
from aliquot.engines.docker.lazy import mount_lazily
from aliquot.engines.docker.networks import Networks
from aliquot.engines.docker.pulling import pull
from aliquot.engines.protocol import EngineError, MemberSpec


async def make_ready(
    installation: str,
    spec: MemberSpec,
    nodes: Mapping[str, DockerContact],
    networks: Networks,
    progress: Callable[[str], None],
) -> None:
    """`nodes` are those of all the attempt's members. Each step can be repeated."""
    ref, members = spec.ref, [spec.ref, *spec.peers]
    node, name = nodes[ref.node], containers.name_of(ref)
    if spec.program.account and (why := node.refusal_of(spec.program.account)):
        raise EngineError(f"It cannot run as its owner's Unix account: {why}")
    post = await node.helpers.of(ref)
    await lay_out(spec, post.helper)

    network, hosts = networks.name_for(node, members), {}
    if spec.host_network:
        addresses = await _addresses(list(nodes.values()))
        network, hosts = "host", {each.host: addresses[each.node] for each in members}
    elif _suits_a_spare(spec) and (holder := await node.spares.take(ref)):
        network = f"container:{holder}"
    else:  # Beforehand, or Docker would ask the swarm's manager for it, which may be down.
        await networks.ensure(list(nodes.values()), members)
    place = containers.Place(
        node.config, node.topology, node.facts, post.volumes, node.daemon, network, hosts
    )
    await _create(node, name, containers.member(installation, spec, place), progress)
    await node.daemon.do(lambda api: api.start(name))

    peers = [peer.host for peer in spec.peers]
    while not await (await node.helper_of(ref)).call(Service.is_up, ref, peers):
        state = await node.daemon.state_of(name)
        if not state["Running"]:
            said = await node.daemon.ask(lambda api: api.logs(name, tail=5))
            cause = said.decode(errors="replace").strip() or f"exit code {state['ExitCode']}"
            raise EngineError(f"Its container on {node.name} ended at once: {cause}")
    await mount_lazily(installation, spec, node)


def _suits_a_spare(spec: MemberSpec) -> bool:
    is_alone = not spec.peers and spec.ref.host == containers.FIRST_HOST
    return is_alone and not spec.runtime and spec.run == 1


async def _create(
    node: DockerContact, name: str, settings: containers.Settings, progress: Callable[[str], None]
) -> None:
    for has_pulled in (False, True):
        try:
            with unless(409):
                await node.daemon.do(lambda api: api.create_container_from_config(settings, name))
            return
        except Refused as error:
            if "already in use" in error.text:  # Podman's way to say 409.
                return
            if error.http_status != 404 or has_pulled:
                raise
        await pull(node.daemon, settings["Image"], progress)


async def _addresses(nodes: Sequence[DockerContact]) -> dict[str, str]:
    return {node.name: await swarm.address_of(node, nodes) for node in nodes}


async def with_network_variables(
    spec: MemberSpec, nodes: Mapping[str, DockerContact]
) -> MemberSpec:
    node, interface = nodes[spec.ref.node], "eth0"
    if spec.host_network:
        address = await swarm.address_of(node, list(nodes.values()))
        interface = node.facts.interfaces.get(address, "")
    variables = containers.variables(spec, node.topology, interface) | dict(spec.program.variables)
    return replace(spec, program=replace(spec.program, variables=variables))
