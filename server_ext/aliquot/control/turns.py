"""Long work for many clients, cut up so that a short request never waits for much of it."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterable
from typing import TypeVar

T = TypeVar("T")

_TURN = 0.002


class Turns:
    def __init__(self, pause: float = 0) -> None:
        """A `pause` before each turn leaves time for the process's other threads."""
        self._gate, self._pause = asyncio.Lock(), pause

    async def take(self) -> None:
        """However many wait here, the loop runs all else that is ready between any two."""
        async with self._gate:
            await asyncio.sleep(self._pause)

    async def through(self, items: Iterable[T]) -> AsyncIterator[T]:
        """Making an item and using it both count towards a turn. The first turn is free."""
        ends = time.perf_counter() + _TURN
        for item in items:
            yield item
            if time.perf_counter() > ends:
                await self.take()
                ends = time.perf_counter() + _TURN
