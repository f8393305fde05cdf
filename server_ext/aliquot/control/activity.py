"""When each kernel last did anything that can be seen from outside it."""

import asyncio
import math
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from aliquot.control.meter import busy_part, shares_seen
from aliquot.control.monitor import Monitor, Sample
from aliquot.control.sessions import Sessions
from aliquot.db.records import SessionRecord
from aliquot.engines.protocol import MemberRef
from aliquot.model.quantities import MiB

_BUSY_CPUS = 0.1
_BUSY_GPU = 0.02
_BUSY_DISK = MiB
"""Bytes a second."""
_ECHO = 2
"""A kernel tells all its clients when it has been asked something."""
_UNPROMPTED_PORTS = "hb", "control"
"""Clients poll these with nobody at the keyboard."""


class Activity:
    """Whatever is not known counts as activity."""

    def __init__(self, sessions: Sessions, monitor: Monitor) -> None:
        self._sessions, self._monitor = sessions, monitor
        self._active_at: dict[str, float] = {}
        self._deaf_until: dict[str, float] = {}
        self._counters: dict[MemberRef, tuple[float, float, int]] = {}
        monitor.observe(self._notice_gpus)
        sessions.observe(self._forget_once_ended)

    def last(self, record: SessionRecord) -> float:
        """A new controller knows only what a standing warning says."""
        return self._active_at.setdefault(
            record.id, record.idle.since if record.idle else time.time()
        )

    def note(self, session_id: str) -> None:
        if session_id in self._sessions.live:
            self._active_at[session_id] = time.time()

    def note_traffic(self, session_id: str, port: str, *, is_outward: bool) -> None:
        is_echo = is_outward and time.monotonic() < self._deaf_until.get(session_id, 0)
        if port not in _UNPROMPTED_PORTS and not is_echo:
            self.note(session_id)

    @contextmanager
    def asking(self, session_id: str) -> Iterator[None]:
        self._deaf_until[session_id] = math.inf
        try:
            yield
        finally:
            if session_id in self._deaf_until:
                self._deaf_until[session_id] = time.monotonic() + _ECHO

    async def measure(self, records: Sequence[SessionRecord]) -> list[SessionRecord]:
        """Look at their CPUs and disks. Returns those for which there was a last look."""
        nodes = {member.node for record in records for member in record.members}
        await asyncio.gather(*map(self._monitor.measure, nodes))
        before, self._counters, compared = self._counters, {}, []
        for record in records:
            refs = [MemberRef(record.id, record.attempt, m.host, m.node) for m in record.members]
            for ref in refs:
                if (now := self._read(ref)) is None:
                    self.note(record.id)
                    continue
                self._counters[ref], then = now, before.get(ref, now)
                seconds, cpu, moved = (new - old for new, old in zip(now, then, strict=True))
                if abs(cpu) > _BUSY_CPUS * seconds or abs(moved) > _BUSY_DISK * seconds:
                    self.note(record.id)
            if all(ref in before for ref in refs):
                compared.append(record)
        return compared

    def _read(self, ref: MemberRef) -> tuple[float, float, int] | None:
        sample = self._monitor.samples.get(ref.node)
        usage = sample and sample.stats.members.get(ref)
        if not sample or not usage or usage.cpu_seconds is None:
            return None
        return sample.time, usage.cpu_seconds, (usage.read_bytes or 0) + (usage.written_bytes or 0)

    def _notice_gpus(self, _node: str, sample: Sample) -> None:
        for record, share, usage in shares_seen(self._sessions, sample.stats):
            busy, reading = (
                busy_part(share, usage, sample.stats),
                sample.stats.gpus.get(share.gpu.uuid),
            )
            if busy is None and reading:
                busy = reading.utilisation
            if (busy or 0) > _BUSY_GPU:
                self.note(record.id)

    def _forget_once_ended(self, record: SessionRecord) -> None:
        if record.state.ended:
            self._active_at.pop(record.id, None)
            self._deaf_until.pop(record.id, None)
