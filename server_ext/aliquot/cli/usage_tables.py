"""Telemetry as tables for people. What was not measured is a dash, and never a zero."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TypeVar

from aliquot.cli.describing import Row
from aliquot.cli.terminal import table_lines
from aliquot.model.node_views import GpuTelemetry, NodeTelemetry, NodeView, UsageView
from aliquot.model.quantities import format_size
from aliquot.model.views import MemberView, SessionView

T = TypeVar("T")

_ORIGINS = {"session": "another Aliquot", "excess": "beyond its share", "pod": "a pod"}
_GPU_HEADER = ("NODE", "GPU", "MEMORY", "BUSY", "POWER", "TEMP", "FREE", "MODEL")
_MEMBER_HEADER = (
    "NODE",
    "GPU",
    "SHARE",
    "GPU MEMORY",
    "BUSY",
    "CPU",
    "MEMORY",
    "READ",
    "WRITE",
    "USER",
    "NAME",
)


def page(
    nodes: Sequence[NodeView], sessions: Sequence[SessionView], telemetry: Sequence[NodeTelemetry]
) -> str:
    readings = {gpu.uuid: gpu for node in telemetry for gpu in node.gpus}
    usages = {(each.session_id, each.host): each for node in telemetry for each in node.members}
    devices = [row for node in nodes for row in _gpu_rows(node, readings)]
    users = [
        row
        for session in sessions
        for member in session.members
        if (usage := usages.get((session.id, member.host)))
        for row in _member_rows(session, member, usage)
    ]
    users += [row for node in nodes for row in _foreign_rows(node)]

    parts = ["\n".join(table_lines([_GPU_HEADER, *devices]))] if devices else []
    parts.append(
        "\n".join(table_lines([_MEMBER_HEADER, *users])) if users else "Nothing is running."
    )
    if waiting := sum(session.state == "queued" for session in sessions):
        parts.append(f"{waiting} waiting; see `aliquot ps`.")
    return "\n\n".join(parts)


def _shown(value: T | None, show: Callable[[T], str]) -> str:
    return "-" if value is None else show(value)


def _percent(part: float | None) -> str:
    return _shown(part, "{:.0%}".format)


def _part_of(used: int | None, size: int | None) -> str:
    return _shown(used, format_size) + (f" of {format_size(size)}" if size else "")


def _gpu_rows(node: NodeView, readings: Mapping[str, GpuTelemetry]) -> Iterator[Row]:
    for gpu in node.gpus:
        now = readings.get(gpu.uuid)
        fault = f"; out of service: {gpu.out_of_service}" if gpu.out_of_service else ""
        yield (
            node.name + " (simulated)" * node.simulated,
            gpu.index,
            _part_of(now.memory_used if now else None, gpu.memory),
            _percent(now.utilisation if now else None),
            _shown(now.power if now else None, "{:.0f} W".format),
            _shown(now.temperature if now else None, "{:.0f} C".format),
            f"{gpu.free:g}",
            gpu.model + fault,
        )


def _member_rows(session: SessionView, member: MemberView, usage: UsageView) -> Iterator[Row]:
    used = {gpu.uuid: gpu for gpu in usage.gpus}
    shares: list[Row] = []
    for share in member.gpus:
        now = used.get(share.uuid)
        memory = _part_of(now.memory if now else None, share.memory)
        shares.append(
            (share.index, f"{share.share:g}", memory, _percent(now.utilisation if now else None))
        )
    first, *others = shares or [("-",) * 4]
    yield (
        member.node,
        *first,
        _percent(usage.cpu),
        _part_of(usage.memory, member.memory),
        _shown(usage.read_rate, lambda rate: f"{format_size(int(rate))}/s"),
        _shown(usage.write_rate, lambda rate: f"{format_size(int(rate))}/s"),
        session.owner,
        session.name + (f" ({session.reason})" if session.reason else ""),
    )
    for row in others:
        yield "", *row, *[""] * 6


def _foreign_rows(node: NodeView) -> Iterator[Row]:
    for gpu in node.gpus:
        for use in gpu.foreign:
            is_measured = use.kind not in ("session", "pod")
            memory = format_size(use.memory) if is_measured else _part_of(None, use.memory)
            origin = f"process {use.pid}" if use.pid else _ORIGINS.get(use.kind)
            name = (use.command or use.summary) + (f" ({origin})" if origin else "")
            yield node.name, gpu.index, f"{use.share:g}", memory, *["-"] * 5, use.user or "-", name
