"""Prometheus's metrics. They are worked out for each scrape, from what every user may see."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from time import time

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from aliquot import __version__
from aliquot.control.controller import Controller
from aliquot.control.team_views import held_by
from aliquot.model.node_views import NodeView
from aliquot.model.states import State

_READINGS = {
    "utilisation": ("gpu_utilisation_ratio", "The part of the time in which it is busy."),
    "memory_used": ("gpu_memory_used_bytes", "Its memory in use."),
    "power": ("gpu_power_watts", "What it draws."),
    "temperature": ("gpu_temperature_celsius", "How hot it is."),
}


class _Gauges:
    def __init__(self) -> None:
        self.families: dict[str, Metric] = {}

    def set(self, name: str, meaning: str, value: float, **labels: str) -> None:
        name = f"aliquot_{name}"
        family = self.families.setdefault(name, GaugeMetricFamily(name, meaning))
        family.add_sample(name, labels, value)

    def count(self, name: str, meaning: str, value: float, **labels: str) -> None:
        name = f"aliquot_{name}"
        family = self.families.setdefault(name, CounterMetricFamily(name, meaning))
        family.add_sample(f"{name}_total", labels, value)

    def collect(self) -> Iterator[Metric]:
        yield from self.families.values()


async def exposition(controller: Controller) -> bytes:
    gauges = _Gauges()
    gauges.set("info", "The controller's version.", 1, version=__version__)
    _nodes(gauges, list(await controller.nodes()), controller)
    _sessions(gauges, controller)
    _caches(gauges, controller)
    refusals = controller.authentication.refusals
    gauges.count("logins_refused", "Requests that did not prove who sent them.", refusals)
    return generate_latest(gauges)


def _nodes(gauges: _Gauges, nodes: Sequence[NodeView], controller: Controller) -> None:
    for node in nodes:
        where = {"node": node.name, "pool": node.pool, "simulated": str(node.simulated).lower()}
        gauges.set("node_up", "Whether it answers.", not node.unreachable, **where)
        gauges.set("node_drained", "Whether it is drained.", node.drained, **where)
        gauges.set("node_cpus", "Its CPUs.", node.cpu, **where)
        gauges.set("node_cpus_free", "Its CPUs that are not reserved.", node.free_cpu, **where)
        gauges.set("node_memory_bytes", "Its memory.", node.memory, **where)
        gauges.set("node_memory_free_bytes", "What is not reserved.", node.free_memory, **where)
        sample = controller.monitor.samples.get(node.name)
        for gpu in node.gpus:
            device = where | {"gpu": str(gpu.index), "uuid": gpu.uuid, "model": gpu.model}
            granted = sum(holder.share for holder in gpu.holders)
            gauges.set("gpu_granted_ratio", "The part that sessions hold.", granted, **device)
            gauges.set("gpu_free_ratio", "The part that can be granted.", gpu.free, **device)
            gauges.set("gpu_up", "Whether it is in service.", not gpu.out_of_service, **device)
            reading = sample.stats.gpus.get(gpu.uuid) if sample else None
            for field, (name, meaning) in _READINGS.items():
                if (value := getattr(reading, field, None)) is not None:
                    gauges.set(name, meaning, value, **device)


def _caches(gauges: _Gauges, controller: Controller) -> None:
    views = controller.vfolders.caches.views
    for tier in views.tiers():
        where = {"node": tier.node, "tier": tier.tier}
        gauges.set("cache_capacity_bytes", "What a tier may hold.", tier.capacity, **where)
        gauges.set("cache_used_bytes", "What it holds, or keeps room for.", tier.used, **where)
    for each in views.volumes():
        counts = {
            "cache_hit_bytes": ("Needed by sessions, and on their nodes.", each.hit_bytes),
            "cache_missed_bytes": ("Needed by sessions, and not yet there.", each.missed_bytes),
            "cache_fetched_bytes": ("From the store into caches.", each.fetched_bytes),
        }
        for name, (meaning, value) in counts.items():
            gauges.count(name, meaning, value, volume=each.volume or "")
        meaning, name = "From the store, over the last five seconds.", "cache_bytes_per_second"
        gauges.set(name, meaning, each.throughput, volume=each.volume or "")
        if each.hit_rate is not None:
            meaning = "Hits among hits and misses."
            gauges.set("cache_hit_ratio", meaning, each.hit_rate, volume=each.volume or "")


def _sessions(gauges: _Gauges, controller: Controller) -> None:
    live = list(controller.sessions.live.values())
    counts = Counter((record.spec.pool, record.state) for record in live)
    for pool in controller.inventory.config.pools:
        for state in (each for each in State if not each.ended):
            gauges.set(
                "sessions", "Unfinished sessions.", counts[pool, state], pool=pool, state=state
            )
        here = [record for record in live if record.spec.pool == pool]
        waits = [time() - record.created_at for record in here if record.state is State.QUEUED]
        meaning = "The age of the oldest queued session."
        gauges.set("longest_wait_seconds", meaning, max(waits, default=0), pool=pool)
        idle = sum(record.idle is not None for record in here)
        gauges.set("sessions_idle", "Those that have been warned as idle.", idle, pool=pool)
    theirs = defaultdict(list)
    for record in live:
        theirs[record.spec.project, record.owner].append(record)
    for (project, user), records in theirs.items():
        held, whose = held_by(records), {"project": project, "user": user}
        gauges.set("held_gpus", "GPUs that a user holds in a project.", held.gpu, **whose)
        gauges.set("held_cpus", "The same for CPUs.", held.cpu, **whose)
        gauges.set("held_memory_bytes", "The same for memory.", held.memory, **whose)
        gauges.set(
            "waiting_sessions", "A user's queued sessions in a project.", held.waiting, **whose
        )
