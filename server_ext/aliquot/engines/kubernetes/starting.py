"""Getting a member's pod ready, and settling what it has got."""

from collections.abc import Callable
from dataclasses import replace

from aliquot.engines.containers.helper.service import Service
from aliquot.engines.containers.laying_out import lay_out
from aliquot.engines.containers.reports import believable
from aliquot.engines.kubernetes import gpus, manifests, names, verdicts
from aliquot.engines.kubernetes.contact import PodContact
from aliquot.engines.kubernetes.names import Role
from aliquot.engines.kubernetes.pods import create
from aliquot.engines.protocol import Disconnected, EngineError, MemberSpec, MemberStatus
from aliquot.model.resources import Grant
from aliquot.model.states import Reason
from aliquot.node.lazy.mounting import refusal

_POD_INTERFACE = "eth0"


async def make_ready(spec: MemberSpec, node: PodContact, progress: Callable[[str], None]) -> Grant:
    """Each step can be repeated. Returns its grant as the kubelet has settled it."""
    ref, cluster = spec.ref, node.cluster
    for mount in spec.mounts:
        if mount.is_lazy:
            cause = "Aliquot's pods may not use FUSE"
            raise EngineError(refusal(mount.place, cause), Reason.MOUNT_FAILED)
    post = await node.helpers.of(ref)
    await lay_out(spec, post.helper)
    await _make_shared(spec, node)
    holders = await node.slots.take(spec, node.manifests, progress)
    await cluster.pods.ensure(node.manifests.member(spec, post.boot_id, holders), progress)
    await _until_up(spec, node)

    devices = {}
    if spec.grant.shares:
        devices = await gpus.seen_in(cluster, names.of_member(ref), Role.MEMBER)
    if holders:
        if devices.keys() != {each.device for each in holders}:
            cause = "its container runtime does not follow a pod's NVIDIA_VISIBLE_DEVICES"
            raise gpus.no_shares(cluster.name, cause)
        devices = {each.device: each.memory for each in holders}
    cpus, numa_nodes = await post.helper.call(Service.place_of, ref)
    shares = gpus.settled(spec.grant.shares, devices)
    return replace(spec.grant, shares=shares, cpus=cpus, numa_nodes=numa_nodes)


async def _make_shared(spec: MemberSpec, node: PodContact) -> None:
    api, installation = node.cluster.api, node.cluster.context.installation
    policy = await create(api, "networkpolicies", manifests.network_policy(installation, spec.ref))
    if spec.program.secret_names:
        if not (policy := policy or await api.get("networkpolicies", names.of_attempt(spec.ref))):
            raise Disconnected("Its network policy has just been removed.")
        await create(api, "secrets", manifests.secret(installation, spec, policy))


async def _until_up(spec: MemberSpec, node: PodContact) -> None:
    helper, name = await node.keeper_of(spec.ref), names.of_member(spec.ref)
    while not await helper.call(Service.is_up, spec.ref, []):
        if await helper.call(Service.is_guest, spec.ref):
            raise EngineError(
                "Its pod has a kernel of its own, as under gVisor or Kata, where Aliquot cannot "
                "reach it. Give the cluster's pod template another `runtimeClassName`."
            )
        if (pod := await node.cluster.api.get("pods", name)) is None:
            raise EngineError(verdicts.deleted(name), Reason.MEMBER_LOST)
        if error := verdicts.failure_to_start(pod, ()):
            raise error


async def begin(spec: MemberSpec, grant: Grant, node: PodContact) -> MemberStatus:
    """All the attempt's members are ready, so each has its address."""
    cluster, helper = node.cluster, await node.keeper_of(spec.ref)
    labels = manifests.labels_of_attempt(cluster.context.installation, spec.ref)
    addresses = {
        pod["metadata"]["annotations"][names.HOST]: pod["status"]["podIP"]
        for pod in await cluster.api.find("pods", labels)
        if "podIP" in pod["status"]
    }
    await helper.call(
        Service.write_hosts, spec.ref, manifests.hosts_file(addresses, cluster.template)
    )
    status = await helper.call(Service.start, _as_the_pod_sees_it(spec, grant))
    return replace(believable(status, spec.ref), grant=grant)


def _as_the_pod_sees_it(spec: MemberSpec, grant: Grant) -> MemberSpec:
    """Where the driver has named no devices, CUDA's own numbers do."""
    program = spec.program
    shares = tuple(
        replace(share, gpu=replace(share.gpu, uuid=share.device or str(number)))
        for number, share in enumerate(grant.shares)
    )
    variables = {"NCCL_SOCKET_IFNAME": f"={_POD_INTERFACE}", "GLOO_SOCKET_IFNAME": _POD_INTERFACE}
    variables = (variables if spec.peers else {}) | dict(program.variables)
    variables["CUDA_VISIBLE_DEVICES"] = ",".join(share.gpu.uuid for share in shares)
    for name in program.secret_names:  # It reads those from its Secret.
        del variables[name]
    program = replace(program, variables=variables)
    return replace(spec, program=program, grant=replace(grant, shares=shares))
