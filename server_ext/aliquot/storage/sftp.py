"""A folder on an SFTP server.

fsspec makes the connections from its options. The requests are SFTP's own, since fsspec follows
links, and its connection serves one thread. The protocol cannot open a path while refusing links,
so each step is looked at first: someone who can log in to that server could race with this.
"""

import errno
import queue
import stat
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import paramiko
from fsspec.implementations.sftp import SFTPFileSystem

from aliquot.model.files import is_inside
from aliquot.storage.remote import RemoteTree
from aliquot.storage.tree import (
    DRAFT_PREFIX,
    Entry,
    Kind,
    Reader,
    changed,
    draft_name,
    failure,
    join,
    not_a,
    parent_of,
    parts_of,
    unreachable,
)

_CONNECTIONS = 4
_TIMEOUT = 30
_KINDS = {stat.S_IFREG: Kind.FILE, stat.S_IFDIR: Kind.FOLDER, stat.S_IFLNK: Kind.LINK}

Ftp = paramiko.SFTPClient


class _KnownHosts(paramiko.MissingHostKeyPolicy):
    """fsspec would trust any key."""

    def missing_host_key(self, client: Any, hostname: str, key: paramiko.PKey) -> None:
        file = Path.home() / ".ssh/known_hosts"
        if not (file.exists() and paramiko.HostKeys(str(file)).check(hostname, key)):
            raise paramiko.SSHException(
                f"the {key.get_name()} key of {hostname} is not in ~/.ssh/known_hosts. Add it "
                'with `ssh-keyscan`, or accept any with the option host_key_policy = "auto_add"'
            )


def _entry(path: str, found: paramiko.SFTPAttributes, link: str | None = None) -> Entry:
    mode, seconds = found.st_mode or 0, int(found.st_mtime or 0)
    kind = _KINDS.get(stat.S_IFMT(mode), Kind.OTHER)
    size = found.st_size or 0 if kind is Kind.FILE else 0
    return Entry(path, kind, size, seconds * 10**9, link or f"{size}-{seconds}", mode & 0o777, link)


