"""What is free on every node, as arrays, so that all can be asked about a request at once.

A node is a column. `room` agrees exactly with the allocator on whether one member fits.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np
from numpy.typing import NDArray

from aliquot.allocation.gpus import split, suitable
from aliquot.model.quantities import WHOLE
from aliquot.model.resources import Layout, Resources
from aliquot.scheduling.parties import Amounts, Node

Numbers = NDArray[np.int64]
Flags = NDArray[np.bool_]

CPU, WHOLE_CPUS, SPARE_CPU, MEMORY, GPU, WHOLE_GPUS, HOLDERS, IS_OPEN, DEVICES = range(9)
"""Rows. From `DEVICES` on come each device's free thousandths, and then each one's free bytes."""

_MOST_BYTES = 1 << 50
"""More than any device has, and safe to multiply by a thousand."""
_MOST_MASKS = 256


class Hardware:
    """What does not change about the nodes."""

    def __init__(self, nodes: Sequence[Node]) -> None:
        self._nodes = tuple(nodes)
        self.place = {node.name: place for place, node in enumerate(nodes)}
        self.width = max([1, *(len(node.topology.gpus) for node in nodes)])
        self.gpus = np.array([len(node.topology.gpus) for node in nodes], np.int64)
        self.sizes = np.zeros((self.width, len(nodes)), np.int64)
        self.divisible = np.zeros((self.width, len(nodes)), np.bool_)
        for place, node in enumerate(nodes):
            for row, gpu in enumerate(node.topology.gpus):
                self.sizes[row, place], self.divisible[row, place] = gpu.memory or 0, gpu.divisible
        self.total = Amounts(
            int(self.gpus.sum()) * WHOLE,
            sum(len(node.topology.cpus) for node in nodes) * WHOLE,
            sum(node.topology.memory for node in nodes),
        )
        self._networks = list(dict.fromkeys(node.network for node in nodes))
        self._in_network = np.array(
            [[node.network == name for node in nodes] for name in self._networks], np.bool_
        ).reshape(len(self._networks), len(nodes))
        self._masks: dict[object, Flags] = {}

    def networks(self, layout: Layout) -> list[str]:
        """Those that have a node for it."""
        if len(self._networks) == 1:
            return self._networks
        return list(compress(self._networks, self._in_network @ self.selected(layout)))

    def most_together(self, room: Numbers) -> int:
        """From the room on each node, the most in any one network."""
        if len(self._networks) <= 1:
            return int(room.sum())
        return int((self._in_network @ room).max())

    def where_enough(self, room: Numbers, members: int) -> Flags:
        """The nodes of the networks that have room for so many."""
        return np.asarray(self._in_network[self._in_network @ room >= members].any(axis=0))

    def suitable(self, request: Resources) -> Flags:
        """By device and node."""
        key = request.gpu_model, request.gpu % WHOLE == 0, request.gpu > WHOLE
        if key not in self._masks:
            mask = np.zeros_like(self.divisible)
            for place, node in enumerate(self._nodes):
                uuids = {gpu.uuid for gpu in suitable(node.topology, request)}
                mask[: len(node.topology.gpus), place] = [
                    g.uuid in uuids for g in node.topology.gpus
                ]
            self._remember(key, mask)
        return self._masks[key]

    def selected(self, layout: Layout) -> Flags:
        if (key := (layout.selector, layout.in_image)) not in self._masks:
            self._remember(key, np.array([node.matches(layout) for node in self._nodes], np.bool_))
        return self._masks[key]

    def _remember(self, key: object, mask: Flags) -> None:
        if len(self._masks) >= _MOST_MASKS:
            self._masks.clear()
        self._masks[key] = mask

    def column(self, node: Node) -> list[int]:
        free, padding = node.free, [0] * (self.width - len(node.topology.gpus))
        cpus, gpus = list(free.cpus.values()), list(free.gpus.values())
        return [
            *(sum(cpus), cpus.count(WHOLE), node.spare_cpu, sum(free.memory.values())),
            *(sum(gpus), gpus.count(WHOLE), len(node.holders) + len(node.withheld), node.is_open),
            *gpus,
            *padding,
            *(size or 0 for size in free.gpu_memory.values()),
            *padding,
        ]


@dataclass(frozen=True)
class Table:
    hardware: Hardware
    rows: Numbers
    places: Numbers | slice
    """The node that each column is a state of."""

    @classmethod
    def of(cls, nodes: Sequence[Node]) -> "Table":
        hardware = Hardware(nodes)
        columns = np.array([hardware.column(node) for node in nodes], np.int64)
        rows = columns.reshape(len(nodes), DEVICES + 2 * hardware.width).T.copy()
        return cls(hardware, rows, slice(None))

    def only(self, places: Numbers) -> "Table":
        """Of a table that has every node."""
        return Table(self.hardware, self.rows.take(places, axis=1), places)

    @property
    def shares(self) -> Numbers:
        return self.rows[DEVICES : DEVICES + self.hardware.width]

    def suitable(self, request: Resources) -> Flags:
        return self.hardware.suitable(request)[:, self.places]

    def parts(self, request: Resources) -> Numbers | int:
        """The least that the request would take of each device."""
        if not request.gpu_memory:
            return request.gpu // -(-request.gpu // WHOLE)
        asked, sizes = min(request.gpu_memory, _MOST_BYTES), self.hardware.sizes[:, self.places]
        left = self.rows[DEVICES + self.hardware.width :]
        least = np.maximum(
            -(-asked * WHOLE // np.maximum(sizes, 1)),
            -(-asked * self.shares // np.maximum(left, 1)),
        )
        least = np.where(self.hardware.divisible[:, self.places], least, np.maximum(least, WHOLE))
        return np.where((left > 0) & (sizes > 0), least, WHOLE + 1)

    def roomy(self, request: Resources) -> Flags:
        """The devices that could take a part of the request now."""
        return (self.shares >= self.parts(request)) & self.suitable(request)

    def room_by_gpus(self, request: Resources, layout: Layout) -> Numbers:
        """How many members each node could take if only GPUs, labels and draining mattered."""
        room: Numbers = self.rows[IS_OPEN] * layout.members
        room *= self.hardware.selected(layout)[self.places]
        if not (request.gpu or request.gpu_memory):
            return room
        count = max(1, -(-request.gpu // WHOLE))
        if count > self.hardware.width:
            return room * 0
        roomy = self.roomy(request)
        devices = roomy.sum(axis=0)
        if count > 1 and (larger := request.gpu % count):
            devices *= (roomy & (self.shares >= split(request.gpu)[0])).sum(axis=0) >= larger
        if layout.share_devices:
            devices = (devices >= count) * (roomy * (self.shares // self.parts(request))).sum(
                axis=0
            )
        return np.asarray(np.minimum(room, devices // count))

    def gpus_met(self, request: Resources, members: Numbers | int = 1) -> NDArray[np.float64]:
        """How much of the GPUs for so many members each node has, from 0 to 1."""
        if not (request.gpu or request.gpu_memory):
            return np.ones(self.rows.shape[1])
        met = np.minimum(1, self.shares / self.parts(request)) * self.suitable(request)
        devices = members * max(1, -(-request.gpu // WHOLE))
        best = np.sort(met, axis=0)[::-1] * (np.arange(len(met))[:, None] < devices)
        return np.asarray(best.sum(axis=0) / devices)

    def cpu_for(self, request: Resources) -> Numbers:
        """The most CPU that a member like this could reserve on each node."""
        most: Numbers = np.minimum(self.rows[CPU], self.rows[WHOLE_CPUS] * WHOLE + (WHOLE - 1))
        wants_gpu = request.gpu or request.gpu_memory
        return most if wants_gpu else np.minimum(most, self.rows[SPARE_CPU])

    def room(self, request: Resources, layout: Layout) -> Numbers:
        """How many members each node could take. Above one, it may be too high."""
        room = self.room_by_gpus(request, layout)
        room *= (self.cpu_for(request) >= request.cpu) & (self.rows[MEMORY] >= request.memory)
        if layout.apart or layout.members == 1:
            return np.minimum(room, 1)
        limits = [(CPU, request.cpu), (WHOLE_CPUS, request.cpu // WHOLE), (MEMORY, request.memory)]
        if not (request.gpu or request.gpu_memory):
            limits.append((SPARE_CPU, request.cpu))
        for row, amount in limits:
            if amount:
                room = np.minimum(room, self.rows[row] // amount)
        return room
