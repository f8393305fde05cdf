"""Copying and measuring, between any two trees."""

import errno
import os
import threading
from collections.abc import Callable
from contextlib import nullcontext, suppress
from dataclasses import replace
from typing import NamedTuple

from aliquot.storage.items import Item
from aliquot.storage.parallel import in_parallel
from aliquot.storage.posix import PosixTree
from aliquot.storage.sweep import Visitor, results_of
from aliquot.storage.tree import DRAFT_PREFIX, Entry, Kind, Tree, failure, join, relative_to
from aliquot.storage.walking import is_gone

Progress = Callable[[int], object]
"""It is told of each further so many bytes, on any thread. It may raise, to stop the copy."""

_LARGE = 512 << 10
LARGE_AT_ONCE = 4
"""Each holds several pieces in memory. It is the small ones that gain from many threads."""


class Amount(NamedTuple):
    size: int = 0
    files: int = 0

    @classmethod
    def of(cls, entry: Entry | None) -> "Amount":
        return cls(entry.size, 1) if entry and entry.kind is not Kind.FOLDER else cls()

    def plus(self, other: "Amount", times: int = 1) -> "Amount":
        return Amount(self.size + times * other.size, self.files + times * other.files)


def measure(tree: Tree, top: Entry) -> Amount:
    total = Amount.of(top)
    for entry in tree.walk(top.path) if top.kind is Kind.FOLDER else ():
        total = total.plus(Amount.of(entry))
    return total


def copy_file(
    source: Tree, file: Entry, target: Tree, target_path: str, progress: Progress = int
) -> Entry:
    """The copy gets the mode that `file` has."""
    with (
        source.open_known(file) as reader,
        target.draft(target_path, replace(reader.entry, mode=file.mode)) as draft,
    ):
        progress(draft.resumed_at)
        for piece in reader.pieces(draft.resumed_at):
            draft.write(piece)
            progress(len(piece))
        return draft.commit()


class Copying(Visitor[str]):
    """Links are copied as links. Sockets, pipes and devices have no content, and are left out."""

    grain = 1
    least_threads = LARGE_AT_ONCE

    def __init__(
        self,
        source: Tree,
        top: str,
        target: Tree,
        target_path: str,
        progress: Progress = int,
        large: threading.Semaphore | None = None,
    ) -> None:
        """Copies that run side by side share their turns at `large` files."""
        self.source, self.target = source, target
        self._top, self._target_path, self._progress = top, target_path, progress
        self._large = large or threading.Semaphore(LARGE_AT_ONCE)

    def visit(self, item: Item, give: Callable[[str], None]) -> bool:
        if item.name.startswith(DRAFT_PREFIX):
            return False
        try:
            entry = item.entry()
        except FileNotFoundError:
            return False  # What is being written may lose a file meanwhile.
        self.copy(item, entry, give)
        return entry.kind is Kind.FOLDER

    def cannot_read(self, folder: Item, error: OSError) -> None:
        if not is_gone(folder, error):
            raise error

    def target_of(self, path: str) -> str:
        return join(self._target_path, relative_to(path, self._top))

    def copy(self, item: Item, entry: Entry, give: Callable[[str], None]) -> None:
        there = self.target_of(entry.path)
        if entry.link is not None:
            if self._leads_to(entry, there):
                raise failure(errno.EINVAL, entry.path, "A link cannot replace what it leads to")
            self.target.make_link(there, entry.link)
        elif entry.kind is Kind.FILE:
            with self._large if entry.size > _LARGE else nullcontext():
                copy_file(self.source, entry, self.target, there, self._progress)
        elif entry.kind is Kind.FOLDER:
            self.target.make_folder(there)

    def _leads_to(self, link: Entry, there: str) -> bool:
        with suppress(OSError):
            if (file := self.target.stat(there)).kind is not Kind.FILE:
                return False
            if isinstance(self.source, PosixTree) and isinstance(self.target, PosixTree):
                return os.path.samefile(self.source.root / link.path, self.target.root / there)
            return self.source.resolve(link.path) == file
        return False


def copy_all(
    source: Tree, top: Entry, target: Tree, target_path: str, progress: Progress = int
) -> None:
    """It stops at the first failure."""
    if top.kind is Kind.FILE:
        copy_file(source, top, target, target_path, progress)
        return
    copying = Copying(source, top.path, target, target_path, progress)
    for _ in results_of(source.item(top.path), copying):
        pass


def move_by_copying(source: Tree, top: Entry, copy: Callable[[], object]) -> None:
    """What is written to the source meanwhile stays there."""
    entries = [top, *(source.walk(top.path) if top.kind is Kind.FOLDER else ())]
    copy()

    def remove(entry: Entry) -> None:
        now = source.find(entry.path)
        if now and (now.kind is Kind.FOLDER is entry.kind or now.version == entry.version):
            try:
                source.remove(entry.path)
            except OSError as error:
                if error.errno != errno.ENOTEMPTY:
                    raise

    in_parallel(remove, (each for each in entries if each.kind in (Kind.FILE, Kind.LINK)))
    for folder in reversed([each for each in entries if each.kind is Kind.FOLDER]):
        remove(folder)
