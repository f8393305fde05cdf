"""Keeping room for a session that does not fit yet. docs/reference/scheduling.md has the rule."""

import math
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import chain
from typing import NamedTuple

import numpy as np

from aliquot.allocation.gpus import share_holding, split, suitable
from aliquot.model.quantities import WHOLE
from aliquot.model.resources import Grant, NumaPolicy, Resources, Share
from aliquot.scheduling import outlook
from aliquot.scheduling.cluster import Cluster
from aliquot.scheduling.gangs import Seats, find_seats, seatings
from aliquot.scheduling.outlook import Leavers, Outlook
from aliquot.scheduling.parties import Node, Waiting
from aliquot.scheduling.policy import Policy
from aliquot.scheduling.table import CPU, MEMORY, Numbers


@dataclass(frozen=True)
class Reservation:
    session: Waiting
    kept: Mapping[str, Grant]
    """By node: what is free now, and would be missed."""
    starts_by: float | None
    """Known if time limits alone make room."""
    review_at: float | None = None
    """When a holder without a near limit is no longer expected to end."""

    def lets_pass(self, other: Waiting, now: float) -> bool:
        """Whether it could have even what is kept."""
        if other is self.session or (other.preemptible and other.rank < self.session.rank):
            return True
        limit, start = other.time_limit, self.starts_by
        return limit is not None and start is not None and now + limit <= start


def reserve(session: Waiting, cluster: Cluster, policy: Policy) -> Reservation | None:
    """None if it has no prospect, or none that is certain and has not yet waited long."""
    if session.layout.roles:
        return _reserve_for_roles(session, cluster, policy)
    now, patience, far = cluster.now, policy.patience, cluster.now + policy.reserve_ahead
    kept: dict[str, Grant] = {}
    starts_by, lapses = None, []
    if views := outlook.of(cluster, session, Leavers(far)):
        view = min(views, key=Outlook.time_of_room)
        starts_by = view.time_of_room()
        due = Leavers(math.nextafter(starts_by, math.inf))
        for node, count in _nearest(cluster, session, view.room_by(starts_by)).members:
            then = node.without({holder.id for holder in due.on(node, session)})
            kept[node.name] = set_aside(session, count, node, then, is_certain=True)

    # The young may end sooner than any limit says.
    young_since = min(now - patience, (now + session.since) / 2)
    hoped = Leavers(far if starts_by is None else starts_by, young_since, far)
    if now - session.since >= patience and (views := outlook.of(cluster, session, hoped)):
        choices = (_nearest(cluster, session, view.room_by(math.inf)) for view in views)
        for node, count in min(choices, key=lambda choice: choice.lack).members:
            leavers = hoped.on(node, session)
            then = node.without({holder.id for holder in leavers})
            grant = set_aside(session, count, node, then, is_certain=False)
            kept[node.name] = _covering(grant, kept.get(node.name, grant))
            lapses += [
                max(holder.since + patience, 2 * holder.since - session.since, now + 1)
                for holder in leavers
                if outlook.departure_for(session, holder) >= far
            ]
    if not kept:
        return None
    starts_by = None if starts_by is None else max(starts_by, now)
    return Reservation(session, kept, starts_by, min(lapses, default=None))


def _reserve_for_roles(session: Waiting, cluster: Cluster, policy: Policy) -> Reservation | None:
    """Without a certain start: for the first role that does not fit, beside those that do."""
    certain = _when_all_roles_fit(session, cluster, policy)
    if certain or cluster.now - session.since < policy.patience:
        return certain
    for seats, rest, stuck in seatings(session, cluster, policy.placement):
        if stuck is None:
            break
        if found := reserve(stuck, rest, policy):
            kept = dict(found.kept)
            for seat in chain.from_iterable(seats.values()):
                grant = seat.grant
                kept[seat.node] = _sum(kept[seat.node], grant) if seat.node in kept else grant
            return Reservation(session, kept, None, found.review_at)
    return None


def _when_all_roles_fit(session: Waiting, cluster: Cluster, policy: Policy) -> Reservation | None:
    """Members of several sizes cannot be counted node by node, so times are tried by bisection."""
    ends = {h.id: outlook.departure_for(session, h) for n in cluster.nodes for h in n.holders}
    times = sorted({end for end in ends.values() if end < cluster.now + policy.reserve_ahead})

    def trial(time: float) -> tuple[Cluster, Seats | None]:
        then = cluster.fork()
        for node in cluster.nodes:
            if gone := {holder.id for holder in node.holders if ends[holder.id] <= time}:
                then.put(node.without(gone))
        return then, find_seats(session, then, policy.placement)

    first = bisect_left(times, True, key=lambda time: trial(time)[1] is not None)
    if first == len(times):
        return None
    (then, seats), grants = trial(times[first]), defaultdict[str, list[Grant]](list)
    for seat in seats or ():
        grants[seat.node].append(seat.grant)
    kept = {n: promised(session, each, cluster.node(n), then.node(n)) for n, each in grants.items()}
    return Reservation(session, kept, max(times[first], cluster.now))


