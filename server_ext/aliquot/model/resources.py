"""What a member asks for, and what it gets."""

from dataclasses import dataclass
from enum import StrEnum
from itertools import compress

from aliquot.model.quantities import format_size, format_thousandths
from aliquot.model.topology import Gpu


class Resource(StrEnum):
    GPU = "gpu"
    CPU = "cpu"
    MEMORY = "memory"


_RESOURCES = tuple(Resource)


class NumaPolicy(StrEnum):
    PREFER_SINGLE_NODE = "prefer-single-node"
    INTERLEAVE = "interleave"


@dataclass(frozen=True, slots=True)
class Resources:
    """One member's request. GPUs and CPUs are in thousandths, memory in bytes; 0 is none."""

    gpu: int = 0
    gpu_memory: int = 0
    gpu_model: str | None = None
    cpu: int = 0
    memory: int = 0

    @property
    def kinds(self) -> frozenset[Resource]:
        amounts = self.gpu or self.gpu_memory, self.cpu, self.memory
        return frozenset(compress(_RESOURCES, amounts))

    def describe(self) -> str:
        model = f" ({self.gpu_model})" if self.gpu_model else ""
        parts = (
            self.gpu and f"{format_thousandths(self.gpu)} GPU{model}",
            self.gpu_memory and f"{format_size(self.gpu_memory)} of GPU{model}",
            self.cpu and f"{format_thousandths(self.cpu)} CPU",
            self.memory and format_size(self.memory),
        )
        return ", ".join(part for part in parts if part) or "CPU only"


@dataclass(frozen=True)
class Role:
    name: str
    count: int
    resources: Resources


@dataclass(frozen=True)
class Layout:
    """How many members a session has, and where they may be."""

    members: int = 1
    apart: bool = False
    """Each on a node of its own."""
    share_devices: bool = False
    selector: tuple[tuple[str, str], ...] = ()
    """(Label, value) pairs that a node must have. A value may join alternatives by `|`."""
    in_image: bool = False
    """It needs nodes that run containers; otherwise, nodes that run this machine's programs."""
    roles: tuple[Role, ...] = ()
    """Without any, there is one `main` and the rest are `sub`, all of one size."""

    @property
    def counts(self) -> dict[str, int]:
        """By role."""
        usual = {"main": 1, "sub": self.members - 1} if self.members > 1 else {"main": 1}
        return {role.name: role.count for role in self.roles} or usual

    @property
    def ranks(self) -> list[tuple[str, int]]:
        """Each member's role, and its number in that."""
        return [(role, n + 1) for role, count in self.counts.items() for n in range(count)]

    @property
    def hosts(self) -> list[str]:
        return [f"{role}{number}" for role, number in self.ranks]

    def describe(self, each: Resources) -> str:
        if self.roles:
            return " and ".join(
                f"{r.count} {r.name} of {r.resources.describe()}" for r in self.roles
            )
        if self.members == 1:
            return each.describe()
        return f"{self.members} {'nodes' if self.apart else 'members'} of {each.describe()}"


@dataclass(frozen=True)
class Share:
    gpu: Gpu
    amount: int
    """Thousandths of the device."""
    memory: int | None
    """The bytes that this came to when it was granted; None if the device's size is unknown."""
    device: str | None = None
    """The real UUID, where `gpu` is only a slot that gets its device at start."""


@dataclass(frozen=True)
class Grant:
    """What one member holds on one node."""

    shares: tuple[Share, ...]
    reserved_cpus: tuple[tuple[int, int], ...]
    """(CPU number, thousandths of it) pairs."""
    reserved_memory: tuple[tuple[int, int], ...]
    """(NUMA node, bytes) pairs."""
    cpus: tuple[int, ...]
    """Where the member runs: its reserved CPUs, or else all that are nearest its GPUs."""
    numa_nodes: tuple[int, ...]
    numa_policy: NumaPolicy

    @property
    def gpu(self) -> int:
        return sum(share.amount for share in self.shares)

    @property
    def cpu(self) -> int:
        return sum(amount for _, amount in self.reserved_cpus)

    @property
    def memory(self) -> int:
        return sum(amount for _, amount in self.reserved_memory)

    @property
    def resources(self) -> Resources:
        return Resources(gpu=self.gpu, cpu=self.cpu, memory=self.memory)


@dataclass(frozen=True)
class Limit:
    """Whether a part of a grant is really enforced, and by what; or else why not."""

    enforced: bool
    detail: str
