"""Sessions, nodes and machines as rows for people."""

import shlex
from collections.abc import Iterator
from datetime import UTC, datetime

from aliquot.client.wording import clock, first_few, place_of, run_of
from aliquot.model.node_views import ForeignView, NodeView
from aliquot.model.quantities import format_duration, format_size
from aliquot.model.series_views import AmountsView, SessionSeries
from aliquot.model.topology import DeviceKind, Gpu, Topology, format_cpu_list
from aliquot.model.views import MemberView, MountView, SessionView

Row = tuple[object, ...]

_PLACES_SHOWN = 2

SESSION_HEADER = ("ID", "NAME", "KIND", "STATE", "SIZE", "WHERE", "TIME", "REASON")
NODE_HEADER = ("NODE", "POOL", "DEVICE", "FREE", "OF", "HELD BY")


def session_row(session: SessionView) -> Row:
    elapsed = (session.ended_at or datetime.now(UTC)) - (session.started_at or session.created_at)
    where = first_few([place_of(each) for each in session.members], _PLACES_SHOWN)
    reason = session.reason
    if reason == "exit-code":
        reason = f"exit code {session.exit_code}"
    return (
        session.id,
        session.name,
        session.kind,
        session.state,
        session.requested.summary,
        f"place {session.position}" if session.position else where,
        format_duration(max(0, int(elapsed.total_seconds()))),
        reason,
    )


def wait_details(session: SessionView) -> list[Row]:
    rows: list[Row] = [("start time", session.state == "queued" and clock(session.start_at))]
    if wait := session.wait:
        rows += [
            ("nearest node", wait.nearest_node),
            ("held by", ", ".join(wait.holders)),
            ("room kept on", ", ".join(wait.reserved_nodes)),
            ("estimated start", clock(wait.estimated_start) or "not known from time limits"),
            (
                "would start now",
                wait.largest_now.summary if wait.largest_now else "no smaller request either",
            ),
        ]
    return [row for row in rows if row[1]]


def session_details(session: SessionView, series: SessionSeries | None = None) -> list[Row]:
    attempts, array = session.retries + session.preemptions + 1, session.array
    rows: list[Row] = [
        ("id", session.id),
        ("name", session.name),
        ("kind", session.kind),
        ("owner", f"{session.owner} (project {session.project}, pool {session.pool})"),
        ("state", session.state + (f" ({session.phase})" if session.phase else "")),
        ("place", session.position),
        ("reason", session.reason),
        ("message", session.message),
        ("exit code", session.exit_code),
        *wait_details(session),
        ("attempt", f"{session.attempt} of {attempts}" if attempts > 1 else None),
        ("command", shlex.join(session.command)),
        ("asked for", session.requested.summary),
        ("selector", ", ".join(map("=".join, session.requested.selector.items()))),
        ("priority", session.priority or None),
        (
            "preemptible",
            f"yes (preempted {session.preemptions} times)" if session.preemptible else None,
        ),
        ("borrowing", "yes: it runs past its quota" if session.borrowing else None),
        ("idle since", session.idle and clock(session.idle.since)),
        ("may be stopped from", session.idle and clock(session.idle.stops_after)),
        ("after", ", ".join(session.after)),
        ("array", array and f"{array.id}, index {array.index}"),
        ("mlflow", session.mlflow and run_of(session.mlflow)),
        ("mlflow is behind", session.mlflow and session.mlflow.problem),
        ("notes", "\n".join(session.notes)),
        ("time limit", session.time_limit and format_duration(session.time_limit)),
        ("workdir", session.workdir),
        ("image", session.image),
        ("environment", session.environment),
        ("mounts", "\n".join(map(_mount, session.mounts))),
        ("env", "\n".join(f"{name}={value}" for name, value in session.env.items())),
        ("secrets", ", ".join(session.secrets)),
        ("labels", ", ".join(f"{key}={value}" for key, value in session.labels.items())),
        ("submitted", clock(session.created_at)),
        ("started", clock(session.started_at)),
        ("ended", clock(session.ended_at)),
    ]
    peaks = {each.host: _amounts(each.peak) for each in series.members} if series else {}
    for member in session.members:
        rows += [*_member_details(member), ("  used at most", peaks.get(member.host))]
    rows.append(("advice", series and series.advice and series.advice.message))
    return [row for row in rows if row[1] not in (None, "")]


def _amounts(used: AmountsView) -> str:
    parts = (
        used.gpu is not None and f"{used.gpu:.2f} GPU",
        used.gpu_memory is not None and f"{format_size(used.gpu_memory)} of GPU memory",
        used.cpu is not None and f"{used.cpu:.2f} CPU",
        used.memory is not None and f"{format_size(used.memory)} of memory",
    )
    return ", ".join(part for part in parts if part)


