"""Keeping in contact with a node, and deciding when it is lost."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager, suppress
from typing import Generic, TypeVar

from aliquot.engines.containers.contact import Contact
from aliquot.engines.protocol import Disconnected, EngineError, NodeLost
from aliquot.model.errors import AliquotError
from aliquot.model.quantities import format_duration

log = logging.getLogger("aliquot")

T = TypeVar("T")
C = TypeVar("C", bound=Contact)

_SILENT_AFTER = 4
"""From then on it gets no new work. The connection is kept, since TCP rides out a short break."""
_HANG_UP_AFTER = 30
_LONGEST_CONNECTING = 300
_LONGEST_PAUSE = 5
_TICK = 0.5


class Link(Generic[C]):
    def __init__(
        self,
        name: str,
        connect: Callable[[], AbstractAsyncContextManager[C]],
        grace: int,
        on_change: Callable[[], None],
    ) -> None:
        self.name, self._connect, self._grace, self._on_change = name, connect, grace, on_change
        self.contact: C | None = None
        self.problem: AliquotError | None = EngineError("It is being connected to.")
        self.first_try = asyncio.Event()
        """Set once that is over, whichever way."""
        self._last_heard = time.monotonic()
        self._changed = asyncio.Event()
        self._task = asyncio.create_task(self._keep())

    def close(self) -> "asyncio.Task[None]":
        self._task.cancel()
        self._changed.set()
        return self._task

    async def reach(self) -> C:
        """Waits through a break, for as long as the grace period lasts."""
        while self.contact is None or self.contact.ended.done():
            left = self._last_heard + self._grace - time.monotonic()
            # Our own absence, or a slow first connection, is not the node's.
            if self._task.done() or self._task.cancelling():
                raise NodeLost(f"{self.name} is no longer one of the nodes.")
            if left <= 0 and self.first_try.is_set():
                grace = format_duration(self._grace)
                raise NodeLost(f"{self.name} has not answered for {grace}. {self.problem}")
            with suppress(TimeoutError):
                await asyncio.wait_for(self._changed.wait(), max(left, _TICK))
        return self.contact

    async def patiently(self, work: Callable[[C], Awaitable[T]]) -> T:
        """For work that can be repeated."""
        while True:
            try:
                return await work(await self.reach())
            except Disconnected:
                await asyncio.sleep(_TICK)

    async def soon(self) -> C:
        """The same as `now`, once a controller that has just started has had time to connect."""
        if not self.first_try.is_set():
            with suppress(TimeoutError):
                await asyncio.wait_for(self.first_try.wait(), _HANG_UP_AFTER)
        return self.now()

    def now(self) -> C:
        """For what someone is waiting for."""
        if self.contact is None or (self.problem and self._is_still_silent(self.contact)):
            raise Disconnected(f"{self.name} cannot be reached. {self.problem}")
        return self.contact

    def _is_still_silent(self, contact: C) -> bool:
        return contact.helper.line.last_heard == self._last_heard

    async def _keep(self) -> None:
        pause = _TICK
        while True:
            try:
                async with (
                    asyncio.timeout(_LONGEST_CONNECTING) as deadline,
                    self._connect() as contact,
                ):
                    deadline.reschedule(None)
                    pause = _TICK
                    await self._listen(contact)
                    self._set(None, EngineError("The connection to it broke."))
            except AliquotError as error:
                self._set(None, error)
            except Exception as error:
                log.exception("Connecting to the node %s failed.", self.name)
                self._set(None, EngineError(f"Connecting to it failed: {error!r}."))
            await asyncio.sleep(pause)
            pause = min(2 * pause, _LONGEST_PAUSE)

    async def _listen(self, contact: C) -> None:
        """Silence is counted in ticks, so that a controller that was suspended blames nobody."""
        silence, line = 0.0, contact.helper.line
        while not contact.ended.done() and silence < min(_HANG_UP_AFTER, self._grace):
            self._set(
                contact, EngineError("It does not answer.") if silence > _SILENT_AFTER else None
            )
            await asyncio.wait([contact.ended], timeout=_TICK)
            silence = silence + _TICK if line.last_heard == self._last_heard else 0
            self._last_heard = line.last_heard

    def _set(self, contact: C | None, problem: AliquotError | None) -> None:
        if contact is not self.contact or str(problem) != str(self.problem):
            if problem:
                log.warning("The node %s cannot be used. %s", self.name, problem)
            self.contact, self.problem = contact, problem
            self._changed.set()
            self._changed = asyncio.Event()
            self._on_change()
        self.first_try.set()
