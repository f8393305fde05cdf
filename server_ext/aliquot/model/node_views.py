"""What the API says about nodes: what they have, who holds it, and what is measured."""

from datetime import datetime

from aliquot.model.conditions import ForeignKind
from aliquot.model.topology import DeviceKind, PciePath
from aliquot.model.validation import View


class GpuView(View):
    uuid: str
    index: int
    model: str
    memory: int | None
    numa_node: int | None
    accelerator: str = "nvidia"
    kind: DeviceKind = DeviceKind.GPU
    divisible: bool = True


class NumaNodeView(View):
    id: int
    cpus: list[int]
    memory: int
    cores: list[list[int]] = []
    """Sibling threads, grouped."""
    distances: dict[int, int] = {}


class LinkView(View):
    gpus: tuple[int, int]
    """Their indexes."""
    direct: int = 0
    """How many NVLinks or xGMI links join them."""
    pcie: PciePath = PciePath.SYSTEM


class AdapterView(View):
    """An InfiniBand or other RDMA adapter."""

    name: str
    numa_node: int | None
    link_layer: str | None = None
    rate: int | None = None
    """Bits a second; null while no port is active."""


class MachineView(View):
    """What `aliquot probe` prints, and what `simulate` reads."""

    numa_nodes: list[NumaNodeView]
    gpus: list[GpuView] = []
    links: list[LinkView] = []
    adapters: list[AdapterView] = []
    notes: list[str] = []


class HolderView(View):
    session_id: str
    name: str
    owner: str
    share: float
    memory: int | None


class ForeignView(View):
    """What a program or a pod outside Aliquot, or another Aliquot's session, holds of a device."""

    user: str | None
    """Or the pod's namespace."""
    command: str | None
    """Or the name of the session or the pod."""
    pid: int | None
    kind: ForeignKind
    memory: int
    share: float
    """What cannot be granted because of it; 0 within the allowance."""
    summary: str
    """Whose it is, for people."""


class NodeGpuView(GpuView):
    free: float
    holders: list[HolderView]
    foreign: list[ForeignView]
    out_of_service: str | None
    """The reason, if it is."""


class NodeView(View):
    name: str
    pool: str
    engine: str
    cluster: str | None
    """The Kubernetes cluster that it belongs to. A gang stays within one, or outside all."""
    runs_images: bool
    shared: list[str]
    """Folders that its containers have, and so need no copy of."""
    unreachable: str | None
    """Why, if it is. It then gets no new sessions."""
    closed: str | None
    """Why its cluster gives it no new sessions, if that is so."""
    simulated: bool
    labels: dict[str, str]
    drained: bool
    """It gets no new sessions."""
    drain_reason: str | None
    cpu: float
    free_cpu: float
    foreign_cpu: float
    """What other people's pods have reserved. It is not free."""
    memory: int
    free_memory: int
    foreign_memory: int
    numa_nodes: list[NumaNodeView]
    gpus: list[NodeGpuView]
    links: list[LinkView]
    adapters: list[AdapterView]
    notes: list[str]


class GpuUsageView(View):
    """One member's use of one device."""

    uuid: str
    memory: int | None
    utilisation: float | None
    """The part of the time in which its kernels ran, from 0 to 1."""


class UsageView(View):
    """What one member uses. Whatever cannot be measured is null."""

    session_id: str
    host: str
    cpu_seconds: float | None
    cpu: float | None
    """CPUs kept busy since the last measurement."""
    memory: int | None
    processes: int | None
    read_bytes: int | None
    """From storage, since it started."""
    written_bytes: int | None
    read_rate: float | None
    """Bytes a second since the last measurement."""
    write_rate: float | None
    gpus: list[GpuUsageView]


class GpuTelemetry(View):
    """One device as a whole. Whatever cannot be measured is null."""

    uuid: str
    memory_used: int | None
    utilisation: float | None
    """From 0 to 1."""
    power: float | None
    """Watts."""
    temperature: float | None
    """Degrees Celsius."""


class NodeTelemetry(View):
    node: str
    time: datetime
    gpus: list[GpuTelemetry]
    """Simulated devices are not among them."""
    members: list[UsageView]
