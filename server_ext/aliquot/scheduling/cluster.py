"""The snapshot that a scheduling pass works on."""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from copy import copy
from dataclasses import replace

import numpy as np

from aliquot.allocation.allocator import Shortfall, allocate
from aliquot.model.resources import Grant, NumaPolicy
from aliquot.model.topology import Gpu
from aliquot.scheduling.mix import Mix
from aliquot.scheduling.parties import Amounts, Holder, Node, Waiting
from aliquot.scheduling.table import Numbers, Table
from aliquot.scheduling.usage import Account, Usage

NO_LIMIT = 1e12
"""In `departure`, later than any time."""


def departure(holder: Holder) -> float:
    """Orders holders by how surely they will go: those with a time limit by that, and then the
    others, youngest first."""
    return NO_LIMIT + (NO_LIMIT - holder.since) if holder.ends_by is None else holder.ends_by


class Cluster:
    """One pool's nodes, with the starts of the current pass already taken out of them.

    A fork is cheap, and is how anything is tried out. A pass changes only its own forks.
    """

    def __init__(
        self, nodes: Iterable[Node], numa: NumaPolicy = NumaPolicy.PREFER_SINGLE_NODE
    ) -> None:
        self._nodes = list(nodes)
        self.numa = numa
        self.now = 0.0
        self.mix = Mix()
        self.usage = Usage()
        self.table = Table.of(self._nodes)
        self.first_departures = np.array([_first_departure(node) for node in self._nodes], float)
        """For each node. It is minus infinity where somebody is leaving or preemptible."""
        self.held: Mapping[Account, Amounts] = {}
        """Replaced, never changed."""
        self._count([holder for node in self._nodes for holder in node.holders], ())
        self._last_room: tuple[Waiting, Numbers] | None = None
        self._emptied: list[Cluster] = []  # At most one, and shared between forks.

    # For plugins

    @property
    def nodes(self) -> Sequence[Node]:
        return self._nodes

    def with_room(self, waiting: Waiting) -> list[Node]:
        """The nodes on which a member of the session could start now."""
        return [self._nodes[place] for place in np.flatnonzero(self.room(waiting)).tolist()]

    def fit(self, waiting: Waiting, node: Node, gpus: Collection[Gpu] = ()) -> Grant | Shortfall:
        """What a member would get on that node, or what the node lacks. Changes nothing."""
        node, request = self.node(node.name), waiting.resources
        lack = node.shortfall(request) if node.kept_cpu else None
        return lack or allocate(node.topology, node.free, request, self.numa, gpus)

    def share(self, *, project: str | None = None, owner: str | None = None) -> float:
        """The largest part that they now hold of any one of the pool's resources, from 0 to 1."""
        return _total(self.held, project, owner).share_of(self.table.hardware.total)

    def past_share(self, *, project: str | None = None, owner: str | None = None) -> float:
        """The same as an average over the past, in which older use counts for less."""
        return _total(self.usage.averages, project, owner).share_of(self.table.hardware.total)

    # For the scheduler

    def node(self, name: str) -> Node:
        return self._nodes[self.table.hardware.place[name]]

    def room(self, waiting: Waiting) -> Numbers:
        if self._last_room is None or self._last_room[0] is not waiting:
            self._last_room = waiting, self.table.room(waiting.resources, waiting.layout)
        return self._last_room[1]

    def most_members(self, waiting: Waiting) -> int:
        """How many could start together, which is in one network."""
        return self.table.hardware.most_together(self.room(waiting))

    def has_room(self, waiting: Waiting) -> bool:
        return self.most_members(waiting) >= waiting.layout.members

    def useful_room(self, waiting: Waiting) -> Numbers:
        """`room`, but none in a network that could not take all the members."""
        room = self.room(waiting)
        return room * self.table.hardware.where_enough(room, waiting.layout.members)

    def choice_of_networks(self, waiting: Waiting) -> list[str]:
        """Empty unless its members could be placed in different ones."""
        networks = self.table.hardware.networks(waiting.layout)
        return networks if waiting.layout.members > 1 and len(networks) > 1 else []

    def confined(self, waiting: Waiting) -> list[Waiting]:
        """The session as kept to each network. Only itself, if it could not straddle two."""
        networks = self.choice_of_networks(waiting)
        return [waiting.within(network) for network in networks] or [waiting]

    def fork(self) -> "Cluster":
        other = copy(self)
        other._nodes = self._nodes.copy()
        other.table = replace(self.table, rows=self.table.rows.copy())
        other.first_departures = self.first_departures.copy()
        return other

    def at(self, now: float, mix: Mix | None = None) -> "Cluster":
        """A fork, later on. What is held has been used meanwhile."""
        other = self.fork()
        other.usage = self.usage.after(max(0, now - self.now), self.held)
        other.now, other.mix = now, mix or self.mix
        return other

    def put(self, node: Node) -> None:
        """Replace a node by another state of itself."""
        place = self.table.hardware.place[node.name]
        old, self._nodes[place] = self._nodes[place], node
        self.table.rows[:, place] = self.table.hardware.column(node)
        self.first_departures[place] = _first_departure(node)
        self._last_room = None
        before, after = set(map(id, old.holders)), set(map(id, node.holders))
        self._count(
            [holder for holder in node.holders if id(holder) not in before],
            [holder for holder in old.holders if id(holder) not in after],
        )
        if _lasting(old) != _lasting(node):
            self._emptied = []

    def emptied(self) -> "Cluster":
        """As it would be if every holder left, ours and foreign. Faults and closures stay."""
        if not self._emptied:
            self._emptied.append(Cluster(map(_emptied, self._nodes), self.numa))
        return self._emptied[0]

    def _count(self, come: Sequence[Holder], gone: Sequence[Holder]) -> None:
        held = dict(self.held)
        for sign, holders in ((1, come), (-1, gone)):
            for holder in holders:
                account = Account(holder.project, holder.owner)
                held[account] = held.get(account, Amounts()).plus(holder.amounts, sign)
                if not any(held[account]):
                    del held[account]
        self.held = held


def _first_departure(node: Node) -> float:
    times = [-math.inf if h.is_leaving or h.preemptible else departure(h) for h in node.holders]
    return min(times, default=math.inf)


def _lasting(node: Node) -> tuple[object, ...]:
    conditions = node.conditions
    return conditions.faults, conditions.unreachable, conditions.closed, node.is_drained


def _emptied(node: Node) -> Node:
    conditions = replace(node.conditions, foreign=(), foreign_cpu=0, foreign_memory=0)
    return replace(node, holders=(), withheld=(), conditions=conditions)


def _total(amounts: Mapping[Account, Amounts], project: str | None, owner: str | None) -> Amounts:
    theirs = [
        each
        for (its_project, its_owner), each in amounts.items()
        if project in (None, its_project) and owner in (None, its_owner)
    ]
    return Amounts(*map(sum, zip(*theirs, strict=True)))