def promised(session: Waiting, grants: Sequence[Grant], now: Node, then: Node) -> Grant:
    """What must stay free `now` so that these grants can be had `then`."""
    total = reduce(_sum, grants)
    size = replace(session, resources=Resources(cpu=total.cpu, memory=total.memory))
    return replace(set_aside(size, 1, now, then, is_certain=True), shares=total.shares)


def _sum(one: Grant, other: Grant) -> Grant:
    return replace(
        one,
        shares=one.shares + other.shares,
        reserved_cpus=one.reserved_cpus + other.reserved_cpus,
        reserved_memory=one.reserved_memory + other.reserved_memory,
    )


def _covering(one: Grant, other: Grant) -> Grant:
    """The least that has all of each."""
    shares = {s.gpu.uuid: s for s in sorted(one.shares + other.shares, key=lambda s: s.amount)}
    return replace(
        one,
        shares=tuple(shares.values()),
        reserved_cpus=tuple(dict(sorted(one.reserved_cpus + other.reserved_cpus)).items()),
        reserved_memory=tuple(dict(sorted(one.reserved_memory + other.reserved_memory)).items()),
    )


class _Choice(NamedTuple):
    members: list[tuple[Node, int]]
    """How many on which node."""
    lack: float


def _nearest(cluster: Cluster, session: Waiting, room: Numbers) -> _Choice:
    """The nodes that lack least now.

    What is kept only grows, so a chosen node or network gives way only to one that is nearer still.
    """
    places = np.flatnonzero(room)
    request, table, counts = session.resources, cluster.table.only(places), room[places]
    lack = 1 - table.gpus_met(request, counts)
    for row, amount in ((CPU, request.cpu), (MEMORY, request.memory)):
        if amount:
            lack += np.maximum(0, 1 - table.rows[row] / amount / counts)

    chosen, left, total = [], session.layout.members, 0.0
    for index in np.argsort(lack, kind="stable")[:left].tolist():
        if left:
            chosen.append((cluster.nodes[places[index]], min(left, int(counts[index]))))
            left -= chosen[-1][1]
            total += chosen[-1][1] * float(lack[index])
    return _Choice(chosen, total)


def set_aside(session: Waiting, count: int, now: Node, then: Node, *, is_certain: bool) -> Grant:
    """What must stay free `now` so that `count` members fit `then`.

    If it is not certain who will leave, it counts on nobody's CPUs or memory.
    """
    request, free = session.resources, now.free
    cpus, memory = -(-request.cpu * count // WHOLE), request.memory * count
    if is_certain:
        cpus -= sum(then.free.cpus[cpu] == WHOLE and left == 0 for cpu, left in free.cpus.items())
        memory -= sum(then.free.memory.values()) - sum(free.memory.values())
    best = sorted(free.cpus, key=lambda cpu: (-then.free.cpus[cpu], -free.cpus[cpu]))
    kept_memory = []
    for numa_node, left in free.memory.items():
        kept_memory.append((numa_node, max(0, min(left, memory))))
        memory -= left
    return Grant(
        shares=tuple(_shares(session, count, now, then, is_certain)),
        reserved_cpus=tuple((cpu, free.cpus[cpu]) for cpu in best[: max(0, cpus)]),
        reserved_memory=tuple(kept_memory),
        cpus=(),
        numa_nodes=(),
        numa_policy=NumaPolicy.PREFER_SINGLE_NODE,
    )


def _shares(session: Waiting, count: int, now: Node, then: Node, is_certain: bool) -> list[Share]:
    """On devices that are in use, if it is certain when those are free; else on the emptiest."""
    request, shares = session.resources, []
    if not (request.gpu or request.gpu_memory):
        return []
    wanted = count * max(1, -(-request.gpu // WHOLE))
    devices = suitable(now.topology, request)
    for gpu in sorted(devices, key=lambda gpu: now.free.gpus[gpu.uuid], reverse=not is_certain):
        room = then.free.gpus[gpu.uuid]
        if request.gpu:
            part, least = split(request.gpu)[0], split(request.gpu)[-1]
        else:
            holding = share_holding(gpu, then.free, request.gpu_memory)
            part = least = holding.amount if holding else WHOLE + 1
        if times := min(wanted, room // least, wanted if session.layout.share_devices else 1):
            amount = min(part * times, now.free.gpus[gpu.uuid])
            shares.append(Share(gpu, amount, now.free.memory_of(gpu, amount)))
            wanted -= times
    return shares
