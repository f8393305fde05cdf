"""Built-in placements. docs/reference/scheduling.md explains `pack`."""

from collections.abc import Iterator, Sequence
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from aliquot.allocation.gpus import split
from aliquot.model.quantities import WHOLE
from aliquot.model.resources import Resources
from aliquot.scheduling.cluster import Cluster
from aliquot.scheduling.mix import Mix
from aliquot.scheduling.parties import Node, Waiting
from aliquot.scheduling.policy import Spot
from aliquot.scheduling.prices import Reals
from aliquot.scheduling.table import CPU, GPU, HOLDERS, MEMORY, WHOLE_GPUS, Hardware, Numbers, Table

_PRECISION = 2**24
"""Worths are compared as whole numbers, so that rounding errors break no ties."""
_NEVER = 2**60
_APPETITES = np.array([[1], [0], [-1]])
_AMOUNTS = np.arange(WHOLE + 1)


def pack(waiting: Waiting, cluster: Cluster) -> Iterator[Spot]:
    """Where the worth of what stays free, for the requests that are usual here, falls least."""
    request, table, room = waiting.resources, cluster.table, cluster.room(waiting)
    if not room.any():
        return
    scales = _scales(cluster.mix, table.hardware)
    cpu, memory, whole = table.rows[CPU], table.rows[MEMORY], table.rows[WHOLE_GPUS]
    devices = scales.device.take(table.shares).sum(axis=0)
    before = scales.node(devices, whole, cpu, memory)

    taken: list[Numbers] = []
    left = np.zeros_like(whole)
    if request.gpu % WHOLE or request.gpu_memory:
        for was, remainder in _devices_to_use(request, table, scales.device):
            devices = devices - scales.device.take(was) + scales.device.take(remainder, mode="clip")
            whole, left = whole - (was == WHOLE), left + remainder
            taken.append(was)
    else:
        devices, whole = devices - request.gpu // WHOLE, whole - request.gpu // WHOLE
    after = scales.node(devices, whole, cpu - request.cpu, memory - request.memory)
    loss = np.rint((before - after + _prospects_lost(cluster.mix, table)) * _PRECISION)
    # Among equals: the tightest device, and then the fullest node, so that whole ones stay whole.
    best = _least(room, [loss, left, table.rows[GPU], cpu])
    yield _spot(cluster.nodes[best], {int(was[best]) for was in taken})


def spread(waiting: Waiting, cluster: Cluster) -> Iterator[Spot]:
    """The emptiest devices, on the node with the most GPUs free; or else most CPUs to spare."""
    request, table, room = waiting.resources, cluster.table, cluster.room(waiting)
    if not room.any():
        return
    gpus, cpu = table.rows[GPU], table.rows[CPU]
    if not (request.gpu or request.gpu_memory):
        holders = table.rows[HOLDERS]
        spare = cpu - gpus * cluster.mix.cpu.mean / WHOLE
        yield Spot(cluster.nodes[_least(room, [-spare * bool(request.cpu), holders, gpus])])
        return
    count = max(1, -(-request.gpu // WHOLE))
    emptiest = np.sort(table.shares * table.roomy(request), axis=0)[-count:]
    best = _least(room, [-emptiest.sum(axis=0), -gpus, -cpu])
    yield _spot(cluster.nodes[best], set(emptiest[:, best].tolist()))


class _Scales:
    """What free resources are worth, in GPUs."""

    def __init__(self, mix: Mix, hardware: Hardware) -> None:
        self.device = mix.worth
        # How much a nodeful of requests needs depends on who comes: take a frugal, a usual and a
        # hungry one. Each is a row, with the GPUs that one unit of the resource feeds.
        nodeful = max(1, hardware.total.gpu / WHOLE / len(hardware.place))
        self._fed = [
            (1 + need.variation / nodeful**0.5) ** _APPETITES / need.mean if need.mean else None
            for need in (mix.cpu, mix.memory)
        ]
        # Each set of whole GPUs that a large request could use is worth that request's part of
        # the demand. The rest is scaled down to match, so that using such a set costs no extra.
        counts = np.arange(hardware.width + 1)
        self._blocks = np.zeros(len(counts))
        self._rest = 1.0
        for size, part in mix.blocks.items():
            self._blocks += part * (counts // size)
            self._rest -= part / size
        # A small pool is full before its mix is known, so imagine one request for a whole node.
        self._blocks[-1] += (hardware.width > 1) * hardware.width / (hardware.width + mix.gpus)

    def node(self, devices: Reals, whole: Numbers, cpu: Numbers, memory: Numbers) -> Reals:
        """Devices are worth only as many as the CPUs and the memory beside them can feed."""
        usable = devices[None]
        for free, fed in zip((cpu, memory), self._fed, strict=True):
            if fed is not None:
                usable = np.minimum(usable, free * fed)
        worth: Reals = usable.sum(axis=0) * (self._rest / len(usable))
        return worth + self._blocks.take(whole, mode="clip")


_scales = lru_cache(maxsize=16)(_Scales)


def _prospects_lost(mix: Mix, table: Table) -> Reals | float:
    """Where sessions end, a node with few holders may soon be whole for a large request.

    The chance that n holders all end before a newcomer would is 1 / (n + 1), so one more takes
    1 / ((n + 1)(n + 2)) from it. That is scaled so that the first costs all the node's GPUs.
    """
    if not (mix.turnover and mix.blocks):
        return 0
    gpus, holders = table.hardware.gpus, table.rows[HOLDERS]
    at_stake = gpus * (gpus >= min(mix.blocks))
    lost: Reals = at_stake * (2 * mix.turnover) / ((holders + 1) * (holders + 2))
    return lost


def _devices_to_use(
    request: Resources, table: Table, worth: Reals
) -> Iterator[tuple[Numbers, Numbers]]:
    """For each part of the request: what is free, before and after, on each node's best device."""

    def cost(free: Numbers, part: Numbers | int) -> Numbers:
        """By the worth lost, and then by what is left. The last digits are for a device's row."""
        loss = np.rint((worth.take(free) - worth.take(free - part, mode="clip")) * _PRECISION)
        return np.where(free >= part, (loss.astype(np.int64) * (WHOLE + 1) + free) * width, _NEVER)

    shares, (width, count) = table.shares, table.shares.shape
    # Minima are much faster than their positions, so each device's row is part of its cost.
    extra = np.where(table.suitable(request), np.arange(width)[:, None], _NEVER)
    for part in split(request.gpu) if request.gpu else [table.parts(request)]:
        costs = cost(_AMOUNTS, part).take(shares) if request.gpu else cost(shares, part)
        costs += extra
        chosen = costs.min(axis=0) % width, np.arange(count)
        extra[chosen] = _NEVER
        yield shares[chosen], shares[chosen] - (part if isinstance(part, int) else part[chosen])


def _least(room: Numbers, keys: Sequence[NDArray[np.number]]) -> int:
    """The first node with room that is least by the first key, then by the second, and so on."""
    best = np.flatnonzero(room)
    for key in keys:
        if len(best) > 1:
            values = key.take(best)
            best = best[values == values.min()]
    return int(best[0])


def _spot(node: Node, amounts: set[int]) -> Spot:
    """Devices with the same amount free are worth the same, so the allocator picks among them."""
    return Spot(node, [gpu for gpu in node.topology.gpus if node.free.gpus[gpu.uuid] in amounts])
