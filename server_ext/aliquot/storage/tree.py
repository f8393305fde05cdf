"""A folder and all that is below it.

Paths are literal, relative, and joined by `/`; the folder itself is the empty path. No method
follows a symbolic link, so none can be led outside. `resolve` follows those that stay inside.
Every failure is an `OSError` whose `filename` is such a path.
"""

import errno
import os
import secrets
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from posixpath import normpath
from typing import Self

from aliquot.model.files import is_inside
from aliquot.storage.entries import DRAFT_PREFIX as DRAFT_PREFIX
from aliquot.storage.entries import Entry as Entry
from aliquot.storage.entries import Kind as Kind
from aliquot.storage.items import Item
from aliquot.storage.removing import remove_whole
from aliquot.storage.stored_folder import StoredFolder
from aliquot.storage.sweep import results_of
from aliquot.storage.walking import Walk

PIECE = 4 << 20

_MOST_LINKS = 40


ROOT = Entry("", Kind.FOLDER)


def failure(number: int, path: str, text: str | None = None) -> OSError:
    return OSError(number, text or os.strerror(number), path)


def unreachable(cause: object) -> OSError:
    return OSError(errno.EHOSTUNREACH, f"The store cannot be reached: {cause}".rstrip("."))


def changed(path: str) -> OSError:
    return failure(errno.ESTALE, path, "It changed while it was being read")


def not_a(kind: Kind, entry: Entry) -> OSError:
    if entry.kind is Kind.LINK:
        return failure(errno.ELOOP, entry.path, "It is a link, which is not followed for this")
    if kind is Kind.FOLDER:
        return failure(errno.ENOTDIR, entry.path)
    if entry.kind is Kind.FOLDER:
        return failure(errno.EISDIR, entry.path)
    return failure(errno.EINVAL, entry.path, "It is not a plain file")


def parts_of(path: str) -> list[str]:
    if path and not is_inside(path):
        raise failure(errno.EINVAL, path, "A path must be relative, and have no `.` or `..`")
    if f"/{DRAFT_PREFIX}" in f"/{path}":
        raise failure(errno.EINVAL, path, f"Names that begin with {DRAFT_PREFIX} are Aliquot's")
    return path.split("/") if path else []


def join(*paths: str) -> str:
    return "/".join(filter(None, paths))


def parent_of(path: str) -> str:
    return path.rpartition("/")[0]


def is_within(path: str, folder: str) -> bool:
    return not folder or path == folder or path.startswith(f"{folder}/")


def relative_to(path: str, folder: str) -> str:
    return path[len(folder) + 1 :] if folder else path


def draft_name() -> str:
    return DRAFT_PREFIX + secrets.token_hex(8)


@dataclass(frozen=True)
class Reader:
    """One version of a file."""

    entry: Entry
    fetch: Callable[[int, int], bytes]
    """From an offset, so many bytes. They are all within the file."""
    close: Callable[[], object] = lambda: None
    file: int | None = None
    """Its descriptor, if it is a file of this machine."""

    def read(self, start: int, end: int) -> bytes:
        count = min(end, self.entry.size) - start
        data = self.fetch(start, count) if count > 0 else b""
        if len(data) < count:
            raise changed(self.entry.path)
        return data

    def pieces(self, start: int = 0, end: int | None = None) -> Iterator[bytes]:
        end = self.entry.size if end is None else min(end, self.entry.size)
        for offset in range(start, end, PIECE):
            yield self.read(offset, min(offset + PIECE, end))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_exception: object) -> None:
        self.close()


