"""How room for a session would open up as holders leave, one after another."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from aliquot.model.quantities import WHOLE
from aliquot.scheduling.cluster import NO_LIMIT, Cluster, departure
from aliquot.scheduling.parties import Holder, Node, Waiting
from aliquot.scheduling.table import (
    CPU,
    DEVICES,
    MEMORY,
    SPARE_CPU,
    WHOLE_CPUS,
    Flags,
    Hardware,
    Numbers,
    Table,
)

Times = NDArray[np.float64]


class Leavers(NamedTuple):
    """Which holders are counted on to leave."""

    due_before: float
    """Those whose time limits end before this."""
    started_after: float = math.inf
    """And those that started after this,"""
    unless_due_before: float = math.inf
    """if they have no limit that ends before this."""

    def among(self, ends: Times, starts: Times) -> Flags:
        is_young = (starts > self.started_after) & (ends >= self.unless_due_before)
        return (ends < self.due_before) | is_young

    def on(self, node: Node, session: Waiting) -> list[Holder]:
        ends, starts = _times(node.holders, session)
        return [h for h, goes in zip(node.holders, self.among(ends, starts), strict=True) if goes]


def departure_for(session: Waiting, holder: Holder) -> float:
    """One that the session may preempt goes whenever it is asked to."""
    return -math.inf if holder.yields_to(session.rank) else departure(holder)


@dataclass(frozen=True)
class Outlook:
    members: int
    room_now: Numbers
    places: Numbers
    """For each departure that makes room: its node, its time, and for how many more members."""
    times: Times
    gains: Numbers

    def time_of_room(self) -> float:
        order = np.argsort(self.times, kind="stable")
        is_enough = self.room_now.sum() + np.cumsum(self.gains[order]) >= self.members
        return float(self.times[order][np.argmax(is_enough)])

    def room_by(self, time: float) -> Numbers:
        room, has_left = self.room_now.copy(), self.times <= time
        np.add.at(room, self.places[has_left], self.gains[has_left])
        return room


def of(cluster: Cluster, session: Waiting, leavers: Leavers) -> list[Outlook]:
    """One for each of `Cluster.confined` for which their leaving makes enough room."""
    found = (_in_one_network(cluster, each, leavers) for each in cluster.confined(session))
    return [view for view in found if view]


def _in_one_network(cluster: Cluster, session: Waiting, leavers: Leavers) -> Outlook | None:
    horizon = max(leavers.due_before, 2 * NO_LIMIT - leavers.started_after)
    candidates = np.flatnonzero(cluster.first_departures < horizon)
    if not len(candidates):
        return None
    hardware = cluster.table.hardware
    each = [_departures(cluster.nodes[place], session, hardware) for place in candidates.tolist()]
    ends, starts = np.concatenate([times for times, _ in each], axis=1)
    goes = leavers.among(ends, starts)
    if not goes.any():
        return None
    places = np.repeat(candidates, [len(freed) for _, freed in each])[goes]
    freed = np.concatenate([freed for _, freed in each])[goes]

    # Each node's state after each of its departures: running totals that begin again by node.
    firsts, totals = np.searchsorted(places, places), freed.cumsum(axis=0)
    totals -= (totals - freed)[firsts]
    states = Table(hardware, cluster.table.rows.take(places, axis=1) + totals.T, places)
    room, room_now = states.room(session.resources, session.layout), cluster.room(session)
    before = np.where(firsts == np.arange(len(places)), room_now[places], np.roll(room, 1))
    helps = room > before
    gains, members = (room - before)[helps], session.layout.members
    if not len(gains) or room_now.sum() + gains.sum() < members:
        return None
    return Outlook(members, room_now, places[helps], ends[goes][helps], gains)


def _times(holders: Sequence[Holder], session: Waiting) -> Times:
    return np.array([[departure_for(session, h) for h in holders], [h.since for h in holders]])


def _departures(node: Node, session: Waiting, hardware: Hardware) -> tuple[Times, Numbers]:
    """For each holder, in order of departure: its end and its start, and what it adds to the rows
    that `Table.room` reads."""
    key = "departures", session.rank, hardware.width
    if key not in node.memo:
        leaving = sorted(node.holders, key=lambda holder: departure_for(session, holder))
        is_shared = node.conditions.foreign_cpu or node.conditions.foreign_memory
        freed = (_differences if is_shared else _grants)(node, leaving, hardware)
        node.memo[key] = _times(leaving, session), freed
    departures: tuple[Times, Numbers] = node.memo[key]
    return departures


def _differences(node: Node, leaving: Sequence[Holder], hardware: Hardware) -> Numbers:
    """Slower than `_grants`, but right where others' pods have a claim on what is given back."""
    states = (replace(node, holders=tuple(leaving[gone:])) for gone in range(len(leaving) + 1))
    columns: Numbers = np.array([hardware.column(state) for state in states], np.int64)
    return columns[1:] - columns[:-1]


def _grants(node: Node, leaving: Sequence[Holder], hardware: Hardware) -> Numbers:
    """A shared CPU counts as whole for the last to leave it."""
    faults, gpus = node.conditions.faults, node.topology.gpus
    row_of = {gpu.uuid: DEVICES + row for row, gpu in enumerate(gpus) if gpu.uuid not in faults}
    cpus, columns = dict(node.free.cpus), []
    for holder in leaving:
        column = [0] * (DEVICES + 2 * hardware.width)
        for share in holder.grant.shares:
            if row := row_of.get(share.gpu.uuid):
                column[row], column[row + hardware.width] = share.amount, share.memory or 0
        for cpu, amount in holder.grant.reserved_cpus:
            if cpu in cpus:
                cpus[cpu] += amount
                column[CPU] += amount
                column[WHOLE_CPUS] += cpus[cpu] == WHOLE
        column[SPARE_CPU] = 0 if holder.grant.shares else column[CPU]
        column[MEMORY] = holder.grant.memory
        columns.append(column)
    return np.array(columns, np.int64)
