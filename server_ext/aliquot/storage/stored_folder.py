"""A folder of a store that knows only paths."""

import stat
from collections.abc import Iterator
from itertools import islice
from posixpath import basename, join
from typing import Protocol

from aliquot.storage.entries import Entry, Kind
from aliquot.storage.items import Folder, Item, NotKept, StoredStatus

_AT_A_TIME = 1000
_FORMATS = {Kind.FILE: stat.S_IFREG, Kind.FOLDER: stat.S_IFDIR, Kind.LINK: stat.S_IFLNK}
_WHERE = "can be changed only where it is mounted, as a vfolder is in a session"


class _Store(Protocol):
    def stat(self, path: str) -> Entry: ...

    def list(self, path: str) -> Iterator[Entry]: ...

    def remove(self, path: str) -> None: ...


def _status(entry: Entry) -> StoredStatus:
    mode = _FORMATS.get(entry.kind, 0) | (entry.mode or 0)
    size = len(entry.link.encode(errors="replace")) if entry.link else entry.size
    return StoredStatus(mode, size, entry.modified, entry)


class StoredFolder(Folder):
    def __init__(self, store: _Store, path: str) -> None:
        self._store, self._path = store, path

    def items(self, parent: Item) -> Iterator[list[Item]]:
        entries, prefix = self._store.list(self._path), parent.prefix
        while some := [(basename(e.path), _status(e)) for e in islice(entries, _AT_A_TIME)]:
            yield [
                Item(self, name, stat.S_IFMT(status.st_mode), prefix + name, parent, status)
                for name, status in some
            ]

    def enter(self, name: str) -> Folder:
        return StoredFolder(self._store, self._at(name))

    def status(self, name: str) -> StoredStatus:
        return _status(self._store.stat(self._at(name)))

    def entry(self, item: Item) -> Entry:
        status = item.status()
        assert isinstance(status, StoredStatus)
        return status.entry

    def remove(self, item: Item) -> None:
        self._store.remove(self._at(item.name))

    def set_mode(self, item: Item, mode: int) -> None:
        item.mode()  # It says so if there are none at all.
        raise NotKept(f"Modes {_WHERE}")

    def set_owner(self, item: Item, uid: int, gid: int) -> None:
        has_none = self.entry(item).mode is None
        raise NotKept("Its store has no owners" if has_none else f"Owners {_WHERE}")

    def _at(self, name: str) -> str:
        return self._path if name == "." else join(self._path, name)
