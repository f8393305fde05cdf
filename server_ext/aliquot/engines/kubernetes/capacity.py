"""From a cluster's nodes and pods to what can be granted. No I/O.

Kubernetes counts a node's GPUs and does not say which a pod will get. So its devices here are
slots, and its cores are numbers in no real order.
"""

import math
import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import NamedTuple

from aliquot.engines.kubernetes import names
from aliquot.engines.kubernetes.api import Json
from aliquot.engines.kubernetes.names import Role
from aliquot.model.conditions import Conditions, ForeignKind, ForeignUse
from aliquot.model.quantities import WHOLE, MiB
from aliquot.model.topology import Gpu, NumaNode, Topology

HELPER_MEMORY = 128 * MiB

_UNITS = {unit: Decimal(1000) ** power for power, unit in enumerate("num kMGTPE", -3)}
_UNITS |= {f"{unit}i": Decimal(1024) ** power for power, unit in enumerate("KMGTPE", 1)}
_QUANTITY = re.compile(r"(.*?)([KMGTPE]i|[numkMGTPE])?")
_GPU_TAINT = {"key": names.GPU, "operator": "Exists"}
"""It keeps other work off nodes such as those that Aliquot is given."""
_UNHEALTHY = "The device plugin reports a GPU of this node as unhealthy or gone."


class Amounts(NamedTuple):
    cpu: int = 0
    memory: int = 0
    gpus: int = 0


def quantity(text: str) -> Decimal:
    number, unit = _QUANTITY.fullmatch(text).groups()  # type: ignore[union-attr]
    return Decimal(number) * _UNITS[unit or " "]


def _amounts(resources: Json | None) -> Amounts:
    cpu, memory, gpus = (
        quantity((resources or {}).get(name, "0")) for name in ("cpu", "memory", names.GPU)
    )
    return Amounts(math.ceil(cpu * WHOLE), math.ceil(memory), int(gpus))


def _total(parts: Iterable[Amounts]) -> Amounts:
    return Amounts(*map(sum, zip(*parts, strict=True)))


def requests_of(spec: Json) -> Amounts:
    """As the kubelet counts: init containers run one at a time, beside the sidecars before them."""

    def asked(holder: Json) -> Amounts:
        return _amounts(holder.get("resources", {}).get("requests"))

    sidecars, peaks = Amounts(), []
    for container in spec.get("initContainers", ()):
        peaks.append(_total([sidecars, asked(container)]))
        if container.get("restartPolicy") == "Always":
            sidecars = peaks[-1]
    running = _total([sidecars, *map(asked, spec["containers"])])
    most = Amounts(*map(max, zip(running, asked(spec), *peaks, strict=True)))
    return _total([most, _amounts(spec.get("overhead"))])


@dataclass(frozen=True)
class Tenant:
    """What matters of a pod."""

    namespace: str
    name: str
    node: str | None
    requests: Amounts
    has_ended: bool
    is_resident: bool
    """A daemon set's or the kubelet's own, which nobody can wait out."""
    own: Json | None
    """The whole of it, if it is this installation's."""

    @property
    def role(self) -> str | None:
        return self.own["metadata"]["labels"].get(names.ROLE) if self.own else None

    def note(self, name: str) -> str:
        return str(self.own["metadata"].get("annotations", {}).get(name, "")) if self.own else ""


def tenant_of(pod: Json, installation: str, namespace: str) -> Tenant:
    meta = pod["metadata"]
    is_own = meta.get("labels", {}).get(names.INSTALLATION) == installation
    is_own &= meta["namespace"] == namespace
    is_resident = "kubernetes.io/config.mirror" in meta.get("annotations", {}) or any(
        owner["kind"] == "DaemonSet" for owner in meta.get("ownerReferences", ())
    )
    return Tenant(
        meta["namespace"],
        meta["name"],
        pod["spec"].get("nodeName"),
        requests_of(pod["spec"]),
        pod.get("status", {}).get("phase") in ("Succeeded", "Failed"),
        is_resident and not is_own,
        pod if is_own else None,
    )


@dataclass(frozen=True)
class Machine:
    """What matters of a node."""

    name: str
    uid: str
    is_selected: bool
    allocatable: Amounts
    most_pods: int
    architecture: str
    gpu_model: str
    gpu_memory: int | None
    closed: str | None
    unhealthy_gpus: int = 0