class Draft(ABC):
    """A file that appears whole when it is committed, or not at all."""

    resumed_at = 0
    """How much of it an earlier try has already written."""

    @abstractmethod
    def write(self, data: bytes) -> None: ...

    @abstractmethod
    def commit(self) -> Entry: ...

    @abstractmethod
    def discard(self) -> None:
        """After a commit it does nothing."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_exception: object) -> None:
        self.discard()


class Tree(ABC):
    """Whatever writes makes the folders above its path, and replaces a file or a link there."""

    @abstractmethod
    def stat(self, path: str) -> Entry: ...

    @abstractmethod
    def list(self, path: str) -> Iterator[Entry]:
        """What a folder has, in no order."""

    @abstractmethod
    def _read(self, file: Entry) -> Reader: ...

    @abstractmethod
    def draft(self, path: str, like: Entry | None = None, *, exclusive: bool = False) -> Draft:
        """`like` is the file that it copies, whose mode and time it gets where those are kept."""

    @abstractmethod
    def make_folder(self, path: str) -> None:
        """It may exist."""

    @abstractmethod
    def make_link(self, path: str, target: str) -> Entry: ...

    @abstractmethod
    def remove(self, path: str) -> None:
        """A file, a link, or an empty folder."""

    @abstractmethod
    def move(self, path: str, target: str) -> None:
        """It does not replace a folder."""

    def address(self) -> str:
        """Where it is, to tell whether two overlap. With a `/` and a path, that is a folder's."""
        return f"tree:{id(self)}"

    def close(self) -> None:  # noqa: B027 (most hold nothing)
        """Let go of any connections."""

    def open(self, path: str) -> Reader:
        return self.open_known(self.stat(path))

    def open_known(self, entry: Entry) -> Reader:
        """That saves a far store a request. A later version may be read, or fail as `changed`."""
        if entry.kind is not Kind.FILE:
            raise not_a(Kind.FILE, entry)
        return self._read(entry)

    def content(self, path: str, start: int = 0, end: int | None = None) -> bytes:
        """Of what a path leads to."""
        with self.open_known(self.resolve(path)) as reader:
            return b"".join(reader.pieces(start, end))

    def look_into(self, path: str, *, recursive: bool) -> Iterator[Entry]:
        """List or walk the folder that a path leads to, under that path."""
        if (top := self.resolve(path)).kind is not Kind.FOLDER:
            raise not_a(Kind.FOLDER, top)
        for entry in self.walk(top.path) if recursive else self.list(top.path):
            yield replace(entry, path=join(path, relative_to(entry.path, top.path)))

    def find(self, path: str) -> Entry | None:
        try:
            return self.stat(path)
        except (FileNotFoundError, NotADirectoryError):
            return None

    def item(self, path: str) -> Item:
        """For a sweep to begin at."""
        parts_of(path)
        return Item.top(StoredFolder(self, parent_of(path)), path.rpartition("/")[2] or ".", path)

    def walk(self, path: str) -> Iterator[Entry]:
        """All that is below a folder. A folder comes before what it has."""
        if not (top := self.item(path)).is_folder:
            raise not_a(Kind.FOLDER, top.entry())
        yield from results_of(top, Walk(), waits=False)

    def put(self, path: str, file: Path, like: Entry | None = None) -> Entry:
        """A local file's content. The file may be moved for that."""
        with file.open("rb") as source, self.draft(path, like) as draft:
            while data := source.read(PIECE):
                draft.write(data)
            return draft.commit()

    def remove_all(self, path: str) -> None:
        remove_whole(self.item(path))

    def resolve(self, path: str) -> Entry:
        """What a path leads to, under its own path."""
        try:
            if (entry := self.stat(path)).kind is not Kind.LINK:
                return entry
        except FileNotFoundError:
            # A store of objects says that too if there is a link further up.
            if (above := self.find(parent_of(path))) and above.kind is Kind.FOLDER:
                raise
        except OSError as error:
            if error.errno != errno.ELOOP:
                raise
        here, left, links = "", parts_of(path), 0
        while left:
            part = left.pop(0)
            if part == "..":
                if not here:
                    raise _leads_out(path)
                here = parent_of(here)
            elif part not in ("", "."):
                if (found := self.find(join(here, part))) is None:
                    raise failure(errno.ENOENT, path)
                if found.link is None:
                    here = found.path
                elif found.link.startswith("/"):
                    raise _leads_out(path)
                elif (links := links + 1) > _MOST_LINKS:
                    raise failure(errno.ELOOP, path)
                else:
                    left[:0] = found.link.split("/")
        return self.stat(here)

    def check_move(self, path: str, target: str) -> Entry:
        """Returns what would be moved."""
        entry, there = self.stat(path), self.find(target)
        if is_within(target, path):
            raise failure(errno.EINVAL, path, "It cannot be moved into itself")
        if there and Kind.FOLDER in (entry.kind, there.kind):
            raise failure(errno.EEXIST, target)
        if there and entry.link and normpath(join(parent_of(path), entry.link)) == target:
            raise failure(errno.EINVAL, path, "A link cannot replace what it leads to")
        return entry


def _leads_out(path: str) -> OSError:
    return failure(errno.ELOOP, path, "It is behind a link that leads out of its vfolder")
