"""Making room by stopping preemptible sessions: the cheapest set of them that is enough."""

import math
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

from aliquot.scheduling.cluster import Cluster
from aliquot.scheduling.gangs import Seats, find_seat, find_seats, seated
from aliquot.scheduling.parties import Amounts, Holder, Node, Rank, Waiting
from aliquot.scheduling.policy import Placement

_MOST_TRIES = 200
"""Sets tried on one node. Then the best so far stands, and the first try is a greedy one."""

Cost = tuple[float, float, int]
"""The highest priority, the work that would be lost, and the number of sessions."""

_NO_COST: Cost = -math.inf, 0, 0
_ANY_COST: Cost = math.inf, 0, 0


@dataclass(frozen=True)
class Victim:
    holder: Holder
    """Any of its members. They all go together."""
    nodes: tuple[str, ...]
    loss: float
    """Its share of the pool, times how long its attempt has run."""


def victims_of(rank: Rank, cluster: Cluster) -> dict[str, Victim]:
    found: dict[str, list[tuple[Holder, str]]] = defaultdict(list)
    for place in np.flatnonzero(cluster.first_departures == -math.inf).tolist():
        node = cluster.nodes[place]
        for holder in node.holders:
            if holder.yields_to(rank):
                found[holder.id].append((holder, node.name))
    victims = {}
    for session_id, members in found.items():
        (first, _), nodes = members[0], tuple(dict.fromkeys(name for _, name in members))
        share = Amounts().plus(first.amounts, len(members)).share_of(cluster.table.hardware.total)
        victims[session_id] = Victim(first, nodes, share * (max(0, cluster.now - first.since) + 1))
    return victims


def evict(cluster: Cluster, victims: Collection[Victim]) -> None:
    ids = {victim.holder.id for victim in victims}
    for name in dict.fromkeys(name for victim in victims for name in victim.nodes):
        cluster.put(cluster.node(name).without(ids))


def make_room(
    session: Waiting, cluster: Cluster, victims: Mapping[str, Victim], placement: Placement
) -> tuple[list[Victim], Seats] | None:
    """Changes nothing. A gang goes to the network where room costs least."""
    found = (_make_room(each, cluster, victims, placement) for each in cluster.confined(session))
    return min(filter(None, found), key=lambda way: reduce(_plus, way[0], _NO_COST), default=None)


def _make_room(
    session: Waiting, cluster: Cluster, victims: Mapping[str, Victim], placement: Placement
) -> tuple[list[Victim], Seats] | None:
    """For a gang it is the cheapest set for each member in turn."""
    trial = cluster.fork()
    chosen: list[Victim] = []
    for part in (each for each in session.parts() for _ in range(each.layout.members)):
        if (seat := find_seat(part, trial, placement)) is None:
            more = _cheapest(part, trial, victims)
            evict(trial, more)
            chosen += more
            if (seat := find_seat(part, trial, placement)) is None:
                return None
        trial.put(seated(trial.node(seat.node), part, seat.grant))

    # A later member's victim may have made room for an earlier member too.
    for victim in sorted(chosen, key=lambda victim: _plus(_NO_COST, victim), reverse=True):
        others = [each for each in chosen if each is not victim]
        if session.layout.members > 1 and find_seats(session, _without(cluster, others), placement):
            chosen = others
    seats = find_seats(session, _without(cluster, chosen), placement)
    return (chosen, seats) if seats else None


def _without(cluster: Cluster, victims: Collection[Victim]) -> Cluster:
    trial = cluster.fork()
    evict(trial, victims)
    return trial


def _plus(cost: Cost, victim: Victim) -> Cost:
    return max(cost[0], victim.holder.priority), cost[1] + victim.loss, cost[2] + 1


def _cheapest(session: Waiting, cluster: Cluster, victims: Mapping[str, Victim]) -> list[Victim]:
    """For one member. Nodes are tried until even their cheapest victim costs too much."""
    offers = []
    for place in np.flatnonzero(cluster.first_departures == -math.inf).tolist():
        node = cluster.nodes[place]
        here = {holder.id: victims[holder.id] for holder in node.holders if holder.id in victims}
        if here and node.is_open and node.matches(session.layout):
            ranked = sorted(here.values(), key=lambda victim: _plus(_NO_COST, victim))
            offers.append((_plus(_NO_COST, ranked[0]), place, ranked))
    search = _Search(session)
    for least, place, ranked in sorted(offers, key=lambda offer: offer[:2]):
        if least >= search.cost:
            break
        search.tries = 0
        search.explore(cluster.nodes[place], [], _NO_COST, ranked)
    return search.best


class _Search:
    """Branch and bound. The dearest undecided victim is first spared, and only then taken."""

    def __init__(self, session: Waiting) -> None:
        self._request = session.resources
        self.best: list[Victim] = []
        self.cost = _ANY_COST
        self.tries = 0

    def explore(self, node: Node, taken: list[Victim], cost: Cost, rest: Sequence[Victim]) -> None:
        self.tries += 1
        if cost >= self.cost or node.without({v.holder.id for v in (*taken, *rest)}).shortfall(
            self._request
        ):
            return
        if not rest:
            self.best, self.cost = taken, cost
            return
        self.explore(node, taken, cost, rest[:-1])
        if self.tries < _MOST_TRIES or not self.best:
            self.explore(node, [*taken, rest[-1]], _plus(cost, rest[-1]), rest[:-1])
