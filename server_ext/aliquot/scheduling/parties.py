"""Who waits, who holds what, and where. Times are seconds on the caller's clock."""

from collections.abc import Container, Hashable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

from aliquot.allocation.allocator import Shortfall, shortfall
from aliquot.allocation.capacity import Free
from aliquot.model.conditions import UNDISTURBED, Conditions
from aliquot.model.quantities import WHOLE
from aliquot.model.resources import Grant, Layout, Resource, Resources
from aliquot.model.topology import Topology

Rank = tuple[int, bool]
"""The priority, and then whether it keeps its place. A higher rank goes first, and may preempt."""

NAME_LABEL = "node"
_NETWORK_LABEL = " network"
"""Only the scheduler selects by it. The space keeps it apart from people's labels."""
_ALONE = Layout()


@lru_cache(maxsize=4096)
def _shared(value: Hashable) -> Any:
    """One object for equal values. A pass over a long queue mostly waits for memory."""
    return value


def bulk(size: Resources) -> tuple[int, ...]:
    return size.gpu, size.gpu_memory, size.cpu, size.memory


class Amounts(NamedTuple):
    gpu: float = 0
    cpu: float = 0
    memory: float = 0

    def plus(self, other: "Amounts", times: float = 1) -> "Amounts":
        gpu, cpu, memory = other
        return Amounts(self.gpu + gpu * times, self.cpu + cpu * times, self.memory + memory * times)

    def share_of(self, whole: "Amounts") -> float:
        """The largest part that this is of any one resource."""
        return max(part / total if total else 0 for part, total in zip(self, whole, strict=True))


@dataclass(frozen=True, slots=True)
class Waiting:
    id: str
    name: str
    owner: str
    project: str
    arrival: int
    """Grows with each submission."""
    resources: Resources
    """For each member."""
    layout: Layout = _ALONE
    priority: int = 0
    preemptible: bool = False
    time_limit: float | None = None
    since: float = 0
    """When it began to wait for resources."""
    role: str = ""
    """Set in one of `parts`."""
    near: tuple[str, ...] = ()
    """The nodes that have its data. It goes there if one has room, and never waits for that."""
    rank: Rank = field(init=False, compare=False)
    family: tuple[object, ...] = field(init=False, compare=False, repr=False)
    """The same for sessions whose members differ only in CPU and memory."""

    def __post_init__(self) -> None:
        size, layout = self.resources, self.layout
        family = size.gpu, size.gpu_memory, size.gpu_model, layout.selector, layout.in_image
        object.__setattr__(self, "rank", _shared((self.priority, not self.preemptible)))
        object.__setattr__(self, "family", _shared(family))

    def parts(self) -> list["Waiting"]:
        """Its roles as gangs of one size each, largest first. Without roles, only itself."""
        roles = sorted(self.layout.roles, key=lambda role: bulk(role.resources), reverse=True)
        return [
            replace(
                self,
                resources=role.resources,
                layout=replace(self.layout, members=role.count, roles=()),
                role=role.name,
            )
            for role in roles
        ] or [self]

    def kept_near(self) -> "Waiting":
        return replace(self._selecting(NAME_LABEL, self.near), near=())

    def within(self, *networks: str) -> "Waiting":
        return self._selecting(_NETWORK_LABEL, networks)

    def _selecting(self, label: str, values: tuple[str, ...]) -> "Waiting":
        selector = *self.layout.selector, (label, "|".join(values))
        return replace(self, layout=replace(self.layout, selector=selector))

    def describe(self) -> str:
        return self.layout.describe(self.resources)

    def holding(self, grant: Grant, now: float) -> "Holder":
        ends_by = None if self.time_limit is None else now + self.time_limit
        who = self.id, self.name, self.owner, self.project
        return Holder(*who, grant, self.priority, self.preemptible, now, ends_by)


@dataclass(frozen=True)
class Holder:
    """A session's member that holds a grant."""

    id: str
    name: str
    owner: str
    project: str
    grant: Grant
    priority: int = 0
    preemptible: bool = False
    since: float = 0
    ends_by: float | None = None
    """When its time limit is up."""
    is_leaving: bool = False
    """It has been told to stop."""

    @cached_property
    def amounts(self) -> Amounts:
        return Amounts(self.grant.gpu, self.grant.cpu, self.grant.memory)

    def yields_to(self, rank: Rank) -> bool:
        return self.preemptible and (self.priority, False) < rank


@dataclass(frozen=True)
class Node:
    name: str
    topology: Topology
    holders: tuple[Holder, ...] = ()
    conditions: Conditions = UNDISTURBED
    labels: Mapping[str, str] = field(default_factory=dict)
    is_drained: bool = False
    kept_cpu: int = 0
    """Thousandths that sessions without a GPU may not reserve."""
    runs_programs: bool = True
    runs_images: bool = False
    network: str = ""
    """Members reach each other only inside one. A cluster's has its name, and all else has none."""
    withheld: tuple[Grant, ...] = ()
    """Free, but kept for a session that waits. Only ever set inside a pass."""

    @property
    def is_open(self) -> bool:
        return not (self.is_drained or self.conditions.closed or self.conditions.unreachable)

    @cached_property
    def free(self) -> Free:
        return Free.after(self.topology, self._grants, self.conditions)

    @cached_property
    def spare_cpu(self) -> int:
        """What sessions without a GPU may still reserve, whether or not it is free."""
        total = len(self.topology.cpus) * WHOLE
        if not self.kept_cpu:
            return total
        return max(0, total - self.kept_cpu - sum(g.cpu for g in self._grants if not g.shares))

    @cached_property
    def memo(self) -> dict[object, Any]:
        """For what is worked out from this node alone. Most nodes last through many passes."""
        return {}

    @property
    def _grants(self) -> list[Grant]:
        return [*(holder.grant for holder in self.holders), *self.withheld]

    def shortfall(self, request: Resources) -> Shortfall | None:
        lack = shortfall(self.topology, self.free, request)
        if Resource.GPU in request.kinds or request.cpu <= self.spare_cpu:
            return lack
        is_less = (
            lack is not None and lack.resource is Resource.CPU and lack.available < self.spare_cpu
        )
        return lack if is_less else Shortfall(Resource.CPU, self.spare_cpu)

    def can_run(self, layout: Layout) -> bool:
        return self.runs_images if layout.in_image else self.runs_programs

    def matches(self, layout: Layout) -> bool:
        labels = {**self.labels, NAME_LABEL: self.name, _NETWORK_LABEL: self.network}
        wanted = (labels.get(label) in values.split("|") for label, values in layout.selector)
        return self.can_run(layout) and all(wanted)

    def plus(self, holder: Holder) -> "Node":
        return replace(self, holders=(*self.holders, holder))

    def without(self, ids: Container[str]) -> "Node":
        return replace(self, holders=tuple(each for each in self.holders if each.id not in ids))

    def withholding(self, grant: Grant) -> "Node":
        return replace(self, withheld=(*self.withheld, grant))
