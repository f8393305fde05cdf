"""The settings of containers, in the words of Docker's API. No I/O."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from aliquot.engines.containers import layout, runtime
from aliquot.engines.containers.helper.caching import SEED
from aliquot.engines.containers.helper.host import DEV, Facts
from aliquot.engines.copies import COPIES
from aliquot.engines.docker.daemon import INSTALLATION_LABEL, Daemon
from aliquot.engines.protocol import EngineContext, MemberRef, MemberSpec, MountSpec
from aliquot.hardware.declared import files_of
from aliquot.model.config import NodeConfig
from aliquot.model.resources import Layout
from aliquot.model.topology import Topology, format_cpu_list
from aliquot.node.lazy.mounting import DEVICE as FUSE_DEVICE
from aliquot.node.memory_limit import LEAST_CONTAINER_MEMORY

HELPER_LABEL = "aliquot.helper"
HOLDER_LABEL = "aliquot.network-holder"
MEMBER_LABEL = "aliquot.member"
FIRST_HOST = Layout().hosts[0]

_ATTACHED = dict.fromkeys(("OpenStdin", "StdinOnce", "AttachStdin", "AttachStdout"), True)
_DOOR = "/door"

Settings = dict[str, Any]


@dataclass(frozen=True)
class Volumes:
    state: str
    state_path: str
    """On the node. A member gets only its own part of it."""
    runtime: str


def name_of(ref: MemberRef) -> str:
    return f"aliquot-{ref.id}"


def network_holder_of(ref: MemberRef) -> str:
    return f"{name_of(ref)}-network"


def lazy_server_of(ref: MemberRef, number: int) -> str:
    return f"{name_of(ref)}-mount-{number}"


def _common(
    installation: str, command: Sequence[str], labels: Mapping[str, str], account: str | None = None
) -> Settings:
    return {
        "Entrypoint": command[:1],
        "Cmd": command[1:],
        "User": account or layout.own_account().ids,
        "WorkingDir": "/",
        "Labels": {INSTALLATION_LABEL: installation, **labels},
        "Healthcheck": {"Test": ["NONE"]},
        "StopSignal": "SIGTERM",
    }


def _unprivileged() -> Settings:
    # SELinux's labels would keep a member from its helper's sockets, and from shared folders.
    options = ["no-new-privileges", "label=disable"]
    return {"CapDrop": ["ALL"], "SecurityOpt": options, "Init": False}


def _mount(source: str, target: str, *, read_only: bool = False) -> Settings:
    kind = "bind" if source.startswith("/") else "volume"
    return {"Type": kind, "Source": source, "Target": target, "ReadOnly": read_only}


def _devices(files: Sequence[str]) -> list[Settings]:
    return [{"PathOnHost": f, "PathInContainer": f, "CgroupPermissions": "rwm"} for f in files]


def _nvidia(uuids: Sequence[str], capabilities: Sequence[str], daemon: Daemon) -> Settings:
    if daemon.is_podman:  # It takes a request like Docker's, and does nothing about it.
        return {"Devices": [{"PathOnHost": f"nvidia.com/gpu={uuid}"} for uuid in uuids]}
    which: Settings = {"Count": -1} if uuids == ["all"] else {"DeviceIDs": uuids}
    return {"DeviceRequests": [{"Driver": "nvidia", "Capabilities": [capabilities], **which}]}


def helper(
    context: EngineContext,
    node: str,
    config: NodeConfig,
    volumes: Volumes,
    daemon: Daemon,
    account: str | None,
    cache_folders: Sequence[str],
    *,
    with_gpus: bool,
) -> Settings:
    """It sees the node's processes and addresses, but is no more privileged than a member."""
    claims = context.settings.claims_folder
    command = runtime.python(runtime.HELPER_MODULE, *runtime.DRIVER_FOLDERS)
    host: Settings = _unprivileged() | {
        "AutoRemove": True,
        "NetworkMode": "host",
        "PidMode": "host",
        "LogConfig": {"Type": "none"},
        "Mounts": [
            _mount(volumes.state, runtime.STATE),
            _mount(volumes.runtime, runtime.ROOT, read_only=account is not None),
            _mount("/dev", str(DEV), read_only=True),
            _mount("/etc/passwd", "/etc/passwd", read_only=True),
            _mount(os.path.dirname(claims), os.path.dirname(claims)),
            *(_mount(folder, folder) for folder in dict.fromkeys(cache_folders)),
        ],
    }
    if with_gpus:
        host |= _nvidia(["all"], ["gpu", "utility"], daemon)
    declared = [file for device in config.devices for file in device.files]
    host["Devices"] = [*host.get("Devices", ()), *_devices(declared)]
    return _common(context.installation, command, {HELPER_LABEL: node}, account) | {
        "Image": f"{runtime.REPOSITORY}:{runtime.version()}",
        **_ATTACHED,
        "HostConfig": host,
    }


