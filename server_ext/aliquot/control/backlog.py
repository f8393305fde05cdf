"""The queued sessions in the form that a pass takes, kept up to date as they change."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Set
from dataclasses import replace
from operator import attrgetter

from aliquot.control.gates import Gates, Sorting
from aliquot.control.pools import as_waiting
from aliquot.control.sessions import Sessions
from aliquot.db.records import SessionRecord
from aliquot.model.states import State
from aliquot.scheduling.parties import Waiting

_ARRIVAL = attrgetter("arrival")


def _depends_on_others(record: SessionRecord) -> bool:
    spec = record.spec
    return bool(spec.after or spec.start_at or spec.mounts or (spec.array and spec.array.limit))


class Backlog:
    """Most sessions wait for nothing but room, and are looked at only when they change."""

    def __init__(
        self, sessions: Sessions, near: Callable[[SessionRecord], tuple[str, ...]]
    ) -> None:
        self._gates, self._near = Gates(sessions.get), near
        self._plain: dict[str, dict[str, Waiting]] = defaultdict(dict)
        """By pool and id."""
        self._others: dict[str, SessionRecord] = {}
        """In every unfinished state, since an array's limit counts those that run."""
        self._admitted: dict[str, Waiting] = {}
        """Those of the others that were last found ready."""
        self.unexplained: dict[str, None] = {}
        """No reason for their waiting is stored yet."""
        sessions.observe(self._notice)

    def __iter__(self) -> Iterator[Waiting]:
        for sessions in (*self._plain.values(), self._admitted):
            yield from sessions.values()

    def sort(self, without: Set[str] = frozenset()) -> tuple[dict[str, list[Waiting]], Sorting]:
        """Each pool's queue in order of arrival, and what is kept out of the queues."""
        queues = defaultdict(list, {pool: [*each.values()] for pool, each in self._plain.items()})
        others = (record for record in self._others.values() if record.id not in without)
        sorting, known, self._admitted = self._gates.sort(others, time.time()), self._admitted, {}
        for record, since in sorting.ready:
            session = known.get(record.id)
            if session is None or (session.since, session.name) != (since, record.spec.name):
                session = as_waiting(record, since)
            if (near := self._near(record)) != session.near:
                session = replace(session, near=near)
            self._admitted[record.id] = session
            queues[record.spec.pool].append(session)
        for queue in queues.values():
            queue[:] = [each for each in queue if each.id not in without] if without else queue
            queue.sort(key=_ARRIVAL)
        return {pool: queue for pool, queue in queues.items() if queue}, sorting

    def _notice(self, record: SessionRecord) -> None:
        is_queued, plain = record.state is State.QUEUED, self._plain[record.spec.pool]
        if is_queued and record.reason is None:
            self.unexplained[record.id] = None
        else:
            self.unexplained.pop(record.id, None)
        if record.state.ended:
            self._others.pop(record.id, None)
        elif _depends_on_others(record):
            self._others[record.id] = record
        if not is_queued:
            plain.pop(record.id, None)
        elif record.id not in self._others:
            since = record.created_at if record.attempt == 1 else time.time()
            known = plain.get(record.id)
            if known is None or known.name != record.spec.name:
                plain[record.id] = as_waiting(record, known.since if known else since)
