"""`du`."""

import os
import stat
import threading
from collections.abc import Callable, Iterable
from contextlib import closing, suppress
from dataclasses import dataclass
from typing import Any

from aliquot.cli.files.operands import Operand, operands_of
from aliquot.cli.files.patterns import matcher
from aliquot.cli.files.running import Run
from aliquot.cli.files.sizes import in_units
from aliquot.storage.items import Item, StoredStatus
from aliquot.storage.sweep import Visitor

_BLOCK = 512


@dataclass(frozen=True)
class Counting:
    is_apparent: bool
    counts_inodes: bool
    counts_links: bool
    stays_on_device: bool
    excluded: list[str]


@dataclass(frozen=True)
class Showing:
    has_files: bool
    depth: int | None
    has_total: bool
    unit: int | None
    end: str


class _Seen:
    """Files that may be met twice. A backup has millions of hard links, so they go to disk."""

    def __init__(self, operands: Iterable[Operand]) -> None:
        self.named = set()
        for operand in operands:
            with suppress(OSError):
                found = operand.item().posix_status("inodes")
                self.named.add((found.st_dev, found.st_ino))
        self._table: Any = None
        self._turn = threading.Lock()

    def is_new(self, item: Item, found: os.stat_result) -> bool:
        is_linked = found.st_nlink > 1 and not item.is_folder
        if not (is_linked or (self.named and (found.st_dev, found.st_ino) in self.named)):
            return True
        with self._turn:
            if self._table is None:
                import sqlite3

                self._table = sqlite3.connect("", check_same_thread=False)
                self._table.execute("CREATE TABLE seen (file PRIMARY KEY) WITHOUT ROWID")
            file = (found.st_dev << 64 | found.st_ino).to_bytes(16)
            return bool(
                self._table.execute("INSERT OR IGNORE INTO seen VALUES (?)", [file]).rowcount
            )

    def close(self) -> None:
        if self._table:
            self._table.close()


class _Measure(Visitor[str]):
    """A folder's state is its total so far."""

    needs_statuses = only_looks = True

    def __init__(self, counting: Counting, showing: Showing, seen: _Seen, run: Run) -> None:
        self.total = 0
        self._counting, self._showing, self._seen, self._run = counting, showing, seen, run
        # A pattern may match any tail of the path.
        self._excluded = [
            matcher(start + each) for each in counting.excluded for start in ("", "*/")
        ]
        self._is_simple = not (
            showing.has_files
            or seen.named
            or counting.excluded
            or counting.counts_inodes
            or counting.stays_on_device
        )
        self._turn = threading.Lock()

    def skim(self, items: list[Item]) -> list[Item]:
        """Most are plain files, which need only be added up."""
        if not (self._is_simple and (folder := items[0].parent)):
            return items
        rest, total, is_apparent = [], 0, self._counting.is_apparent
        for item in items:
            found = item.known_status
            if (
                type(found) is os.stat_result
                and found.st_nlink == 1
                and item.format == stat.S_IFREG
            ):
                total += found.st_size if is_apparent else found.st_blocks * _BLOCK
            else:
                rest.append(item)
        with self._turn:
            folder.state += total
        return rest

    def visit(self, item: Item, give: Callable[[str], None]) -> bool:
        counting = self._counting
        if self._excluded and any(matches(item.path) for matches in self._excluded):
            return False
        found = item.status()
        if isinstance(found, StoredStatus):
            size = found.st_size
        elif counting.stays_on_device and item.parent and item.device != item.parent.device:
            return False
        elif counting.counts_links or self._seen.is_new(item, found):
            size = found.st_size if counting.is_apparent else found.st_blocks * _BLOCK
        else:
            return False
        item.state = 1 if counting.counts_inodes else size
        if not item.is_folder:
            self.leave(item, give)
        return True

    def leave(self, folder: Item, give: Callable[[str], None]) -> None:
        showing = self._showing
        with self._turn:
            if folder.parent:
                folder.parent.state += folder.state
            else:
                self.total += folder.state
        is_near = showing.depth is None or folder.depth <= showing.depth
        if is_near and (showing.has_files or folder.is_folder or not folder.parent):
            give(self.line(folder.state, folder.path))

    def line(self, size: int, path: str) -> str:
        return f"{in_units(size, self._showing.unit)}\t{self._run.shown(path)}{self._showing.end}"


def measure_all(paths: list[str], counting: Counting, showing: Showing, threads: int | None) -> int:
    operands = operands_of(paths)
    # One operand may lie in another.
    with Run(threads) as run, closing(_Seen(operands if len(operands) > 1 else ())) as seen:
        measure = _Measure(counting, showing, seen, run)
        for operand in operands:
            with run.trying(operand.text):
                run.sweep(operand, operand.item(), measure)
        if showing.has_total:
            run.write([measure.line(measure.total, "total")])
    return run.code
