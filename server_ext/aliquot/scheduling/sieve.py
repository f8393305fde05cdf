"""Saying quickly that a session does not fit, so that a long queue costs little.

Requests that differ only in CPU and memory share one frontier: for the nodes that have the GPUs,
the most memory that there is beside each amount of CPU.
"""

from bisect import bisect_left

import numpy as np

from aliquot.model.quantities import WHOLE
from aliquot.model.resources import Layout, Resource, Resources
from aliquot.scheduling.cluster import Cluster
from aliquot.scheduling.parties import Waiting
from aliquot.scheduling.table import MEMORY

_Frontier = tuple[list[int], list[int]]


class Sieve:
    """It stays right about what does not fit for as long as the cluster only gets fuller."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._largest_share = WHOLE
        self._frontiers: dict[tuple[object, ...], _Frontier] = {}
        self._gangs: dict[tuple[Resources, Layout], Resource | None] = {}

    def rules_out(self, session: Waiting) -> bool:
        """From what has been learnt, without looking at the cluster."""
        if session.layout.roles:
            return any(map(self.rules_out, session.parts()))
        if self._largest_share < session.resources.gpu <= WHOLE:
            return True
        frontier = self._frontiers.get(session.family)
        if frontier and _beyond(frontier, session.resources):
            return True
        return session.layout.members > 1 and bool(
            self._gangs.get((session.resources, session.layout))
        )

    def learn(self, session: Waiting) -> Resource | None:
        """Call it for a session that turned out not to fit."""
        for part in session.parts():
            self._frontiers.pop(part.family, None)
            self._gangs.pop((part.resources, part.layout), None)
        self._largest_share = int(self._cluster.table.shares.max(initial=0))
        return self.lack(session)

    def lack(self, session: Waiting) -> Resource | None:
        """The first resource that is short. None is right only if the cluster has not changed."""
        if session.layout.roles:
            return next(filter(None, map(self.lack, session.parts())), None)
        key, request = session.family, session.resources
        if key not in self._frontiers:
            self._frontiers[key] = self._frontier(session)
        lack = _beyond(self._frontiers[key], request)
        if lack or session.layout.members == 1:
            return lack
        if (request, session.layout) not in self._gangs:
            self._gangs[request, session.layout] = self._lack_of_gang(request, session.layout)
        return self._gangs[request, session.layout]

    def _frontier(self, session: Waiting) -> _Frontier:
        table = self._cluster.table
        able = np.flatnonzero(table.room_by_gpus(session.resources, session.layout))
        if not len(able):
            return [], []
        cpus = table.cpu_for(session.resources)[able]
        order = np.argsort(cpus)
        memory = np.maximum.accumulate(table.rows[MEMORY, able][order][::-1])[::-1]
        corners = np.flatnonzero(np.append(memory[:-1] > memory[1:], True))
        return cpus[order][corners].tolist(), memory[corners].tolist()

    def _lack_of_gang(self, request: Resources, layout: Layout) -> Resource | None:
        gpus = request.gpu, request.gpu_memory, request.gpu_model
        stages = Resources(*gpus), Resources(*gpus, request.cpu), request
        table = self._cluster.table
        for resource, stage in zip(Resource, stages, strict=True):
            if table.hardware.most_together(table.room(stage, layout)) < layout.members:
                return resource
        return None


def _beyond(frontier: _Frontier, request: Resources) -> Resource | None:
    cpus, memory = frontier
    if not cpus:
        return Resource.GPU
    place = bisect_left(cpus, request.cpu)
    if place == len(cpus):
        return Resource.CPU
    return Resource.MEMORY if request.memory > memory[place] else None