def visitor(installation: str, ref: MemberRef, volumes: Volumes, version: str) -> Settings:
    """A helper that sees only an account's volume, and one version in the cache."""
    mounts = [
        _mount(volumes.state, runtime.STATE),
        _mount(volumes.runtime, runtime.ROOT, read_only=True),
        _mount(version, SEED, read_only=True),
    ]
    command, labels = runtime.python(runtime.HELPER_MODULE), {HELPER_LABEL: ref.node}
    return _common(installation, command, labels, ref.account) | {
        "Image": f"{runtime.REPOSITORY}:{runtime.version()}",
        **_ATTACHED,
        "HostConfig": _unprivileged() | _apart(mounts),
    }


def lazy_server(installation: str, ref: MemberRef, mount: MountSpec, volumes: Volumes) -> Settings:
    """It has these capabilities until it has mounted, and then becomes `nobody`."""
    mounts = [
        _mount(volumes.runtime, runtime.ROOT, read_only=True),
        _mount(str(mount.root), _DOOR, read_only=True),
    ]
    host = _unprivileged() | _apart(mounts)
    host["SecurityOpt"].append("apparmor=unconfined")  # Docker's profile forbids every mount.
    host["CapAdd"] = [
        "SYS_ADMIN",
        "SYS_CHROOT",
        "SYS_PTRACE",
        "DAC_READ_SEARCH",
        "SETUID",
        "SETGID",
    ]
    host |= {"PidMode": f"container:{name_of(ref)}", "Devices": _devices([FUSE_DEVICE])}
    command = [
        *runtime.python("aliquot.node.lazy.mounting"),
        _DOOR,
        f"{layout.VFOLDERS}/{mount.place}",
    ]
    return _common(installation, command, {MEMBER_LABEL: ref.id}, "0:0") | {
        "Image": f"{runtime.REPOSITORY}:{runtime.version()}",
        "HostConfig": host,
    }


def _apart(mounts: Sequence[Settings]) -> Settings:
    quiet = {"NetworkMode": "none", "LogConfig": {"Type": "none"}}
    return quiet | {"AutoRemove": True, "Mounts": mounts}


def network_holder(installation: str, node: str, network: str) -> Settings:
    """Whoever joins its network gets its host name too."""
    command = runtime.python("aliquot.node.idle")
    return _common(installation, command, {HOLDER_LABEL: node}) | {
        "Image": f"{runtime.REPOSITORY}:{runtime.version()}",
        "Hostname": FIRST_HOST,
        "HostConfig": _unprivileged() | {"NetworkMode": network, "LogConfig": {"Type": "none"}},
    }


def mount_trial(installation: str, node: str, path: str) -> Settings:
    """Never started: Docker checks a mount as it makes the container.

    It is labelled as a helper, so that the next connection removes one that a crash has left.
    """
    return _common(installation, ["none"], {HELPER_LABEL: node}) | {
        "Image": f"{runtime.REPOSITORY}:{runtime.version()}",
        "HostConfig": {"Mounts": [_mount(path, path)]},
    }


@dataclass(frozen=True)
class Place:
    """What a member's container depends on, beside its spec."""

    config: NodeConfig
    topology: Topology
    facts: Facts
    volumes: Volumes
    daemon: Daemon
    network: str
    hosts: Mapping[str, str]
    """Members' addresses, if no name server knows them."""


