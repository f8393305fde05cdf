"""Members' copies of vfolders, in a folder of this machine."""

import asyncio
import errno
import fcntl
import os
import signal
import time
from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

from aliquot.engines.cache.protocol import DOOR, TREE
from aliquot.engines.digests import Digest, plain_digest
from aliquot.engines.protocol import (
    CHANGED,
    COPY_MISSING,
    CopyRef,
    EngineError,
    MemberRef,
    Opened,
    Seeded,
)
from aliquot.engines.threads import to_the_end
from aliquot.model.errors import quoted
from aliquot.model.states import Reason
from aliquot.node import linux, manifest
from aliquot.node.manifest import Item
from aliquot.storage.ownership import Ownership, open_up, remove_tree
from aliquot.storage.posix import PosixTree
from aliquot.storage.tree import Entry, Kind, Reader, changed, relative_to

COPIES = "copies"

_BATCH = 100
_CLOCK_TICK = 0.02
"""Two writes within one can leave a file with the same times."""
_OVERTAKEN = errno.ENOENT, errno.ENOTDIR, errno.EISDIR, errno.ELOOP, errno.ENOTEMPTY, errno.ESTALE
_CODES: dict[int | None, str] = {
    **dict.fromkeys((*_OVERTAKEN, errno.EEXIST), CHANGED),
    **dict.fromkeys((errno.ENOSPC, errno.EDQUOT), Reason.DISK_FULL),
}


@contextmanager
def _explained(copy: CopyRef, path: str = "") -> Iterator[None]:
    node = copy.member.node
    try:
        yield
    except OSError as error:
        if error.errno == errno.EHOSTUNREACH:
            raise EngineError(f"Its copy on {node} has been removed.", COPY_MISSING) from None
        what = f"{quoted(path)} in the copy" if path else "The copy"
        message = f"{what} on {node}: {error.strerror or error}."
        raise EngineError(message, _CODES.get(error.errno)) from None


class LocalCopies:
    def __init__(self, state: Path, is_torn_down: Callable[[MemberRef], bool]) -> None:
        self._folder, self._is_torn_down = state / COPIES, is_torn_down

    def path(self, member: MemberRef, number: int) -> Path:
        return self._folder / member.id / str(number)

    def is_vacant(self) -> bool:
        return not any(self._folder.glob("*"))

    async def make(self, copy: CopyRef) -> None:
        def work() -> None:
            # The folder itself stays, since a container may have it mounted already.
            tree = self._tree(copy)
            tree.root.mkdir(parents=True, exist_ok=True)
            for entry in list(tree.list("")):
                tree.remove_all(entry.path)
            list(tree.tidy())

        with _explained(copy):
            await to_the_end(work)

    async def seed(self, copy: CopyRef, folder: str) -> Sequence[Seeded]:
        tree, source = self._tree(replace(copy, is_durable=False)), PosixTree(Path(folder, TREE))
        with _explained(copy):
            top, *items = await asyncio.to_thread(manifest.read, f"{folder}/{DOOR}")

        def work(batch: Sequence[Item]) -> list[Seeded]:
            return [_seed(source, item, tree, relative_to(item.path, top.path)) for item in batch]

        seeded = []
        with _explained(copy):
            for start in range(0, len(items), _BATCH):
                seeded += await to_the_end(partial(work, items[start : start + _BATCH]))
            if copy.is_durable:
                await to_the_end(partial(linux.flush_file_system, str(tree.root)))
        return seeded

    async def scan(self, copy: CopyRef, is_last: bool) -> Sequence[Entry]:
        tree = self._tree(copy)
        if is_last:
            if not self._is_torn_down(copy.member):
                raise EngineError(f"It may still be running on {copy.member.node}.")
            await asyncio.to_thread(open_up, tree.root)
        with _explained(copy):
            return await asyncio.to_thread(list, tree.walk(""))

    @asynccontextmanager
    async def open(self, copy: CopyRef, path: str) -> AsyncIterator[Opened]:
        tree = self._tree(copy)

        async def content(reader: Reader) -> AsyncIterator[bytes]:
            if abs(time.time() - reader.entry.modified / 1e9) < _CLOCK_TICK:
                await asyncio.sleep(_CLOCK_TICK)
            with _explained(copy, path):
                pieces = reader.pieces()
                while piece := await to_the_end(partial(next, pieces, b"")):
                    yield piece
                await asyncio.to_thread(_expect, tree, path, reader.entry.version)

        with _explained(copy, path):
            reader = await asyncio.to_thread(tree.open, path)
        with reader:
            yield Opened(reader.entry, _is_being_written(reader), content(reader))

    async def write(
        self, copy: CopyRef, like: Entry, replaced: str | None, content: AsyncIterable[bytes]
    ) -> Entry:
        tree, path = self._tree(copy), like.path

        def finish(commit: Callable[[], Entry]) -> Entry:
            _expect(tree, path, replaced)
            return commit()

        with _explained(copy, path):
            if like.kind is Kind.FOLDER:
                await to_the_end(partial(tree.make_folder, path))
                return like
            if like.link is not None:
                return await to_the_end(partial(finish, partial(tree.make_link, path, like.link)))
            with await to_the_end(partial(tree.draft, path, like)) as draft:
                async for piece in content:
                    await to_the_end(partial(draft.write, piece))
                return await to_the_end(partial(finish, draft.commit))

    async def remove(self, copy: CopyRef, path: str, version: str) -> None:
        def work() -> None:
            if (tree := self._tree(copy)).stat(path).kind is not Kind.FOLDER:
                _expect(tree, path, version)
            tree.remove(path)

        with _explained(copy, path):
            await to_the_end(work)

    async def discard(self, member: MemberRef) -> None:
        await to_the_end(partial(remove_tree, self._folder / member.id))

    def _tree(self, copy: CopyRef) -> PosixTree:
        account, owner = copy.member.account, None
        if account and os.geteuid() == 0:
            uid, gid = map(int, account.split(":"))
            owner = Ownership(uid, gid)
        return PosixTree(self.path(copy.member, copy.number), owner, is_durable=copy.is_durable)


def _seed(source: PosixTree, item: Item, tree: PosixTree, path: str) -> Seeded:
    like = Entry(path, Kind(item.kind), item.size, item.modified, mode=item.mode, link=item.link)
    if like.kind is Kind.FOLDER:
        tree.make_folder(path)
        return Seeded(like, "", plain_digest(like))
    if like.link is not None:
        return Seeded(tree.make_link(path, like.link), item.version, plain_digest(like))
    digest = Digest()
    with source.open(item.path) as reader, tree.draft(path, like) as draft:
        for piece in reader.pieces():
            draft.write(digest.add(piece))
        return Seeded(draft.commit(), item.version, str(digest))


def _expect(tree: PosixTree, path: str, version: str | None) -> None:
    found = tree.find(path)
    if (found.version if found else None) != version:
        raise changed(path)


def _is_being_written(reader: Reader) -> bool:
    """Linux refuses a lease on such a file."""
    assert reader.file is not None
    try:
        # A writer that comes in between would send us SIGIO, which kills. This one is ignored.
        fcntl.fcntl(reader.file, fcntl.F_SETSIG, signal.SIGURG)
        fcntl.fcntl(reader.file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        fcntl.fcntl(reader.file, fcntl.F_SETLEASE, fcntl.F_UNLCK)
    except OSError as error:
        return error.errno == errno.EAGAIN
    return False
