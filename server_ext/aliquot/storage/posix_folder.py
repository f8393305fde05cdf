"""A folder of this machine, held open, so that no change to the way there can lead elsewhere."""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import islice

from aliquot.storage.entries import Entry, Kind
from aliquot.storage.items import Folder, Item
from aliquot.storage.native import batches

BATCHES = batches.load()

PLAIN = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY
"""For opening whatever has a name, unless that is a link."""

_KINDS = {stat.S_IFREG: Kind.FILE, stat.S_IFDIR: Kind.FOLDER, stat.S_IFLNK: Kind.LINK}
_AT_A_TIME = 1000
_TYPE_SHIFT = 12
"""From the type that a listing tells, if it does, to a format."""
_HELD = 32
"""So many levels stay open, and below them one in so many: a process has only so many files."""


def entry_from(path: str, found: os.stat_result, link: str | None = None) -> Entry:
    kind = _KINDS.get(stat.S_IFMT(found.st_mode), Kind.OTHER)
    size, modified = found.st_size if kind is Kind.FILE else 0, found.st_mtime_ns
    # A program can set a file's time back, but not the time of that change.
    version = f"{found.st_ino:x}-{size:x}-{modified:x}-{found.st_ctime_ns:x}"
    return Entry(path, kind, size, modified, version, found.st_mode & 0o777, link)


def item_at(path: str, shown: str | None = None) -> Item:
    """The way to it is followed."""
    return Item.top(PosixFolder(Descriptor(None)), path, path if shown is None else shown)


class Descriptor:
    """It closes when the last thread has dropped it, so none can be left with a reused number."""

    def __init__(self, number: int | None) -> None:
        """None is the working folder."""
        self.number = number

    def inner(self, name: str) -> "Descriptor":
        return Descriptor(os.open(name, PLAIN | os.O_DIRECTORY, dir_fd=self.number))

    def __del__(self) -> None:
        if self.number is not None:
            os.close(self.number)


class PosixFolder(Folder):
    def __init__(self, held: Descriptor, way: tuple[str, ...] = (), depth: int = 0) -> None:
        """It is `way` below `held`."""
        self._held, self._way, self._depth = held, way, depth

    def opened(self) -> Descriptor:
        here = self._held
        for name in self._way:
            here = here.inner(name)
        return here

    def items(self, parent: Item) -> Iterator[list[Item]]:
        here, prefix = self.opened(), parent.prefix
        assert here.number is not None
        for names, types in (BATCHES.names if BATCHES else _names_in)(here.number):
            yield [
                Item(self, name, known, prefix + name, parent)
                for name, told in zip(names, types, strict=True)
                if (known := told << _TYPE_SHIFT or self._format_of(name))
            ]

    def _format_of(self, name: str) -> int:
        with suppress(FileNotFoundError):
            return stat.S_IFMT(self.status(name).st_mode)
        return 0

    def enter(self, name: str) -> Folder:
        if (depth := self._depth + 1) > _HELD and depth % _HELD:
            return PosixFolder(self._held, (*self._way, name), depth)
        return PosixFolder(self.opened().inner(name), (), depth)

    def status(self, name: str) -> os.stat_result:
        here = self.opened()
        return os.lstat(name, dir_fd=here.number)

    def preload(self, items: list[Item]) -> None:
        """A listing usually leaves them in the kernel's cache, on NFS too."""
        here = self.opened()
        if BATCHES and here.number is not None:
            found = BATCHES.statuses(here.number, [item.name for item in items])
            for item, status in zip(items, found, strict=False):
                item.known_status = status

    def entry(self, item: Item) -> Entry:
        found, here = item.posix_status("status"), self.opened()
        link = os.readlink(item.name, dir_fd=here.number) if stat.S_ISLNK(found.st_mode) else None
        return entry_from(item.path, found, link)

    def remove(self, item: Item) -> None:
        here = self.opened()
        (os.rmdir if item.is_folder else os.unlink)(item.name, dir_fd=here.number)

    def set_mode(self, item: Item, mode: int) -> None:
        here = self.opened()
        try:
            os.chmod(item.name, mode, dir_fd=here.number, follow_symlinks=False)
        except (ValueError, NotImplementedError):
            # It has become a link, which opening refuses too; or the C library cannot do that.
            with opened(item) as file:
                os.fchmod(file, mode)

    def set_modes(self, items: list[Item], modes: list[int]) -> int:
        here = self.opened()
        if not BATCHES or here.number is None:
            return 0
        return BATCHES.set_modes(here.number, [item.name for item in items], modes)

    def set_owner(self, item: Item, uid: int, gid: int) -> None:
        here = self.opened()
        os.chown(item.name, uid, gid, dir_fd=here.number, follow_symlinks=False)


@contextmanager
def opened(item: Item) -> Iterator[int]:
    assert isinstance(item.folder, PosixFolder)
    here = item.folder.opened()
    file = os.open(item.name, PLAIN, dir_fd=here.number)
    try:
        yield file
    finally:
        os.close(file)


def _names_in(folder: int) -> Iterator[tuple[list[str], bytes]]:
    with os.scandir(folder) as found:
        while some := list(islice(found, _AT_A_TIME)):
            formats = (stat.S_IFREG * each.is_file(follow_symlinks=False) for each in some)
            yield [each.name for each in some], bytes(each >> _TYPE_SHIFT for each in formats)
