"""One replica: its health, and the requests that it is answering."""

import asyncio
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from aliquot.control.members import Members
from aliquot.control.services.rollout import Standing
from aliquot.control.sessions import Sessions
from aliquot.control.web.upstream import Upstream
from aliquot.db.records import SessionRecord
from aliquot.engines.relay import Streams
from aliquot.model import http
from aliquot.model.errors import AliquotError
from aliquot.model.requests import MAIN_PORT
from aliquot.model.spec import ReplicaSpec
from aliquot.model.states import State

_WHILE_STARTING = 0.5
_WHILE_READY = 5
_AFTER_A_FAILURE = 2
_ANSWER_WITHIN = 10
_FAILURES_IN_A_ROW = 3


class Replica:
    def __init__(
        self,
        record: SessionRecord,
        sessions: Sessions,
        members: Members,
        on_change: Callable[[], None],
    ) -> None:
        assert record.spec.replica
        self.id, self.attempt = record.id, record.attempt
        self.spec: ReplicaSpec = record.spec.replica
        self._sessions, self._members, self._on_change = sessions, members, on_change
        self.upstream = Upstream(self._connect)
        self.is_known = record.state is not State.RUNNING
        """One that an earlier controller left may be serving well, so it is checked first."""
        self.ready_at: float | None = None
        self.failures = 0
        self.last_failure: str | None = None
        self.verdict: str | None = None
        """Why it must be replaced."""
        self.draining_since: float | None = None
        self.requests = 0
        self._doubt = asyncio.Event()
        self._checking = asyncio.create_task(self._keep_checking())

    @property
    def record(self) -> SessionRecord:
        return self._sessions.get(self.id)

    @property
    def standing(self) -> Standing:
        if (state := self.record.state) is State.STOPPING:
            return Standing.STOPPING
        if self.draining_since is not None:
            return Standing.DRAINING
        if state is State.QUEUED:
            return Standing.QUEUED
        return Standing.STARTING if self.ready_at is None else Standing.READY

    @property
    def drained_at(self) -> float | None:
        """By the monotonic clock: when it is to be stopped."""
        if self.draining_since is None:
            return None
        return self.draining_since + self.spec.drain_timeout * bool(self.requests)

    @contextmanager
    def answering(self) -> Iterator[None]:
        self.requests += 1
        try:
            yield
        finally:
            self.requests -= 1
            if self.draining_since is not None and not self.requests:
                self._on_change()

    def doubt(self) -> None:
        """A request to it has failed. Others are preferred until it has passed a check."""
        self.failures = max(self.failures, 1)
        self._doubt.set()

    def close(self) -> None:
        self._checking.cancel()
        self.upstream.close()

    async def _connect(self) -> Streams:
        return await self._members.connect(self.record, self.spec.port or MAIN_PORT)

    async def _keep_checking(self) -> None:
        while True:
            changed = self._sessions.changed
            if self.record.state is State.RUNNING:
                break
            await changed.wait()
        deadline = time.monotonic() + self.spec.start_timeout
        while self.verdict is None:
            self._doubt.clear()
            before = self.is_known, self.ready_at, bool(self.failures), self.last_failure
            self._note(await self._check(), deadline)
            after = self.is_known, self.ready_at, bool(self.failures), self.last_failure
            if self.verdict or before != after:
                self._on_change()
            if self.ready_at is None or self.failures:
                await asyncio.sleep(_AFTER_A_FAILURE if self.ready_at else _WHILE_STARTING)
            else:
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._doubt.wait(), _WHILE_READY)

    def _note(self, failure: str | None, deadline: float) -> None:
        self.is_known, self.last_failure = True, failure
        self.failures = self.failures + 1 if failure else 0
        if failure is None:
            self.ready_at = self.ready_at or time.monotonic()
        elif self.ready_at and self.failures >= _FAILURES_IN_A_ROW:
            self.verdict = f"It failed {self.failures} health checks in a row. {failure}"
        elif not self.ready_at and time.monotonic() > deadline:
            self.verdict = f"It was not healthy within {self.spec.start_timeout} s. {failure}"

    async def _check(self) -> str | None:
        """What is wrong."""
        try:
            async with asyncio.timeout(_ANSWER_WITHIN):
                if self.spec.health is None:
                    await self.upstream.accepts()
                    return None
                async with self.upstream.ask(http.Asked("GET", self.spec.health, [], None)) as it:
                    async for _ in it.pieces:
                        pass
                return f"{self.spec.health} answers {it.status}." if it.status >= 400 else None
        except TimeoutError:
            return f"It did not answer within {_ANSWER_WITHIN} s."
        except AliquotError as error:
            return error.message
