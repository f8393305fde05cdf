"""Measuring the nodes, for as long as anyone has a use for the figures."""

import asyncio
import logging
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace

from aliquot.control.inventory import Inventory, ref_of
from aliquot.control.sessions import Sessions
from aliquot.control.turns import Turns
from aliquot.db.records import SessionRecord
from aliquot.engines.protocol import MemberRef, NodeStats
from aliquot.model.conditions import UNDISTURBED, Conditions

log = logging.getLogger("aliquot")

_INTERVAL = 2
_UNWATCHED_INTERVALS, _UNWATCHED_RATE = (8, 24), 40
"""For members that only their series need measured: so many sessions a second, within bounds."""
_AT_ONCE, _PAUSE, _MOST_PAUSES = 4, 0.05, 120
"""A thousand nodes at once would hold every request up for a second."""
_LONGEST_DELAY = 2
"""What a request may be kept waiting by a slow node."""
_RATE_SPANS = 0.2, 10
"""A rate over less time is noise, and over more it is not the present."""


@dataclass(frozen=True)
class Sample:
    time: float
    """When the measuring began, on the monotonic clock."""
    stats: NodeStats
    earlier: "Sample | None" = None
    """To work rates out against."""


class Monitor:
    def __init__(self, sessions: Sessions, inventory: Inventory) -> None:
        self._sessions = sessions
        self._inventory = inventory
        self._samples: dict[str, Sample] = {}
        self._locks: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._tasks: set[asyncio.Task[None]] = set()
        self._observers: list[Callable[[str, Sample], None]] = []
        self._turns = Turns()
        self._listeners = self._watchers = 0
        self._placed: dict[str, set[MemberRef]] = {}
        """By session."""
        self._on_nodes: dict[str, dict[MemberRef, str]] = {}
        """Each node's members in the order of their placing, with their engines."""
        sessions.observe(self._follow)
        inventory.observe(self._notice_node)

    @property
    def _with_devices(self) -> list[str]:
        """And those that may be out of reach."""
        return [
            name
            for name, node in self._inventory.nodes.items()
            if node.engine != "process" or (node.topology.gpus and not node.topology.simulated)
        ]

    def _notice_node(self, name: str) -> None:
        if name in self._inventory.nodes:
            self._begin([name], max_age=0)
        else:
            self._samples.pop(name, None)

    @property
    def samples(self) -> Mapping[str, Sample]:
        return self._samples

    def conditions(self, node: str) -> Conditions:
        return self._samples[node].stats.conditions if node in self._samples else UNDISTURBED

    def observe(self, observer: Callable[[str, Sample], None]) -> None:
        self._observers.append(observer)

    @contextmanager
    def listened_to(self, *, for_telemetry: bool) -> Iterator[None]:
        self._listeners += 1
        self._watchers += for_telemetry
        self._begin(self._due(), max_age=_INTERVAL)
        try:
            yield
        finally:
            self._listeners -= 1
            self._watchers -= for_telemetry

    async def run(self) -> None:
        try:
            while True:
                await asyncio.sleep(_INTERVAL)
                due = [node for node in self._due() if not self._locks[node].locked()]
                size = max(_AT_ONCE, len(due) // _MOST_PAUSES)
                for start in range(0, len(due), size):
                    await asyncio.sleep(_PAUSE if start else 0)
                    self._begin(due[start : start + size], max_age=0)
        finally:
            for task in self._tasks:
                task.cancel()

    async def refresh_devices(self, patience: float | None = _LONGEST_DELAY) -> None:
        """Before a decision or an answer: an idle controller has not been looking."""
        if tasks := self._begin(self._with_devices, max_age=_INTERVAL / 4):
            await asyncio.wait(tasks, timeout=patience)

    async def refresh_all(self) -> None:
        """Measure devices and members, twice if that is needed for rates."""
        for _ in range(2):
            busy = self._with_members()
            if tasks := self._begin([*{*self._with_devices, *busy, *self._showing_members()}], 0):
                await asyncio.wait(tasks, timeout=_LONGEST_DELAY)
            if all(self._has_rates(node) for node in busy):
                return
            await asyncio.sleep(_RATE_SPANS[0])

    async def measure(self, node: str, since: float | None = None) -> None:
        """Return when the node has a sample that was begun after `since`, by default now."""
        since = time.monotonic() if since is None else since
        async with self._locks[node]:
            await self._turns.take()
            last = self._samples.get(node)
            if last and last.time >= since:
                return
            began = time.monotonic()
            try:
                stats = await self._stats(node)
                if stats is None:
                    return
                sample = self._samples[node] = Sample(began, stats, _for_rates(last, began))
                for observer in self._observers:
                    observer(node, sample)
            except Exception:
                log.exception("Measuring the node %s failed.", node)
            if self._watchers:
                self._sessions.wake_listeners()

    async def _stats(self, node: str) -> NodeStats | None:
        """None if the node has been removed."""
        if (entry := self._inventory.nodes.get(node)) is None:
            return None
        members, engines = defaultdict(list), self._inventory.engines
        for ref, engine in self._on_nodes.get(node, {}).items():
            members[engine].append(ref)
        stats = await engines[entry.engine].stats(node, members.get(entry.engine, []))
        for name in members.keys() & engines.keys() - {entry.engine}:
            more = await engines[name].stats(node, members[name])
            stats = replace(stats, members={**stats.members, **more.members})
        return stats if node in self._inventory.nodes else None

    def _begin(self, nodes: list[str], max_age: float) -> list[asyncio.Task[None]]:
        since = time.monotonic() - max_age
        tasks = [asyncio.create_task(self.measure(node, since)) for node in nodes]
        for task in tasks:
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)
        return tasks

    def _due(self) -> list[str]:
        nodes = set(self._with_devices) if self._sessions.live or self._listeners else set()
        if self._watchers:
            nodes |= {*self._with_members(), *self._showing_members()}
        least, most = _UNWATCHED_INTERVALS
        stale = time.monotonic() - min(max(len(self._placed) / _UNWATCHED_RATE, least), most)
        for node in self._with_members():
            if node not in self._samples or self._samples[node].time < stale:
                nodes.add(node)
        return sorted(nodes)

    def _follow(self, record: SessionRecord) -> None:
        held = record.members if record.state.holds_grant else ()
        engines = {ref_of(record, member): member.engine for member in held}
        for ref in self._placed.pop(record.id, set()) - engines.keys():
            del self._on_nodes[ref.node][ref]
            if not self._on_nodes[ref.node]:
                del self._on_nodes[ref.node]
        for ref, engine in engines.items():
            self._placed.setdefault(record.id, set()).add(ref)
            self._on_nodes.setdefault(ref.node, {})[ref] = engine

    def _with_members(self) -> list[str]:
        return [node for node in self._on_nodes if node in self._inventory.nodes]

    def _showing_members(self) -> list[str]:
        """These need one more sample after their last member has gone."""
        return [node for node, sample in self._samples.items() if sample.stats.members]

    def _has_rates(self, node: str) -> bool:
        sample = self._samples.get(node)
        known = sample.earlier.stats.members if sample and sample.earlier else {}
        return sample is None or all(ref in known for ref in sample.stats.members)


def _for_rates(last: Sample | None, now: float) -> Sample | None:
    shortest, longest = _RATE_SPANS
    for sample in (last, last and last.earlier):
        if sample and shortest <= now - sample.time <= longest:
            return Sample(sample.time, sample.stats)
    return None
