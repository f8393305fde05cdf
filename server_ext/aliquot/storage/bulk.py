"""Reading many files at once, and giving their contents in order."""

from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Executor, Future

from aliquot.storage.tree import PIECE, Entry, Tree, changed

THREADS = 32

_FILES_AT_A_GO = 16
_WINDOW = 16 * PIECE

_Part = tuple[Entry, int, int]


def read_exactly(tree: Tree, file: Entry, start: int, end: int) -> bytes:
    """Of that very version."""
    try:
        with tree.open_known(file) as reader:
            if reader.entry.version != file.version:
                raise changed(file.path)
            return reader.read(start, end)
    except (FileNotFoundError, NotADirectoryError):
        raise changed(file.path) from None


def contents(tree: Tree, files: Iterable[tuple[Entry, int]], threads: Executor) -> Iterator[bytes]:
    """Each from an offset, and all end to end. It never gives an empty piece."""

    def read(parts: list[_Part]) -> bytes:
        return b"".join(read_exactly(tree, *part) for part in parts)

    running, size = deque[tuple[Future[bytes], int]](), 0
    for parts, more in _errands(files):
        while size + more > _WINDOW or len(running) >= 2 * THREADS:
            size -= running[0][1]
            yield running.popleft()[0].result()
        running.append((threads.submit(read, parts), more))
        size += more
    while running:
        yield running.popleft()[0].result()


def _errands(files: Iterable[tuple[Entry, int]]) -> Iterator[tuple[list[_Part], int]]:
    """With their sizes. Handing each small file to a thread would cost as much as reading it."""
    parts, size = list[_Part](), 0
    for file, start in files:
        for offset in range(start, file.size, PIECE):
            count = min(PIECE, file.size - offset)
            if size + count > PIECE or len(parts) == _FILES_AT_A_GO:
                yield parts, size
                parts, size = [], 0
            parts.append((file, offset, offset + count))
            size += count
    if parts:
        yield parts, size
