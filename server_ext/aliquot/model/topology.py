"""What a node has."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import cached_property, lru_cache

_LOCAL_DISTANCE = 10
_REMOTE_DISTANCE = 20


class DeviceKind(StrEnum):
    GPU = "gpu"
    MIG = "mig"
    VGPU = "vgpu"
    OTHER = "other"
    """An FPGA, a TPU or the like. It is granted only when asked for by name."""


@dataclass(frozen=True)
class Gpu:
    """A device that can be granted."""

    uuid: str
    index: int
    model: str
    memory: int | None
    """Bytes that programs can use; None where the driver does not say."""
    numa_node: int | None
    """The NUMA node whose cores are nearest; None where that is unknown."""
    accelerator: str = "nvidia"
    """The plugin that found it."""
    kind: DeviceKind = DeviceKind.GPU
    divisible: bool = True

    def is_model(self, wanted: str | None) -> bool:
        """Match whole words of any `|` alternative, so that `A10` does not find an A100."""
        if wanted is None:
            return True
        return any(_words(option) in _words(self.model) for option in wanted.split("|"))


@lru_cache(maxsize=1024)
def _words(name: str) -> str:
    return f" {' '.join(re.findall(r'[a-z0-9]+', name.lower()))} "


class PciePath(StrEnum):
    """What lies between two devices, nearest first, in the words of `nvidia-smi topo`."""

    ONE_SWITCH = "PIX"
    SWITCHES = "PXB"
    HOST_BRIDGE = "PHB"
    NUMA_NODE = "NODE"
    SYSTEM = "SYS"


@dataclass(frozen=True)
class Link:
    gpus: tuple[int, int]
    """Their indexes, the lower first."""
    direct: int = 0
    """How many NVLinks or xGMI links join them, through a switch or not."""
    pcie: PciePath = PciePath.SYSTEM


@dataclass(frozen=True)
class Adapter:
    """An InfiniBand or other RDMA adapter."""

    name: str
    numa_node: int | None
    link_layer: str | None = None
    rate: int | None = None
    """Bits a second; None while no port is active."""


@dataclass(frozen=True)
class NumaNode:
    id: int
    cores: tuple[tuple[int, ...], ...]
    """Each physical core, as the CPU numbers of its threads."""
    memory: int
    distances: tuple[tuple[int, int], ...] = ()
    """(NUMA node, distance) pairs in the firmware's units."""

    @cached_property
    def cpus(self) -> tuple[int, ...]:
        return tuple(sorted(cpu for core in self.cores for cpu in core))

    def distance_to(self, other: int) -> int:
        assumed = _LOCAL_DISTANCE if other == self.id else _REMOTE_DISTANCE
        return dict(self.distances).get(other, assumed)


@dataclass(frozen=True)
class Topology:
    numa_nodes: tuple[NumaNode, ...]
    gpus: tuple[Gpu, ...] = ()
    simulated: bool = False
    notes: tuple[str, ...] = ()
    """What discovery could not find or use, and why."""
    links: tuple[Link, ...] = ()
    adapters: tuple[Adapter, ...] = ()

    @cached_property
    def link_between(self) -> Mapping[tuple[int, int], Link]:
        """By two GPUs' indexes, in either order."""
        return {pair: link for link in self.links for pair in (link.gpus, link.gpus[::-1])}

    @cached_property
    def cpus(self) -> tuple[int, ...]:
        return tuple(sorted(cpu for node in self.numa_nodes for cpu in node.cpus))

    @property
    def memory(self) -> int:
        return sum(node.memory for node in self.numa_nodes)

    def with_less_memory(self, size: int) -> "Topology":
        """Each NUMA node gives its part."""
        if not (size and self.memory):
            return self
        left = max(0, self.memory - size)
        nodes = (replace(n, memory=n.memory * left // self.memory) for n in self.numa_nodes)
        return replace(self, numa_nodes=tuple(nodes))


def parse_cpu_list(text: str) -> set[int]:
    """Read the kernel's list format, as in `0-3,8`."""
    numbers: set[int] = set()
    for part in filter(None, text.strip("\0\n ").split(",")):
        first, _, last = part.partition("-")
        numbers.update(range(int(first), int(last or first) + 1))
    return numbers


def format_cpu_list(numbers: Iterable[int]) -> str:
    runs: list[list[int]] = []
    for number in sorted(numbers):
        if runs and runs[-1][1] == number - 1:
            runs[-1][1] = number
        else:
            runs.append([number, number])
    return ",".join(str(first) if first == last else f"{first}-{last}" for first, last in runs)
