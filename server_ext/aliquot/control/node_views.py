"""Nodes, and what is measured on them, as the API shows them."""

import time
from collections import defaultdict
from dataclasses import asdict
from datetime import UTC, datetime

from aliquot.control.inventory import NodeEntry
from aliquot.control.monitor import Sample
from aliquot.engines.protocol import MemberRef, Usage
from aliquot.hardware.machine import machine_view
from aliquot.model import node_views as views
from aliquot.model.quantities import WHOLE
from aliquot.scheduling.parties import Node


def node_view(entry: NodeEntry, node: Node, drain_reason: str | None) -> views.NodeView:
    topology, free, machine = node.topology, node.free, machine_view(node.topology)
    holders, foreign = defaultdict(list), defaultdict(list)
    for holder in node.holders:
        for share in holder.grant.shares:
            holders[share.gpu.uuid].append(
                views.HolderView(
                    session_id=holder.id,
                    name=holder.name,
                    owner=holder.owner,
                    share=share.amount / WHOLE,
                    memory=share.memory,
                )
            )
    for use in node.conditions.foreign:
        fields = asdict(use) | {"share": use.share / WHOLE, "summary": use.describe()}
        foreign[use.gpu].append(views.ForeignView(**fields))
    return views.NodeView(
        name=entry.name,
        pool=entry.pool,
        engine=entry.engine,
        cluster=node.network or None,
        runs_images=node.runs_images,
        shared=list(entry.config.shared),
        unreachable=node.conditions.unreachable,
        closed=node.conditions.closed,
        simulated=topology.simulated,
        labels=dict(node.labels),
        drained=node.is_drained,
        drain_reason=drain_reason,
        cpu=len(topology.cpus),
        free_cpu=sum(free.cpus.values()) / WHOLE,
        foreign_cpu=node.conditions.foreign_cpu / WHOLE,
        memory=topology.memory,
        free_memory=sum(free.memory.values()),
        foreign_memory=node.conditions.foreign_memory,
        numa_nodes=machine.numa_nodes,
        gpus=[
            views.NodeGpuView(
                **dict(gpu),
                free=free.gpus[gpu.uuid] / WHOLE,
                holders=holders[gpu.uuid],
                foreign=foreign[gpu.uuid],
                out_of_service=node.conditions.faults.get(gpu.uuid),
            )
            for gpu in machine.gpus
        ],
        links=machine.links,
        adapters=machine.adapters,
        notes=machine.notes,
    )


def telemetry(node: str, sample: Sample) -> views.NodeTelemetry:
    return views.NodeTelemetry(
        node=node,
        time=datetime.fromtimestamp(time.time() - (time.monotonic() - sample.time), UTC),
        gpus=[
            views.GpuTelemetry(uuid=uuid, **vars(reading))
            for uuid, reading in sample.stats.gpus.items()
        ],
        members=[usage_view(ref, sample) for ref in sample.stats.members],
    )


def usage_view(ref: MemberRef, sample: Sample) -> views.UsageView:
    usage, earlier = sample.stats.members[ref], sample.earlier
    before = (earlier and earlier.stats.members.get(ref)) or Usage()

    def rate(now: float | None, then: float | None) -> float | None:
        if now is None or then is None or earlier is None:
            return None
        # A counter falls when a process that had lost its parent ends.
        return round(max(0, now - then) / (sample.time - earlier.time), 3)

    return views.UsageView(
        session_id=ref.session,
        host=ref.host,
        cpu_seconds=usage.cpu_seconds,
        cpu=rate(usage.cpu_seconds, before.cpu_seconds),
        memory=usage.memory,
        processes=usage.processes,
        read_bytes=usage.read_bytes,
        written_bytes=usage.written_bytes,
        read_rate=rate(usage.read_bytes, before.read_bytes),
        write_rate=rate(usage.written_bytes, before.written_bytes),
        gpus=[
            views.GpuUsageView(uuid=uuid, memory=gpu.memory, utilisation=gpu.utilisation)
            for uuid, gpu in usage.gpus.items()
        ],
    )