def machine_of(node: Json, selector: dict[str, str], tolerations: Sequence[Json]) -> Machine:
    meta, status = node["metadata"], node.get("status", {})
    labels, allocatable = meta.get("labels", {}), status.get("allocatable", {})
    mebibytes = labels.get("nvidia.com/gpu.memory", "")
    return Machine(
        meta["name"],
        meta["uid"],
        selector.items() <= labels.items(),
        _amounts(allocatable),
        int(quantity(allocatable.get("pods", "0"))),
        status.get("nodeInfo", {}).get("architecture", ""),
        labels.get("nvidia.com/gpu.product", "NVIDIA GPU").replace("-", " ", 1),
        int(mebibytes) * MiB if mebibytes.isdigit() else None,
        _why_closed(node, [_GPU_TAINT, *tolerations]),
        max(0, _amounts(status.get("capacity")).gpus - _amounts(allocatable).gpus),
    )


def _why_closed(node: Json, tolerations: Sequence[Json]) -> str | None:
    states = {each["type"]: each["status"] for each in node.get("status", {}).get("conditions", ())}
    if states.get("Ready") != "True":
        return "Kubernetes says that it is not ready."
    if node["spec"].get("unschedulable"):
        return "It is cordoned."
    for taint in node["spec"].get("taints", ()):
        is_binding = taint["effect"] != "PreferNoSchedule"
        if is_binding and not any(_tolerates(each, taint) for each in tolerations):
            pair = "=".join(filter(None, (taint["key"], taint.get("value"))))
            return f"It has the taint {pair}:{taint['effect']}."
    return None


def _tolerates(toleration: Json, taint: Json) -> bool:
    if any(toleration.get(field) not in (None, "", taint[field]) for field in ("key", "effect")):
        return False
    is_any = toleration.get("operator") == "Exists"
    return is_any or toleration.get("value", "") == taint.get("value", "")


def _room(machine: Machine, tenants: Collection[Tenant]) -> Amounts:
    taken = _total([Amounts(0, HELPER_MEMORY), *(e.requests for e in tenants if e.is_resident)])
    return Amounts(
        *(max(0, has - each) for has, each in zip(machine.allocatable, taken, strict=True))
    )


def topology_of(name: str, machine: Machine, tenants: Collection[Tenant], shares: bool) -> Topology:
    room = _room(machine, tenants)
    cores = tuple((number,) for number in range(max(1, room.cpu // WHOLE)))
    gpus = (
        Gpu(f"{name}/gpu-{n}", n, machine.gpu_model, machine.gpu_memory, None, divisible=shares)
        for n in range(room.gpus + machine.unhealthy_gpus)
    )
    return Topology((NumaNode(0, cores, room.memory),), tuple(gpus))


def conditions_of(
    machine: Machine, topology: Topology, tenants: Collection[Tenant], promised: Collection[int]
) -> Conditions:
    """`promised` are the slots of members whose pods may not show yet."""
    others = [each for each in tenants if not (each.is_resident or _is_counted(each))]
    asked = _total([Amounts(), *(each.requests for each in others)])
    ours = {*promised, *(int(n) for each in tenants for n in each.note(names.SLOTS).split())}
    # From the end, since the allocator begins at the start.
    spare = [gpu for gpu in reversed(topology.gpus) if gpu.index not in ours]
    # Nobody says which GPU has failed. One that has gone may leave a slot of ours beyond the last.
    missing = machine.unhealthy_gpus + sum(slot >= len(topology.gpus) for slot in ours)
    faults, spare = {gpu.uuid: _UNHEALTHY for gpu in spare[:missing]}, spare[missing:]
    takers = [each for each in sorted(others, key=str) for _ in range(each.requests.gpus)]
    foreign = (
        ForeignUse(gpu.uuid, gpu.memory or 0, WHOLE, pod.namespace, pod.name, kind=ForeignKind.POD)
        for gpu, pod in zip(spare, takers, strict=False)
    )
    closed = machine.closed
    if not machine.is_selected:
        closed = "It no longer matches its cluster's selector."
    elif len(tenants) >= machine.most_pods:
        closed = closed or f"It has all the {machine.most_pods} pods that its kubelet allows."
    part_of_a_core = _room(machine, tenants).cpu - len(topology.cpus) * WHOLE
    return Conditions(
        tuple(foreign),
        faults,
        closed=closed,
        foreign_cpu=max(0, asked.cpu - part_of_a_core),
        foreign_memory=asked.memory,
    )


def _is_counted(tenant: Tenant) -> bool:
    """By a grant, or as the node's own helper."""
    is_nodes_helper = tenant.role == Role.HELPER and not tenant.note(names.ACCOUNT)
    return is_nodes_helper or tenant.role in (Role.MEMBER, Role.HOLDER)
