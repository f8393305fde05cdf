"""A plan in the making: the cluster as it is, as it soon will be, and as latecomers may use it."""

import math
from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np

from aliquot.model.resources import Grant, Resources
from aliquot.scheduling import preemption
from aliquot.scheduling.cluster import Cluster
from aliquot.scheduling.gangs import Seats, find_seats
from aliquot.scheduling.parties import Holder, Rank, Waiting
from aliquot.scheduling.policy import Placement, Policy
from aliquot.scheduling.quotas import BORROWED, Quotas
from aliquot.scheduling.reservations import Reservation, promised, reserve
from aliquot.scheduling.sieve import Sieve

_MOST_SIZES_TRIED = 16
"""For the reservation. It bounds the cost of a long queue in which nobody has a prospect."""


class _View:
    def __init__(self, cluster: Cluster, declined: set[str]) -> None:
        self.cluster, self.sieve, self.declined = cluster, Sieve(cluster), declined

    def seats(self, session: Waiting, placement: Placement) -> Seats | None:
        if self.sieve.rules_out(session):
            return None
        seats = find_seats(session, self.cluster, placement)
        if seats is None and not self.sieve.learn(session):
            self.declined.add(session.id)
        return seats

    def withholding(self, kept: Mapping[str, Grant]) -> "_View":
        cluster = self.cluster.fork()
        for name, grant in kept.items():
            cluster.put(cluster.node(name).withholding(grant))
        return _View(cluster, self.declined)


class Draft:
    def __init__(self, snapshot: Cluster, policy: Policy, quotas: Quotas | None = None) -> None:
        self.cluster, self._quotas = snapshot.fork(), quotas or Quotas({})
        self._quotas.rank_borrowers(self.cluster)
        self.reservation: Reservation | None = None
        self.promises: dict[str, tuple[Waiting, Seats]] = {}
        """Those who will start as soon as the holders that are leaving have gone."""
        self._policy, self.placement = policy, policy.placement
        self.declined: set[str] = set()
        """Those for whom there was room, and whom the placement gave none."""
        # Less what is promised; and less what is reserved too.
        self._unpromised = self._unreserved = _View(self.cluster, self.declined)
        self._soon = _without_the_leaving(self.cluster)
        self._cleared: dict[Rank, _View | None] = {}
        self._hopeless: dict[tuple[object, ...], list[Resources]] = defaultdict(list)
        self._tries_left = _MOST_SIZES_TRIED

    def open_to(self, session: Waiting) -> Cluster:
        """What it may take now."""
        return self._view(session).cluster

    def start(self, session: Waiting) -> Seats | None:
        seats = self._view(session).seats(session, self.placement)
        if seats:
            views = self._unpromised, self._unreserved, self._soon
            _seat(session, seats, dict.fromkeys([self.cluster, *(v.cluster for v in views if v)]))
            self._quotas.take(session, (seat.grant for seat in seats))
        return seats

    def lend(self, session: Waiting) -> Seats | None:
        """Start it past its quota, on what nobody else has a use for."""
        if self._unpromised.sieve.rules_out(session):
            return None
        return self.start(replace(session, priority=BORROWED))

    def promise(self, session: Waiting) -> list[Holder] | None:
        """Give it the room of those who are leaving, or can be made to. Returns the latter."""
        if self._soon is None:
            return None
        victims: list[preemption.Victim] = []
        seats = self._soon.seats(session, self.placement)
        if seats is None:
            if (found := self._preempt(session, self._soon.cluster)) is None:
                return None
            victims, seats = found
            preemption.evict(self._soon.cluster, victims)
            self._soon = _View(self._soon.cluster, set())  # Its sieve knew a fuller cluster.

        soon, now = self._soon.cluster, self._unpromised.cluster
        kept = {}
        for name in dict.fromkeys(seat.node for seat in seats):
            grants = [seat.grant for seat in seats if seat.node == name]
            kept[name] = promised(session, grants, now.node(name), soon.node(name))
        _seat(session, seats, [soon])
        self.promises[session.id] = session, seats
        self._quotas.take(session, (seat.grant for seat in seats))
        self._unpromised = self._unpromised.withholding(kept)
        self._unreserved = (
            self._unreserved.withholding(kept) if self.reservation else self._unpromised
        )
        return [victim.holder for victim in victims]

    def reserve(self, session: Waiting) -> None:
        """Give it the reservation, if nobody has that yet and it has a prospect."""
        if self.reservation or not self._tries_left:
            return
        size, layout = session.resources, session.layout
        shape = layout.members, layout.apart, layout.share_devices, layout.roles  # Quicker to hash.
        alike = self._hopeless[session.family, shape, session.rank]
        for less in alike:
            if less.cpu <= size.cpu and less.memory <= size.memory:
                return
        alike.append(size)
        self._tries_left -= 1
        soon = self._soon.cluster if self._soon else None
        self.reservation = reserve(session, soon or self.cluster, self._policy)
        if self.reservation:
            self._unreserved = self._unpromised.withholding(self.reservation.kept)
        if self.reservation and soon:
            for name in self.reservation.kept:  # So that nobody else is promised room there.
                soon.put(replace(soon.node(name), is_drained=True))

    def _view(self, session: Waiting) -> _View:
        passes = self.reservation and self.reservation.lets_pass(session, self.cluster.now)
        return self._unpromised if passes else self._unreserved

    def _preempt(
        self, session: Waiting, soon: Cluster
    ) -> tuple[list[preemption.Victim], Seats] | None:
        """First it asks, cheaply, whether stopping all that it outranks would be enough."""
        if session.rank not in self._cleared:
            self._cleared[session.rank] = _cleared(soon, session.rank)
        cleared = self._cleared[session.rank]
        if cleared is None or cleared.sieve.lack(session):
            return None
        victims = preemption.victims_of(session.rank, soon)
        found = preemption.make_room(session, soon, victims, self.placement)
        if found is None:
            del self._cleared[session.rank]  # It is out of date.
        return found


def _seat(session: Waiting, seats: Seats, clusters: Collection[Cluster]) -> None:
    """Most nodes are the same object in every view, and stay so."""
    for seat in seats:
        before, after = None, None
        for cluster in clusters:
            if (node := cluster.node(seat.node)) is not before or after is None:
                before, after = node, node.plus(session.holding(seat.grant, cluster.now))
            cluster.put(after)


def _without_the_leaving(cluster: Cluster) -> _View | None:
    """None if nobody is leaving, and nobody can be made to."""
    places = np.flatnonzero(cluster.first_departures == -math.inf).tolist()
    if not places:
        return None
    soon = cluster.fork()
    for node in (cluster.nodes[place] for place in places):
        if leaving := {holder.id for holder in node.holders if holder.is_leaving}:
            soon.put(node.without(leaving))
    return _View(soon, set())


def _cleared(cluster: Cluster, rank: Rank) -> _View | None:
    if not (victims := preemption.victims_of(rank, cluster)):
        return None
    cleared = cluster.fork()
    preemption.evict(cleared, victims.values())
    return _View(cleared, set())
