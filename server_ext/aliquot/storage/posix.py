"""A folder of this machine, in which others may be changing anything at any moment.

Each step down opens one name in the folder before it, and refuses a link. So whatever is swapped
in, and whenever, nothing outside is read or written.
"""

import errno
import io
import os
import stat
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from aliquot.storage.ownership import Ownership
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
_PLAIN = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY
_KINDS = {stat.S_IFREG: Kind.FILE, stat.S_IFDIR: Kind.FOLDER, stat.S_IFLNK: Kind.LINK}
_TAIL = 4096
_DRAFT_LIFE = 86400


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


def _entry(path: str, found: os.stat_result, link: str | None = None) -> Entry:
    kind = _KINDS.get(stat.S_IFMT(found.st_mode), Kind.OTHER)
    size, modified = found.st_size if kind is Kind.FILE else 0, found.st_mtime_ns
    # A program can set a file's time back, but not the time of that change.
    version = f"{found.st_ino:x}-{size:x}-{modified:x}-{found.st_ctime_ns:x}"
    return Entry(path, kind, size, modified, version, found.st_mode & 0o777, link)


def _entry_in(folder: int, name: str, path: str) -> Entry:
    found = os.lstat(name, dir_fd=folder)
    link = os.readlink(name, dir_fd=folder) if stat.S_ISLNK(found.st_mode) else None
    return _entry(path, found, link)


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

    def stat(self, path: str) -> Entry:
        with _about(path), self._beside(path) as (folder, name):
            return _entry_in(folder, name, path)

    def list(self, path: str) -> Iterator[Entry]:
        with _about(path), self._folder(path) as folder:
            for name in os.listdir(folder):
                if not name.startswith(DRAFT_PREFIX):
                    with suppress(FileNotFoundError):
                        yield _entry_in(folder, name, join(path, name))

    def _read(self, file: Entry) -> Reader:
        with _about(file.path), self._beside(file.path) as (folder, name):
            opened = io.FileIO(os.open(name, _PLAIN, dir_fd=folder))
        if (entry := _entry(file.path, os.fstat(opened.fileno()))).kind is not Kind.FILE:
            opened.close()
            raise not_a(Kind.FILE, entry)
        return Reader(entry, _fetcher(opened, entry), opened.close, opened.fileno())

    def draft(self, path: str, like: Entry | None = None, *, exclusive: bool = False) -> Draft:
        """It begins in the nearest folder that exists, so that a failed one leaves no trace."""
        nearest = parent_of(path)
        with _about(path):
            while nearest and not self.find(nearest):
                nearest = parent_of(nearest)
            with self._folder(nearest) as folder:
                return _PosixDraft(self, path, like, exclusive, folder)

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
        if (mode := next(filter(None, modes), None)) is not None:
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
            entry = _entry(path, os.fstat(file))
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
                if all(each.startswith(DRAFT_PREFIX) for each in os.listdir(inner)):
                    _remove_drafts(inner, older_than=0)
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
        for entry in self.walk(""):
            yield entry
            if entry.kind is Kind.FOLDER or (self._ownership and entry.kind is Kind.FILE):
                with suppress(OSError):
                    self._tidy(entry.path)
        self._tidy("")

    def _tidy(self, path: str) -> None:
        with (
            self._beside(path) as (folder, name),
            _closing(os.open(name, _PLAIN, dir_fd=folder)) as file,
        ):
            found = os.fstat(file)
            if self._ownership and not self._ownership.is_met_by(found):
                self._ownership.restore(file)
            if stat.S_ISDIR(found.st_mode):
                _remove_drafts(file, _DRAFT_LIFE)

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


def _remove_drafts(folder: int, older_than: float) -> None:
    for name in os.listdir(folder):
        if name.startswith(DRAFT_PREFIX):
            with suppress(OSError):
                if time.time() - os.lstat(name, dir_fd=folder).st_mtime >= older_than:
                    os.unlink(name, dir_fd=folder)


class _PosixDraft(Draft):
    def __init__(
        self, tree: PosixTree, path: str, like: Entry | None, exclusive: bool, folder: int
    ) -> None:
        self._tree, self._path, self._like, self._exclusive = tree, path, like, exclusive
        self._name = draft_name()
        flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
        self._file = open(os.open(self._name, flags, 0o666, dir_fd=folder), "wb")  # noqa: SIM115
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