def member(installation: str, spec: MemberSpec, place: Place) -> Settings:
    """It has no variable of the session's: Docker would keep them on disk, and show them."""
    ref, grant, shared = spec.ref, spec.grant, place.config.shared
    folder = f"{place.volumes.state_path}/members/{ref.id}"
    own = layout.mounts_of(spec, shared)
    memory = grant.memory and max(grant.memory, LEAST_CONTAINER_MEMORY)
    host: Settings = _unprivileged() | {
        "NetworkMode": place.network,
        "ExtraHosts": [f"{name}:{address}" for name, address in place.hosts.items()],
        "Memory": memory,
        "MemorySwap": memory,
        # Data loaders pass batches through it. Only what is used counts, against the memory.
        "ShmSize": memory or place.topology.memory // 2,
        "Runtime": spec.runtime or "",
        "Mounts": [
            _mount(place.volumes.runtime, runtime.ROOT, read_only=True),
            *(
                _mount(f"{folder}/{part}".rstrip("/"), target, read_only=target == layout.VFOLDERS)
                for target, part in own.items()
            ),
            *_vfolders(spec, place.volumes),
            *(_mount(path, path) for path in shared),
        ],
    }
    uuids = []
    if not place.topology.simulated:
        uuids = [share.gpu.uuid for share in grant.shares if share.gpu.accelerator == "nvidia"]
        host |= _hardware(spec, place, uuids)
    if (account := spec.program.account) and account.groups:
        host["GroupAdd"] = sorted({*host.get("GroupAdd", ()), *map(str, account.groups)})
    command = [*runtime.python("aliquot.node.container"), layout.MEMBER, place.facts.boot_id]
    settings = _common(installation, command, {MEMBER_LABEL: ref.id}, ref.account) | {
        "Image": spec.program.image,
        # CUDA images ask for every GPU, and get them where NVIDIA's runtime is the default.
        "Env": [f"NVIDIA_VISIBLE_DEVICES={','.join(uuids) or 'void'}"],
        "HostConfig": host,
    }
    if not (spec.host_network or place.network.startswith("container:")):
        settings["Hostname"] = ref.host
    if spec.peers and not spec.host_network:
        settings["NetworkingConfig"] = {"EndpointsConfig": {place.network: {"Aliases": [ref.host]}}}
    return settings


def _vfolders(spec: MemberSpec, volumes: Volumes) -> Iterator[Settings]:
    wholes = layout.wholes_of(spec)
    for number, mount in enumerate(spec.mounts):
        root = mount.root or f"{volumes.state_path}/{COPIES}/{spec.ref.id}/{number}"
        source, target = f"{root}/{mount.path}".rstrip("/"), f"{layout.VFOLDERS}/{mount.place}"
        yield _mount(source, target, read_only=mount.read_only)
        if mount in wholes:
            yield _mount(root, wholes[mount], read_only=True)


def _hardware(spec: MemberSpec, place: Place, uuids: list[str]) -> Settings:
    grant, files = spec.grant, dict(place.facts.rdma_files)
    if any(share.gpu.accelerator == "amd" for share in grant.shares):
        files |= place.facts.amd_files
    declared = files_of(place.config.devices, [share.gpu.uuid for share in grant.shares])
    host: Settings = {
        "CpusetCpus": format_cpu_list(grant.cpus),
        # Only reserved memory is known to be free there. Binding the rest could kill the member.
        "CpusetMems": format_cpu_list(grant.numa_nodes if grant.memory else ()),
        "GroupAdd": sorted({str(group) for group in files.values() if group}),
    }
    if uuids:
        host |= _nvidia(uuids, ["gpu", "compute", "utility", "video"], place.daemon)
    if place.facts.rdma_files:  # RDMA pins the memory that it sends from.
        host["Ulimits"] = [{"Name": "memlock", "Soft": -1, "Hard": -1}]
    return host | {"Devices": [*host.get("Devices", ()), *_devices([*files, *declared])]}


def variables(spec: MemberSpec, topology: Topology, interface: str | None) -> dict[str, str]:
    """Defaults that keep collectives on the right network, and on the nearest adapters."""
    found = {}
    if spec.peers and interface:
        found = {"NCCL_SOCKET_IFNAME": f"={interface}", "GLOO_SOCKET_IFNAME": interface}
    active = [adapter for adapter in topology.adapters if adapter.rate]
    beside = {share.gpu.numa_node for share in spec.grant.shares}
    near = [adapter for adapter in active if adapter.numa_node in beside]
    if spec.peers and active:
        # A GPU with no adapter beside it needs the others too.
        chosen = near if beside == {adapter.numa_node for adapter in near} and near else active
        found["NCCL_IB_HCA"] = "=" + ",".join(adapter.name for adapter in chosen)
    return found
