"""Adding up what running sessions really use of their GPUs."""

import logging
import time
from collections import Counter
from collections.abc import Iterator

from aliquot.control.monitor import Monitor, Sample
from aliquot.control.sessions import Sessions
from aliquot.db.ledger import Measured, add_measurements, month_of
from aliquot.db.records import SessionRecord
from aliquot.engines.protocol import NodeStats, Usage
from aliquot.model.errors import Unavailable
from aliquot.model.quantities import WHOLE
from aliquot.model.resources import Share

log = logging.getLogger("aliquot")

_LONGEST_GAP = 10
"""A sample speaks for no more seconds than this. The rest of a gap counts as not measured."""
_SAVE_EVERY = 60


def shares_seen(
    sessions: Sessions, stats: NodeStats
) -> Iterator[tuple[SessionRecord, Share, Usage]]:
    for ref, usage in stats.members.items():
        record = sessions.live.get(ref.session)
        for member in record.members if record and record.attempt == ref.attempt else ():
            if record and member.host == ref.host:
                yield from ((record, share, usage) for share in member.grant.shares)


def busy_part(share: Share, usage: Usage, stats: NodeStats) -> float | None:
    """The part of the time in which a member kept the device busy, if that is known."""
    own, reading = usage.gpus.get(share.gpu.uuid), stats.gpus.get(share.gpu.uuid)
    if own and own.utilisation is not None:
        return own.utilisation
    if reading is None or reading.utilisation is None:
        return None
    if share.amount == WHOLE or not reading.utilisation:
        return reading.utilisation
    return None if own else 0.0


class Meter:
    def __init__(self, sessions: Sessions, monitor: Monitor) -> None:
        self._sessions = sessions
        self._last: dict[str, float] = {}
        self._unsaved: dict[tuple[str, str], Measured] = {}
        self._saved_at = time.monotonic()
        monitor.observe(self._count)
        sessions.observe(self._notice)

    def save(self) -> None:
        self._saved_at = time.monotonic()
        try:
            add_measurements(self._sessions.store.database, self._unsaved)
        except Unavailable as error:
            log.warning("Measurements are kept in memory for now. %s", error)
        else:
            self._unsaved = {}

    close = save

    def _notice(self, record: SessionRecord) -> None:
        if record.state.ended and any(record.id == each for each, _ in self._unsaved):
            self.save()

    def _count(self, node: str, sample: Sample) -> None:
        gap, self._last[node] = sample.time - self._last.get(node, sample.time), sample.time
        now, stats = time.time(), sample.stats
        seen, held = list(shares_seen(self._sessions, stats)), Counter[str]()
        for _, share, _ in seen:
            held[share.gpu.uuid] += share.amount
        for record, share, usage in seen:
            if reading := stats.gpus.get(share.gpu.uuid):
                seconds = max(0, min(gap, _LONGEST_GAP, now - (record.started_at or now)))
                busy = busy_part(share, usage, stats)
                more = Measured(
                    gpu_seconds=0 if busy is None else seconds * share.amount / WHOLE,
                    busy_seconds=seconds * (busy or 0),
                    joules=seconds * (reading.power or 0) * share.amount / held[share.gpu.uuid],
                )
                key = record.id, month_of(now)
                self._unsaved[key] = self._unsaved.get(key, Measured()).plus(more)
        if self._unsaved and time.monotonic() - self._saved_at > _SAVE_EVERY:
            self.save()
