"""What a session lacks, on which node it lacks least, and what would fit instead."""

from dataclasses import dataclass, replace

import numpy as np

from aliquot.allocation.allocator import Shortfall
from aliquot.model.resources import Layout, Resource, Resources
from aliquot.scheduling.cluster import Cluster
from aliquot.scheduling.parties import Node, Waiting
from aliquot.scheduling.table import IS_OPEN, MEMORY, Flags

_SHORTLIST = 8
_FIELDS = {Resource.CPU: "cpu", Resource.MEMORY: "memory"}


@dataclass(frozen=True)
class Shortage:
    node: Node
    lack: Shortfall
    is_alone: bool
    """No node lacks anything else first."""


def nearest(session: Waiting, cluster: Cluster, among: Flags | bool = True) -> Shortage | None:
    """Of the nodes without room for a member. Resources are checked in order, so the nearest is
    the one that fails latest, and by least."""
    request, table = session.resources, cluster.table
    selected = table.hardware.selected(session.layout)
    among = among & selected & (table.rows[IS_OPEN] > 0) & (cluster.room(session) == 0)
    if not among.any():
        return None
    has_gpus = among & (table.room_by_gpus(request, session.layout) > 0)
    has_cpus = has_gpus & (table.cpu_for(request) >= request.cpu)
    if has_cpus.any():
        furthest, amounts = has_cpus, table.rows[MEMORY].astype(float)
    elif has_gpus.any():
        furthest, amounts = has_gpus, table.cpu_for(request).astype(float)
    else:
        furthest, amounts = among, table.gpus_met(request)

    # The arrays only estimate how many GPUs would fit, so the allocator judges a few.
    places = np.flatnonzero(furthest)
    best = places[np.argsort(-amounts[places], kind="stable")]
    nodes = [cluster.nodes[each] for each in best[: _SHORTLIST if amounts[best[0]] else 1]]
    found = [(node, lack) for node in nodes if (lack := node.shortfall(request))]
    node, lack = max(found, key=lambda pair: pair[1].available)
    return Shortage(node, lack, bool((furthest == among).all()))


def largest_that_fits(session: Waiting, cluster: Cluster) -> tuple[Resources, Layout] | None:
    """With fewer members if any fit as they are, and else with less of whatever is short."""
    for _ in range(len(Resource) + 1):
        if room := cluster.most_members(session):
            layout = session.layout
            return session.resources, replace(layout, members=min(room, layout.members))
        shortage = nearest(session, cluster)
        if shortage is None or not shortage.lack.available:
            return None
        gpu_field = "gpu_memory" if session.resources.gpu_memory else "gpu"
        less = {_FIELDS.get(shortage.lack.resource, gpu_field): shortage.lack.available}
        session = replace(session, resources=replace(session.resources, **less))  # type: ignore[arg-type]
    return None
