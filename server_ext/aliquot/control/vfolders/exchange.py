"""What fetching and writing back have in common: one copy, its store, and their contents."""

import asyncio
import hashlib
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable, Iterable
from dataclasses import dataclass, field
from typing import TypeVar

from aliquot.control.vfolders.journal import FOLDER, Base, Journal
from aliquot.control.vfolders.stores import Store
from aliquot.engines.protocol import Copies, CopyRef, Disconnected, NodeLost
from aliquot.model.errors import AliquotError, Unavailable
from aliquot.storage.tree import Entry, Kind, join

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


class Digest:
    """Of a file's content. It begins with the size, so that most can be told apart unread."""

    def __init__(self, pieces: Iterable[bytes] = ()) -> None:
        self._hash, self.size = hashlib.sha256(), 0
        for piece in pieces:
            self.add(piece)

    def add(self, piece: bytes) -> bytes:
        self._hash.update(piece)
        self.size += len(piece)
        return piece

    def __str__(self) -> str:
        return f"{self.size}:{self._hash.hexdigest()[:32]}"


def plain_digest(entry: Entry) -> str:
    """Of what has no content."""
    return FOLDER if entry.kind is Kind.FOLDER else f"{entry.kind}:{entry.link}"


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
