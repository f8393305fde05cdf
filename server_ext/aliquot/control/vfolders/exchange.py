"""What fetching and writing back have in common: one copy, its store, and their contents."""

import asyncio
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable, Iterable
from dataclasses import dataclass, field
from typing import TypeVar

from aliquot.control.vfolders.journal import Base, Journal
from aliquot.control.vfolders.stores import Store
from aliquot.engines.protocol import Copies, CopyRef, Disconnected, NodeLost
from aliquot.model.errors import AliquotError, Unavailable
from aliquot.storage.tree import join

T = TypeVar("T")

OUTAGES = Unavailable, Disconnected, NodeLost
"""They say nothing against any one file."""

_AT_ONCE = 8


@dataclass
class Tally:
    sent: int = 0
    removed: int = 0
    fetched: int = 0
    changing: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Exchange:
    journal: Journal
    number: int
    copies: Copies
    store: Store
    tally: Tally
    progress: Callable[[int], object] = int
    """It is told of each further so many bytes."""

    @property
    def copy(self) -> CopyRef:
        header = self.journal.header
        return CopyRef(header.member, self.number, not header.mounts[self.number].read_only)

    @property
    def bases(self) -> dict[str, Base]:
        return self.journal.bases[self.number]

    def note(self, path: str, base: Base | None) -> None:
        self.journal.note(self.number, path, base)

    async def counted(self, pieces: AsyncIterable[bytes]) -> AsyncIterator[bytes]:
        async for piece in pieces:
            yield piece
            self.progress(len(piece))

    def stored(self, path: str) -> str:
        """A path of the copy, as a path of the vfolder."""
        return join(self.journal.header.mounts[self.number].path, path)

    def shown(self, path: str) -> str:
        return join(self.store.vfolder.full_name, self.stored(path))


async def together(
    work: Callable[[T], Awaitable[object]], items: Iterable[T]
) -> list[AliquotError]:
    """One item's failure does not keep back the others, and is returned. An outage is raised."""
    left, failures = iter(items), list[AliquotError]()

    async def worker() -> None:
        for item in left:
            try:
                await work(item)
            except OUTAGES:
                raise
            except AliquotError as error:
                failures.append(error)

    try:
        async with asyncio.TaskGroup() as group:
            for _ in range(_AT_ONCE):
                group.create_task(worker())
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None
    return failures
