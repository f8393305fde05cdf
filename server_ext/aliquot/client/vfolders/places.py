"""From a path to the tree that has it: this machine's, a member's mount, or the API's."""

import errno
import json
import os
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from aliquot.client.connection import Connection
from aliquot.client.destination import Destination, find_destination
from aliquot.client.vfolders.tree import ApiTree, as_os_errors
from aliquot.model.vfolders import FOLDER_VARIABLE, MOUNTS_VARIABLE, Mount
from aliquot.storage.copying import Progress, copy_all, move_by_copying
from aliquot.storage.posix import PosixTree
from aliquot.storage.tree import Entry, Kind, Tree, failure, is_within, join, parts_of, relative_to

_MOUNT_KEYS = "vfolder", "names", "folder", "path", "read_only"
"""A later controller may give more."""


@dataclass(frozen=True)
class Place:
    tree: Tree
    path: str
    is_read_only: bool = False

    @property
    def is_here(self) -> bool:
        """On a file system of this machine."""
        return isinstance(self.tree, PosixTree)

    def below(self, name: str) -> "Place":
        return replace(self, path=join(self.path, name))

    def followed(self) -> "tuple[Place, Entry]":
        entry = self.tree.resolve(self.path)
        return replace(self, path=entry.path), entry

    def to_write(self) -> Tree:
        if self.is_read_only:
            raise failure(errno.EACCES, self.path, "This session mounts it read-only")
        return self.tree

    def remove(self, *, recursive: bool) -> None:
        if not self.path:
            why = "That is a whole vfolder or mount. `aliquot vfolder rm` removes a vfolder"
            raise OSError(errno.EBUSY, why)
        tree = self.to_write()
        tree.remove_all(self.path) if recursive else tree.remove(self.path)

    def copy_to(self, target: "Place", entry: Entry, progress: Progress = int) -> None:
        """This, which is `entry`, with all that is below it. Each file appears whole."""
        tree = target.to_write()
        if isinstance(self.tree, ApiTree) and isinstance(tree, ApiTree) and not entry.link:
            return tree.copy_from(self.tree, self.path, target.path)
        self.check_apart_from(target)
        return copy_all(self.tree, entry, tree, target.path, progress)

    def check_apart_from(self, target: "Place") -> None:
        """A copy into itself would never end."""
        if is_within(target._address(), self._address()):
            raise failure(errno.EINVAL, self.path, "It cannot be copied onto or into itself")

    def _address(self) -> str:
        return f"{self.tree.address()}/{self.path}".rstrip("/")

    def move_to(self, target: "Place") -> None:
        """Within one tree it is a rename."""
        tree, other = self.to_write(), target.to_write()
        if not self.path:
            raise OSError(errno.EBUSY, "That is a whole vfolder or mount, which cannot be moved")
        if isinstance(tree, ApiTree) and isinstance(other, ApiTree):
            is_same = tree.reference == other.reference or tree.about().id == other.about().id
        else:
            is_same = getattr(tree, "root", tree) == getattr(other, "root", other)
        if is_same:
            return tree.move(self.path, target.path)
        if isinstance(tree, ApiTree) and tree.about().access != "rw":
            raise failure(errno.EACCES, self.path, "It is read-only, so it can only be copied")
        top, there = tree.stat(self.path), other.find(target.path)
        if there and Kind.FOLDER in (top.kind, there.kind):
            raise failure(errno.EEXIST, target.path)
        return move_by_copying(tree, top, lambda: self.copy_to(target, top))


def local_place(path: str, *, follow: bool = True) -> Place:
    """The way to it is followed, and by default it too."""
    folder, name = os.path.split(path.rstrip("/") or "/")
    is_itself = not follow and name not in ("", ".", "..")
    real = Path(os.path.realpath(folder), name) if is_itself else Path(os.path.realpath(path))
    root = next(each for each in (*[real] * (not is_itself), *real.parents) if each.is_dir())
    tree = PosixTree(root, is_durable=False, obeys_umask=True)
    return Place(tree, "/".join(real.relative_to(root).parts))


@cache
def _connection(destination: Destination, _pid: int) -> Connection:
    """A forked child must not use its parent's."""
    return Connection(destination)


class Places:
    def __init__(
        self,
        url: str | None = None,
        token: str | None = None,
        ca_file: str | None = None,
        patience: float = 0,
    ) -> None:
        self._arguments = url, token, ca_file, patience
        self._destination: Destination | None = None
        is_here = url is None and token is None and FOLDER_VARIABLE in os.environ
        mounts = json.loads(os.environ.get(MOUNTS_VARIABLE, "[]")) if is_here else []
        self._mounts = [Mount(**{key: each[key] for key in _MOUNT_KEYS}) for each in mounts]

    @property
    def connection(self) -> Connection:
        with as_os_errors():
            self._destination = self._destination or find_destination(*self._arguments)
        return _connection(self._destination, os.getpid())

    def of(self, path: str) -> Place:
        """`NAME/inner/path`."""
        reference, _, rest = path.lstrip("/").partition("/")
        inner = "/".join(part for part in rest.split("/") if part not in ("", "."))
        parts_of(inner)
        for mount in self._mounts:
            if reference in mount.names and is_within(inner, mount.path):
                tree = PosixTree(Path(os.environ[FOLDER_VARIABLE], mount.place), is_durable=False)
                return Place(tree, relative_to(inner, mount.path), mount.read_only)
        return Place(ApiTree(self.connection, reference), inner)
