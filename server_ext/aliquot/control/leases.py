"""A kernel, or a session with a grace, lives while a client holds it and for that long after."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress

from aliquot.control.lifecycle import StopRequested
from aliquot.control.sessions import Sessions
from aliquot.db.records import SessionRecord
from aliquot.model.errors import Unavailable
from aliquot.model.quantities import format_duration
from aliquot.model.states import Reason

_FIRST_LOOK = 10
"""Most holds are back sooner, and then the kernel need not be asked anything."""
_TO_TAKE_HOLD = 10
"""However short the grace, a client has this long to connect for the first time."""


class Leases:
    """Holds are connections, so a new controller gives every session a whole grace period."""

    def __init__(self, sessions: Sessions, outwait_cell: Callable[[str], Awaitable[bool]]) -> None:
        self._sessions, self._outwait_cell = sessions, outwait_cell
        self._holds: Counter[str] = Counter()
        self._expiries: dict[str, asyncio.Task[None]] = {}
        sessions.observe(self._review)

    def close(self) -> None:
        for expiry in self._expiries.values():
            expiry.cancel()

    @contextmanager
    def hold(self, session_id: str) -> Iterator[None]:
        self._count(session_id, 1)
        try:
            yield
        finally:
            self._count(session_id, -1)

    def _count(self, session_id: str, change: int) -> None:
        self._holds += Counter({session_id: change})
        if record := self._sessions.live.get(session_id):
            self._review(record, at_least=0)

    def _review(self, record: SessionRecord, at_least: int = _TO_TAKE_HOLD) -> None:
        grace = record.spec.kernel.grace if record.spec.kernel else record.spec.grace
        if grace is None or record.state.ended or self._holds[record.id]:
            if expiry := self._expiries.pop(record.id, None):
                expiry.cancel()
        elif record.id not in self._expiries:
            expiring = self._expire(record, max(grace, at_least))
            self._expiries[record.id] = asyncio.create_task(expiring)

    async def _expire(self, record: SessionRecord, grace: int) -> None:
        session_id, kernel = record.id, record.spec.kernel
        left, pause = grace, min(grace, _FIRST_LOOK)
        while left:
            await asyncio.sleep(pause)
            was_busy = kernel and kernel.finishes_its_cell and await self._outwait_cell(session_id)
            left = pause = grace if was_busy else left - pause
        message = (
            f"Its {'Jupyter' if kernel else 'client'} went away or lost its login, and did not "
            f"come back within {format_duration(grace)}."
        )
        while True:
            with suppress(Unavailable):
                self._sessions.apply(session_id, StopRequested(Reason.CLIENT_LOST, message))
                return
            await asyncio.sleep(5)
