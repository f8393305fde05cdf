"""The sessions: unfinished ones in memory, all in the store, changed only by events."""

import asyncio
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from itertools import takewhile

from aliquot.control.access import Principal
from aliquot.control.lifecycle import EVENT_NAMES, Event, transition
from aliquot.db.records import HistoryRecord, SessionRecord
from aliquot.db.store import Store
from aliquot.model.errors import InvalidInput, NotFound, quoted

Observer = Callable[[SessionRecord], None]

_RECENT_HISTORY = 1000
_RECENT_ENDS = 200
_MOST_CANDIDATES = 5


class Sessions:
    def __init__(self, store: Store) -> None:
        self.store = store
        self.last_id = store.last_history_id()
        self._live = {record.id: record for record in store.unfinished()}
        self._ended: dict[str, SessionRecord] = {}
        """The last that ended or were asked for, since every listener asks for the same."""
        self._recent: deque[HistoryRecord] = deque(maxlen=_RECENT_HISTORY)
        self._observers: list[Observer] = []
        self._changed = asyncio.Event()

    @property
    def live(self) -> Mapping[str, SessionRecord]:
        return self._live

    @property
    def changed(self) -> asyncio.Event:
        """Set by the next change. Take it before looking, and wait on it afterwards."""
        return self._changed

    def observe(self, observer: Observer) -> None:
        """Call `observer` with each unfinished session now, and with each change up to its end."""
        self._observers.append(observer)
        for record in list(self._live.values()):
            observer(record)

    def add(self, records: Sequence[SessionRecord], also: Callable[[], None]) -> None:
        """All or none, together with whatever `also` writes."""
        with self.store.transaction(flushed_later=True):
            also()
            added = [self.store.add(record) for record in records]
        for record, entry in added:
            self._committed(record, entry)

    def apply(self, session_id: str, event: Event) -> SessionRecord:
        self.apply_all({session_id: event})
        return self.get(session_id)

    def apply_all(self, events: Mapping[str, Event]) -> None:
        """Commit first, all or none. The side effects follow from observers, after a flush."""
        if not events:
            return
        clock, changes = time.time(), []
        with self.store.transaction(flushed_later=True):
            for session_id, event in events.items():
                before = self.get(session_id)
                now = max(clock, before.started_at or 0)  # The clock may have been set back.
                if (after := transition(before, event, now)) != before:
                    entry = self.store.save(before, after, EVENT_NAMES[type(event)], now)
                    changes.append((after, entry))
        for record, entry in changes:
            self._committed(record, entry)

    def wake_listeners(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()

    def get(self, session_id: str) -> SessionRecord:
        if (record := self._by_id(session_id)) is None:
            raise _not_found(session_id)
        return record

    def _by_id(self, session_id: str) -> SessionRecord | None:
        record = self._live.get(session_id) or self._ended.get(session_id)
        if record is None and (record := self.store.get(session_id)):
            self._remember(record)
        return record

    def _remember(self, ended: SessionRecord) -> None:
        self._ended[ended.id] = ended
        if len(self._ended) > _RECENT_ENDS:
            del self._ended[next(iter(self._ended))]

    def forget_ended(self) -> None:
        """The store's copies of them have been changed."""
        self._ended.clear()

    def find(self, principal: Principal, reference: str) -> SessionRecord:
        """By id; else the caller's own by name, an unfinished one before the latest ended; else by
        prefix. Whether the caller may open it is another question."""
        if "\0" in reference:
            raise _not_found(reference)
        if record := self._by_id(reference):
            return record
        own = (record for record in self._live.values() if record.owner == principal.name)
        found = [record for record in own if record.spec.name == reference]
        if not found and (record := self.store.latest_named(reference, principal.name)):
            return record
        for owner in (principal.name, None):
            found = found or self.store.with_id_prefix(reference, owner, _MOST_CANDIDATES)
        if not found and self.store.in_array(reference):
            raise NotFound(
                f"{reference} is an array. `aliquot ps --array {reference}` lists its sessions."
            )
        if not found:
            raise _not_found(reference)
        if len(found) > 1:
            ids = ", ".join(record.id for record in found[:_MOST_CANDIDATES])
            message = f"{quoted(reference)} matches several sessions, such as {ids}. Use an id."
            raise InvalidInput(message, code="ambiguous")
        return found[0]

    def listed(self, owner: str | None, ended: int, ended_of: str | None) -> list[SessionRecord]:
        """Unfinished sessions and the last few ended ones, in order of arrival. None is anyone."""
        records = [record for record in self._live.values() if owner in (None, record.owner)]
        if ended:
            records += self.store.last_ended(ended_of, ended)
        return sorted(records, key=lambda record: record.arrival)

    def history_after(self, after: int) -> list[HistoryRecord]:
        """The next entries, of all sessions."""
        if after >= self.last_id:
            return []
        if self._recent and self._recent[0].id <= after + 1:
            return list(takewhile(lambda entry: entry.id > after, reversed(self._recent)))[::-1]
        return self.store.history(after=after, limit=_RECENT_HISTORY)

    def _committed(self, record: SessionRecord, entry: HistoryRecord) -> None:
        is_observed = record.id in self._live or not record.state.ended
        if record.state.ended:
            self._live.pop(record.id, None)
            self._remember(record)
        else:
            self._live[record.id] = record
        self._recent.append(entry)
        self.last_id = entry.id
        for observer in self._observers if is_observed else ():
            observer(record)
        self.wake_listeners()


def _not_found(reference: str) -> NotFound:
    return NotFound(f"No session has the id or name {quoted(reference)}. See `aliquot ps --all`.")
