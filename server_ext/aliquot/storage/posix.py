"""A folder of this machine, in which others may be changing anything at any moment.

Each step down opens one name in the folder before it, and refuses a link. So whatever is swapped
in, and whenever, nothing outside is read or written.
"""

import errno
import io
import os
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from aliquot.storage.items import Item
from aliquot.storage.ownership import Ownership
from aliquot.storage.posix_folder import PLAIN, Descriptor, PosixFolder, entry_from
from aliquot.storage.sweep import results_of
from aliquot.storage.tidying import Tidying
from aliquot.storage.tree import (
    DRAFT_PREFIX,
    Draft,
    Entry,
    Kind,
    Reader,
    Tree,
    changed,
    draft_name,
    failure,
    join,
    not_a,
    parent_of,
    parts_of,
    unreachable,
)

_FOLDER = os.O_RDONLY | os.O_DIRECTORY
_TAIL = 4096


def missing_folder() -> OSError:
    """That must not pass for an empty folder, or for a missing file."""
    return unreachable("its folder is missing. Is its disk mounted?")


@contextmanager
def _about(path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.EHOSTUNREACH, errno.ELOOP):
            error.filename = path
            del error.filename2
        raise


@contextmanager
def _closing(file: int) -> Iterator[int]:
    try:
        yield file
    finally:
        os.close(file)


def _entry_in(folder: int, name: str, path: str) -> Entry:
    found = os.lstat(name, dir_fd=folder)
    link = os.readlink(name, dir_fd=folder) if stat.S_ISLNK(found.st_mode) else None
    return entry_from(path, found, link)


class PosixTree(Tree):
    def __init__(
        self,
        root: Path,
        ownership: Ownership | None = None,
        *,
        is_durable: bool = True,
        obeys_umask: bool = False,
    ) -> None:
        """The way to `root` is trusted. If durable, a commit survives a power cut."""
        self.root, self._ownership, self._is_durable = root, ownership, is_durable
        self._obeys_umask = obeys_umask

    def address(self) -> str:
        return f"file:{self.root.resolve()}".rstrip("/")

    def stat(self, path: str) -> Entry:
        with _about(path), self._beside(path) as (folder, name):
            return _entry_in(folder, name, path)

    def list(self, path: str) -> Iterator[Entry]:
        with _about(path), self._folder(path) as folder, os.scandir(folder) as found:
            for name in (each.name for each in found):
                if not name.startswith(DRAFT_PREFIX):
                    with suppress(FileNotFoundError):
                        yield _entry_in(folder, name, join(path, name))

    def item(self, path: str) -> Item:
        with _about(path), self._beside(path) as (folder, name):
            return Item.top(PosixFolder(Descriptor(os.dup(folder))), name, path)

    def _read(self, file: Entry) -> Reader:
        with _about(file.path), self._beside(file.path) as (folder, name):
            opened = io.FileIO(os.open(name, PLAIN, dir_fd=folder))
        if (entry := entry_from(file.path, os.fstat(opened.fileno()))).kind is not Kind.FILE:
            opened.close()
            raise not_a(Kind.FILE, entry)
        return Reader(entry, _fetcher(opened, entry), opened.close, opened.fileno())

    def draft(self, path: str, like: Entry | None = None, *, exclusive: bool = False) -> Draft:
        """It begins in the nearest folder that exists, so that a failed one leaves no trace."""
        nearest = parent_of(path)
        with _about(path):
            while True:
                try:
                    with self._folder(nearest) as folder:
                        return _PosixDraft(self, path, like, exclusive, folder)
                except FileNotFoundError:
                    if not nearest:
                        raise
                    nearest = parent_of(nearest)

    def put(self, path: str, file: Path, like: Entry | None = None) -> Entry:
        with _about(path), _closing(os.open(file, os.O_RDONLY)) as opened:
            with self._folder("") as root:
                is_near = os.fstat(root).st_dev == os.fstat(opened).st_dev
            try:
                if is_near:
                    return self.publish(opened, None, str(file), path, like, exclusive=False)
            except OSError as error:
                if error.errno != errno.EXDEV:
                    raise
        return super().put(path, file, like)

    def publish(
        self, file: int, at: int | None, draft: str, path: str, like: Entry | None, exclusive: bool
    ) -> Entry:
        """Put the open `file`, which is `draft` in the folder `at`, in its place."""
        before = self.find(path)
        if before and before.kind in (Kind.FOLDER, Kind.OTHER):
            raise not_a(Kind.FILE, before)
        modes = (each.mode for each in (like, before) if each and each.kind is Kind.FILE)
        if (mode := next((each for each in modes if each is not None), None)) is not None:
            if self._obeys_umask:  # The draft was made under it. Who may read may then run.
                allowed = os.fstat(file).st_mode
                mode &= allowed | (allowed & 0o444) >> 2
            os.fchmod(file, mode | stat.S_IRUSR)
        if like and like.modified:
            os.utime(file, ns=(like.modified, like.modified))
        if self._ownership:
            self._ownership.give(file)
        self._flush(file)
        with self._beside(path, make=True) as (folder, name):
            if exclusive:
                os.link(draft, name, src_dir_fd=at, dst_dir_fd=folder, follow_symlinks=False)
                os.unlink(draft, dir_fd=at)
            else:
                os.rename(draft, name, src_dir_fd=at, dst_dir_fd=folder)
            entry = entry_from(path, os.fstat(file))
            self._flush(folder)
        return entry

    def make_folder(self, path: str) -> None:
        with _about(path):
            if (found := self.find(path)) and found.kind is not Kind.FOLDER:
                raise failure(errno.EEXIST, path)
            with self._folder(path, make=True):
                pass

    def make_link(self, path: str, target: str) -> Entry:
        with _about(path), self._beside(path, make=True) as (folder, name):
            os.symlink(target, draft := draft_name(), dir_fd=folder)
            try:
                os.rename(draft, name, src_dir_fd=folder, dst_dir_fd=folder)
            except OSError:
                os.unlink(draft, dir_fd=folder)
                raise
            self._flush(folder)
            return _entry_in(folder, name, path)

    def remove(self, path: str) -> None:
        with _about(path), self._beside(path) as (folder, name):
            if _entry_in(folder, name, path).kind is not Kind.FOLDER:
                return os.unlink(name, dir_fd=folder)
            with self._folder(path) as inner:
                with os.scandir(inner) as found:
                    has_only_drafts = all(each.name.startswith(DRAFT_PREFIX) for each in found)
                if has_only_drafts:
                    _remove_drafts(inner)
            return os.rmdir(name, dir_fd=folder)

    def move(self, path: str, target: str) -> None:
        self.check_move(path, target)
        with (
            _about(target),
            self._beside(path) as (folder, name),
            self._beside(target, make=True) as (new_folder, new_name),
        ):
            os.rename(name, new_name, src_dir_fd=folder, dst_dir_fd=new_folder)
            self._flush(new_folder)

    def is_tidy(self) -> bool:
        """Going by the folder itself, which `tidy` does last."""
        with self._folder("") as root:
            return not self._ownership or self._ownership.is_met_by(os.fstat(root))

    def tidy(self) -> Iterator[Entry]:
        """Walk, restoring the ownership and removing drafts that a crash has left."""
        return results_of(self.item(""), Tidying(self._ownership))

    @contextmanager
    def _beside(self, path: str, *, make: bool = False) -> Iterator[tuple[int, str]]:
        """The folder that it is in, and its name there."""
        *above, name = parts_of(path) or ["."]
        with self._folder(join(*above), make=make) as folder:
            yield folder, name

    @contextmanager
    def _folder(self, path: str, *, make: bool = False) -> Iterator[int]:
        parts = parts_of(path)
        try:
            folder = os.open(self.root, _FOLDER)
        except (FileNotFoundError, NotADirectoryError):
            raise missing_folder() from None
        try:
            for depth, name in enumerate(parts, 1):
                inner = self._enter(folder, name, join(*parts[:depth]), make)
                os.close(folder)
                folder = inner
            yield folder
        finally:
            os.close(folder)

    def _enter(self, folder: int, name: str, path: str, make: bool) -> int:
        is_new = False
        if make:
            with suppress(OSError):  # It is usually there, and on a NAS `mkdir` is never cached.
                return os.open(name, _FOLDER | os.O_NOFOLLOW, dir_fd=folder)
            with suppress(FileExistsError):
                os.mkdir(name, dir_fd=folder)
                is_new = True
                self._flush(folder)
        try:
            inner = os.open(name, _FOLDER | os.O_NOFOLLOW, dir_fd=folder)
        except OSError as error:
            if error.errno in (errno.ENOTDIR, errno.ELOOP):
                raise not_a(Kind.FOLDER, _entry_in(folder, name, path)) from None
            raise
        if is_new and self._ownership:
            self._ownership.give(inner)
        return inner

    def _flush(self, file: int) -> None:
        try:
            if self._is_durable:
                os.fsync(file)
        except OSError as error:
            if error.errno != errno.EINVAL:  # Some file systems cannot, for a folder.
                raise


