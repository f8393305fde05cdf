"""What is free on a node. It is always derived from grants, never counted beside them."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Self

from aliquot.model.conditions import UNDISTURBED, Conditions
from aliquot.model.quantities import WHOLE
from aliquot.model.resources import Grant
from aliquot.model.topology import Gpu, Topology


@dataclass(frozen=True)
class Free:
    gpus: Mapping[str, int]
    """Thousandths by UUID."""
    cpus: Mapping[int, int]
    """Thousandths by CPU number."""
    memory: Mapping[int, int]
    """Bytes by NUMA node."""
    gpu_memory: Mapping[str, int | None]
    """Bytes by UUID, which the free thousandths divide. None where the size is unknown."""

    @classmethod
    def after(
        cls, topology: Topology, grants: Iterable[Grant] = (), conditions: Conditions = UNDISTURBED
    ) -> Self:
        cpus = dict.fromkeys(topology.cpus, WHOLE)
        memory = {node.id: node.memory for node in topology.numa_nodes}
        taken = [(use.gpu, use.share, use.memory) for use in conditions.foreign]
        taken += [(uuid, WHOLE, 0) for uuid in conditions.faults]
        # A grant can outlive its hardware, such as a CPU taken offline since.
        for grant in grants:
            taken += [(share.gpu.uuid, share.amount, share.memory or 0) for share in grant.shares]
            for left, held in ((cpus, grant.reserved_cpus), (memory, grant.reserved_memory)):
                for key, amount in held:
                    if key in left:
                        left[key] = left[key] - amount if amount < left[key] else 0
        _take_from_the_last(cpus, conditions.foreign_cpu)
        _take_from_the_last(memory, conditions.foreign_memory)

        gpus = {gpu.uuid: WHOLE for gpu in topology.gpus}
        gpu_memory = {gpu.uuid: gpu.memory for gpu in topology.gpus}
        for uuid, amount, size in taken:
            if uuid in gpus:
                gpus[uuid] = max(0, gpus[uuid] - amount)
                if (size_left := gpu_memory[uuid]) is not None:
                    gpu_memory[uuid] = max(0, size_left - size)
                if gpu_memory[uuid] == 0:
                    gpus[uuid] = 0
        return cls(gpus, cpus, memory, gpu_memory)

    def memory_of(self, gpu: Gpu, amount: int) -> int | None:
        """What a share of `amount`, which must be free, would come to now.

        That is its part of the device. But a small foreign use takes memory and no thousandths,
        and then it is the share's part of what remains.
        """
        left = self.gpu_memory[gpu.uuid]
        if gpu.memory is None or left is None:
            return None
        return min(gpu.memory * amount // WHOLE, left * amount // max(1, self.gpus[gpu.uuid]))

    def holds_cpu(self, amount: int, among: Iterable[int]) -> bool:
        """Whole CPUs must be wholly free; only the fraction may use what others have left."""
        left = list(map(self.cpus.__getitem__, among))
        return left.count(WHOLE) >= amount // WHOLE and sum(left) >= amount


def _take_from_the_last(left: dict[int, int], amount: int) -> None:
    """For what is held nowhere in particular, out of what grants have left.

    In a fixed order, a new grant does not move it, and a release leaves no CPU with less free.
    Reservations rely on both.
    """
    for key in reversed(left):
        if not amount:
            break
        part = min(amount, left[key])
        left[key] -= part
        amount -= part
