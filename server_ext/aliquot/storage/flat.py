"""Folders and links in a store that may have neither.

A link is a small file with its target, under its name and a suffix. Modes are not kept.
"""

import errno
import os
from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from tempfile import NamedTemporaryFile

from aliquot.storage.copying import copy_all, move_by_copying
from aliquot.storage.remote import RemoteTree
from aliquot.storage.tree import Entry, Kind, Reader, failure, not_a, parent_of

LINK_SUFFIX = ".aliquot-link"

_LONGEST_TARGET = 4096


class FlatTree(RemoteTree):
    """Its abstract methods see the store as it is, with links as files."""

    @abstractmethod
    def _look(self, path: str) -> Entry | None:
        """What has that name, or else that name and the suffix."""

    @abstractmethod
    def _below(self, path: str) -> Iterator[Entry]: ...

    @abstractmethod
    def _fetch(self, entry: Entry, start: int, count: int) -> bytes: ...

    @abstractmethod
    def _upload(self, path: str, file: Path) -> Entry: ...

    @abstractmethod
    def _mark_folder(self, path: str) -> None:
        """Make it exist even while it is empty."""

    @abstractmethod
    def _delete(self, entry: Entry) -> None: ...

    def stat(self, path: str) -> Entry:
        if (entry := self._look(path) if path else Entry("", Kind.FOLDER)) is None:
            raise failure(errno.ENOENT, path)
        return self._shown(entry)

    def list(self, path: str) -> Iterator[Entry]:
        self._check_folder(path)
        return map(self._shown, self._below(path))

    def _read(self, file: Entry) -> Reader:
        return Reader(file, lambda start, count: self._fetch(file, start, count))

    def put(self, path: str, file: Path, like: Entry | None = None) -> Entry:
        return self._replace(path, path, file)

    def make_link(self, path: str, target: str) -> Entry:
        with NamedTemporaryFile(dir=self._spool, buffering=0) as file:
            file.write(os.fsencode(target))
            entry = self._replace(path, path + LINK_SUFFIX, Path(file.name))
        return replace(entry, path=path, kind=Kind.LINK, size=0, link=target)

    def make_folder(self, path: str) -> None:
        if path and (before := self._room_at(path)) and before.kind is not Kind.FOLDER:
            raise failure(errno.EEXIST, path)
        self._mark_folder(path)

    def remove(self, path: str) -> None:
        if (entry := self._look(path)) is None:
            raise failure(errno.ENOENT, path)
        if entry.kind is Kind.FOLDER and any(self._below(path)):
            raise failure(errno.ENOTEMPTY, path)
        self._keep_parent(path)
        self._delete(entry)

    def move(self, path: str, target: str) -> None:
        top = self.check_move(path, target)
        move_by_copying(self, top, lambda: copy_all(self, top, self, target))

    def _keep_parent(self, path: str) -> None:
        if parent := parent_of(path):
            self._mark_folder(parent)

    def _check_folder(self, path: str) -> None:
        if (entry := self.stat(path)).kind is not Kind.FOLDER:
            raise not_a(Kind.FOLDER, entry)

    def _replace(self, path: str, stored_as: str, file: Path) -> Entry:
        before = self._room_at(path) if path else self.stat(path)
        if before and before.kind is Kind.FOLDER:
            raise not_a(Kind.FILE, before)
        entry = self._upload(stored_as, file)
        if before and before.path != stored_as:
            self._delete(before)
        return entry

    def _room_at(self, path: str) -> Entry | None:
        """What is there now. The store itself would let a file have files below it."""
        if f"{LINK_SUFFIX}/" in f"{path}/":
            raise failure(errno.EINVAL, path, f"Names that end in {LINK_SUFFIX} are Aliquot's")
        found = above = self._look(path)
        while not above and (path := parent_of(path)):
            if (above := self._look(path)) and above.kind is not Kind.FOLDER:
                raise not_a(Kind.FOLDER, self._shown(above))
        return found

    def _shown(self, entry: Entry) -> Entry:
        is_link = entry.kind is Kind.FILE and entry.path.endswith(LINK_SUFFIX)
        if not (is_link and 0 < entry.size <= _LONGEST_TARGET):
            return entry
        path, target = entry.path.removesuffix(LINK_SUFFIX), self._fetch(entry, 0, entry.size)
        return replace(entry, path=path, kind=Kind.LINK, size=0, link=os.fsdecode(target))
