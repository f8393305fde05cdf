"""What a sweep works on: open folders, and the names in them."""

import errno
import os
import stat
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, NamedTuple

from aliquot.storage.entries import Entry


class NotKept(OSError):
    """The store lacks something, so asking it about another file is of no use."""

    def __init__(self, why: str) -> None:
        super().__init__(errno.ENOTSUP, why)


class StoredStatus(NamedTuple):
    """The part of `os.stat_result` that a store has."""

    st_mode: int
    st_size: int
    st_mtime_ns: int
    entry: Entry


Status = os.stat_result | StoredStatus


class Folder(ABC):
    """No method follows a link. It lets go of what it holds once nothing refers to it."""

    @abstractmethod
    def items(self, parent: "Item") -> Iterator[list["Item"]]:
        """What it has, in no order, and some at a time. `parent` is the folder itself."""

    @abstractmethod
    def enter(self, name: str) -> "Folder": ...

    @abstractmethod
    def status(self, name: str) -> Status: ...

    def preload(self, items: list["Item"]) -> None:  # noqa: B027 (a store lists with statuses)
        """Give them their statuses, for as long as those come without a wait."""

    @abstractmethod
    def entry(self, item: "Item") -> Entry: ...

    @abstractmethod
    def remove(self, item: "Item") -> None:
        """A folder must be empty."""

    @abstractmethod
    def set_mode(self, item: "Item", mode: int) -> None: ...

    def set_modes(self, items: list["Item"], modes: list[int]) -> int:
        """Of as many of the first as it can do at once. It returns how many, and never fails."""
        return 0

    @abstractmethod
    def set_owner(self, item: "Item", uid: int, gid: int) -> None:
        """-1 leaves one as it is."""


class Item:
    """A name in a folder. That stays open for as long as this is kept."""

    __slots__ = (
        "depth",
        "folder",
        "format",
        "has_failed",
        "known_status",
        "name",
        "parent",
        "path",
        "state",
    )

    def __init__(
        self,
        folder: Folder,
        name: str,
        format: int,
        path: str,
        parent: "Item | None" = None,
        status: Status | None = None,
    ) -> None:
        self.folder, self.name, self.format, self.path = folder, name, format, path
        self.parent, self.known_status = parent, status
        self.depth: int = parent.depth + 1 if parent else 0
        self.has_failed = False
        """It, or anything below it."""
        self.state: Any = None
        """The visitor's own."""

    @classmethod
    def top(cls, folder: Folder, name: str, path: str) -> "Item":
        """Where a sweep begins. The paths of what is below it begin with `path`."""
        status = folder.status(name)
        return cls(folder, name, stat.S_IFMT(status.st_mode), path, status=status)

    @property
    def is_folder(self) -> bool:
        return self.format == stat.S_IFDIR

    @property
    def prefix(self) -> str:
        """Of the paths in it."""
        return self.path if self.path[-1:] in ("", "/") else f"{self.path}/"

    @property
    def below_top(self) -> str:
        """Its path from where the sweep began."""
        return "/".join(self.path.split("/")[-self.depth :]) if self.depth else ""

    @property
    def device(self) -> int:
        """All of a store counts as one."""
        return 0 if isinstance(status := self.status(), StoredStatus) else status.st_dev

    def status(self) -> Status:
        """As it was when first asked."""
        if self.known_status is None:
            self.known_status = self.folder.status(self.name)
        return self.known_status

    def posix_status(self, wanted: str) -> os.stat_result:
        if isinstance(status := self.status(), StoredStatus):
            raise NotKept(f"It has no {wanted} here. Only a mounted file system shows them")
        return status

    def mode(self) -> int:
        if isinstance(status := self.status(), StoredStatus) and status.entry.mode is None:
            raise NotKept("Its store has no modes")
        return stat.S_IMODE(status.st_mode)

    def entry(self) -> Entry:
        return self.folder.entry(self)