def _mount(mount: MountView) -> str:
    mode = "read-only" if mount.read_only else "read-write"
    part = f"{mount.vfolder}/{mount.path}".rstrip("/")
    return f"{part}, {mode}, at $ALIQUOT_VFOLDERS/{mount.place}"


def _member_details(member: MemberView) -> Iterator[Row]:
    yield member.host, place_of(member)
    for share in member.gpus:
        size = f", {format_size(share.memory)}" if share.memory else ""
        yield f"  GPU {share.index}", f"{share.share:g} of {share.model}{size} ({share.uuid})"
    reserved = f"{member.cpu:g} reserved" if member.cpu else "none reserved"
    yield "  CPUs", f"{format_cpu_list(member.cpus)} ({reserved})"
    yield "  NUMA nodes", format_cpu_list(member.numa_nodes)
    yield "  memory", format_size(member.memory) if member.memory else "none reserved"
    limits = (
        f"{name}: {'enforced by' if limit.enforced else 'not enforced;'} {limit.detail}"
        for name, limit in member.limits.items()
    )
    yield "  limits", "\n".join(limits)


def node_rows(node: NodeView) -> Iterator[Row]:
    name = node.name + " (simulated)" * node.simulated
    pods = f"other people's pods ({node.foreign_cpu:g})" if node.foreign_cpu else None
    yield name, node.pool, "CPUs", f"{node.free_cpu:g}", f"{node.cpu:g}", pods
    if node.drained:
        yield (
            "",
            "",
            "drained" + (f": {node.drain_reason}" if node.drain_reason else ""),
            *[None] * 3,
        )
    if node.closed:
        yield "", "", "closed", None, None, node.closed
    if node.unreachable:
        yield "", "", "unreachable", None, None, node.unreachable
    if node.labels:
        yield "", "", ", ".join(map("=".join, node.labels.items())), *[None] * 3
    size = format_size(node.foreign_memory)
    pods = f"other people's pods ({size})" if node.foreign_memory else None
    yield "", "", "memory", format_size(node.free_memory), format_size(node.memory), pods
    for gpu in node.gpus:
        size = f", {format_size(gpu.memory)}" if gpu.memory else ""
        holders = [f"out of service: {gpu.out_of_service}"] if gpu.out_of_service else []
        holders += [f"{holder.name} ({holder.share:g})" for holder in gpu.holders]
        holders += map(_foreign, gpu.foreign)
        yield "", "", f"GPU {gpu.index}: {gpu.model}{size}", f"{gpu.free:g}", 1, ", ".join(holders)


def _foreign(use: ForeignView) -> str:
    if use.kind == "session":
        return f"{use.summary} ({use.share:g}, another Aliquot)"
    if use.kind == "pod":
        return f"{use.summary} ({use.share:g})"
    return f"{use.summary} with {format_size(use.memory)}"


def machine_rows(topology: Topology) -> Iterator[Row]:
    yield "DEVICE", "NUMA", "MEMORY", "DETAIL"
    for node in topology.numa_nodes:
        detail = f"{len(node.cores)} cores, CPUs {format_cpu_list(node.cpus) or 'none'}"
        yield "host", node.id, format_size(node.memory), detail
    for gpu in topology.gpus:
        kind = "" if gpu.kind is DeviceKind.GPU else f"{gpu.kind}, "
        size = gpu.memory and format_size(gpu.memory)
        yield f"GPU {gpu.index}", gpu.numa_node, size, f"{gpu.model} ({kind}{gpu.uuid})"
    for adapter in topology.adapters:
        rate = f"{adapter.rate / 10**9:g} Gb/s" if adapter.rate else "down"
        yield adapter.name, adapter.numa_node, None, f"{adapter.link_layer or 'RDMA'}, {rate}"


def link_rows(topology: Topology) -> Iterator[Row]:
    """A matrix like that of `nvidia-smi topo -m`."""

    def between(first: Gpu, second: Gpu) -> str:
        link = topology.link_between.get((first.index, second.index))
        if link is None:
            return "X" if first is second else "SYS"
        fabric = "NV" if first.accelerator == "nvidia" else "XGMI"
        return f"{fabric}{link.direct}" if link.direct else link.pcie

    linked = {index for link in topology.links for index in link.gpus}
    gpus = [gpu for gpu in topology.gpus if gpu.index in linked]
    yield "LINKS", *(f"GPU {gpu.index}" for gpu in gpus)
    for gpu in gpus:
        yield f"GPU {gpu.index}", *(between(gpu, other) for other in gpus)
