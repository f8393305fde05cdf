"""Keeping the monitor's samples: a track for each member, and sums for the cluster."""

import asyncio
import logging
import time
from collections import defaultdict
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass

from aliquot.control.monitor import Monitor, Sample
from aliquot.control.series import figures
from aliquot.control.series.track import Track
from aliquot.control.sessions import Sessions
from aliquot.db.records import MemberRecord, SessionRecord
from aliquot.db.series_store import Figures, MemberKey, SeriesRecord, SeriesStore, Slot
from aliquot.engines.protocol import Usage
from aliquot.model.errors import Unavailable

log = logging.getLogger("aliquot")

_HOUR, _DAY = 3600, 86400
KEPT_BY_STEP = {10: _HOUR, 300: _DAY, _HOUR: 90 * _DAY}
"""For how many seconds the cluster's sums are kept, at each resolution."""
_MEMBERS_KEPT_FOR = 90 * _DAY
_MOST_MEMBERS = 20_000
_SHORTEST_GAP = 1
"""A rate over less time is noise."""
_LONGEST_GAP = 30
"""A sample speaks for no more seconds than this. The rest of a gap counts as not measured."""
_SAVE_EVERY = 5
_UNSAVED_SECONDS = 30, 900
_MOST_SAVED_AT_ONCE = 20


@dataclass
class _Followed:
    track: Track
    saved_at: float
    seen_at: float
    cpu_seconds: float | None
    """Its counter when it was last seen."""

    def is_due(self) -> bool:
        """A twentieth of a series is little to lose in a crash, and few writes for a long one."""
        track, (least, most) = self.track, _UNSAVED_SECONDS
        allowed = min(max((track.measured_at - track.start) / 20, least), most)
        return track.measured_at - self.saved_at > allowed


class Recorder:
    def __init__(self, sessions: Sessions, monitor: Monitor) -> None:
        self._sessions, self._store = sessions, SeriesStore(sessions.store.database)
        self._began = time.time()
        self._followed: dict[MemberKey, _Followed] = {}
        self._sums: dict[Slot, Figures] = defaultdict(Figures)
        monitor.observe(self._notice)

    def series(self, key: MemberKey) -> SeriesRecord | None:
        followed = self._followed.get(key)
        return followed.track.record() if followed else self._store.member(key)

    async def run(self) -> None:
        pruned_at = 0.0
        while True:
            await asyncio.sleep(_SAVE_EVERY)
            due = [key for key, it in self._followed.items() if it.is_due() or self._is_over(key)]
            for start in range(0, len(due), _MOST_SAVED_AT_ONCE):
                self.save(due[start : start + _MOST_SAVED_AT_ONCE])
                await asyncio.sleep(0.05)  # Requests go in between.
            if (now := time.time()) - pruned_at > _HOUR:
                with suppress(Unavailable):
                    slots_before = {step: now - 2 * kept for step, kept in KEPT_BY_STEP.items()}
                    self._store.prune(now - _MEMBERS_KEPT_FOR, _MOST_MEMBERS, slots_before)
                    pruned_at = now

    def save(self, keys: Collection[MemberKey] = ()) -> None:
        """The cluster's sums, and the tracks of those members."""
        if not keys and not self._sums:
            return
        try:
            self._store.save(((k, self._followed[k].track.record()) for k in keys), self._sums)
        except Unavailable as error:
            log.warning("Use over time is kept in memory for now. %s", error)
            return
        self._sums.clear()
        for key in keys:
            self._followed[key].saved_at = self._followed[key].track.measured_at
            if self._is_over(key):
                del self._followed[key]

    def close(self) -> None:
        self.save(list(self._followed))

    def _is_over(self, key: MemberKey) -> bool:
        record = self._sessions.live.get(key.session_id)
        return record is None or record.attempt != key.attempt

    def _notice(self, _node: str, sample: Sample) -> None:
        now = time.time() - (time.monotonic() - sample.time)
        by_since: dict[float, Figures] = defaultdict(Figures)
        for ref, usage in sample.stats.members.items():
            key = MemberKey(ref.session, ref.attempt, ref.host)
            if self._is_over(key):
                continue
            record = self._sessions.live[ref.session]
            for member in (each for each in record.members if each.host == ref.host):
                since, used = self._add(self._follow(key, record), member, usage, sample, now)
                by_since[since] = by_since[since].plus(used)
        for since, total in by_since.items():
            self._add_to_sums(total, since, now)

    def _follow(self, key: MemberKey, record: SessionRecord) -> _Followed:
        if key not in self._followed:
            start = record.started_at or time.time()
            is_adopted = start < self._began
            stored = self._store.member(key) if is_adopted else None
            track = Track.resumed(stored) if stored else Track(start)
            seen_at, cpu_seconds = (self._began, None) if is_adopted else (start, 0)
            self._followed[key] = _Followed(track, track.measured_at, seen_at, cpu_seconds)
        return self._followed[key]

    def _add(
        self, followed: _Followed, member: MemberRecord, usage: Usage, sample: Sample, now: float
    ) -> tuple[float, Figures]:
        """Returns since when the sample speaks for the member, and what it says."""
        gap, cpu = now - followed.seen_at, None
        if gap < _SHORTEST_GAP:
            return now, Figures()
        if usage.cpu_seconds is not None and followed.cpu_seconds is not None:
            # A counter falls when a process that had lost its parent ends.
            cpu = max(0, usage.cpu_seconds - followed.cpu_seconds) / gap
        followed.seen_at, followed.cpu_seconds = now, usage.cpu_seconds
        since, used = now - min(gap, _LONGEST_GAP), figures.used(member, usage, sample.stats, cpu)
        followed.track.add(used, since, now)
        return since, used

    def _add_to_sums(self, used: Figures, since: float, until: float) -> None:
        for step in KEPT_BY_STEP if until > since else ():
            for start in range(int(since // step) * step, int(until) + 1, step):
                seconds = min(until, start + step) - max(since, start)
                slot = Slot(step, start)
                self._sums[slot] = self._sums[slot].plus(used.times(seconds))