def _fetcher(opened: io.FileIO, entry: Entry) -> Callable[[int, int], bytes]:
    """A file may be rewritten in place. One that has only grown, as a log does, is still good."""

    def read(start: int, count: int) -> bytes:
        data = os.pread(file := opened.fileno(), count, start)
        while len(data) < count and (more := os.pread(file, count - len(data), start + len(data))):
            data += more
        return data

    end = max(0, entry.size - _TAIL), min(_TAIL, entry.size)
    tail = read(*end)

    def fetch(start: int, count: int) -> bytes:
        data, now = read(start, count), os.fstat(opened.fileno())
        if now.st_mtime_ns != entry.modified and (now.st_size <= entry.size or read(*end) != tail):
            raise changed(entry.path)
        return data

    return fetch


def _remove_drafts(folder: int) -> None:
    for name in os.listdir(folder):
        if name.startswith(DRAFT_PREFIX):
            with suppress(OSError):
                os.unlink(name, dir_fd=folder)


class _PosixDraft(Draft):
    def __init__(
        self, tree: PosixTree, path: str, like: Entry | None, exclusive: bool, folder: int
    ) -> None:
        self._tree, self._path, self._like, self._exclusive = tree, path, like, exclusive
        self._name = draft_name()
        flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
        mode = 0o666 if like is None or like.mode is None else like.mode & 0o666 | 0o600
        self._file = open(os.open(self._name, flags, mode, dir_fd=folder), "wb")  # noqa: SIM115
        self._folder: int | None = os.dup(folder)

    def write(self, data: bytes) -> None:
        with _about(self._path):
            self._file.write(data)

    def commit(self) -> Entry:
        with _about(self._path), self:
            self._file.flush()
            draft = self._file.fileno(), self._folder, self._name
            return self._tree.publish(*draft, self._path, self._like, self._exclusive)

    def discard(self) -> None:
        with suppress(OSError):
            self._file.close()
        if self._folder is not None:
            with suppress(OSError):
                os.unlink(self._name, dir_fd=self._folder)
            os.close(self._folder)
            self._folder = None
