"""Copying and measuring, between any two trees."""

import errno
from collections.abc import Callable, Iterator
from typing import NamedTuple

from aliquot.storage.parallel import in_parallel
from aliquot.storage.tree import Entry, Kind, Tree, join, relative_to

Progress = Callable[[int], object]
"""It is told of each further so many bytes, on any thread. It may raise, to stop the copy."""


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
    with source.open_known(file) as reader, target.draft(target_path, reader.entry) as draft:
        progress(draft.resumed_at)
        for piece in reader.pieces(draft.resumed_at):
            draft.write(piece)
            progress(len(piece))
        return draft.commit()


def copy_all(
    source: Tree, top: Entry, target: Tree, target_path: str, progress: Progress = int
) -> None:
    """Links are copied as links. Sockets, pipes and devices have no content, and are left out."""

    def copy(entry: Entry) -> None:
        there = join(target_path, relative_to(entry.path, top.path))
        if entry.link is not None:
            target.make_link(there, entry.link)
        elif entry.kind is Kind.FILE:
            copy_file(source, entry, target, there, progress)
        elif entry.kind is Kind.FOLDER:
            target.make_folder(there)

    def below() -> Iterator[Entry]:
        for entry in source.walk(top.path):
            if entry.kind is Kind.FOLDER:
                copy(entry)  # In order, so that no two threads race to make it.
            else:
                yield entry

    copy(top)
    if top.kind is Kind.FOLDER:
        in_parallel(copy, below(), threads=4)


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