class SftpTree(RemoteTree):
    def __init__(self, root: str, options: Mapping[str, Any], spool: Path | None) -> None:
        super().__init__(root, spool)
        self._options = {"timeout": _TIMEOUT, "host_key_policy": _KnownHosts(), **options}
        self._idle: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._turns = threading.Semaphore(_CONNECTIONS)

    def close(self) -> None:
        with suppress(queue.Empty):
            while True:
                self._idle.get_nowait().client.close()

    def stat(self, path: str) -> Entry:
        with self._connected(path) as ftp:
            return self._stat(ftp, path)

    def list(self, path: str) -> Iterator[Entry]:
        with self._connected(path) as ftp:
            if (folder := self._stat(ftp, path)).kind is not Kind.FOLDER:
                raise not_a(Kind.FOLDER, folder)
            found = {each.filename: each for each in ftp.listdir_attr(f"{self._full(path)}/")}
            names = (n for n in found if is_inside(n) and not n.startswith(DRAFT_PREFIX))
            return iter([self._described(ftp, join(path, n), found[n]) for n in names])

    def _read(self, file: Entry) -> Reader:
        entry, path = file, file.path

        def fetch(start: int, count: int) -> bytes:
            with self._connected(path) as ftp, ftp.open(self._full(path), "rb") as file:
                if _entry(path, file.stat()).version != entry.version:
                    raise changed(path)
                return b"".join(file.readv([(start, count)]))

        return Reader(entry, fetch)

    def put(self, path: str, file: Path, like: Entry | None = None) -> Entry:
        def write(ftp: Ftp, draft: str, before: Entry | None) -> None:
            ftp.put(str(file), draft)
            modes = (each.mode for each in (like, before) if each and each.kind is Kind.FILE)
            if mode := next(filter(None, modes), None):
                ftp.chmod(draft, mode | stat.S_IRUSR)
            _make_later(ftp, draft, before)

        return self._replace(path, write)

    def make_link(self, path: str, target: str) -> Entry:
        return self._replace(path, lambda ftp, draft, _before: ftp.symlink(target, draft))

    def make_folder(self, path: str) -> None:
        with self._connected(path) as ftp:
            if (found := self._find(ftp, path)) and found.kind is not Kind.FOLDER:
                raise failure(errno.EEXIST, path)
            self._enter(ftp, path, make=True)

    def remove(self, path: str) -> None:
        with self._connected(path) as ftp:
            is_folder, full = self._stat(ftp, path).kind is Kind.FOLDER, self._full(path)
            names = ftp.listdir(full) if is_folder else []
            if not all(name.startswith(DRAFT_PREFIX) for name in names):
                raise failure(errno.ENOTEMPTY, path)
            for name in names:
                ftp.remove(f"{full}/{name}")
            (ftp.rmdir if is_folder else ftp.remove)(full)

    def move(self, path: str, target: str) -> None:
        moved = self.check_move(path, target)
        with self._connected(target) as ftp:
            self._enter(ftp, parent_of(target), make=True)
            if moved.kind is Kind.FILE:
                _make_later(ftp, self._full(path), self._find(ftp, target))
            ftp.posix_rename(self._full(path), self._full(target))

    def _replace(self, path: str, write: Callable[[Ftp, str, Entry | None], object]) -> Entry:
        with self._connected(path) as ftp:
            self._enter(ftp, parent_of(path), make=True)
            if (before := self._find(ftp, path)) and before.kind is Kind.FOLDER:
                raise not_a(Kind.FILE, before)
            draft = f"{self._full(parent_of(path))}/{draft_name()}"
            try:
                write(ftp, draft, before)
                ftp.posix_rename(draft, self._full(path))
            except OSError:
                with suppress(OSError):
                    ftp.remove(draft)
                raise
            return self._stat(ftp, path)

    def _find(self, ftp: Ftp, path: str) -> Entry | None:
        with suppress(FileNotFoundError):
            return self._stat(ftp, path)
        return None

    def _stat(self, ftp: Ftp, path: str) -> Entry:
        top = self._enter(ftp, parent_of(path))
        return self._described(ftp, path, ftp.lstat(self._full(path))) if path else top

    def _described(self, ftp: Ftp, path: str, found: paramiko.SFTPAttributes) -> Entry:
        is_link = stat.S_ISLNK(found.st_mode or 0)
        return _entry(path, found, ftp.readlink(self._full(path)) if is_link else None)

    def _enter(self, ftp: Ftp, path: str, *, make: bool = False) -> Entry:
        try:
            entry = _entry("", ftp.stat(f"{self._root}/"))
        except FileNotFoundError:
            raise unreachable("its folder is missing on the server") from None
        for name in parts_of(path):
            full = self._full(inner := join(entry.path, name))
            if make:
                with suppress(OSError):  # SFTP does not say whether that is because it exists.
                    ftp.mkdir(full)
            if (entry := _entry(inner, ftp.lstat(full))).kind is not Kind.FOLDER:
                raise not_a(Kind.FOLDER, entry)
        return entry

    @contextmanager
    def _connected(self, path: str) -> Iterator[Ftp]:
        with self._turns:
            fs = self._connection()
            try:
                yield fs.ftp
            except (OSError, EOFError, paramiko.SSHException, UnicodeError) as error:
                is_answer = isinstance(error, OSError) and not isinstance(error, TimeoutError)
                if not (is_answer and _is_up(fs)):
                    fs.client.close()
                    raise unreachable(str(error) or "the connection broke") from None
                raise _as_failure(error, path) from None
            finally:
                self._idle.put(fs)

    def _connection(self) -> Any:
        with suppress(queue.Empty):
            while not _is_up(fs := self._idle.get_nowait()):
                fs.client.close()
            return fs
        try:
            fs = SFTPFileSystem(**self._options, skip_instance_cache=True)
        except (OSError, EOFError, TypeError, ValueError, paramiko.SSHException) as error:
            raise unreachable(getattr(error, "strerror", None) or error) from None
        fs.ftp.get_channel().settimeout(_TIMEOUT)
        return fs


def _make_later(ftp: Ftp, file: str, replaced: Entry | None) -> None:
    """Times are in whole seconds, and are all that tells two versions of one size apart."""
    if replaced and (ftp.lstat(file).st_mtime or 0) <= (last := replaced.modified // 10**9):
        ftp.utime(file, (last + 1, last + 1))


def _is_up(fs: Any) -> bool:
    transport = fs.client.get_transport()
    return bool(transport and transport.is_active() and not fs.ftp.get_channel().closed)


def _as_failure(error: Any, path: str) -> OSError:
    if error.errno:
        return failure(error.errno, error.filename or path, error.strerror)
    return failure(errno.EIO, path, f"The server says: {error}. Its disk may be full")
