"""Bringing one service's replicas to what its record asks for."""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace

from aliquot.control import lifecycle
from aliquot.control.members import Members
from aliquot.control.services.definitions import Definitions
from aliquot.control.services.replica import Replica
from aliquot.control.services.rollout import Seen, Standing, next_step
from aliquot.control.sessions import Sessions
from aliquot.db.records import SessionRecord
from aliquot.db.web_records import ServiceRecord
from aliquot.model.errors import AliquotError
from aliquot.model.states import Reason, State

log = logging.getLogger("aliquot")

_LONGEST_PAUSE = 300
_STEADY_AFTER = 60
"""A replica that has served so long ends a run of failures."""
_TRIES_OF_AN_UPDATE = 3
_AFTER_AN_ERROR = 5


@dataclass(frozen=True)
class Setback:
    revision: int
    count: int
    message: str
    retry_at: float
    mended_at: float | None = None
    """When the service had all its replicas again."""


class Keeper:
    """It goes on after its service is removed, until the last replica has ended."""

    def __init__(
        self,
        service_id: str,
        definitions: Definitions,
        sessions: Sessions,
        members: Members,
        schedule: Callable[[], None],
        announce: Callable[[], None],
    ) -> None:
        self._id, self._definitions, self._schedule = service_id, definitions, schedule
        self._sessions, self._members, self._announce = sessions, members, announce
        self.replicas: dict[str, Replica] = {}
        self._setback: Setback | None = None
        self.changed = asyncio.Event()
        """Set by the next change. Take it before looking, and wait on it afterwards."""
        self.task = asyncio.create_task(self._run())

    @property
    def service(self) -> ServiceRecord | None:
        return self._definitions.all.get(self._id)

    @property
    def setback(self) -> Setback | None:
        """The failure for which a replica is missing now."""
        last = self._last_setback
        return last if last and last.mended_at is None else None

    @property
    def _last_setback(self) -> Setback | None:
        service, last = self.service, self._setback
        return last if service and last and last.revision == service.current.number else None

    def wake(self) -> None:
        self.changed.set()
        self.changed = asyncio.Event()
        self._announce()

    def close(self) -> None:
        self.task.cancel()
        for replica in self.replicas.values():
            replica.close()

    def notice(self, record: SessionRecord) -> None:
        if known := self.replicas.get(record.id):
            is_over = record.state.ended or record.outcome in (State.FAILED, State.SUCCEEDED)
            if is_over and known.draining_since is None and record.reason is not Reason.STOPPED:
                self._give_up(known, record.message or "It exited.")
            if record.state.ended or record.attempt != known.attempt:
                self.replicas.pop(record.id).close()
        if not record.state.ended and record.id not in self.replicas:
            self.replicas[record.id] = Replica(record, self._sessions, self._members, self.wake)
        self.wake()

    async def _run(self) -> None:
        while self.service or self.replicas:
            changed = self.changed
            try:
                pause = await self._step()
            except Exception:
                log.exception("Keeping the service %s failed.", self._id)
                pause = _AFTER_AN_ERROR
            with suppress(TimeoutError):
                await asyncio.wait_for(changed.wait(), pause)

    async def _step(self) -> float | None:
        """Returns the time after which the next is due, whatever happens."""
        if not all(each.is_known for each in self.replicas.values()):
            return None
        for replica in list(self.replicas.values()):
            if replica.verdict and replica.draining_since is None:
                self._give_up(replica, replica.verdict)
        if any(each.standing is Standing.QUEUED for each in self.replicas.values()):
            self._schedule()  # Room may just have come free, and then no other need make way.
        service = self._settled()
        number = service and service.current.number
        seen = [Seen(r.id, r.spec.revision == number, r.standing) for r in self.replicas.values()]
        self._note_recovery(service.replicas if service else 0, seen)
        step = next_step(service.replicas if service else 0, seen)
        for replica_id in step.retire:
            self.replicas[replica_id].draining_since = time.monotonic()
            self.wake()
        due = self._stop_drained()
        if service and step.add:
            if self.setback and self.setback.retry_at > time.monotonic():
                due.append(self.setback.retry_at)
            else:
                await self._add(service)
        return max(0, min(due) - time.monotonic()) if due else None

    def _settled(self) -> ServiceRecord | None:
        """A revision is proved by one ready replica, and given up after a few failed ones."""
        if (service := self.service) is None or (current := service.current).has_served:
            return service
        if any(r.ready_at and r.spec.revision == current.number for r in self.replicas.values()):
            proved = replace(current, has_served=True)
            return self._definitions.save(replace(service, current=proved, fallback=None))
        if service.fallback and self.setback and self.setback.count >= _TRIES_OF_AN_UPDATE:
            problem = f"The update to revision {current.number} was undone. {self.setback.message}"
            undone = replace(service, current=service.fallback, fallback=None, problem=problem)
            return self._definitions.save(undone)
        return service

    def _note_recovery(self, wanted: int, seen: list[Seen]) -> None:
        ready = sum(each.is_current and each.standing is Standing.READY for each in seen)
        if self.setback and ready >= wanted:
            self._setback = replace(self.setback, mended_at=time.monotonic()) if wanted else None

    def _stop_drained(self) -> list[float]:
        """Returns when the others' time is up."""
        later = []
        for replica in list(self.replicas.values()):
            if replica.standing is Standing.DRAINING and (when := replica.drained_at) is not None:
                if when > time.monotonic():
                    later.append(when)
                    continue
                reason = Reason.UNHEALTHY if replica.verdict else Reason.STOPPED
                message = replica.verdict or "Its service no longer needs it."
                self._sessions.apply(replica.id, lifecycle.StopRequested(reason, message))
        return later

    async def _add(self, service: ServiceRecord) -> None:
        try:
            await self._definitions.submit_replica(service)
        except AliquotError as error:
            self._note_failure(service.current.number, error.message, is_first=False)

    def _give_up(self, replica: Replica, message: str) -> None:
        """Its answers are not waited for."""
        replica.draining_since = time.monotonic() - replica.spec.drain_timeout
        was_steady = replica.ready_at and time.monotonic() - replica.ready_at > _STEADY_AFTER
        said = f"The replica {replica.id} failed. {message}"
        self._note_failure(replica.spec.revision, said, is_first=bool(was_steady))

    def _note_failure(self, revision: int, message: str, *, is_first: bool) -> None:
        if (service := self.service) and revision == service.current.number:
            last, now = self._last_setback, time.monotonic()
            if last and last.mended_at is not None and now - last.mended_at > _STEADY_AFTER:
                last = None
            count = 1 if is_first or not last else last.count + 1
            pause = min(2.0 ** min(count - 1, 16), _LONGEST_PAUSE)
            self._setback = Setback(revision, count, message, now + pause)
            self.wake()
