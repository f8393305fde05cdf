"""One writer at a time to a path, or to a whole folder."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import NamedTuple

from aliquot.storage.tree import is_within


class Claim(NamedTuple):
    vfolder: str
    path: str
    is_whole: bool = False
    """It covers all that is below it."""

    def covers(self, other: "Claim") -> bool:
        is_near = is_within(other.path, self.path) if self.is_whole else other.path == self.path
        return self.vfolder == other.vfolder and is_near


class Turns:
    """In order of arrival. Each waits only for earlier ones, so none can wait for ever."""

    def __init__(self) -> None:
        self._queue: dict[asyncio.Event, tuple[Claim, ...]] = {}

    @asynccontextmanager
    async def take(self, *claims: Claim) -> AsyncIterator[None]:
        earlier = [
            is_over
            for is_over, others in self._queue.items()
            if any(one.covers(other) or other.covers(one) for one in claims for other in others)
        ]
        self._queue[ours := asyncio.Event()] = claims
        try:
            for is_over in earlier:
                await is_over.wait()
            yield
        finally:
            del self._queue[ours]
            ours.set()
